"""Padding that repeats a tensor's own values, by any width. The window rule has a kernel for it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..hooks.composites import composite_op


def source_of(position: Tensor, size: int, mode: str) -> Tensor:
    """The element that padding repeats at `position`. The modes are `F.pad`'s, and NumPy's "symmetric"."""
    if mode == "replicate":
        return position.clamp(0, size - 1)
    if mode == "circular":
        return position % size
    period: Any = 2 * size if mode == "symmetric" else max(2 * size - 2, 1)
    phase = position % period
    return torch.minimum(phase, period - int(mode == "symmetric") - phase)


def widest_folded(kernel: Any, mode: str) -> Any:
    """The widest padding that a filter can take into its weights: a window must hold the pixels that it repeats."""
    return {"reflect": (kernel - 1) // 2, "symmetric": kernel // 2}.get(mode, kernel - 1)


def padded(values: Tensor, before: Sequence[int], after: Sequence[int], mode: str) -> Tensor:
    """Pads the last axes of `values`."""
    indices: list[Any] = [...]
    for dim in range(-len(before), 0):
        positions = torch.arange(-before[dim], values.shape[dim] + after[dim], device=values.device)
        indices.append(source_of(positions, values.shape[dim], mode).view(-1, *[1] * (-dim - 1)))
    return values[tuple(indices)].contiguous()


padded_op = composite_op(padded, "Tensor values, SymInt[] before, SymInt[] after, str mode")
