"""The scatter family's own ops. Reductions take values of shape (outer, edges, *features)."""

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..codegen.primitives import primitive
from .reference import accumulator


def index_dtype(limit: int) -> torch.dtype:
    """32 bits where sizes prove that to be safe."""
    return torch.int32 if guard_or_false(limit < 2**31 - 2**12) else torch.int64


def _plan_dtype(index: Tensor) -> torch.dtype:
    return index_dtype(2 * index.shape[0])  # a radix sort's totals overhang the edges


@primitive("(Tensor base, int dim, Tensor index, Tensor values, str reduce, bool include_self, bool wraps) -> Tensor")
def scatter(base: Tensor, *_: object) -> Tensor:
    """A `Scatter`, kept whole until a pass has seen where its index comes from."""
    return base.new_empty(base.shape)


@primitive("(Tensor index, SymInt size, bool wraps) -> Tensor")
def checked_index(index: Tensor, size: int, wraps: bool) -> Tensor:
    """`index` in [0, size), or an error. The other primitives trust their indices."""
    return index.new_empty(index.shape, dtype=index_dtype(size))


@primitive("(Tensor source, int dim, Tensor index) -> Tensor")
def take(source: Tensor, dim: int, index: Tensor) -> Tensor:
    """`index_select`, for an index of any shape."""
    return source.new_empty([*source.shape[:dim], *index.shape, *source.shape[dim + 1 :]])


@primitive("(Tensor values, Tensor order) -> Tensor")
def reordered(values: Tensor, order: Tensor) -> Tensor:
    """`values[order]` for a plan's order. Unlike a `take`, it is stored."""
    return values.new_empty(values.shape)


@primitive("(Tensor index, SymInt rows, bool is_sorted, int? row_bits) -> (Tensor, Tensor)")
def segment_plan(index: Tensor, rows: int, is_sorted: bool, row_bits: int | None) -> tuple[Tensor, Tensor]:
    """Row r's edges are order[offsets[r]:offsets[r + 1]], ascending. A sorted index needs, and gets, no order.

    `row_bits` is enough bits for every row, if the device has a use for that.
    """
    edges, dtype = index.shape[0], _plan_dtype(index)
    return index.new_empty(rows + 1, dtype=dtype), index.new_empty(0 if is_sorted else edges, dtype=dtype)


@primitive("(Tensor index, SymInt rows, Tensor[] carried, bool with_order) -> Tensor[]")
def carrying_plan(index: Tensor, rows: int, carried: list[Tensor], with_order: bool) -> list[Tensor]:
    """On the CPU: a plan's offsets, each of `carried` in its order, and then that order if it is wanted."""
    offsets = index.new_empty(rows + 1, dtype=_plan_dtype(index))
    order = index.new_empty(index.shape, dtype=offsets.dtype)
    return [offsets, *(tensor.new_empty(tensor.shape) for tensor in carried), *[order] * with_order]


@primitive("(Tensor values, Tensor offsets, Tensor? order, str reduce, str how, Tensor? index) -> Tensor")
def segment_reduce(values: Tensor, offsets: Tensor, *_: object) -> Tensor:
    """`how` says where the plan came from, for the record. `index` is the plan's own, if C++ gathers by it."""
    return values.new_empty(values.shape[0], offsets.shape[0] - 1, *values.shape[2:], dtype=accumulator(values.dtype))


@primitive("(Tensor values, Tensor index, SymInt rows, str reduce, bool wraps, bool counts) -> (Tensor, Tensor)")
def stream_reduce(values: Tensor, index: Tensor, rows: int, *options: object) -> tuple[Tensor, Tensor]:
    """On the CPU, in the edges' own order. Both are 3-D, and `index` is checked here.

    The second result is each element's number of values, if `counts` asks for it.
    """
    shape, counts = (values.shape[0], rows, values.shape[2]), options[-1]
    reduced = values.new_empty(shape, dtype=accumulator(values.dtype))
    return reduced, index.new_empty(shape if counts else 0, dtype=index_dtype(values.shape[1]))


@primitive("(Tensor values) -> Tensor")
def rounded(values: Tensor) -> Tensor:
    """Half-precision values as they would be if stored; fused kernels otherwise keep them in float32."""
    return torch.empty_like(values)


@primitive("(Tensor values) -> Tensor")
def staged(values: Tensor) -> Tensor:
    """A few costly numbers for each edge, stored by a C++ kernel that fills its vectors across edges."""
    return values.new_empty(values.shape)


@primitive("(Tensor terms) -> Tensor")
def edge_sums(terms: Tensor) -> Tensor:
    """On the CPU, (edges, heads, features) summed over the features."""
    return terms.new_empty(terms.shape[:2], dtype=accumulator(terms.dtype))


# The arguments that each primitive's kernels compute in place.
INLINED = {segment_reduce: (0,), stream_reduce: (0,), staged: (0,), edge_sums: (0,)}
