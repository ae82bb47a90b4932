"""SciPy's functions that resample with B-splines: their arguments, and what each asks of the other files."""

import math
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from ..hooks.eager import assert_on_device
from . import dtypes, modes, separable, warps
from .arrays import as_fill, as_numbers, as_parameters, as_tensor, for_each_axis, output_dtype, returned
from .coefficients import Method, prefiltered
from .splines import SPLINES

_MOST_AXES = 3


def _known_order(order: Any) -> int:
    """As a plain int, even where Dynamo has made a symbol of it."""
    order = as_numbers(order)
    for known in range(len(SPLINES)):
        if order == known:
            return known
    raise ValueError(f"spline order {order} is not supported; the orders are 0 to {len(SPLINES) - 1}")


def _check(input: Tensor, dtype: torch.dtype, order: int, mode: str) -> None:
    dtypes.check_real(input, dtype)
    modes.padding_of(mode)
    if dtype == torch.bool and order != 0:
        raise TypeError(f"a result of bools needs order 0, not {order}; or give a dtype of real numbers as `output`")
    if input.numel() == 0:
        raise ValueError("the input must have no empty axis")


def _check_axes(input: Tensor, axes: int) -> None:
    if not 1 <= axes <= min(input.dim(), _MOST_AXES):
        raise ValueError(f"cannot resample {axes} axes of a {input.dim()}-D input; one to three can be resampled")


def _prepared(input: Tensor, dtype: torch.dtype, method: Method, only_copies: bool = False) -> tuple[Tensor, Method]:
    """The input and `cval`, in the dtype to compute in."""
    _check(input, dtype, method.order, method.mode)
    if input.dim() == 0:
        raise ValueError("the input must have an axis")
    if (only_copies or method.order == 0) and dtypes.are_long_labels(input.dtype, dtype):
        cval = dtypes.number_as_label_bits(as_numbers(method.cval), dtype)
        return dtypes.label_bits(input, dtype), Method(method.order, method.mode, cval, method.prefilter)
    return dtypes.widened(input, dtype), method


def _method(image: Tensor, order: Any, mode: str, cval: Any, prefilter: bool) -> Method:
    return Method(_known_order(order), mode, as_fill(cval, image.device), prefilter)


def spline_filter(input: Any, order: int = 3, output: Any = torch.float64, mode: str = "mirror") -> Any:
    """The coefficients of the spline through `input`, along every axis."""
    image = as_tensor(input)
    return returned(_spline_filter(image, output_dtype(output, image), _known_order(order), mode), input, output)


def _spline_filter(input: Tensor, dtype: torch.dtype, order: int, mode: str) -> Tensor:
    _check(input, dtype, order, mode)
    if not SPLINES[order].poles:
        raise ValueError(f"spline order {order} has no prefilter; the orders from 2 on have one")
    result = dtypes.widened(input, dtype)
    if input.dim() > 0:
        # SciPy's own filter has no form for a constant border, and takes these two instead.
        padding = Method(order, mode, 0, True).padding
        padding = {"replicate": "symmetric", "constant": "reflect"}.get(padding, padding)
        result = prefiltered(result, [*range(-input.dim(), 0)], order, padding)
    return dtypes.narrowed(result, dtype, input)


def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Any:
    """Resizes each axis to `round(size * zoom)`. Up to three may have a zoom other than 1."""
    factors, image = as_numbers(zoom), as_tensor(input)
    method = _method(image, order, mode, cval, prefilter)
    return returned(_zoom(image, output_dtype(output, image), factors, method, grid_mode), input, output)


def _zoom(input: Tensor, dtype: torch.dtype, zoom: Any, method: Method, grid_mode: bool) -> Tensor:
    factors = for_each_axis(zoom, input.dim(), "zoom")
    moving = [dim for dim, factor in enumerate(factors) if factor != 1]
    result, method = _prepared(input, dtype, method, only_copies=not moving and not method.smooths)
    _check_axes(input, max(len(moving), 1))
    size = [round(length * factor) if factor != 1 else length for length, factor in zip(input.shape, factors)]
    if any(length < 1 for length in size):
        raise ValueError("the zoom leaves an axis with no elements")
    smoothed = [[dim] for dim in range(input.dim()) if dim not in moving and method.smooths]
    for dims in [*smoothed, moving] if moving else smoothed:
        last, lengths = [*range(-len(dims), 0)], [size[dim] for dim in dims]
        result = separable.zoomed(result.movedim(dims, last), lengths, method, grid_mode).movedim(last, dims)
    return dtypes.narrowed(result, dtype, input)


def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> Any:
    """The output at `o` is the input at `o - shift`."""
    image = as_tensor(input)
    method = _method(image, order, mode, cval, prefilter)
    distances = as_parameters(shift, "shift", image.device)
    still = [isinstance(each, int | float) and each == 0 for each in for_each_axis(shift, image.dim(), "shift")]
    return returned(_shift(image, output_dtype(output, image), distances, still, method), input, output)


def _shift(input: Tensor, dtype: torch.dtype, distances: Tensor, still: list[bool], method: Method) -> Tensor:
    if distances.dim() > 1:
        raise ValueError(f"shift must be a number or a vector, but has shape {tuple(distances.shape)}")
    moving = [dim for dim in range(-input.dim(), 0) if method.smooths or not still[dim]]
    result, method = _prepared(input, dtype, method, only_copies=not moving)
    if moving:
        distances = distances.double().expand(input.dim())
        result = separable.shifted(result, {dim: distances[dim] for dim in moving}, method)
    return dtypes.narrowed(result, dtype, input)


def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> Any:
    """Samples `input` at `coordinates[:, ...]`. With fewer rows than `input` has axes, they are for its last ones."""
    image = as_tensor(input)
    method = _method(image, order, mode, cval, prefilter)
    points = as_parameters(coordinates, "coordinates", image.device)
    return returned(_map_coordinates(image, output_dtype(output, image), points, method), input, output)


def _map_coordinates(input: Tensor, dtype: torch.dtype, coordinates: Tensor, method: Method) -> Tensor:
    values, method = _prepared(input, dtype, method)
    if coordinates.dim() < 2:
        raise ValueError("the coordinates must have a row for each resampled axis, and then the output's shape")
    _check_axes(input, len(coordinates))
    return dtypes.narrowed(warps.at_coordinates(values, coordinates, method), dtype, input)


def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> Any:
    """The output at `o` is the input at `matrix @ o + offset`. With fewer rows, it is for the input's last axes."""
    shape, image = as_numbers(output_shape), as_tensor(input)
    method = _method(image, order, mode, cval, prefilter)
    if shape is None:
        shape = output.shape if isinstance(output, Tensor | numpy.ndarray) else image.shape
    matrix, offset = as_parameters(matrix, "matrix", image.device), as_parameters(offset, "offset", image.device)
    result = _affine_transform(image, output_dtype(output, image), matrix, offset, [*shape], method)
    return returned(result, input, output)


def _without_bottom_row(matrix: Tensor) -> Tensor:
    is_affine = (matrix[-1, :-1] == 0).all() & (matrix[-1, -1] == 1)
    message = "the bottom row of a homogeneous matrix must be zeros and a one; map_coordinates can do a projective warp"
    if torch.compiler.is_compiling():
        assert_on_device(is_affine, message)
    elif not is_affine:
        raise ValueError(message)
    return matrix[:-1]


def _affine_transform(
    input: Tensor, dtype: torch.dtype, matrix: Tensor, offset: Tensor, shape: list[int], method: Method
) -> Tensor:
    values, method = _prepared(input, dtype, method)
    given, matrix, offset = tuple(matrix.shape), matrix.double(), offset.double()
    if matrix.dim() not in (1, 2) or offset.dim() > 1:
        raise ValueError(f"a matrix of shape {given} and an offset of shape {tuple(offset.shape)} make no affine map")
    if given == (input.dim() + 1,) * 2:
        matrix = _without_bottom_row(matrix)
    axes = len(matrix)
    _check_axes(input, axes)
    if matrix.shape[-1] == axes + 1:
        matrix, offset = matrix[:, :-1], matrix[:, -1]
    columns = matrix.shape[-1]
    if not 1 <= columns <= len(shape) or tuple(shape[:-columns]) not in ((), tuple(input.shape[:-axes])):
        raise ValueError(
            f"a matrix of shape {given} needs an output_shape with {columns} sizes, "
            f"after those of any axes that it leaves alone, but that is {tuple(shape)}"
        )
    if any(length < 0 for length in shape):
        raise ValueError(f"output_shape must not have a negative size, but is {tuple(shape)}")
    offsets = for_each_axis(offset, axes, "offset")
    result = warps.transformed(values, [*range(-axes, 0)], matrix, offsets, shape[-columns:], method)
    return dtypes.narrowed(result, dtype, input)


def rotate(
    input: Any,
    angle: Any,
    axes: Any = (1, 0),
    reshape: bool = True,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> Any:
    """Turns each plane of two axes about its centre, by degrees. With `reshape`, it grows to keep its corners."""
    angle, axes, image = as_numbers(angle), as_numbers(axes), as_tensor(input)
    method = _method(image, order, mode, cval, prefilter)
    return returned(_rotate(image, output_dtype(output, image), angle, axes, reshape, method), input, output)


def _rotate(
    input: Tensor, dtype: torch.dtype, angle: float, axes: Sequence[int], reshape: bool, method: Method
) -> Tensor:
    values, method = _prepared(input, dtype, method)
    rank = input.dim()
    dims = [dim for dim in range(-rank, 0) if any(axis == dim or axis == dim + rank for axis in axes)]
    if len(axes) != 2 or len(dims) != 2:
        raise ValueError(f"axes must be two different axes of the {rank}-D input, not {tuple(axes)}")
    if not abs(angle) < math.inf:
        raise ValueError(f"the angle must be finite, not {angle}")
    return dtypes.narrowed(warps.rotated(values, dims, angle, reshape, method), dtype, input)
