"""A gather that is reduced over a fixed number of neighbours is a segment reduction whose offsets are evenly spaced.

Stock's C++ puts the neighbours across its lanes, and loads each by itself. The rows must be wide.
"""

import math
import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ...codegen.devices import FLOATS, uses_triton
from ...graph.builder import Builder
from ...graph.cost import is_wide
from ...graph.nodes import arguments, base_of, operand, reduced_dims, same, value
from ...graph.rewrite import Outcome, Replacement, rewrite, traced
from ...graph.views import fill_value
from ...hooks.partitioner import is_backward
from ..ops import Gather, SegmentReduce, index_dtype
from ..reference import along, is_nan
from .batches import by_edges
from .planes import channel_axis
from .queries import gathers_behind, is_row_gather

aten = torch.ops.aten

# Eager sums many edges pairwise. Runs of this many, summed one by one, keep the error near to that.
LONGEST_RUN = 128

_REDUCTIONS: dict[Any, str] = {aten.sum.dim_IntList: "sum", aten.mean.dim: "mean"}
_REDUCTIONS |= {aten.amax.default: "amax", aten.amin.default: "amin"}
_WITH_POSITIONS: dict[Any, Any] = {aten.max.dim: aten.amax.default, aten.min.dim: aten.amin.default}


def _neighbours(node: Node) -> int | None:
    """The dimension that `node` reduces, if that is the last one of a gather's index."""
    values, dims = value(operand(node)), reduced_dims(node)
    if len(dims) != 1 or not 0 < dims[0] < values.dim() - 1 or node.kwargs.get("dtype") or same(values.numel(), 0):
        return None
    edges, features = math.prod(values.shape[: dims[0] + 1]), values.shape[dims[0] + 1 :]
    also = torch.bool if node.target is aten.sum.dim_IntList else torch.int32  # ties are counted, and positions found
    gathers = filter(is_row_gather, gathers_behind(operand(node)))
    fits = values.dtype in (*FLOATS, also) and is_wide(*features)
    return dims[0] if fits and any(same(value(gather).shape, (edges, *features)) for gather in gathers) else None


def _with_positions(result: Node) -> tuple[Node, int] | None:
    """The `max(dim)` over neighbours that `result` is a result of, and its dimension."""
    node = operand(result) if result.target is operator.getitem else result
    if node.target not in _WITH_POSITIONS or not value(operand(node)).is_contiguous():
        return None
    dims, axis = reduced_dims(node), channel_axis(operand(node))
    return (node, dims[0]) if _neighbours(node) is not None or (axis is not None and axis not in dims) else None


@rewrite(aten.scatter.src, needs=list(_WITH_POSITIONS))
def compare_with_positions(node: Node) -> Outcome:
    """zeros.scatter(1, position, g)  ->  where(arange(k) == position, g, 0), which is the gradient of `x[i].max(1)`."""
    call, shape = arguments(node), value(node).shape
    if not (found := _with_positions(base_of(call.index))) or fill_value(call.input) != 0:
        return None
    extreme, dim = found
    is_thin = lambda each: same(value(each).shape, [*shape[:dim], 1, *shape[dim + 1 :]])
    if call.dim % len(shape) != dim or not same(shape, value(operand(extreme)).shape):
        return None
    fits = is_thin(call.index) and is_thin(call.src)
    return Replacement(node, traced(_at_positions, call.src, call.index, shape[dim], dim)) if fits else None


@rewrite(operator.getitem, needs=list(_WITH_POSITIONS))
def split_extreme_from_position(result: Node) -> Outcome:
    """top, position = x[i].max(1)  ->  top = x[i].amax(1); position = the first at which x[i] == top"""
    if not (found := _with_positions(result)):
        return None
    (node, dim), is_position = found, result.args[-1] == 1
    values, op = operand(node), _WITH_POSITIONS[node.target]

    def build(builder: Builder) -> Node:
        earlier = (n for n in values.users if n.target is op and n.args[1:] == ([dim], True) and n < builder.at)
        top = next(earlier, None) or builder.call(op, values, [dim], True)
        made = builder.trace(_first_position, values, top, dim) if is_position else top
        return made if arguments(node).keepdim else builder.call(aten.squeeze.dim, made, dim)

    # Positions that only the backward reads are found there, so that it gets a snapshot of what they need.
    is_late = is_position and all(map(is_backward, result.users))
    return Replacement(result, build, at=min(result.users) if is_late else None)


def _positions(like: Tensor, count: int, dim: int) -> Tensor:
    return along(torch.arange(count, device=like.device, dtype=torch.int32), dim, like.dim())


def _first_position(values: Tensor, top: Tensor, dim: int) -> Tensor:
    """As in eager, the first of equal values or of NaNs wins."""
    count = values.shape[dim]
    return _positions(values, count, dim).where((values == top) | is_nan(values), count).amin(dim, True).long()


def _at_positions(values: Tensor, positions: Tensor, count: int, dim: int) -> Tensor:
    return values.where(positions.int() == _positions(values, count, dim), 0)


@rewrite(*_REDUCTIONS, needs=[Gather])
def reduce_neighbours(node: Node) -> Outcome:
    """x[i].view(N, k, F).amax(1)  ->  SegmentReduce(x[i], offsets=arange(N + 1) * k), in C++."""
    if uses_triton(value(node).device) or (dim := _neighbours(node)) is None:
        return None
    shape, reduce = value(operand(node)).shape, _REDUCTIONS[node.target]

    def build(builder: Builder) -> Node:
        flat = by_edges(builder, operand(node), len(shape) - dim - 1, {})
        result = builder.trace(_reduced, flat, math.prod(shape[:dim]), shape[dim], reduce, value(node).dtype)
        return builder.call(aten.view.default, result, value(node).shape)

    return Replacement(node, build, f"C++ segment {reduce} over a fixed number of neighbours")


@rewrite(aten.sum.dim_IntList, needs=[Gather])
def sum_all_edges(node: Node) -> Outcome:
    """(g[i] * w).sum(0)  ->  SegmentReduce(g[i] * w, runs of edges).sum(0), in C++. A bias's gradient is such a sum."""
    values, dims = value(operand(node)), reduced_dims(node)
    if not dims or dims != [*range(len(dims))] or not same(values.shape[1 : len(dims)], [1] * (len(dims) - 1)):
        return None
    fits = values.dtype in FLOATS and not arguments(node).dtype and not uses_triton(values.device)
    sizes = [(each.shape[0], each.numel()) for each in map(value, filter(is_row_gather, gathers_behind(operand(node))))]
    is_gathered = any(same(each, (values.shape[0], values.numel())) for each in sizes)
    if not (fits and is_gathered and is_wide(*values.shape[1:])) or same(values.numel(), 0):
        return None
    return Replacement(node, traced(_total, operand(node), *value(node).shape), "C++ sum over all edges")


def _total(values: Tensor, *shape: int) -> Tensor:
    edges = values.shape[0]
    runs = torch.arange(
        (edges + LONGEST_RUN - 1) // LONGEST_RUN + 1, device=values.device, dtype=index_dtype(2 * edges)
    )
    sums = SegmentReduce(values[None], (runs * LONGEST_RUN).clamp(max=edges), None, "sum", None).run()
    return sums.sum(1).to(values.dtype).reshape(shape)


def _reduced(values: Tensor, rows: int, neighbours: int, reduce: str, dtype: torch.dtype) -> Tensor:
    offsets = torch.arange(rows + 1, device=values.device, dtype=index_dtype(values.shape[0])) * neighbours
    values = values.int() if values.dtype == torch.bool else values
    result = SegmentReduce(values[None], offsets, None, "sum" if reduce == "mean" else reduce, None).run()
    return (result / neighbours if reduce == "mean" else result).to(dtype)
