"""Follows the dimensions of a resized image through views and broadcasts.

A frame says, for each dimension of a tensor, which of the image's dimensions it merges. Those of size 1 are left out.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from ...graph.nodes import RESHAPES, arguments, same, value

aten = torch.ops.aten
Frame = tuple[tuple[int, ...], ...]
CHANNELS = (1,)

_REGROUPING = (*RESHAPES, aten.squeeze.dim, aten.squeeze.dims, aten.squeeze.default, aten.unsqueeze.default)
VIEWS = (*_REGROUPING, aten.alias.default, aten.permute.default)


def whole(sizes: Sequence[Any]) -> Frame:
    return tuple(() if same(size, 1) else (dim,) for dim, size in enumerate(sizes))


def dims(frame: Frame) -> list[int]:
    return [dim for group in frame for dim in group]


def without(frame: Frame, reduced: Sequence[int], keepdim: bool) -> Frame:
    return tuple(() if at in reduced else group for at, group in enumerate(frame) if keepdim or at not in reduced)


def of_operand(frame: Frame, shape: Sequence[Any]) -> Frame:
    """Of a tensor that is broadcast to one with `frame`."""
    return tuple(() if same(size, 1) else group for group, size in zip(frame[len(frame) - len(shape) :], shape))


def broadcast(frames: Sequence[Frame], shape: Sequence[Any], sizes: Sequence[Any]) -> Frame | None:
    """Of a result of `shape`. A dimension that no frame has can only be the channels."""
    result = []
    for back, size in enumerate(shape, -len(shape)):
        groups = {frame[back] for frame in frames if len(frame) >= -back} - {()}
        group = min(groups) if groups else () if same(size, 1) else CHANNELS
        if len(groups) > 1 or not same(size, math.prod(sizes[dim] for dim in group)):
            return None
        result.append(group)
    found = dims(tuple(result))
    return tuple(result) if len(set(found)) == len(found) else None


def _regrouped(frame: Frame, shape: Sequence[Any], sizes: Sequence[Any]) -> Frame | None:
    left, result = dims(frame), []
    for size in shape:
        counts = (n for n in range(len(left) + 1) if same(math.prod(sizes[dim] for dim in left[:n]), size))
        if (count := next(counts, None)) is None:  # it splits a dimension
            return None
        result.append(tuple(left[:count]))
        left = left[count:]
    return tuple(result)


def after_view(view: Node, frame: Frame, sizes: Sequence[Any]) -> Frame | None:
    if view.target is aten.permute.default:
        return tuple(frame[dim] for dim in arguments(view).dims)
    return _regrouped(frame, value(view).shape, sizes)


def before_view(view: Node, frame: Frame, sizes: Sequence[Any]) -> Frame | None:
    if view.target is aten.permute.default:
        order = [dim % len(frame) for dim in arguments(view).dims]
        return tuple(frame[order.index(dim)] for dim in range(len(frame)))
    return _regrouped(frame, value(arguments(view).input).shape, sizes)
