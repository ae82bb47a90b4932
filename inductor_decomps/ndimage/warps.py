"""Samples at points that are given, or that a matrix places."""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import places, splines
from .coefficients import Method, coefficients
from .dtypes import working_dtype

# float32 numbers every pixel of an axis up to this length.
_LONGEST_NARROW_AXIS = 2**24


def _sampled(values: Tensor, coordinates: list[Tensor], method: Method, slack: float) -> Tensor:
    """Samples the last axes of `values`. The coordinates have one shape."""
    axes = len(coordinates)
    image = coefficients(values, [*range(-axes, 0)], places.margin_of(method), method)
    is_narrow = values.dtype == torch.float32 and all(size <= _LONGEST_NARROW_AXIS for size in image.shape[-axes:])
    grid = [
        places.place_of(at, size, method, slack).to(torch.float32 if is_narrow else torch.float64)
        for at, size in zip(coordinates, values.shape[-axes:])
    ]
    result = splines.sample_op(image.reshape(-1, *image.shape[-axes:]), grid, method.order)
    return result.reshape([*values.shape[:-axes], *coordinates[0].shape])


def _filled(result: Tensor, coordinates: list[Tensor], values: Tensor, method: Method, slack: float) -> Tensor:
    """Puts `cval` where a point has no value."""
    for at, size in zip(coordinates, values.shape[-len(coordinates) :]):
        result = result.where(places.has_value(at, size, method, slack), method.cval)
    return result


def at_coordinates(values: Tensor, coordinates: Tensor, method: Method) -> Tensor:
    """`coordinates` has a row for each of the last axes."""
    is_narrow = method.order > 0 and values.dtype == torch.float32 == working_dtype(coordinates.dtype)
    rows = [*coordinates.to(torch.float32 if is_narrow else torch.float64)]
    return _filled(_sampled(values, rows, method, 0), rows, values, method, 0)


def _affine_coordinates(matrix: Tensor, offsets: Sequence[Tensor], shape: Sequence[int]) -> list[Tensor]:
    """With their terms in SciPy's order, which decides the voxel at a tie."""
    steps = [torch.arange(length, device=matrix.device, dtype=torch.int32) for length in shape]
    steps = [each.double().view(-1, *[1] * (len(shape) - 1 - axis)) for axis, each in enumerate(steps)]
    rows = []
    for axis, (entries, start) in enumerate(zip(matrix, offsets)):
        if matrix.dim() == 2:
            rows.append(sum((step * entry for step, entry in zip(steps, entries)), start))
        else:
            is_zero = entries == 0
            scaled = (steps[axis] + start / entries.masked_fill(is_zero, 1)) * entries
            rows.append(torch.where(is_zero, start + steps[axis] * entries, scaled))
    return [row.expand(tuple(shape)) for row in rows]


def transformed(
    values: Tensor, matrix: Tensor, offsets: Sequence[Tensor], shape: Sequence[int], method: Method
) -> Tensor:
    """The float64 `matrix`, or its diagonal, has a row for each of the last axes, and a column for each of `shape`."""
    result = _sampled(values, _affine_coordinates(matrix, offsets, shape), method, places.SLACK)
    if method.mode == "constant":  # computed again, or Inductor would store them
        return _filled(result, _affine_coordinates(matrix, offsets, shape), values, method, places.SLACK)
    return result.where(matrix.isfinite().all() & torch.stack([*offsets]).isfinite().all(), method.cval)
