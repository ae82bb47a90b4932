"""Scatters in plain ATen: a reduction from nothing, in a wide type, combined once with what was there."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..codegen.copies import stored_reference
from ..codegen.primitives import reference_of
from . import ops, signatures
from .ops import Scatter, accumulator
from .signatures import Implementation, Refused, Unsupported

COMBINE: dict[str, Any] = {"sum": torch.add, "prod": torch.mul, "amax": torch.maximum, "amin": torch.minimum}


def identity(reduce: str, dtype: torch.dtype) -> float:
    if reduce in ("sum", "prod"):
        return int(reduce == "prod")
    low, high = (-math.inf, math.inf) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low if reduce == "amax" else high


def is_nan(values: Tensor) -> Tensor:
    """Inductor's C++ takes `isnan` a lane at a time."""
    return values != values


def along(vector: Tensor, dim: int, rank: int) -> Tensor:
    """A 1-D tensor, shaped to broadcast along `dim`. Others are returned as they are."""
    return vector if vector.dim() == rank else vector.view(vector.shape[0], *[1] * (rank - dim - 1))


def combined(scatter: Scatter[Tensor], reduced: Tensor, count: Callable[[], Tensor]) -> Tensor:
    """The result, given each row's reduction in the accumulator's type, and its number of values."""
    dtype, base = scatter.base.dtype, scatter.base.to(reduced.dtype)
    result = COMBINE[scatter.folding](reduced, base) if scatter.include_self else reduced
    if scatter.needs_counts:
        counts = along(count(), scatter.dim, base.dim())
        if scatter.reduce == "mean":
            divisor = counts + 1 if scatter.include_self else counts.clamp(min=1)
            result = result / divisor if dtype.is_floating_point else result.to(dtype).floor_divide(divisor)
        result = result if scatter.include_self else torch.where(counts > 0, result, base)
    return result.to(dtype)


def by_atomics(scatter: Scatter[Tensor]) -> Tensor:
    """`scatter.index` is in range."""

    def reduced(reduce: str, values: Tensor = scatter.values, dim: int = scatter.dim) -> Tensor:
        wide, shape = accumulator(values.dtype), list(values.shape)
        shape[dim] = scatter.base.shape[scatter.dim]
        index = along(scatter.index.long(), dim, values.dim()).expand(values.shape)
        start = values.new_full(shape, identity(reduce, wide), dtype=wide)
        return torch.ops.aten.scatter_reduce.two(start, dim, index, values.to(wide), reduce)

    def count() -> Tensor:
        return reduced(
            "sum", torch.ones_like(scatter.index, dtype=torch.int32), scatter.dim if scatter.index.dim() > 1 else 0
        )

    if not scatter.needs_counts and scatter.base.dtype == accumulator(
        scatter.base.dtype
    ):  # this saves a pass over the rows
        index = along(scatter.index.long(), scatter.dim, scatter.values.dim()).expand(scatter.values.shape)
        return torch.ops.aten.scatter_reduce.two(scatter.base, scatter.dim, index, scatter.values, scatter.reduce)
    return combined(scatter, reduced(scatter.folding), count)


def _checked(index: Tensor, size: int, wraps: bool) -> Tensor:
    """`gather` does the checking: it refuses a negative index, in eager and compiled."""
    wrapped = torch.where(index < 0, index.long() + size, index) if wraps else index
    return torch.arange(size, device=index.device).gather(0, wrapped.long().flatten()).view(index.shape)


def _joined(parts: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    index = _checked(parts[0], sizes[0], True)
    for part, size in zip(parts[1:], sizes[1:]):
        index = index * size + _checked(part, size, True)
    return index


@reference_of(Scatter)
def _scatter(scatter: Scatter[Tensor]) -> Tensor:
    if guard_or_false(scatter.values.numel() == 0):
        return scatter.base.clone(memory_format=torch.contiguous_format)
    index = _checked(scatter.index, scatter.base.shape[scatter.dim], True) if scatter.wraps else scatter.index
    return by_atomics(scatter.replace(index=index)).contiguous()


def _copy(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return tensor.to(dtype or tensor.dtype).clone(memory_format=torch.contiguous_format)


def _reduced(values: Tensor, index: Tensor, rows: int, reduce: str) -> Tensor:
    """Along dimension 1, from nothing."""
    wide = accumulator(values.dtype)
    start = values.new_full((values.shape[0], rows, *values.shape[2:]), identity(reduce, wide), dtype=wide)
    index = along(index.long(), 1, values.dim()).expand(values.shape)
    return torch.ops.aten.scatter_reduce.two(start, 1, index, values.to(wide), reduce)


@reference_of(ops.CheckedIndex)
def _checked_index(call: ops.CheckedIndex[Tensor]) -> Tensor:
    return _copy(_checked(call.index, call.size, call.wraps), ops.index_dtype(call.size))


@reference_of(ops.JoinedIndex)
def _joined_index(call: ops.JoinedIndex[Tensor]) -> Tensor:
    return _copy(_joined(call.parts, call.sizes), ops.index_dtype(math.prod(call.sizes)))


@reference_of(ops.SplitEdges)
def _split_edges(call: ops.SplitEdges[Tensor]) -> tuple[Tensor, Tensor]:
    given, dtype = call.offsets.long(), ops.index_dtype(call.edges + call.offsets.shape[0])
    ends = _checked(given[0], 1, False) + _checked(given[-1] - call.edges, 1, False)  # 0, or an error
    lengths = _checked(given[1:] - given[:-1], call.edges + 1, False)
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)) + ends
    index = torch.searchsorted(offsets, torch.arange(call.edges, device=given.device), right=True) - 1
    return offsets.to(dtype), index.to(dtype)


@reference_of(ops.Gather)
def _gather(call: ops.Gather[Tensor]) -> Tensor:
    if call.index.dim() > 1:
        return _copy(call.source.gather(call.dim, call.index.long().expand(call.fake().shape)))
    return _copy(torch.ops.aten.index(call.source, [*[None] * call.dim, call.index.long()]))


@reference_of(ops.Reordered)
def _reordered(call: ops.Reordered[Tensor]) -> Tensor:
    return _gather(ops.Gather(call.values, 0, call.order))


@reference_of(ops.SortEdges)
def _sort_edges(call: ops.SortEdges[Tensor]) -> tuple[Tensor, Tensor]:
    index, dtype = _copy(call.index, torch.int64), ops.plan_dtype(call.index)
    keys, order = (index, index.new_zeros(0)) if call.is_sorted else index.sort(stable=True)
    return torch.searchsorted(keys, torch.arange(call.rows + 1, device=index.device)).to(dtype), order.to(dtype)


@reference_of(ops.SortPayloads)
def _sort_payloads(call: ops.SortPayloads[Tensor]) -> list[Tensor]:
    offsets, order = _sort_edges(ops.SortEdges(call.index, call.rows, False))
    return [offsets, *(_reordered(ops.Reordered(each, order)) for each in call.payloads), *[order] * call.with_order]


@reference_of(ops.SegmentReduce)
def _segment_reduce(call: ops.SegmentReduce[Tensor]) -> Tensor:
    values = call.values if call.order is None else _gather(ops.Gather(call.values, 1, call.order))
    positions = torch.arange(values.shape[1], device=values.device)
    index = torch.searchsorted(call.offsets.long(), positions, right=True) - 1
    return _reduced(values, index, call.offsets.shape[0] - 1, call.reduce)


@reference_of(ops.StreamReduce)
def _stream_reduce(call: ops.StreamReduce[Tensor]) -> tuple[Tensor, Tensor]:
    index = _checked(call.index, call.rows, True) if call.wraps else call.index
    ones = torch.ones_like(index, dtype=ops.index_dtype(index.shape[1]))
    counts = _reduced(ones, index, call.rows, "sum") if call.counts else ones.new_zeros(0)
    return _reduced(call.values, index, call.rows, call.reduce), counts


@reference_of(ops.AddRows)
def _add_rows(call: ops.AddRows[Tensor]) -> Tensor:
    result = call.base
    for index, values in zip(call.index, call.values):
        result = _scatter(Scatter(result, 0, index, values, "sum", True, False))
    return result


reference_of(ops.StoredAcrossEdges)(stored_reference)


@reference_of(ops.Transposed)
def _transposed(call: ops.Transposed[Tensor]) -> Tensor:
    return _copy(call.values.mT)


@reference_of(ops.EdgeSums)
def _edge_sums(call: ops.EdgeSums[Tensor]) -> Tensor:
    return call.terms.sum(2, dtype=accumulator(call.terms.dtype)).contiguous()


def _decomposition(reader: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    try:
        return reader(Implementation(_scatter, _joined), *args, **kwargs)
    except Refused as error:
        raise RuntimeError(f"{reader.__name__}(): {error}") from None
    except Unsupported:
        return NotImplemented


def _scatter_reduce(base: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, **kwargs: Any) -> Tensor:
    """What the others are made of: in its simplest form it stays, or tracing would never end."""
    simplest = reduce in COMBINE and kwargs.get("include_self", True) and base.dtype == accumulator(base.dtype)
    if simplest and torch.fx.experimental.proxy_tensor.get_proxy_mode() is not None:
        return NotImplemented
    return _decomposition(signatures.scatter_reduce, base, dim, index, source, reduce, **kwargs)


TABLE: dict[Any, Any] = {op: functools.partial(_decomposition, reader) for op, reader in signatures.READERS.items()}
TABLE[torch.ops.aten.scatter_reduce.two] = _scatter_reduce


@reference_of(ops.AssignSlice)
def _assign_slice(call: ops.AssignSlice[Tensor]) -> Tensor:
    copy = call.replace(base=call.base.clone())
    copy.part(lambda op, *args: op(*args)).copy_(call.values)
    return copy.base
