"""Max pooling as Inductor's own reductions, for the windows that our kernels lose on.

Stock's pooling is as fast, but among NaNs its positions are not eager's.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from . import claims
from .ops import Axis, MaxPool, Windows


def _largest(taps: Tensor) -> tuple[Tensor, Tensor]:
    """Along the last axis. Eager keeps the first of equal values, but the last NaN."""
    values, first = taps.max(-1)
    numbers = torch.arange(taps.shape[-1], device=taps.device, dtype=torch.int32)
    last_nan = numbers.where(taps.isnan(), -1).amax(-1)
    return values, first.where(last_nan < 0, last_nan)


def _padded(image: Tensor, axes: list[Axis]) -> Tensor:
    ends = [(axis.padding, (axis.windows - 1) * axis.stride + axis.span - axis.size - axis.padding) for axis in axes]
    widths = [torch.sym_max(width, 0) for pair in reversed(ends) for width in pair]
    is_whole = all(statically_known_true(width == 0) for width in widths)
    return image if is_whole else F.pad(image, widths, value=-math.inf)


def _taps(axes: list[Axis]) -> Iterator[tuple[int, ...]]:
    return itertools.product(*(range(axis.kernel) for axis in axes))


def _slices(padded: Tensor, axes: list[Axis]) -> Iterator[Tensor]:
    """For each tap, its pixel in every window. Unlike `unfold`, slices let a producer be computed in place."""
    for taps in _taps(axes):
        starts = [tap * axis.dilation for tap, axis in zip(taps, axes)]
        ends = [start + (axis.windows - 1) * axis.stride + 1 for start, axis in zip(starts, axes)]
        index: Any = (..., *map(slice, starts, ends, (axis.stride for axis in axes)))
        yield padded[index]


def _offset(axes: list[Axis], taps: Sequence[Any]) -> Any:
    """From a window's first tap to another, in the flat image."""
    return functools.reduce(lambda flat, each: flat * each[0].size + each[1] * each[0].dilation, zip(axes, taps), 0)


def _largest_in_turn(padded: Tensor, axes: list[Axis]) -> tuple[Tensor, Tensor]:
    """Each window's maximum as eager's loop finds it, and its `_offset`."""
    (_, values), *others = zip(_taps(axes), _slices(padded, axes))
    offset = torch.zeros_like(values, dtype=torch.int32)
    for taps, pixels in others:
        wins = (pixels > values) | pixels.isnan()
        values, offset = pixels.where(wins, values), torch.where(wins, _offset(axes, taps), offset)
    return values, offset


def _largest_by_reductions(padded: Tensor, axes: list[Axis]) -> tuple[Tensor, Tensor]:
    """The same for many taps."""
    for dim, axis in enumerate(axes, padded.dim() - len(axes)):
        padded = padded.unfold(dim, axis.span, axis.stride).narrow(dim, 0, axis.windows)[..., :: axis.dilation]
    values, winner = _largest(padded.flatten(-len(axes)))
    taps: list[Tensor] = []
    winner = winner.int()
    for axis in reversed(axes):
        rest = ((winner + 0.5) / axis.kernel).int()  # C++ divides integers a lane at a time
        taps, winner = [winner - rest * axis.kernel, *taps], rest
    return values, _offset(axes, taps)


def laid_out(result: Tensor, channels_last: bool) -> Tensor:
    last = torch.channels_last if result.dim() == 4 else torch.channels_last_3d
    return result.clone(memory_format=last if channels_last else torch.contiguous_format)


def pooled_globally(image: Tensor, rank: int, channels_last: bool) -> tuple[Tensor, ...]:
    results = _largest(image.flatten(-rank))
    return tuple(laid_out(each.view(*each.shape, *[1] * rank), channels_last) for each in results)


def pooled_by_windows(image: Tensor, windows: Windows[Any], channels_last: bool) -> tuple[Tensor, ...]:
    """No axis may have both padding and dilation."""
    axes, is_small = windows.axes, math.prod(windows.kernel) <= claims.MOST_UNROLLED_TAPS
    values, offset = (_largest_in_turn if is_small else _largest_by_reductions)(_padded(image, axes), axes)
    origin: Any = 0
    first_pixel: Any = 0
    for dim, axis in enumerate(axes, 1):
        starts = torch.arange(axis.windows, device=image.device, dtype=torch.int32) * axis.stride - axis.padding
        starts = starts.view(-1, *[1] * (len(axes) - dim))
        origin, first_pixel = origin * axis.size + starts, first_pixel * axis.size + starts.clamp(min=0)
    # The padding wins only a window of minus infinities, whose first pixel eager takes.
    position = torch.maximum(origin + offset, first_pixel)
    return laid_out(values, channels_last), laid_out(position.long(), channels_last)


def largest_of_windows(call: MaxPool[Tensor]) -> Tensor:
    taps = _slices(_padded(call.image, call.axes), call.axes)
    return laid_out(functools.reduce(torch.maximum, taps), call.channels_last)


def largest_of_lines(call: MaxPool[Tensor], merged: int) -> Tensor:
    """The maximum over the windows' first `merged` axes, for each pixel along the others."""
    axes = [*call.axes[:merged], *(Axis(size, size, 1, 1, 1, 0) for size in call.image.shape[2 + merged :])]
    return functools.reduce(torch.maximum, _slices(_padded(call.image, axes), axes))
