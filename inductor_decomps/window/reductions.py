"""Max pooling as Inductor's own loops, for the windows that our kernels lose on.

Stock's pooling is as fast, but among NaNs its positions are not eager's.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..codegen.padding import window_count
from ..graph.nodes import same
from .claims import MOST_UNROLLED_TAPS
from .ops import Axis, MaxPool


def _largest(taps: Tensor) -> tuple[Tensor, Tensor]:
    """Along the last axis. Eager keeps the first of equal values, but the last NaN."""
    values, first = taps.max(-1)
    numbers = torch.arange(taps.shape[-1], device=taps.device, dtype=torch.int32)
    last_nan = numbers.where(taps != taps, -1).amax(-1)  # C++ takes `isnan` a lane at a time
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


def laid_out(result: Tensor, channels_last: bool) -> Tensor:
    last = torch.channels_last if result.dim() == 4 else torch.channels_last_3d
    return result.clone(memory_format=last if channels_last else torch.contiguous_format)


def pooled_globally(image: Tensor, rank: int, channels_last: bool) -> tuple[Tensor, ...]:
    results = _largest(image.flatten(-rank))
    return tuple(laid_out(each.view(*each.shape, *[1] * rank), channels_last) for each in results)


def _takes_atens_windows(call: MaxPool[Tensor]) -> bool:
    """Whether it takes every window that lies inside its padded image, and no other. A crop may have left only some."""
    counts = [window_count(axis.size, axis.span, axis.stride, axis.padding) for axis in call.axes]
    return same(counts, call.windows) and same(call.size, call.image.shape[2:])


def takes_whole_windows(call: MaxPool[Tensor]) -> bool:
    return not any(call.padding) and _takes_atens_windows(call)


def largest_of_windows(call: MaxPool[Tensor]) -> Tensor:
    # Slices of changing sizes would each be read under a mask, and a large window is faster as a reduction.
    suits_stock = (call.is_dynamic or math.prod(call.kernel) > MOST_UNROLLED_TAPS) and not any(call.padding)
    # Inductor may store a padded image that has several readers, with the pixels that lie between the windows.
    suits_stock |= call.channels_last and any(call.padding) and call.stride[-1] > call.axes[-1].span
    if suits_stock and _takes_atens_windows(call):
        pool = getattr(torch.ops.aten, f"max_pool{len(call.size)}d_with_indices")
        return laid_out(pool(call.image, call.kernel, call.stride, call.padding, call.dilation)[0], call.channels_last)
    taps = _slices(_padded(call.image, call.axes), call.axes)
    return laid_out(functools.reduce(torch.maximum, taps), call.channels_last)


def largest_of_lines(call: MaxPool[Tensor], merged: int) -> Tensor:
    """The maximum over the windows' first `merged` axes, for each pixel along the others."""
    axes = [*call.axes[:merged], *(Axis(size, size, 1, 1, 1, 0) for size in call.image.shape[2 + merged :])]
    return functools.reduce(torch.maximum, _slices(_padded(call.image, axes), axes))
