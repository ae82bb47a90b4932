"""Reflect, replicate and circular padding, and their gradients."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ... import decisions
from ...codegen import boundaries
from ...codegen.devices import uses_triton
from ...codegen.padding import Pad
from ...codegen.primitives import linear
from ...hooks.internals import is_transformed, run_composite, suggest_memory_format
from ..images import is_channels_last, why_unfit
from .declining import GATHERS_ON_A_GPU, gradient_to_aten, to_stock

aten = torch.ops.aten


def _why_unfit(image: Tensor, widths: Sequence[int]) -> str | None:
    if is_transformed(image):
        return "torch.func or a tensor subclass is to see it"
    return why_unfit(image) or (None if all(guard_or_false(width >= 0) for width in widths) else "it crops")


def _sides(widths: Sequence[int]) -> tuple[list[int], list[int]]:
    """`F.pad` lists the last axis first."""
    return [*widths[-2::-2]], [*widths[::-2]]


def _is_valid(image: Tensor, widths: Sequence[int], mode: str) -> bool:
    """Whether eager allows these widths."""
    sizes, spare = image.shape[-(len(widths) // 2) :], int(mode == "reflect")
    fit = (guard_or_false(width <= size - spare) for side in _sides(widths) for width, size in zip(side, sizes))
    return image.dim() - len(sizes) in (1, 2) and (mode == "replicate" or all(fit))


def _as_a_batch(function: Callable[[Tensor], Tensor], image: Tensor, rank: int) -> Tensor:
    """`function` takes a batch of images with channels."""
    if image.dim() == rank + 2:
        return function(image)
    result = function(image.reshape(-1, 1, *image.shape[-rank:]))
    return result.view(*image.shape[:-rank], *result.shape[2:])


def _kernel(sides: Any, mode: str, transposed: bool, channels_last: bool, image: Tensor) -> Tensor:
    return Pad(image, sides[0], sides[1], mode, transposed, channels_last).run()


def _placed(part: Tensor, start: int, size: int, dim: int) -> Tensor:
    return F.pad(part, [0, 0] * (-dim - 1) + [start, size - start - part.shape[dim]])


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
        grad = sum((_placed(part, at, size, dim) for part, at in parts if guard_or_false(part.shape[dim] > 0)), middle)
    return grad


def _forward(op: Any, mode: str, image: Tensor, widths: Sequence[int]) -> Any:
    reason = _why_unfit(image, widths) or (GATHERS_ON_A_GPU if uses_triton(image.device) else None)
    if reason or not _is_valid(image, widths, mode):
        return to_stock(reason or "it is wider than eager allows", op, image, widths)
    rank = len(widths) // 2
    return _as_a_batch(
        functools.partial(_kernel, _sides(widths), mode, False, is_channels_last(image, rank)), image, rank
    )


def _backward(op: Any, mode: str, grad: Tensor, image: Tensor, widths: Sequence[int]) -> Any:
    if reason := _why_unfit(image, widths):  # stock expects the wrong strides of a channels-last gradient
        return gradient_to_aten(reason, op, grad, image, widths)
    if uses_triton(grad.device):
        decisions.decomposed("window", "Triton gather of the padding's gradient", op)
        return _gathered_gradient(grad, *_sides(widths), mode).contiguous(memory_format=suggest_memory_format(image))
    rank = len(widths) // 2
    return _as_a_batch(
        functools.partial(_kernel, _sides(widths), mode, True, is_channels_last(image, rank)), grad, rank
    )


def _padded(image: Tensor, before: Sequence[int], after: Sequence[int], mode: str) -> Tensor:
    """Above autograd. The views stay outside `linear`, whose result could otherwise not be written to."""
    if _why_unfit(image, [*before, *after]) or uses_triton(image.device):
        return boundaries.padded(image, before, after, mode)
    pad, transposed = (functools.partial(_kernel, ([*before], [*after]), mode, each, False) for each in (False, True))
    return _as_a_batch(lambda batch: linear(batch, pad, transposed), image, len(before))


def _pad(image: Tensor, widths: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """ATen takes circular padding apart above autograd, into a copy for each side."""
    if mode != "circular" or value or len(widths) not in (2, 4, 6) or not _is_valid(image, widths, mode):
        return run_composite(aten.pad.default, image, widths, mode, value)
    if reason := _why_unfit(image, widths):
        decisions.declined("window", aten.pad.default, reason, "Stock compiles it.")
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
