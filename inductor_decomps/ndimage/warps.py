"""Samples at points that are given, or that a matrix places."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from . import places, splines
from .coefficients import Method, coefficients
from .dtypes import working_dtype

# float32 numbers every pixel of an axis up to this length.
_LONGEST_NARROW_AXIS = 2**24
# A place at which every tap is outside, so that the kernels load nothing and give 0.
_NOWHERE = -len(splines.SPLINES)
# Fewer interleaved channels than this fill no vector, and are taken apart into planes.
_FEWEST_INTERLEAVED = 8
# A sine below this is that of a multiple of 180 degrees, but for rounding.
_LEAST_SINE = 1e-14


def _sampled(values: Tensor, dims: list[int], grid: list[Tensor], method: Method) -> Tensor:
    """Samples `dims`, which are negative, at places of one shape. The result has the other axes first."""
    axes = len(dims)
    image = coefficients(values, dims, places.margin_of(method), method).movedim(dims, [*range(-axes, 0)])
    is_narrow = values.dtype == torch.float32 and all(size <= _LONGEST_NARROW_AXIS for size in image.shape[-axes:])
    grid = [place.to(torch.float32 if is_narrow else torch.float64) for place in grid]
    result = splines.sample_op(image.reshape(-1, *image.shape[-axes:]), grid, method.order)
    return result.reshape([*image.shape[:-axes], *grid[0].shape])


def at_coordinates(values: Tensor, coordinates: Tensor, method: Method) -> Tensor:
    """`coordinates` has a row for each of the last axes."""
    is_narrow = method.order > 0 and values.dtype == torch.float32 == working_dtype(coordinates.dtype)
    rows, dims = [*coordinates.to(torch.float32 if is_narrow else torch.float64)], [*range(-len(coordinates), 0)]
    grid = [places.place_of(at, values.shape[dim], method, 0) for at, dim in zip(rows, dims)]
    result = _sampled(values, dims, grid, method)
    for at, dim in zip(rows, dims):
        result = result.where(places.has_value(at, values.shape[dim], method, 0), method.cval)
    return result


def _affine_coordinates(matrix: Tensor, offsets: Sequence[Tensor], shape: Sequence[int]) -> list[Tensor]:
    """With their terms in SciPy's order, which decides the voxel at a tie."""
    steps = [torch.arange(length, device=matrix.device, dtype=torch.int32) for length in shape]
    steps = [each.double().view(-1, *[1] * (len(shape) - 1 - axis)) for axis, each in enumerate(steps)]
    if matrix.dim() == 2:
        rows = [sum((step * entry for step, entry in zip(steps, row)), start) for row, start in zip(matrix, offsets)]
    else:
        rows = [
            torch.where(scale == 0, start + step * scale, (step + start / scale.where(scale != 0, 1)) * scale)
            for step, start, scale in zip(steps, offsets, matrix)
        ]
    return [row.expand(tuple(shape)) for row in rows]


def transformed(
    values: Tensor, dims: list[int], matrix: Tensor, offsets: Sequence[Tensor], shape: Sequence[int], method: Method
) -> Tensor:
    """The float64 `matrix`, or its diagonal, has a row for each of `dims`, and a column for each size in `shape`."""
    sizes, coordinates = [values.shape[dim] for dim in dims], _affine_coordinates(matrix, offsets, shape)
    grid = [places.place_of(at, size, method, places.SLACK) for at, size in zip(coordinates, sizes)]
    if method.mode != "constant":
        is_finite = matrix.isfinite().all() & torch.stack([*offsets]).isfinite().all()
        return _sampled(values, dims, grid, method).where(is_finite, method.cval)

    def inside() -> list[Tensor]:
        """From coordinates of its own, or Inductor would store them."""
        again = _affine_coordinates(matrix, offsets, shape)
        return [places.has_value(at, size, method, places.SLACK) for at, size in zip(again, sizes)]

    result = _sampled(values, dims, [place.where(mask, _NOWHERE) for place, mask in zip(grid, inside())], method)
    if not isinstance(method.cval, Tensor) and method.cval == 0:
        return result
    mask = functools.reduce(torch.logical_and, inside())
    return result.where(splines.mask_op(mask) if values.dim() > len(dims) else mask, method.cval)


def rotated(values: Tensor, dims: list[int], angle: float, reshape: bool, method: Method) -> Tensor:
    """Turns the plane of two axes, which are negative and in order. All planes share their points."""
    if dims[1] != -1 and values.shape[-1] < _FEWEST_INTERLEAVED:
        return rotated(values.movedim(dims, [-2, -1]), [-2, -1], angle, reshape, method).movedim([-2, -1], dims)
    height, width = size = [values.shape[dim] for dim in dims]
    cos, sin = math.cos(angle * (math.pi / 180)), math.sin(angle * (math.pi / 180))
    if reshape:
        size = [int(abs(cos) * height + abs(sin) * width + 0.5), int(abs(sin) * height + abs(cos) * width + 0.5)]
    matrix = torch.tensor([[cos, sin], [-sin, cos]], dtype=torch.float64, device=values.device)
    matrix = matrix.masked_fill(matrix.abs() < _LEAST_SINE, 0)  # so that a quarter turn moves whole pixels
    offsets = [
        ((length - 1) - (row[0] * (size[0] - 1) + row[1] * (size[1] - 1))) / 2
        for length, row in zip((height, width), matrix)
    ]
    return transformed(values, dims, matrix, offsets, size, method).movedim([-2, -1], dims)
