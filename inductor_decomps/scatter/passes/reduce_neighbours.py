"""A gather that is reduced over a fixed number of neighbours is a segment reduction whose offsets are evenly spaced.

Stock's C++ puts the neighbours across its lanes, and loads each by itself. The rows must be wide.
"""

import math
import operator

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ... import decisions
from ...codegen.devices import FLOATS, uses_triton
from ...graph.builder import Builder
from ...graph.nodes import arguments, calls, example, is_backward, same, value, view_chain
from ..ops import Gather, SegmentReduce, index_dtype
from ..reference import is_nan
from ..strategy import WIDE_ROW
from . import indices
from .flatten_batches import by_edges
from .plan_scatters import fill_value

aten = torch.ops.aten

_REDUCTIONS = {aten.sum.dim_IntList: "sum", aten.mean.dim: "mean", aten.amax.default: "amax", aten.amin.default: "amin"}
_WITH_POSITIONS = {aten.max.dim: torch.amax, aten.min.dim: torch.amin}


def _neighbours(node: Node) -> int | None:
    """The dimension that `node` reduces, if that is the last one of a gather's index."""
    call = arguments(node)
    values, dims = value(call.input), [call.dim] if isinstance(call.dim, int) else call.dim or []
    if len(dims) != 1 or values.dim() < 3 or getattr(call, "dtype", None) or same(values.numel(), 0):
        return None
    dim = dims[0] % values.dim()
    edges, features = math.prod(values.shape[: dim + 1]), values.shape[dim + 1 :]
    also = torch.bool if node.target is aten.sum.dim_IntList else torch.int32  # ties are counted, and positions found
    if values.dtype not in (*FLOATS, also) or dim == 0 or example(math.prod(features)) < WIDE_ROW:
        return None
    gathers = filter(indices.is_row_gather, indices.gathers_behind(call.input))
    return dim if any(same(value(gather).shape, (edges, *features)) for gather in gathers) else None


def split_extremes_from_positions(graph: Graph) -> None:
    """`max(dim)` becomes two reductions, and its gradient a comparison in place of a tensor of edges by features."""
    for node in calls(graph, *_WITH_POSITIONS) if calls(graph, Gather) else ():
        if (dim := _neighbours(node)) is None:
            continue
        values = value(arguments(node).input)
        if values.itemsize < 4 or not values.is_contiguous():  # halves would be compared before they are rounded
            continue
        positions = [user for user in node.users if user.target is operator.getitem and user.args[-1] == 1]
        for spread in calls(graph, aten.scatter.src):
            call, shape = arguments(spread), list(value(spread).shape)
            is_gradient = view_chain(call.index)[-1] in positions and fill_value(call.input) == 0
            thin = [*shape[:dim], 1, *shape[dim + 1 :]]
            fits = all(same(value(each).shape, thin) for each in (call.index, call.src))
            if is_gradient and fits and call.dim % len(shape) == dim:
                builder = Builder(spread)
                builder.replace(builder.trace(_at_positions, call.src, call.index, builder.size(shape[dim]), dim))
        call = arguments(node)
        top = Builder(node).trace(_WITH_POSITIONS[node.target], call.input, dim, True)
        for result in list(node.users):
            # Positions that only the backward reads are found there, so that it gets a snapshot of what they need.
            is_late = result in positions and result.users and all(map(is_backward, result.users))
            builder = Builder(min(result.users) if is_late else result)
            found = builder.trace(_first_position, call.input, top, dim) if result in positions else top
            result.replace_all_uses_with(found if call.keepdim else builder.call(aten.squeeze.dim, found, dim))
    graph.eliminate_dead_code()


def _positions(like: Tensor, count: int, dim: int) -> Tensor:
    return torch.arange(count, device=like.device, dtype=torch.int32).view(count, *[1] * (like.dim() - dim - 1))


def _first_position(values: Tensor, top: Tensor, dim: int) -> Tensor:
    """As in eager, the first of equal values or of NaNs wins."""
    count = values.shape[dim]
    return _positions(values, count, dim).where((values == top) | is_nan(values), count).amin(dim, True).long()


def _at_positions(values: Tensor, positions: Tensor, count: int, dim: int) -> Tensor:
    return values.where(positions.int() == _positions(values, count, dim), 0)


def reduce_neighbours(graph: Graph) -> None:
    for node in calls(graph, *_REDUCTIONS) if calls(graph, Gather) else ():
        if uses_triton(value(node).device) or (dim := _neighbours(node)) is None:
            continue
        builder, values = Builder(node), arguments(node).input
        shape, reduce = value(values).shape, _REDUCTIONS[node.target]
        decisions.applied("scatter", f"C++ segment {reduce} over a fixed number of neighbours", node)
        flat = by_edges(builder, values, len(shape) - dim - 1, {})
        sizes = builder.size(math.prod(shape[:dim])), builder.size(shape[dim])
        result = builder.trace(_reduced, flat, *sizes, reduce, value(node).dtype)
        builder.replace(builder.call(aten.view.default, result, [*map(builder.size, value(node).shape)]))
    graph.eliminate_dead_code()


def sum_all_edges(graph: Graph) -> None:
    """Such as a bias's gradient. All the edges are then the neighbours of one row."""
    for node in calls(graph, aten.sum.dim_IntList) if calls(graph, Gather) else ():
        call = arguments(node)
        values = value(call.input)
        dims = sorted(dim % max(values.dim(), 1) for dim in call.dim or ())
        if not dims or dims != [*range(len(dims))] or not same(values.shape[1 : len(dims)], [1] * (len(dims) - 1)):
            continue
        is_wide = example(math.prod(values.shape[1:])) >= WIDE_ROW and not same(values.numel(), 0)
        gathers = filter(indices.is_row_gather, indices.gathers_behind(call.input))
        if values.dtype not in FLOATS or call.dtype or uses_triton(values.device) or not is_wide:
            continue
        if any(same((each.shape[0], each.numel()), (values.shape[0], values.numel())) for each in map(value, gathers)):
            decisions.applied("scatter", "C++ sum over all edges", node)
            builder = Builder(node)
            result = builder.trace(_reduced, call.input, 1, builder.size(values.shape[0]), "sum", values.dtype)
            builder.replace(builder.call(aten.reshape.default, result, [*map(builder.size, value(node).shape)]))


def _reduced(values: Tensor, rows: int, neighbours: int, reduce: str, dtype: torch.dtype) -> Tensor:
    offsets = torch.arange(rows + 1, device=values.device, dtype=index_dtype(values.shape[0])) * neighbours
    values = values.int() if values.dtype == torch.bool else values
    result = SegmentReduce(values[None], offsets, None, "sum" if reduce == "mean" else reduce, None).run()
    return (result / neighbours if reduce == "mean" else result).to(dtype)
