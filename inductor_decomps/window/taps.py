"""The windows of `F.unfold`, and their taps as a formula that Inductor computes inside its readers."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..hooks.internals import unsafe_index
from .images import windows_of
from .ops import Windows


def unfolded_windows(size: Sequence[Any], *given: Sequence[int]) -> Windows[Any]:
    """`windows_of`, counted as torch counts them. Inductor cannot cancel two spellings of one changing size."""
    windows = windows_of(size, *given)
    counts = [(axis.size + (2 * axis.padding - axis.span + axis.stride)) // axis.stride for axis in windows.axes]
    return windows.replace(windows=counts)


def gathered_taps(image: Tensor, windows: Windows[Any]) -> Tensor:
    """What `Unfold` gives. Stock's formula would check each position, if the sizes may change."""
    count = lambda length, step: torch.arange(length, device=image.device) * step
    lines, columns = (
        count(axis.kernel, axis.dilation)[:, None] + count(axis.windows, axis.stride) for axis in windows.axes
    )
    padded = F.pad(image, [width for axis in reversed(windows.axes) for width in [axis.padding] * 2])
    return unsafe_index(padded, [None, None, lines[:, None, :, None], columns[None, :, None, :]]).contiguous()
