"""SciPy's functions that resample with B-splines."""

from collections.abc import Sequence
from typing import Any

import numpy
import torch
import torch.nn.functional as F
from torch import Tensor

from ..codegen.boundaries import padded_op, source_of
from . import splines

# How each mode continues an image, in the words of codegen/boundaries.py. Mode "constant" is "mirror" inside the image.
_PADDINGS = {"constant": "reflect", "mirror": "reflect", "reflect": "symmetric", "grid-wrap": "circular"}
_PADDINGS |= {"nearest": "replicate", "grid-constant": "replicate"}
# Beyond a constant border, a cubic's coefficients settle within this many pixels. SciPy pads by as many.
_SETTLED = 12
_MOST_AXES = 3


def _check(input: Tensor, order: int, mode: str) -> None:
    if not isinstance(input, Tensor):
        raise TypeError(f"the input must be a tensor, not {type(input).__name__}")
    if input.is_complex() or input.dtype == torch.bool:
        raise TypeError(f"the input must hold real numbers, not {input.dtype}")
    if order not in (0, 1, 3):
        raise ValueError(f"spline order {order} is not supported; the orders are 0, 1 and 3")
    if mode not in _PADDINGS:
        raise ValueError(f"mode {mode!r} is not supported; the modes are {', '.join(_PADDINGS)}")
    if input.dim() == 0 or input.numel() == 0:
        raise ValueError("the input must have an axis, and no empty one")


def _check_axes(input: Tensor, axes: int) -> None:
    if not 1 <= axes <= min(input.dim(), _MOST_AXES):
        raise ValueError(f"cannot resample {axes} axes of a {input.dim()}-D input; one to three can be resampled")


def _working_dtype(dtype: torch.dtype) -> torch.dtype:
    """It holds every value of the input's type, and for int64 as many as SciPy does."""
    return torch.float32 if dtype.itemsize < 4 or dtype == torch.float32 else torch.float64


def _for_each_axis(numbers: Any, axes: int, name: str) -> list[Any]:
    numbers = [*numbers] if isinstance(numbers, list | tuple) or getattr(numbers, "ndim", False) else [numbers] * axes
    if len(numbers) != axes:
        raise ValueError(f"{name} must have a number for each of {axes} axes, but has {len(numbers)}")
    return numbers


def _output_dtype(output: Any, input: Tensor) -> torch.dtype:
    if output is None or isinstance(output, Tensor):
        return input.dtype if output is None else output.dtype
    return output if isinstance(output, torch.dtype) else torch.from_numpy(numpy.empty(0, output)).dtype


def _widened(input: Tensor, output: Any) -> Tensor:
    return input.to(torch.promote_types(_working_dtype(input.dtype), _working_dtype(_output_dtype(output, input))))


def _finished(result: Tensor, input: Tensor, output: Any) -> Tensor:
    """Integers are rounded half away from zero, and clamped."""
    dtype = _output_dtype(output, input)
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        result = (result + torch.where(result > 0, 0.5, -0.5)).clamp(limits.min, min(limits.max, 2**63 - 2**10))
    if not isinstance(output, Tensor):
        return result.to(dtype, memory_format=torch.contiguous_format, copy=result is input).contiguous()
    if output.shape != result.shape:
        raise ValueError(f"the output has shape {tuple(output.shape)}, but the result has {tuple(result.shape)}")
    return output.copy_(result)


def _prefiltered(values: Tensor, axes: int, padding: str, margin: int = 0) -> Tensor:
    """`values` already has a margin of that padding on its last axes."""
    steps, outside = torch.arange(1, splines.prefilter_reach(values.dtype) + 1, device=values.device), []
    margin = 0 if padding == "replicate" else margin
    for length in values.shape[-axes:]:
        positions = torch.stack([-steps, length - 1 + steps]) - margin
        outside.append(source_of(positions, length - 2 * margin, padding) + margin)
    return splines.prefilter_op(values, outside)


def _coefficients(values: Tensor, axes: int, margin: int, mode: str, cval: float, prefilters: bool) -> Tensor:
    """The image with a margin on its last axes, so that no later step needs to know of modes."""
    if margin and mode == "grid-constant":
        values = F.pad(values, [margin] * 2 * axes, value=cval)
    elif margin:
        values = padded_op(values, [margin] * axes, [margin] * axes, _PADDINGS[mode])
    return _prefiltered(values, axes, _PADDINGS[mode], margin) if prefilters else values


def spline_filter(input: Tensor, order: int = 3, output: Any = torch.float64, mode: str = "mirror") -> Tensor:
    """The coefficients of the cubic spline through `input`, along every axis."""
    _check(input, order, mode)
    if order != 3:
        raise ValueError(f"spline order {order} has no prefilter; only order 3 has one")
    # SciPy's own filter has no form for a constant border, and takes these two instead.
    padding = {"nearest": "symmetric", "grid-constant": "reflect"}.get(mode, _PADDINGS[mode])
    return _finished(_prefiltered(_widened(input, output), input.dim(), padding), input, output)


def zoom(
    input: Tensor,
    zoom: float | Sequence[float],
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Tensor:
    """Resizes each axis to `round(size * zoom)`. Up to three may have a zoom other than 1."""
    _check(input, order, mode)
    factors = _for_each_axis(zoom, input.dim(), "zoom")
    moving = [dim for dim, factor in enumerate(factors) if factor != 1]
    _check_axes(input, max(len(moving), 1))
    size = [round(length * factor) if factor != 1 else length for length, factor in zip(input.shape, factors)]
    if any(length < 1 for length in size):
        raise ValueError("the zoom leaves an axis with no elements")
    # Without its prefilter, a cubic also smooths an axis that keeps its size.
    smoothed = [[dim] for dim in range(input.dim()) if dim not in moving and order == 3 and not prefilter]
    result = _widened(input, output)
    for dims in [*smoothed, moving] if moving else smoothed:
        last, lengths = [*range(-len(dims), 0)], [size[dim] for dim in dims]
        result = _zoomed(result.movedim(dims, last), lengths, order, mode, cval, prefilter, grid_mode)
        result = result.movedim(last, dims)
    return _finished(result, input, output)


def _zoomed(
    values: Tensor, size: list[int], order: int, mode: str, cval: float, prefilter: bool, grid_mode: bool
) -> Tensor:
    reads_outside = grid_mode and mode in ("mirror", "grid-wrap", "grid-constant")
    margin = 2 if order == 3 else int(order == 1 and reads_outside)
    coefficients = _coefficients(values, len(size), margin, mode, cval, prefilter and order == 3)
    result = splines.zoom_op(coefficients, size, order, margin, grid_mode)
    for dim in range(-len(size), 0) if mode == "constant" else ():
        positions = splines.zoom_positions(values.shape[dim], size[dim], grid_mode, values.device)
        first, end = (positions < 0).sum().int(), (positions <= values.shape[dim] - 1).sum().int()
        outputs = torch.arange(size[dim], device=values.device, dtype=torch.int32).view(-1, *[1] * (-dim - 1))
        result = result.where((outputs >= first) & (outputs < end), cval)
    return result


def _folded(at: Tensor, size: int, mode: str, order: int) -> Tensor:
    """The coordinate, at most half a pixel outside the axis, at which a periodic mode has the same value."""
    if mode == "grid-wrap":
        return at - ((at - (size - 1) / 2) * (1 / size)).round() * size
    period: Any
    low, period = (0.5, 2 * size) if mode == "reflect" else (0, torch.sym_max(2 * size - 2, 1))
    phase = at + low - ((at + low) * (1 / period)).round() * period
    if order == 0 and mode == "mirror":  # half a pixel past the end, SciPy rounds first and mirrors afterwards
        phase = torch.where((at > 0) & (phase == 1.5 - size) & (size > 1), size - 2, phase)
    return phase.abs() - low


def _sampled(values: Tensor, coordinates: list[Tensor], order: int, mode: str, cval: float, prefilter: bool) -> Tensor:
    """Samples the last axes of `values`. The coordinates have one shape."""
    axes, has_border = len(coordinates), mode in ("nearest", "grid-constant")
    if order == 3:
        margin = _SETTLED if has_border and prefilter else 3 if has_border else 2
        overhang = margin - 1 if has_border else 0.5  # of a coordinate that still has all its taps
    else:
        margin = int(mode == "grid-constant" or (mode == "grid-wrap" and order == 1))
        overhang = margin
    places = []
    for at, size in zip(coordinates, values.shape[-axes:]):
        at = at if has_border or mode == "constant" else _folded(at, size, mode, order)
        if order == 0:
            at = (at + 0.5).floor()
            at = at - (at >= size) * size if mode == "grid-wrap" else at
        # Unlike `clamp`, this passes no gradient at a bound, where the kernels would see the edge as a cliff.
        at = torch.where(at <= -overhang, -overhang, torch.where(at >= size - 1 + overhang, size - 1 + overhang, at))
        places.append((at + margin).to(values.dtype))
    coefficients = _coefficients(values, axes, margin, mode, cval, prefilter and order == 3)
    result = splines.sample_op(coefficients.reshape(-1, *coefficients.shape[-axes:]), places, order)
    return result.reshape([*values.shape[:-axes], *coordinates[0].shape])


def _filled(result: Tensor, coordinates: list[Tensor], input: Tensor, mode: str, cval: float) -> Tensor:
    """Puts `cval` where a point has no value."""
    for at, size in zip(coordinates, input.shape[-len(coordinates) :]):
        if mode == "constant":
            result = result.where((at >= 0) & (at <= size - 1), cval)
        else:
            result = result.where(at == at if mode in ("nearest", "grid-constant") else at.abs() < torch.inf, cval)
    return result


def _tensor(numbers: Any, like: Tensor) -> Tensor:
    if isinstance(numbers, list | tuple) and numbers and isinstance(numbers[0], Tensor):
        numbers = torch.stack(numbers)
    if isinstance(numbers, Tensor):
        return numbers.to(like.device)
    return torch.as_tensor(numbers, dtype=torch.float64, device=like.device)


def map_coordinates(
    input: Tensor,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> Tensor:
    """Samples `input` at `coordinates[:, ...]`. With fewer rows than `input` has axes, they are for its last ones."""
    _check(input, order, mode)
    coordinates = _tensor(coordinates, input)
    if coordinates.dim() < 2:
        raise ValueError("the coordinates must have a row for each resampled axis, and then the output's shape")
    _check_axes(input, len(coordinates))
    values = _widened(input, output)
    is_narrow = order and values.dtype == torch.float32 == _working_dtype(coordinates.dtype)
    rows = [*coordinates.to(torch.float32 if is_narrow else torch.float64)]
    result = _filled(_sampled(values, rows, order, mode, cval, prefilter), rows, input, mode, cval)
    return _finished(result, input, output)


def affine_transform(
    input: Tensor,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Sequence[int] | None = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> Tensor:
    """The output at `o` is the input at `matrix @ o + offset`. A smaller matrix is for the input's last axes."""
    _check(input, order, mode)
    matrix, offset = _tensor(matrix, input).double(), _tensor(offset, input).double()
    if matrix.shape == (input.dim() + 1,) * 2:
        matrix = matrix[:-1]
    if matrix.dim() not in (1, 2) or matrix.shape[-1] - len(matrix) not in (0, 1):
        raise ValueError(f"a matrix of shape {tuple(matrix.shape)} is neither diagonal, square nor homogeneous")
    axes = len(matrix)
    _check_axes(input, axes)
    offsets = _for_each_axis(matrix[:, -1] if matrix.shape[-1] > axes else offset, axes, "offset")
    shape = output_shape if output_shape is not None else output.shape if isinstance(output, Tensor) else input.shape
    if len(shape) < axes or tuple(shape[:-axes]) not in ((), tuple(input.shape[:-axes])):
        raise ValueError("output_shape must have the sizes of the resampled axes, after those of any others")

    def coordinates() -> list[Tensor]:
        """With their terms in SciPy's order, which decides the voxel at a tie."""
        steps = [torch.arange(shape[dim], device=input.device, dtype=torch.int32) for dim in range(-axes, 0)]
        steps = [each.double().view(-1, *[1] * (axes - 1 - axis)) for axis, each in enumerate(steps)]
        if matrix.dim() == 1:
            rows = [(step + start / scale) * scale for step, start, scale in zip(steps, offsets, matrix)]
        else:
            rows = [
                sum((step * entry for step, entry in zip(steps, row)), start) for row, start in zip(matrix, offsets)
            ]
        return [row.expand(tuple(shape[-axes:])) for row in rows]

    result = _sampled(_widened(input, output), coordinates(), order, mode, cval, prefilter)
    if mode == "constant":  # computed again, or Inductor would store them
        return _finished(_filled(result, coordinates(), input, mode, cval), input, output)
    return _finished(result.where(matrix.isfinite().all() & torch.stack(offsets).isfinite().all(), cval), input, output)
