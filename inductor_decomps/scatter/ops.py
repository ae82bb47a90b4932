"""The scatter family's primitives. An edge is one entry of an index, and a row is the place that it names."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..codegen.copies import Stored
from ..codegen.devices import FLOATS, compute_dtype
from ..codegen.primitives import Primitive, Size, T, Yields

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
INDEX_TYPES = (torch.int32, torch.int64)
VALUE_TYPES = (*FLOATS, *INTEGERS)


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return compute_dtype(dtype) if dtype.is_floating_point else torch.int64 if dtype == torch.int64 else torch.int32


def index_dtype(limit: int) -> torch.dtype:
    """32 bits where sizes prove that to be safe."""
    return torch.int32 if guard_or_false(limit < 2**31 - 2**12) else torch.int64


def plan_dtype(index: Tensor) -> torch.dtype:
    return index_dtype(2 * index.shape[0])  # a radix sort's totals overhang the edges


def _yielded_by(reduce: str) -> Yields:
    return Yields.EXTREMES if reduce in ("amax", "amin") else Yields.COMPUTED


class Scatter(Primitive[T]):
    """Reduces `values` into `base` along `dim`. It is kept whole until a pass has seen where its index comes from."""

    base: T
    dim: int
    index: T  # 1-D, or else it broadcasts to `values`
    values: T  # of the shape of `base` in every other dimension
    reduce: str
    include_self: bool
    wraps: bool  # whether a negative index counts from the end
    sums_apart: bool = False  # whether a long sum must be finished before `base` is added, which could swamp its terms

    @property
    def folding(self) -> str:
        """How two values combine."""
        return "sum" if self.reduce == "mean" else self.reduce

    @property
    def yields(self) -> Yields:
        return _yielded_by(self.reduce)

    @property
    def needs_counts(self) -> bool:
        return self.reduce == "mean" or not self.include_self

    def fake(self: "Scatter[Tensor]") -> Tensor:
        return self.base.new_empty(self.base.shape)


class CheckedIndex(Primitive[T]):
    """`index` in [0, size), or an error. The primitives below trust their indices."""

    index: T
    size: Size
    wraps: bool
    yields = Yields.COMPUTED

    def fake(self: "CheckedIndex[Tensor]") -> Tensor:
        return self.index.new_empty(self.index.shape, dtype=index_dtype(self.size))


class JoinedIndex(Primitive[T]):
    """Checked indices of several dimensions, which broadcast together, as one of those dimensions flattened."""

    parts: list[T]
    sizes: list[Size]
    yields = Yields.COMPUTED

    def fake(self: "JoinedIndex[Tensor]") -> Tensor:
        shape = torch.broadcast_shapes(*(part.shape for part in self.parts))
        return self.parts[0].new_empty(shape, dtype=index_dtype(math.prod(self.sizes)))


class SplitEdges(Primitive[T]):
    """`offsets`, or an error unless they rise from 0 to `edges`; and each edge's row."""

    offsets: T
    edges: Size
    returns = "(Tensor, Tensor)"
    yields = Yields.COMPUTED

    def fake(self: "SplitEdges[Tensor]") -> tuple[Tensor, Tensor]:
        dtype = index_dtype(self.edges + self.offsets.shape[0])
        return self.offsets.new_empty(self.offsets.shape, dtype=dtype), self.offsets.new_empty(self.edges, dtype=dtype)


class Gather(Primitive[T]):
    """`index_select`, or `torch.gather` by an index that repeats along some dimensions."""

    source: T
    dim: int
    index: T  # 1-D, or else it broadcasts to the result
    is_cheap = True
    gathers = True
    yields = Yields.COPIES

    def fake(self: "Gather[Tensor]") -> Tensor:
        shape = self.source.shape
        return self.source.new_empty(
            [*shape[: self.dim], self.index.shape[self.dim * (self.index.dim() > 1)], *shape[self.dim + 1 :]]
        )


class Reordered(Primitive[T]):
    """`values[order]` for a plan's order. Unlike a `Gather`, it is stored."""

    values: T
    order: T
    yields = Yields.COPIES

    def fake(self: "Reordered[Tensor]") -> Tensor:
        return self.values.new_empty(self.values.shape)


class SortEdges(Primitive[T]):
    """A plan: row r's edges are order[offsets[r]:offsets[r + 1]], ascending. A sorted index gets an empty order."""

    index: T
    rows: Size
    is_sorted: bool
    returns = "(Tensor, Tensor)"
    yields = Yields.COMPUTED

    def fake(self: "SortEdges[Tensor]") -> tuple[Tensor, Tensor]:
        offsets = self.index.new_empty(self.rows + 1, dtype=plan_dtype(self.index))
        return offsets, offsets.new_empty(0 if self.is_sorted else self.index.shape[0])


class SortPayloads(Primitive[T]):
    """On the CPU: a plan's offsets, each of `payloads` in its order, and then that order if it is wanted."""

    index: T
    rows: Size
    payloads: list[T]
    with_order: bool
    returns = "Tensor[]"
    yields = Yields.COPIES

    def fake(self: "SortPayloads[Tensor]") -> list[Tensor]:
        offsets, order = SortEdges(self.index, self.rows, False).fake()
        return [offsets, *(each.new_empty(each.shape) for each in self.payloads), *[order] * self.with_order]


class SegmentReduce(Primitive[T]):
    """Each row reduces its own edges, given a plan. The result has the accumulator's type."""

    values: T  # (outer, edges, *features)
    offsets: T
    order: T | None
    reduce: str
    index: T | None  # the plan's own, if `values` gathers by it
    inlined = ("values",)

    @property
    def yields(self) -> Yields:
        return _yielded_by(self.reduce)

    def fake(self: "SegmentReduce[Tensor]") -> Tensor:
        outer, _, *features = self.values.shape
        return self.values.new_empty(outer, self.offsets.shape[0] - 1, *features, dtype=accumulator(self.values.dtype))


class StreamReduce(Primitive[T]):
    """On the CPU, in the edges' own order. The second result is each element's number of values, or is empty."""

    values: T  # (outer, edges, features)
    index: T  # of the same shape
    rows: Size
    reduce: str
    is_checked: bool  # otherwise the kernel checks its index
    wraps: bool
    counts: bool
    returns = "(Tensor, Tensor)"
    inlined = ("values", "index")

    @property
    def yields(self) -> Yields:
        return _yielded_by(self.reduce)

    def fake(self: "StreamReduce[Tensor]") -> tuple[Tensor, Tensor]:
        outer, edges, features = self.values.shape
        reduced = self.values.new_empty(outer, self.rows, features, dtype=accumulator(self.values.dtype))
        return reduced, reduced.new_empty(reduced.shape if self.counts else 0, dtype=index_dtype(edges))


class AddRows(Primitive[T]):
    """On the CPU, one or more `index_add`s along the first dimension, touching only the rows that they change."""

    base: T
    index: list[T]  # of one length
    values: list[T]
    reuses_base: bool  # whether nothing else needs `base`, so that the kernel may write to it
    sums_apart: bool = False  # see Scatter
    updates = "base"
    inlined = ("values",)
    yields = Yields.COMPUTED

    @property
    def written(self) -> T | None:
        return self.base if self.reuses_base else None

    def fake(self: "AddRows[Tensor]") -> Tensor:
        return self.base.new_empty(self.base.shape)


class AssignSlice(Primitive[T]):
    """`slice_scatter`, into the memory of `base`. Without an `end` it is `select_scatter` at `start`."""

    base: T
    values: T
    dim: int
    start: Size
    end: Size | None
    step: Size
    updates = "base"
    yields = Yields.COPIES

    def part(self, call: Any) -> Any:
        """The view of `base` that is assigned to. `call(op, *args)` applies an ATen op."""
        if self.end is None:
            return call(torch.ops.aten.select.int, self.base, self.dim, self.start)
        return call(torch.ops.aten.slice.Tensor, self.base, self.dim, self.start, self.end, self.step)

    def fake(self: "AssignSlice[Tensor]") -> Tensor:
        return torch.empty_like(self.base)


class StoredAcrossEdges(Stored[T]):
    """On the CPU, a copy made by a kernel of ours, which fills its vectors from several narrow rows."""

    fake = Stored.fake


class Transposed(Primitive[T]):
    """On the CPU, a stored `values.mT` of three dimensions. `values` is computed with its last one across the lanes."""

    values: T
    inlined = ("values",)
    yields = Yields.COPIES

    def fake(self: "Transposed[Tensor]") -> Tensor:
        return self.values.new_empty(self.values.mT.shape)


class EdgeSums(Primitive[T]):
    """On the CPU, (edges, heads, features) summed over the features."""

    terms: T
    inlined = ("terms",)
    yields = Yields.COMPUTED

    def fake(self: "EdgeSums[Tensor]") -> Tensor:
        return self.terms.new_empty(self.terms.shape[:2], dtype=accumulator(self.terms.dtype))
