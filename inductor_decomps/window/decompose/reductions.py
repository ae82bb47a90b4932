"""Max pooling as Inductor's own reductions, for the windows that our kernels lose on.

Stock's pooling is as fast, but among NaNs its positions are not eager's.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..ops import Windows


def _largest(taps: Tensor) -> tuple[Tensor, Tensor]:
    """Along the last axis. Eager keeps the first of equal values, but the last NaN."""
    values, first = taps.max(-1)
    numbers = torch.arange(taps.shape[-1], device=taps.device, dtype=torch.int32)
    last_nan = numbers.where(taps.isnan(), -1).amax(-1)
    return values, first.where(last_nan < 0, last_nan)


def _laid_out(result: Tensor, channels_last: bool) -> Tensor:
    last = torch.channels_last if result.dim() == 4 else torch.channels_last_3d
    return result.clone(memory_format=last if channels_last else torch.contiguous_format)


def pooled_globally(image: Tensor, rank: int, channels_last: bool) -> tuple[Tensor, ...]:
    results = _largest(image.flatten(-rank))
    return tuple(_laid_out(each.view(*each.shape, *[1] * rank), channels_last) for each in results)


def pooled_by_windows(image: Tensor, windows: Windows[Any], channels_last: bool) -> tuple[Tensor, ...]:
    """No axis may have both padding and dilation."""
    axes, rank = windows.axes, len(windows.size)
    ends = [(axis.padding, (axis.windows - 1) * axis.stride + axis.span - axis.size - axis.padding) for axis in axes]
    widths = [torch.sym_max(width, 0) for pair in reversed(ends) for width in pair]
    taps = (
        image if all(statically_known_true(width == 0) for width in widths) else F.pad(image, widths, value=-math.inf)
    )
    for dim, axis in enumerate(axes, image.dim() - rank):
        taps = taps.unfold(dim, axis.span, axis.stride).narrow(dim, 0, axis.windows)[..., :: axis.dilation]
    values, winner = _largest(taps.flatten(-rank))
    position: Any = 0
    for dim, axis in enumerate(axes):
        origins = torch.arange(axis.windows, device=image.device) * axis.stride - axis.padding
        tap = winner // math.prod(windows.kernel[dim + 1 :]) % axis.kernel
        # The padding wins only a window of minus infinities, whose first pixel eager takes.
        position = position * axis.size + (origins.view(-1, *[1] * (rank - 1 - dim)) + tap * axis.dilation).clamp(min=0)
    return _laid_out(values, channels_last), _laid_out(position, channels_last)
