"""Rewrites reflect, replicate and circular padding, and their gradients."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from .. import decisions
from ..codegen import boundaries
from ..codegen.declining import leave_to_stock
from ..codegen.devices import DEVICES, FLOATS, uses_triton
from ..codegen.primitives import linear
from ..hooks.internals import is_transformed, run_composite, suggest_memory_format
from .ops import Pad

aten = torch.ops.aten


def _fits(image: Tensor, widths: Sequence[int]) -> bool:
    """A negative width crops."""
    is_plain = image.dtype in FLOATS and image.device.type in DEVICES and not is_transformed(image)
    return is_plain and guard_or_false(image.numel() > 0) and all(guard_or_false(width >= 0) for width in widths)


def _kernel(image: Tensor, before: Any, after: Any, mode: str, channels_last: bool, transposed: bool) -> Tensor:
    rank = len(before)
    batched = image if image.dim() == rank + 2 else image.reshape(-1, 1, *image.shape[-rank:])
    result = Pad(batched, [*before], [*after], mode, transposed, channels_last and batched is image).run()
    return result if batched is image else result.view(*image.shape[:-rank], *result.shape[2:])


def _gathered_gradient(grad: Tensor, before: Sequence[int], after: Sequence[int], mode: str) -> Tensor:
    """Each margin is added to the pixels that it repeats. On a GPU, Inductor makes one kernel of this."""
    for dim in range(-len(before), 0):
        size = grad.shape[dim] - before[dim] - after[dim]
        left, middle, right = grad.split([before[dim], size, after[dim]], dim)
        if mode == "reflect":
            parts = [(left.flip(dim), 1), (right.flip(dim), size - 1 - after[dim])]
        elif mode == "replicate":
            parts = [(left.sum(dim, keepdim=True), 0), (right.sum(dim, keepdim=True), size - 1)]
        else:
            parts = [(left, size - before[dim]), (right, 0)]
        place = lambda part, at, dim=dim, size=size: F.pad(
            part, [0, 0] * (-dim - 1) + [at, size - at - part.shape[dim]]
        )
        grad = sum((place(part, at) for part, at in parts if guard_or_false(part.shape[dim] > 0)), middle)
    return grad


def _sides(widths: Sequence[int]) -> tuple[Any, Any]:
    """`F.pad` lists the last axis first."""
    return widths[-2::-2], widths[::-2]


def _is_channels_last(image: Tensor) -> bool:
    return suggest_memory_format(image) != torch.contiguous_format


def _forward(op: Any, mode: str, image: Tensor, widths: Sequence[int]) -> Any:
    if not _fits(image, widths) or uses_triton(image.device) or not _is_valid(image, widths, mode):
        return leave_to_stock(op, image, widths)
    return _kernel(image, *_sides(widths), mode, _is_channels_last(image), False)


def _is_valid(image: Tensor, widths: Sequence[int], mode: str) -> bool:
    """Whether eager allows these widths."""
    sizes, spare = image.shape[-(len(widths) // 2) :], int(mode == "reflect")
    fit = (guard_or_false(width <= size - spare) for side in _sides(widths) for width, size in zip(side, sizes))
    return image.dim() - len(sizes) in (1, 2) and (mode == "replicate" or all(fit))


def _backward(op: Any, mode: str, grad: Tensor, image: Tensor, widths: Sequence[int]) -> Any:
    if not _fits(image, widths):
        return leave_to_stock(op, grad, image, widths)
    if not uses_triton(grad.device):
        return _kernel(grad, *_sides(widths), mode, _is_channels_last(image), True)
    decisions.decomposed("window", "Triton gather of the padding's gradient", op)
    return _gathered_gradient(grad, *_sides(widths), mode).contiguous(memory_format=suggest_memory_format(image))


def _padded(image: Tensor, before: Sequence[int], after: Sequence[int], mode: str) -> Tensor:
    if not _fits(image, [*before, *after]) or uses_triton(image.device):
        return boundaries.padded(image, before, after, mode)
    pad = lambda transposed: lambda x: _kernel(x, before, after, mode, False, transposed)
    return linear(image, pad(False), pad(True))


def _pad(image: Tensor, widths: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """ATen takes circular padding apart above autograd, into a copy for each side."""
    is_circular = mode == "circular" and not value and len(widths) in (2, 4, 6)
    if not (is_circular and _fits(image, widths) and _is_valid(image, widths, mode)):
        return run_composite(aten.pad.default, image, widths, mode, value)
    sides = *_sides(widths), mode
    if not uses_triton(image.device):
        return _padded(image, *sides)
    decisions.decomposed("window", "Triton gather of circular padding", aten.pad.default)
    return linear(image, lambda x: boundaries.padded(x, *sides), lambda grad: _gathered_gradient(grad, *sides))


TABLE: dict[Any, Any] = {}
for _name, _mode in (("reflection", "reflect"), ("replication", "replicate")):
    for _rank in (1, 2, 3):
        for _suffix, _function in (("", _forward), ("_backward", _backward)):
            _op = getattr(aten, f"{_name}_pad{_rank}d{_suffix}").default
            TABLE[_op] = functools.partial(_function, _op, _mode)  # type: ignore[arg-type]
COMPOSITES: dict[Any, Any] = {boundaries.padded_op: _padded, aten.pad.default: _pad}
