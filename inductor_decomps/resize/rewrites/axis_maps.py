"""Follows the dimensions of a resized image through views and broadcasts.

An axis map says which of the image's dimensions each dimension of a tensor merges. Those of size 1 are left out.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from ...graph.nodes import arguments, same, value
from ...graph.views import regroups

aten = torch.ops.aten
AxisMap = tuple[tuple[int, ...], ...]
CHANNELS = (1,)


def can_follow(view: Node) -> bool:
    return regroups(view) or view.target is aten.permute.default


def whole(sizes: Sequence[Any]) -> AxisMap:
    return tuple(() if same(size, 1) else (dim,) for dim, size in enumerate(sizes))


def dims(axes: AxisMap) -> list[int]:
    return [dim for group in axes for dim in group]


def without(axes: AxisMap, reduced: Sequence[int], keepdim: bool) -> AxisMap:
    return tuple(() if at in reduced else group for at, group in enumerate(axes) if keepdim or at not in reduced)


def of_operand(axes: AxisMap, shape: Sequence[Any]) -> AxisMap:
    """Of a tensor that is broadcast to one with `axes`."""
    return tuple(() if same(size, 1) else group for group, size in zip(axes[len(axes) - len(shape) :], shape))


def broadcast(maps: Sequence[AxisMap], shape: Sequence[Any], sizes: Sequence[Any]) -> AxisMap | None:
    """Of a result of `shape`. A dimension that no map has can only be the channels."""
    result = []
    for back, size in enumerate(shape, -len(shape)):
        groups = {axes[back] for axes in maps if len(axes) >= -back} - {()}
        group = min(groups) if groups else () if same(size, 1) else CHANNELS
        if len(groups) > 1 or not same(size, math.prod(sizes[dim] for dim in group)):
            return None
        result.append(group)
    found = dims(tuple(result))
    return tuple(result) if len(set(found)) == len(found) else None


def _regrouped(axes: AxisMap, shape: Sequence[Any], sizes: Sequence[Any]) -> AxisMap | None:
    left, result = dims(axes), []
    for size in shape:
        counts = (n for n in range(len(left) + 1) if same(math.prod(sizes[dim] for dim in left[:n]), size))
        if (count := next(counts, None)) is None:  # it splits a dimension
            return None
        result.append(tuple(left[:count]))
        left = left[count:]
    return tuple(result)


def after_view(view: Node, axes: AxisMap, sizes: Sequence[Any]) -> AxisMap | None:
    if view.target is aten.permute.default:
        return tuple(axes[dim] for dim in arguments(view).dims)
    return _regrouped(axes, value(view).shape, sizes)


def before_view(view: Node, axes: AxisMap, sizes: Sequence[Any]) -> AxisMap | None:
    if view.target is aten.permute.default:
        order = [dim % len(axes) for dim in arguments(view).dims]
        return tuple(axes[order.index(dim)] for dim in range(len(axes)))
    return _regrouped(axes, value(arguments(view).input).shape, sizes)
