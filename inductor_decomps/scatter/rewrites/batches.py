"""Makes one graph of a batch of them: an index for each batch item becomes one index over all their rows."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx import Node

from ...graph.builder import Builder
from ...graph.cost import is_wide
from ...graph.nodes import is_pointwise, same, tensor_inputs, value
from ...graph.rewrite import Outcome, Replacement, rewrite
from ...graph.views import without_copies, without_reshapes
from ..decompose import checked
from ..ops import JoinedIndex, Scatter
from .queries import gathers_behind, is_by_rows

FLATTENED = "indices joined into one over flat rows"


def rows_of_batches(index: Tensor, shape: Sequence[int]) -> Tensor:
    """Each item's checked index into the last dimension of `shape`, as an index into all of them."""
    items = math.prod(shape[:-1])
    item = torch.arange(items, device=index.device).view(*shape[:-1], 1)
    return JoinedIndex([item, index], [items, shape[-1]]).run()


@rewrite(Scatter)
def flatten_batched_scatter(node: Node) -> Outcome:
    """Scatter(base[b], index[b], values[b]) for each b  ->  Scatter(base.flatten(0, 1), b * rows + index, ...)

    The rows must be wide, and the index must not vary along them.
    """
    scatter: Scatter[Node] = Scatter.read(node)
    index, features = value(scatter.index), slice(scatter.dim + 1, None)
    fits = index.dim() > 1 and same(math.prod(index.shape[features]), 1) and is_wide(*value(node).shape[features])
    return Replacement(node, functools.partial(flattened, scatter), FLATTENED) if fits else None


def flattened(scatter: Scatter[Node], builder: Builder) -> Node:
    """The same scatter, with the dimensions up to its own as one of rows."""

    def by_rows(scatter: Scatter[Tensor], rows: Tensor) -> Tensor:
        shape, dim = scatter.base.shape, scatter.dim
        index = checked(scatter.index.reshape(scatter.index.shape[: dim + 1]), shape[dim], scatter.wraps)
        index, values = rows_of_batches(index, shape[: dim + 1]).flatten(), scatter.values.flatten(0, dim)
        return scatter.replace(base=rows, dim=0, index=index, values=values, wraps=False).run().view(shape)

    # If the base is an earlier scatter's result, then this one may update it in place.
    return builder.trace(by_rows, scatter, without_copies(builder.trace(torch.flatten, scatter.base, 0, scatter.dim)))


@rewrite(Scatter)
def compute_values_flat(node: Node) -> Outcome:
    """Scatter((x[i].view(B, E, F) * w).view(B * E, F))  ->  Scatter(x[i] * w.view(B * E, 1)), which divides less."""
    scatter: Scatter[Node] = Scatter.read(node)
    features = value(scatter.values).dim() - 1
    if not is_by_rows(scatter) or not features or without_reshapes(scatter.values) is scatter.values:
        return None
    return Replacement(node, lambda b: b.primitive(scatter.replace(values=by_edges(b, scatter.values, features, {}))))


def by_edges(builder: Builder, node: Node, kept: int, done: dict[Node, Node]) -> Node:
    """`node` with all but its last `kept` dimensions flattened, computed that way from its gathers on."""
    if node in done:
        return done[node]
    origin = without_reshapes(node)
    if value(origin).dim() <= kept or not same(value(origin).shape[-kept:], value(node).shape[-kept:]):
        origin = node
    lead = value(origin).shape[:-kept]

    def flat(each: Node) -> Node:
        if same(value(each).shape[:-kept], lead):
            return by_edges(builder, each, kept, done)
        spread = lambda tensor, *lead: tensor.expand(*lead, *tensor.shape[-kept:]).flatten(0, -kept - 1)
        return builder.trace(spread, each, *lead)

    if len(lead) == 1:
        done[node] = origin
    elif is_pointwise(origin) and gathers_behind(origin):
        done[node] = builder.again(origin, {n: flat(n) for n in tensor_inputs(origin) if value(n).dim() > kept})
    else:
        done[node] = builder.trace(torch.flatten, origin, 0, -kept - 1)  # in one step, which divides least
    return done[node]
