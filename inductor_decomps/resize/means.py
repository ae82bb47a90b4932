"""Rewrites `avg_pool` and its gradient as `SeparableFilter`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from .. import decisions
from ..codegen.declining import leave_to_aten, leave_to_stock
from ..codegen.devices import compute_dtype, uses_triton
from ..codegen.padding import window_count
from ..hooks.internals import suggest_memory_format
from . import claims
from .ops import SeparableFilter
from .slides import INSIDE, NO_DIVISOR, PADDED

aten = torch.ops.aten


def _for_each_axis(given: int | Sequence[int], rank: int) -> list[int]:
    return [given] * rank if isinstance(given, int) else [*given] * (rank // len(given))


def _mean(
    rank: int,
    image: Tensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> SeparableFilter[Tensor]:
    batch = image if image.dim() == rank + 2 else image[None]
    channels_last = image.dim() == 4 and rank == 2 and suggest_memory_format(image) == torch.channels_last
    call = SeparableFilter(batch, [], [], [], [], [], [], [], [], False, channels_last)
    how = (_for_each_axis(each, rank) for each in (kernel_size, stride or kernel_size, padding))
    for dim, (kernel, step, width) in enumerate(zip(*how), 2):
        if (kernel, step) == (1, 1):
            continue
        taps = image.new_ones(1, kernel, dtype=compute_dtype(image.dtype))
        divisor = PADDED if count_include_pad or width == 0 else INSIDE
        if divisor_override:
            taps, divisor = taps if call.dims else taps / divisor_override, NO_DIVISOR
        length = window_count(batch.shape[dim], kernel, step, width, ceil_mode)
        for name, entry in zip(call.BY_DIM, (dim, taps, length, step, width, width, "constant", divisor)):
            getattr(call, name).append(entry)
    return call


def _is_valid(call: SeparableFilter[Tensor]) -> bool:
    return bool(call.dims) and all(guard_or_false(length > 0) for length in call.lengths)


def _forward(op: Any, rank: int, image: Tensor, *args: Any, **kwargs: Any) -> Any:
    call = _mean(rank, image, *args, **kwargs)
    reason = claims.why_no_mean(call) if _is_valid(call) else "its windows are single pixels, or may not fit"
    if not reason:
        return call.run() if image.dim() == rank + 2 else call.run()[0]
    if _is_valid(call) and claims.masks_short_lines(call):
        decisions.declined("resize", op, reason, "ATen's kernel runs.")
        return leave_to_aten(op, [image, *args], kwargs, call.fake() if image.dim() == rank + 2 else call.fake()[0])
    decisions.declined("resize", op, reason, "Stock compiles it.")
    return leave_to_stock(op, image, *args, **kwargs)


def _spread(call: SeparableFilter[Tensor]) -> Tensor:
    """The gradient of windows that cover each pixel once."""
    result = call.image / math.prod(call.strides)
    for dim, stride in zip(call.dims, call.strides):
        result = result.repeat_interleave(stride, dim)
    return result.contiguous()


def _backward(op: Any, rank: int, grad: Tensor, image: Tensor, *args: Any) -> Any:
    forward, is_batched = _mean(rank, image, *args), image.dim() == rank + 2
    lengths = [forward.image.shape[dim] for dim in forward.dims]
    call = forward.replace(image=grad if is_batched else grad[None], lengths=lengths, transposed=True)
    reason = claims.why_no_mean(call) if _is_valid(forward) else "its windows are single pixels, or may not fit"
    _, _, _, ceil_mode, *_ = args
    if _is_valid(forward) and claims.covers_planes_once(call):
        decisions.decomposed("resize", "each window's gradient repeated, since the windows tile the image", op)
        return _spread(call) if is_batched else _spread(call)[0]
    if not (reason or ceil_mode) and claims.spreads_wide_pixels(call):
        reason = "stock pools these sizes as fast"
    if not reason:
        return call.run() if is_batched else call.run()[0]
    # Stock's gradient is wrong for the windows that `ceil_mode` adds, and its loop takes the gaps a pixel at a time.
    if ceil_mode or (_is_valid(forward) and claims.gathers_gradient(call)):
        decisions.declined("resize", op, reason, "ATen's kernel runs.")
        # Of planes, only the shape counts, so they need not be saved.
        is_planar = not (call.channels_last or uses_triton(image.device))
        shaped = grad.new_zeros(()).expand(image.shape) if is_planar else image
        return leave_to_aten(op, [grad, shaped, *args], {}, call.fake() if is_batched else call.fake()[0])
    decisions.declined("resize", op, reason, "Stock compiles it.")
    return leave_to_stock(op, grad, image, *args)


TABLE: dict[Any, Any] = {}
for _rank in (2, 3):
    for _suffix, _function in (("", _forward), ("_backward", _backward)):
        _op = getattr(aten, f"avg_pool{_rank}d{_suffix}").default
        TABLE[_op] = functools.partial(_function, _op, _rank)  # type: ignore[arg-type]
