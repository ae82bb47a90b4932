"""Brings every way of gathering to one form: a `Gather` by a flat, checked index."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ...codegen.devices import float_lanes, uses_triton
from ...graph.builder import Builder
from ...graph.cost import BROADCAST_RATIO, at_most, depends_on_data, estimate, has_a_costly_step, is_wide, stored_bytes
from ...graph.crops import share_read
from ...graph.nodes import arguments, calls, is_computed, is_fresh, operand, same, value
from ...graph.rewrite import Outcome, Replacement, required, rewrite, traced
from ...graph.views import long_axes, without_copies
from ..decompose import checked, joined
from ..ops import INDEX_TYPES, CheckedIndex, Gather, Scatter
from ..signatures import side_by_side
from .batches import FLATTENED, rows_of_batches
from .indices import compact, repeated_dims
from .queries import ATEN_GATHERS

aten = torch.ops.aten

# A gather of this many elements for each index hides the cost of checking the index first.
CHECK_IS_FREE = 16
# In C++, an index this long repays starting a kernel to check it, however narrow its rows are.
LONG_INDEX = 2**14
# An index that at least this many channels share repays checking and narrowing it once, in C++.
SHARING_CHANNELS = 2
# With vectors of this many floats, stock's loop gathers from tables of up to this size faster than we do.
# From a larger one, more of our loads wait for memory together.
LANES_OF_FAST_GATHERS, LARGEST_CACHED_TABLE = 16, 2**22


def stock_gathers_fast(gathers: Sequence[Node], edges: Any) -> bool:
    """With AVX-512, by a long index into small tables."""
    tables = [*map(operand, gathers)]
    are_near = all(
        not uses_triton(value(each).device) and stored_bytes(each) <= LARGEST_CACHED_TABLE for each in tables
    )
    return are_near and estimate(edges) >= LONG_INDEX and float_lanes() >= LANES_OF_FAST_GATHERS


@rewrite(aten.gather.default)
def cut_source_to_index(node: Node) -> Outcome:
    """x.gather(0, i[:, None].expand(-1, 16))  ->  x[:, :16].gather(...), unless `x` is known to have just 16 columns.

    It is then a gather of whole rows. The index must repeat along every other dimension, and no size of those may
    depend on data, since the slice would then have a new one.
    """
    call, shape = arguments(node), value(node).shape
    if len(shape) < 2 or _indices(node)[1]:
        return None
    others = repeated_dims(call.index, call.dim % len(shape))
    sizes = [size for dim in others for size in (shape[dim], value(call.input).shape[dim])]
    if len(others) < len(shape) - 1 or any(map(depends_on_data, sizes)):
        return None

    def build(builder: Builder) -> Node:
        part = call.input
        for dim in others:
            part = builder.call(aten.slice.Tensor, part, dim, 0, shape[dim])
        return builder.call(aten.gather.default, part, call.dim, call.index)

    return Replacement(node, build)


@required  # in torch 2.11, stock's `embedding` takes an index that eager refuses
@rewrite(*ATEN_GATHERS)
def check_and_flatten_gather(node: Node) -> Outcome:
    """x[i], x[i, j], x.gather(dim, i), F.embedding(i, x)  ->  Gather(x, CheckedIndex(flat index))

    The indices must be integer tensors on the source's device. A `gather` must cover its source in every other
    dimension.
    """
    source, given = _indices(node)
    dims, parts, result = list(given), list(given.values()), value(node)
    is_plain = lambda part: value(part).dtype in INDEX_TYPES and value(part).device == result.device
    is_constant = lambda part: is_fresh(part) or without_copies(part).target is aten.lift_fresh_copy.default
    is_empty = same(result.numel(), 0) or same(value(source).numel(), 0)
    if is_empty or result.is_complex() or not all(map(is_plain, parts)) or all(map(is_constant, parts)):
        return None
    repeated = repeated_dims(parts[0], dims[0]) if node.target is aten.gather.default else []
    shape = torch.broadcast_shapes(*(value(part).shape for part in parts))
    picks = math.prod(size for dim, size in enumerate(shape) if dim not in repeated)
    width = estimate(result.numel()) // max(estimate(picks), 1)
    # Flattening copies a source that is not contiguous.
    is_dense = value(source).is_contiguous() and dims[-1] - dims[0] < len(dims)
    can_flatten = lambda: is_dense or at_most(value(source).numel(), result.numel())

    by_one: Callable[..., Tensor]
    if len(parts) > 1:
        fits = width >= CHECK_IS_FREE and can_flatten()
        return Replacement(node, traced(_by_several, source, dims, parts), FLATTENED) if fits else None
    if node.target is not aten.gather.default or len(repeated) == result.dim() - 1:
        # Stock's `embedding` takes a negative index, which eager refuses.
        fits = width >= CHECK_IS_FREE or node.target is aten.embedding.default or bool(calls(node.graph, Scatter))
        fits |= not is_wide(*value(source).shape[dims[0] + 1 :]) and _is_long_and_read_whole(node, picks)
        # Stock computes a row again each time that it is read.
        is_reread = estimate(result.numel()) >= BROADCAST_RATIO * estimate(value(source).numel())
        fits |= is_reread and is_computed(source) and width >= SHARING_CHANNELS
        fits |= _recomputes_a_costly_source(node, source)
        by_one, note = functools.partial(_by_one, wraps=node.target is aten.index.Tensor), ""
    elif set(long_axes(shape)) - set(repeated) <= set(range(dims[0] + 1)) and is_wide(*shape[dims[0] + 1 :]):
        fits, by_one, note = can_flatten(), _by_batches, FLATTENED
    else:
        fits = width >= SHARING_CHANNELS and not uses_triton(result.device) and can_flatten()
        by_one, note = _by_elements, "C++ gather, with one index for many channels"

    def build(builder: Builder) -> Node:
        return builder.trace(by_one, source, dims[0], compact(parts[0], dims[0], builder) if repeated else parts[0])

    return Replacement(node, build, note) if fits else None


def _recomputes_a_costly_source(node: Node, source: Node) -> bool:
    """In C++, stock's loop would run the step for each element that it reads, and perhaps in scalar code."""
    reads = share_read(node) * estimate(value(node).numel())
    is_reread = reads >= max(LONG_INDEX, estimate(value(source).numel()) + 1)
    return is_reread and has_a_costly_step(source) and not uses_triton(value(node).device)


def _is_long_and_read_whole(node: Node, picks: Any) -> bool:
    """For narrow rows, stock's loop passes each lane's index and value through arrays, and waits for both.

    That takes longer than our check. A slice makes its loop scalar, and reads less of the index than we must check.
    """
    is_long = estimate(picks) >= LONG_INDEX and value(node).is_floating_point()
    return is_long and not uses_triton(value(node).device) and share_read(node) >= 1


def _indices(node: Node) -> tuple[Node, dict[int, Node]]:
    """What `node` gathers from, and the index of each dimension that has one."""
    call = arguments(node)
    if node.target is aten.embedding.default:
        return call.weight, {0: call.indices}
    if node.target is aten.index.Tensor:
        return call.input, {dim: index for dim, index in enumerate(call.indices) if index is not None}
    shape, whole = value(node).shape, value(call.input).shape
    dim = call.dim % max(len(whole), 1)
    covers = shape and whole and same([*shape[:dim], whole[dim], *shape[dim + 1 :]], whole)
    return call.input, {dim: call.index} if covers else {}


def _gathered(source: Tensor, dim: int, flat: Tensor, shape: Sequence[int]) -> Tensor:
    rows = Gather(source, dim, flat).run()
    return rows if len(shape) == 1 else rows.view((*source.shape[:dim], *shape, *source.shape[dim + 1 :]))


def _by_one(source: Tensor, dim: int, index: Tensor, wraps: bool) -> Tensor:
    return _gathered(source, dim, CheckedIndex(index.flatten(), source.shape[dim], wraps).run(), index.shape)


def _by_several(source: Tensor, dims: list[int], parts: list[Tensor]) -> Tensor:
    (moved, first), index = side_by_side(source, dims), joined(parts, [source.shape[dim] for dim in dims])
    return _gathered(moved.flatten(first, first + len(dims) - 1), first, index.flatten(), index.shape)


def _by_batches(source: Tensor, dim: int, index: Tensor) -> Tensor:
    index = checked(index.reshape(index.shape[: dim + 1]), source.shape[dim], False)
    rows = rows_of_batches(index, source.shape[: dim + 1])
    return _gathered(source.flatten(0, dim), 0, rows.flatten(), rows.shape)


def _by_elements(source: Tensor, dim: int, index: Tensor) -> Tensor:
    return Gather(source, dim, checked(index, source.shape[dim], False)).run()
