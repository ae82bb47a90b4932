"""Resizes and filters as Inductor's own loops, an axis at a time. These fuse into any consumer, reductions included."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch

from ..codegen.devices import uses_triton
from ..codegen.inductor import FloorDiv, Index, Min, TensorBox, hint, layout_of, ops, pointwise, static, stored, summed
from ..codegen.kernel import dense_layout
from ..codegen.operand import Operand
from .placements import Axis
from .resampling import Filtering, Resampling, Separable, StoredTable
from .slides import NO_DIVISOR, Slide

# Axes share one loop until each output would take more loads than this; then the work so far is stored.
MOST_FUSED_TAPS = 8
# A filter with up to this many taps in all takes one loop, as stock's pooling does.
LARGEST_FUSED_WINDOW = 25
# More taps than this become a reduction loop.
MOST_UNROLLED_TAPS = 32

Loader = Callable[[Index], Any]
# The index to read, its weight (None for 1), and whether it counts (None for always).
Tap = tuple[Any, Any, Any]


def needs_tables(r: Resampling) -> bool:
    """On a GPU, the simplest taps are cheaper to compute than to load."""
    is_simple = r.resize.picks or (r.resize.filter == "linear" and not r.resize.transposed and not r.fixed_point)
    is_simple &= all(each == 0 for each in r.resize.excess) and "spline" not in r.resize.filter
    return not (is_simple and uses_triton(r.device) and not r.resize.general_kernel)


def _integer(value: Any) -> Any:
    return ops.index_expr(sympy.sympify(value), torch.int32)


def _table_tap(table: StoredTable, picks: bool, pixels: Any, output: sympy.Expr, slot: Any) -> Tap:
    start = table.window.load([sympy.S.Zero, output])
    if picks:  # Inductor takes its vectors along the axis with the most loads, even of values that nothing uses
        return start, None, None
    count = table.window.load([sympy.S.One, output])
    pixel = ops.minimum(start + _integer(slot), _integer(pixels - 1))
    return pixel, table.weight.load([sympy.sympify(slot), output]), ops.lt(_integer(slot), count)


def _step(axis: Axis, dtype: torch.dtype) -> Any:
    if axis.scale and not axis.align_corners:
        return ops.constant(1 / axis.scale, dtype)
    source, target = (length - int(axis.align_corners) for length in (axis.source, axis.target))
    if (top := static(source)) is not None and (bottom := static(target)) is not None:
        return ops.constant(top / max(bottom, 1), dtype)
    top, bottom = (
        ops.to_dtype(n, torch.float64) for n in (_integer(source), ops.maximum(_integer(target), _integer(1)))
    )
    return ops.to_dtype(ops.truediv(top, bottom), dtype)  # a GPU's float32 division is not rounded correctly


def _computed_tap(axis: Axis, picks: bool, output: sympy.Expr, slot: int) -> Tap:
    """`placements.nearest`, `nearest_exact` and `clamped` for a triangle, with no float64 for each output."""
    dtype = torch.float32 if picks else axis.dtype
    number = functools.partial(ops.constant, dtype=dtype)
    place, step = ops.to_dtype(_integer(axis.wanted(output)), dtype), _step(axis, dtype)
    place = place if axis.align_corners or axis.filter == "nearest" else place + number(0.5)
    if picks or axis.align_corners:  # a GPU would fuse a plain product into the fraction, which could fall below zero
        position = ops.fma(place, step, number(0))
    else:
        position = ops.maximum(ops.fma(place, step, number(-0.5)), number(0))
    whole = ops.minimum(ops.to_dtype(position, torch.int32), _integer(axis.source - 1))
    if picks or static(axis.source - axis.target) == 0:
        return whole, None, None
    fraction = ops.minimum(position - ops.to_dtype(whole, dtype), number(1))
    if slot == 0:
        return whole, number(1) - fraction, None
    differs = None if static(axis.source - axis.target) else ops.ne(_integer(axis.source), _integer(axis.target))
    return ops.minimum(whole + _integer(1), _integer(axis.source - 1)), fraction, differs


def _has_small_offsets(r: Separable) -> bool:
    """Whether every offset into the image's memory, or into a pass's result, is known to fit 32 bits."""
    buffers = map(layout_of, Operand(r.image).read_names())
    extents = [each.offset + sum(n * stride for n, stride in zip(each.size, each.stride)) for each in buffers]
    largest = sympy.prod([r.batch, r.channels, *map(sympy.Add, r.source, r.size)])
    return all((static(size) or 2**31) < 2**31 for size in (largest, *extents))


def _unrolled(term: Callable[..., Any], taps: int, index: Index) -> Any:
    return functools.reduce(ops.add, (term(index, [slot]) for slot in range(taps)))


def _rounded(table: StoredTable, load: Loader, index: Index) -> Any:
    bits, one = table.window.load([sympy.Integer(2), sympy.S.Zero]), ops.constant(1, torch.int32)
    value = ops.bitwise_right_shift(load(index) + ops.bitwise_left_shift(one, bits - one), bits)
    return ops.minimum(ops.maximum(value, ops.constant(0, torch.int32)), ops.constant(255, torch.int32))


def _cast(load: Loader, dtype: torch.dtype, source: torch.dtype) -> Loader:
    return load if dtype == source else lambda index: ops.to_dtype(load(index), dtype, src_dtype=source)


def _order(r: Resampling) -> list[int]:
    """Rounding fixes the order for uint8. Otherwise it keeps what is stored small, and the larger pass coalesced."""
    dims, steps = range(len(r.size)), r.shape().steps
    if r.fixed_point:
        return list(dims)[::-1]
    shrinking = sorted((dim for dim in dims if steps[dim] > 1), key=lambda d: hint(r.size[d]) / hint(r.resize.size[d]))
    return shrinking + [dim for dim in reversed(dims) if dim not in shrinking]


def _in_passes(
    r: Separable,
    taps: Mapping[int, Any],
    tap_at: Callable[[int, Index, Any], Tap],
    rounding: Sequence[StoredTable] = (),
    in_one_pass: bool = False,
    is_costly: bool = False,
) -> tuple[TensorBox, int]:
    """`taps` has the number for each axis, in the order to take them. `tap_at(axis, index, slot)` gives one."""
    dtype, size, is_small = r.image.get_dtype(), list(r.image.get_size()), _has_small_offsets(r)
    working = dtype if r.picks else r.dtype
    load, fused, loops = _cast(r.image.make_loader(), working, dtype), 1, 1

    def term(dim: int, load: Loader, index: Index, slot: Index) -> Any:
        pixel, weight, counts = tap_at(dim, index, slot[0])
        pixel = pixel if is_small else ops.to_dtype(pixel, torch.int64)  # Triton multiplies it as it is
        pixel = ops.indirect_indexing(pixel, r.source[dim], check=False, wrap_neg=False)
        value = load([*index[: dim + 2], pixel, *index[dim + 3 :]])
        value = value if weight is None else value * weight
        return value if counts is None else ops.where(counts, value, ops.constant(0, r.dtype))

    dims = list(taps)
    for dim in dims:
        if fused > 1 and fused * hint(taps[dim]) > MOST_FUSED_TAPS and not in_one_pass:
            narrow = dtype if r.fixed_point else working
            part = pointwise(r.device, narrow, size, _cast(load, narrow, working))
            part = stored(part, dense_layout(r.device, narrow, size, r.channels_last))
            load, fused, loops = _cast(part.make_loader(), working, narrow), 1, loops + 1
        size[dim + 2], each = r.size[dim], functools.partial(term, dim, load)
        if (count := static(taps[dim])) and count <= MOST_UNROLLED_TAPS and not (is_costly and dim == dims[0]):
            load, fused = functools.partial(_unrolled, each, count), fused * count
        else:
            total = summed(r.device, working, size, [taps[dim]], each)
            load, fused, loops = total.make_loader(), 1, loops + (dim != dims[-1])
        load = functools.partial(_rounded, rounding[dim], load) if rounding else load
    return pointwise(r.device, dtype, size, _cast(load, dtype, working)), loops


def resample(
    r: Resampling, tables: Sequence[Any] | None, in_one_pass: bool = False, is_costly: bool = False
) -> tuple[TensorBox, int]:
    """The result, and the number of loops that it takes. `tables` is None unless `needs_tables`.

    If the image `is_costly` to compute, many copies of its code would not fit a GPU's registers.
    """

    def tap_at(dim: int, index: Index, slot: Any) -> Tap:
        if tables:
            return _table_tap(tables[dim], r.picks, r.source[dim], index[dim + 2], slot)
        return _computed_tap(r.axes[dim], r.picks, index[dim + 2], slot)

    taps = {dim: r.taps(dim) if tables else 1 if r.picks or r.keeps(dim) else 2 for dim in _order(r)}
    return _in_passes(r, taps, tap_at, tables if tables and r.fixed_point else (), in_one_pass, is_costly)


def _sliding_tap(slide: Slide, channel: sympy.Expr, output: sympy.Expr, slot: Any) -> Tap:
    if slide.transposed:
        at = output + slide.before
        tap, window = at % slide.stride + slot * slide.stride, FloorDiv(at, slide.stride) - slot
        pixel, pixels = _integer(window), _integer(slide.windows)
    else:
        tap, window = sympy.sympify(slot), output
        pixel, pixels = _integer(window * slide.stride + tap - slide.before), _integer(slide.source)
    counts = ops.ge(pixel, _integer(0)) & ops.lt(pixel, pixels)
    if slide.transposed and static(slide.kernel % slide.stride) != 0:
        counts, tap = counts & ops.lt(_integer(tap), _integer(slide.kernel)), Min(tap, slide.kernel - 1)
    weight = slide.taps.make_loader()([sympy.S.Zero if slide.taps.shape[0] == 1 else channel, tap])
    if slide.divisor != NO_DIVISOR:
        first, (low, high) = window * slide.stride - slide.before, map(_integer, slide.counted)
        divisor = ops.minimum(_integer(first + slide.kernel), high) - ops.maximum(_integer(first), low)
        weight = ops.truediv(weight, ops.to_dtype(divisor, slide.taps.get_dtype()))
    return ops.minimum(ops.maximum(pixel, _integer(0)), pixels - _integer(1)), weight, counts


def separable_filter(r: Filtering) -> tuple[TensorBox, int]:
    """The result, and the number of loops that it takes. Each tap is placed by a formula, so it needs no table."""
    for slide in r.slides:
        if slide.taps is not None and Operand(slide.taps).trace().result.op not in ("constant", "load"):
            slide.taps.realize()  # or each output would compute them again

    def tap_at(dim: int, index: Index, slot: Any) -> Tap:
        return _sliding_tap(r.slides[dim], index[1], index[dim + 2], slot)

    taps = {dim: r.taps(dim) for dim in reversed(range(len(r.size))) if not r.keeps(dim)}
    return _in_passes(r, taps, tap_at, in_one_pass=hint(sympy.prod(taps.values())) <= LARGEST_FUSED_WINDOW)
