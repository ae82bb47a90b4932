"""What the decompositions ask of an image, and how they step aside."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ... import decisions
from ...codegen.declining import leave_to_aten, leave_to_stock
from ...codegen.devices import DEVICES, FLOATS
from ...codegen.padding import window_count
from ...hooks.internals import suggest_memory_format
from ..ops import Windows

GATHERS_ON_A_GPU = "on a GPU, stock's gather is as fast"


def why_unfit(image: Tensor) -> str | None:
    """What keeps every kernel of this family from a tensor."""
    if image.device.type not in DEVICES:
        return f"it runs on {image.device.type}"
    if image.dtype not in FLOATS:
        return f"its values are {image.dtype}"
    return None if guard_or_false(image.numel() > 0) else "it may be empty"


def is_channels_last(image: Tensor, rank: int) -> bool:
    """Whether eager gives a channels-last result. `rank` counts the axes of the windows."""
    return image.dim() == rank + 2 and suggest_memory_format(image) != torch.contiguous_format


def batched(tensor: Tensor, dims: int) -> Tensor:
    return tensor if tensor.dim() == dims else tensor[None]


def windows_of(size: Sequence[Any], *given: Sequence[int], ceil_mode: bool = False) -> Windows[Any]:
    """Takes the kernel, the stride, the dilation and the padding, each with one entry or one for each axis."""
    how = [[*each] * (len(size) // len(each)) for each in given]
    counts = [
        window_count(length, (kernel - 1) * dilation + 1, stride, padding, ceil_mode)
        for length, kernel, stride, dilation, padding in zip(size, *how)
    ]
    return Windows([*size], counts, *how)


def to_stock(reason: str, op: Any, *args: Any, **kwargs: Any) -> Any:
    decisions.declined("window", op, reason, "Stock compiles it.")
    return leave_to_stock(op, *args, **kwargs)


def to_aten(reason: str, like: Tensor, op: Any, *args: Any, **kwargs: Any) -> Any:
    decisions.declined("window", op, reason, "ATen's kernel runs.")
    return leave_to_aten(op, args, kwargs, like)


def gradient_to_aten(reason: str, op: Any, grad: Tensor, image: Tensor, *args: Any) -> Any:
    return to_aten(reason, torch.empty_like(image, memory_format=suggest_memory_format(image)), op, grad, image, *args)
