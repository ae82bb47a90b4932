"""What decompositions and rewrites ask of an image and its windows."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..codegen.devices import DEVICES, FLOATS, uses_triton
from ..codegen.padding import window_count
from ..codegen.short_lines import suits_pixels
from ..graph.cost import estimate
from ..hooks.internals import suggest_memory_format
from .ops import Windows


def why_unfit(image: Tensor) -> str | None:
    """What keeps every kernel of this family from a tensor."""
    if image.device.type not in DEVICES:
        return f"it runs on {image.device.type}"
    if image.dtype not in FLOATS:
        return f"its values are {image.dtype}"
    return None if guard_or_false(image.numel() > 0) else "it may be empty"


def why_no_positions(image: Tensor, rank: int) -> str | None:
    """The same for max pooling. Its positions are 32 bits, also those in the padding."""
    if reason := why_unfit(image):
        return reason
    return None if guard_or_false(math.prod(image.shape[-rank:]) < 2**30) else "its planes may be too large"


def why_no_pixel(windows: Windows[Any]) -> str | None:
    may_miss = any(axis.dilation > 1 and axis.padding > 0 for axis in windows.axes)
    return "with dilation, a window may lie wholly in the padding" if may_miss else None


def is_channels_last(image: Tensor, rank: int) -> bool:
    """Whether eager gives a channels-last result. `rank` counts the axes of the windows."""
    return image.dim() == rank + 2 and suggest_memory_format(image) != torch.contiguous_format


def takes_pixels(image: Tensor, rank: int, width: Any) -> bool:
    """Whether a C++ kernel will take several of its planes as a pixel. `width` is the result's."""
    fits = suits_pixels([*map(estimate, batched(image, rank + 2).shape)], estimate(width))
    return fits and not is_channels_last(image, rank) and not uses_triton(image.device)


def batched(tensor: Tensor, dims: int) -> Tensor:
    return tensor if tensor.dim() == dims else tensor[None]


def as_eager_pools(results: tuple[Tensor, Tensor], is_batched: bool) -> tuple[Tensor, Tensor]:
    """A kernel gives a batch, and 32-bit positions."""
    values, index = results
    return (values, index.long()) if is_batched else (values[0], index[0].long())


def windows_of(size: Sequence[Any], *given: Sequence[int], ceil_mode: bool = False) -> Windows[Any]:
    """Takes the kernel, the stride, the dilation and the padding, each with one entry or one for each axis."""
    how = [[*each] * (len(size) // len(each)) for each in given]
    counts = [
        window_count(length, (kernel - 1) * dilation + 1, stride, padding, ceil_mode)
        for length, kernel, stride, dilation, padding in zip(size, *how)
    ]
    return Windows([*size], counts, *how)


def pooled_rank(op: Any) -> int:
    """How many axes one of ATen's poolings has windows on."""
    return 3 if "3d" in op.name() else 2


def pooled_windows(
    rank: int,
    image: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Windows[Any]:
    """After the rank, takes the arguments of `max_pool`."""
    given = [[each] if isinstance(each, int) else each for each in (kernel, stride or kernel, dilation, padding)]
    return windows_of(image.shape[-rank:], *given, ceil_mode=ceil_mode)
