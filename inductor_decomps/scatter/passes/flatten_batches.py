"""Makes one graph of a batch of them: an index for each batch item becomes one index over all their rows.

The rows must be wide, and the index must not vary along them. Each item's index is checked against its own rows first.
"""

import math

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from ... import decisions
from ...graph.builder import Builder
from ...graph.nodes import calls, example, is_pointwise, same, tensor_inputs, value
from ...graph.safety import can_move
from ..decompose import checked
from ..ops import JoinedIndex, Scatter
from ..strategy import WIDE_ROW
from . import indices

aten = torch.ops.aten

FLATTENED = "indices joined into one over flat rows"


def has_batches_of_rows(index: Tensor, values: Tensor, dim: int) -> bool:
    """`index` is compact."""
    by_rows = index.dim() > 1 and same(math.prod(index.shape[dim + 1 :]), 1)
    return by_rows and example(math.prod(values.shape[dim + 1 :])) >= WIDE_ROW


def rows_of_batches(index: Tensor, table: Tensor, dim: int) -> Tensor:
    items, rows = math.prod(table.shape[:dim]), table.shape[dim]
    item = torch.arange(items, device=index.device).view(*table.shape[:dim], 1)
    return JoinedIndex([item, checked(index.reshape(index.shape[: dim + 1]), rows, False)], [items, rows]).run()


def flatten_batches(graph: Graph) -> None:
    for node in calls(graph, Scatter):
        job = Scatter.read(node)
        if has_batches_of_rows(value(job.index), value(job.values), job.dim):
            decisions.applied("scatter", FLATTENED, node)
            builder = Builder(node)
            builder.replace(builder.trace(_flattened, job))
    for node in calls(graph, Scatter):
        job = Scatter.read(node)
        if job.dim == 0 and value(job.index).dim() == 1 and value(job.values).dim() > 1:
            values = by_edges(Builder(node), job.values, value(job.values).dim() - 1, {})
            node.args = job.replace(values=values).args
    graph.eliminate_dead_code()


def _flattened(job: Scatter[Tensor]) -> Tensor:
    index, dim = rows_of_batches(job.index, job.base, job.dim).flatten(), job.dim
    flat = job.replace(base=job.base.flatten(0, dim), dim=0, index=index, values=job.values.flatten(0, dim))
    return flat.run().view(job.base.shape)


def by_edges(builder: Builder, node: Node, kept: int, done: dict[Node, Node]) -> Node:
    """`node` with all but its last `kept` dimensions flattened, computed that way from its gathers on."""
    if node in done:
        return done[node]
    shape, origin = value(node).shape, indices.without_reshapes(node)
    if value(origin).dim() <= kept or not same(value(origin).shape[-kept:], shape[-kept:]):
        origin = node
    rank, result = value(origin).dim(), None
    if rank == kept + 1:
        result = origin
    elif is_pointwise(origin) and indices.gathers_behind(origin) and can_move([origin], builder.anchor):
        lead = value(origin).shape[:-kept]

        def flat(each: Node) -> Node:
            if each not in tensor_inputs(origin) or value(each).dim() <= kept:
                return each
            if value(each).dim() == rank and same(value(each).shape[:-kept], lead):
                return by_edges(builder, each, kept, done)
            return builder.trace(_spread_over, each, [*map(builder.size, lead)], kept)

        args, kwargs = map_arg((origin.args, origin.kwargs), flat)
        result = builder.call(origin.target, *args, **kwargs)
    done[node] = result or builder.trace(torch.flatten, origin, 0, -kept - 1)  # in one step, which divides least
    return done[node]


def _spread_over(tensor: Tensor, lead: list[int], kept: int) -> Tensor:
    return tensor.expand(*lead, *tensor.shape[-kept:]).flatten(0, -kept - 1)
