"""Resizes as Inductor's own loops, an axis at a time. These fuse into any consumer, reductions included."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._inductor import ir
from torch._inductor.virtualized import ops

from ..codegen.devices import uses_triton
from ..codegen.kernel import dense_layout, hint, static
from .job import Job

# Axes share one loop until each output would take more loads than this; then the work so far is stored.
MOST_FUSED_TAPS = 8
# More taps than this become a reduction loop.
MOST_UNROLLED_TAPS = 32

Loader = Callable[[Sequence[sympy.Expr]], Any]
# The index to read, its weight (None for 1), and whether it counts (None for always).
Tap = tuple[Any, Any, Any]


def _integer(value: Any) -> Any:
    return ops.index_expr(sympy.sympify(value), torch.int32)


def _table_tap(job: Job, axis: int, output: sympy.Expr, slot: Any) -> Tap:
    table = job.tables[axis]
    start, count = (table.window.load([row, output]) for row in (sympy.S.Zero, sympy.S.One))
    if job.resize.picks:
        return start, None, None
    pixel = ops.minimum(start + _integer(slot), _integer(job.source[axis] - 1))
    return pixel, table.weight.load([sympy.sympify(slot), output]), ops.lt(_integer(slot), count)


def _computed_tap(job: Job, axis: int, output: sympy.Expr, slot: int) -> Tap:
    """`placements.nearest`, `nearest_exact` and `clamped` for a triangle: on a GPU, cheaper to redo than to load."""
    source, target, scale = int(job.source[axis]), int(job.uncropped[axis]), job.resize.scales[axis]
    dtype = torch.float32 if job.resize.picks else job.dtype
    number = functools.partial(ops.constant, dtype=dtype)
    place = ops.to_dtype(_integer(output + job.crop_start[axis]), dtype)
    if job.resize.align_corners:
        position = place * number((source - 1) / (target - 1) if target > 1 else 0.0)
    else:
        step = number(1 / scale if scale else source / target)
        place = place if job.resize.filter == "nearest" else place + number(0.5)
        position = place * step if job.resize.picks else ops.maximum(ops.fma(place, step, number(-0.5)), number(0.0))
    whole = ops.minimum(ops.to_dtype(position, torch.int32), _integer(source - 1))
    if job.resize.picks or source == target:
        return whole, None, None
    fraction = ops.minimum(position - ops.to_dtype(whole, dtype), number(1.0))
    if slot == 0:
        return whole, number(1.0) - fraction, None
    return ops.minimum(whole + _integer(1), _integer(source - 1)), fraction, None


def _is_computed(job: Job, axis: int) -> bool:
    simple = job.resize.picks or (job.resize.filter == "linear" and not job.resize.transposed and not job.fixed_point)
    known = static(job.source[axis]) and static(job.uncropped[axis]) and not job.resize.general_kernel
    return bool(simple and known and uses_triton(job.image.get_device()))


def _term(job: Job, axis: int, load: Loader, index: Sequence[sympy.Expr], slot: Any) -> Any:
    tap = _computed_tap if _is_computed(job, axis) else _table_tap
    pixel, weight, counts = tap(job, axis, index[axis + 2], slot)
    pixel = pixel if job.has_small_offsets else ops.to_dtype(pixel, torch.int64)  # Triton multiplies it as it is
    at = list(index)
    at[axis + 2] = ops.indirect_indexing(pixel, job.source[axis], check=False, wrap_neg=False)
    value = load(at)
    value = value if weight is None else value * weight
    return value if counts is None else ops.where(counts, value, ops.constant(0, job.dtype))


def _unrolled(job: Job, axis: int, load: Loader, taps: int, index: Sequence[sympy.Expr]) -> Any:
    return functools.reduce(ops.add, (_term(job, axis, load, index, slot) for slot in range(taps)))


def _rounded(job: Job, axis: int, load: Loader, index: Sequence[sympy.Expr]) -> Any:
    bits, one = job.tables[axis].bits.load([sympy.S.Zero] * 2), ops.constant(1, torch.int32)
    value = ops.bitwise_right_shift(load(index) + ops.bitwise_left_shift(one, bits - one), bits)
    return ops.minimum(ops.maximum(value, ops.constant(0, torch.int32)), ops.constant(255, torch.int32))


def _cast(load: Loader, dtype: torch.dtype, source: torch.dtype) -> Loader:
    return load if dtype == source else lambda index: ops.to_dtype(load(index), dtype, src_dtype=source)


def _order(job: Job) -> list[int]:
    """Rounding fixes the order for uint8. Otherwise it keeps what is stored small, and the larger pass coalesced."""
    axes = range(len(job.size))
    if job.fixed_point:
        return list(axes)[::-1]
    kept = lambda axis: hint(job.size[axis]) / hint(job.uncropped[axis])
    shrinking = sorted((axis for axis in axes if job.step(axis) > 1), key=kept)
    return shrinking + [axis for axis in reversed(axes) if axis not in shrinking]


def resample(job: Job) -> tuple[ir.TensorBox, int]:
    """The result before any argmax, and the number of loops that it takes."""
    device, dtype, size = job.image.get_device(), job.image.get_dtype(), list(job.image.get_size())
    working = dtype if job.resize.picks else job.dtype
    load, fused, loops = _cast(job.image.make_loader(), working, dtype), 1, 1

    def stored(load: Loader) -> Loader:
        narrow = dtype if job.fixed_point else working
        result = ir.Pointwise.create(device=device, dtype=narrow, inner_fn=_cast(load, narrow, working), ranges=size[:])
        result.realize()
        result.data.data.layout = dense_layout(device, narrow, size, job.channels_last)
        return _cast(result.make_loader(), working, narrow)

    axes = _order(job)
    for axis in axes:
        taps = static(job.taps(axis))
        if _is_computed(job, axis) and not job.resize.picks:
            taps = 1 if job.source[axis] == job.uncropped[axis] else 2
        if fused > 1 and fused * hint(job.taps(axis)) > MOST_FUSED_TAPS and not job.argmax:
            load, fused, loops = stored(load), 1, loops + 1
        size[axis + 2] = job.size[axis]
        if taps and taps <= MOST_UNROLLED_TAPS:
            load, fused = functools.partial(_unrolled, job, axis, load, taps), fused * taps
        else:
            term = lambda index, slot, axis=axis, load=load: _term(job, axis, load, index, slot[0])
            total = ir.Reduction.create(device, working, working, term, size[:], [job.taps(axis)], "sum")
            total.realize()
            load, fused, loops = total.make_loader(), 1, loops + (axis != axes[-1])
        load = functools.partial(_rounded, job, axis, load) if job.fixed_point else load
    return ir.Pointwise.create(device=device, dtype=dtype, inner_fn=_cast(load, dtype, working), ranges=size), loops
