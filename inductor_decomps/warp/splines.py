"""Takes a spline's samples onto the family's primitives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..hooks.internals import is_transformed
from ..ndimage import splines
from . import ops
from .decompose import LONGEST_AXIS, image_gradient

# By order.
_MODES = {0: ops.NEAREST, 1: ops.BILINEAR} | {order: mode for mode, order in ops.SPLINE_ORDERS.items()}


def _where(grid: Sequence[Tensor], mode: int) -> ops.Where:
    return [*grid], grid[0].shape[1:-1], mode, ops.ZEROS, ops.PIXELS


class _Sample(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, image: Tensor, mode: int, *grid: Tensor) -> Tensor:
        context.mode = mode
        context.save_for_backward(image, *grid)
        return ops.Sample(*_where(grid, mode), image).run()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad: Tensor) -> Any:
        image, *grid = context.saved_tensors
        where = _where(grid, context.mode)
        to_image = image_gradient(ops.SampleTransposed(*where, grad, [*image.shape], False, image.dtype))
        if context.mode == ops.NEAREST:
            return to_image, None, *map(torch.zeros_like, grid)
        return to_image, None, *ops.SampleGridGradient(*where, image, grad).run()[..., None].unbind(1)


def _sample(values: Tensor, coordinates: Sequence[Tensor], order: int) -> Tensor:
    shape = coordinates[0].shape
    fits = values.is_floating_point() and 0 not in shape and max(values.shape[1:]) <= LONGEST_AXIS
    if not fits or any(map(is_transformed, [values, *coordinates])):
        return splines.spline_sample(values, coordinates, order)
    if len(coordinates) == 1:  # the kernels take two axes or three
        middle = torch.full_like(coordinates[0], order // 2)
        values, coordinates = values[:, None].expand(-1, order + 1, -1), [middle, *coordinates]
    rank = len(coordinates)
    points = [*[1] * (rank - len(shape)), -1, *shape[1:][1 - rank :]]
    grid = [at.reshape(1, *points, 1) for at in reversed(coordinates)]
    return _Sample.apply(values[None], _MODES[order], *grid).view(values.shape[0], *shape)


COMPOSITES: dict[Any, Any] = {splines.sample_op: _sample}
