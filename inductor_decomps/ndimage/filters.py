"""SciPy's separable filters: their arguments and their taps."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import dtypes, modes
from .arrays import as_fill, as_numbers, as_tensor, for_each_axis, output_dtype, returned
from .correlation import correlated_op

# SciPy skips an axis whose sigma is no larger than this.
_LEAST_SIGMA = 1e-15


class Pass(NamedTuple):
    dim: int
    taps: Tensor  # float64
    before: int  # how many of them precede the output
    padding: str


def _dims(axes: Any, rank: int) -> list[int]:
    axes = as_numbers(axes)
    given = range(rank) if axes is None else axes if isinstance(axes, list | tuple) else [axes]
    if any(not -rank <= axis < rank for axis in given):
        raise ValueError(f"axes {axes} are out of range for a {rank}-D input")
    dims = [axis % rank for axis in given]
    if len(set(dims)) < len(dims):
        raise ValueError(f"axes {axes} name an axis twice")
    return dims


def _filtered(input: Tensor, dtype: torch.dtype, passes: Sequence[Pass], cval: Any) -> Tensor:
    dtypes.check_real(input, dtype)
    if dtype == torch.bool:
        raise TypeError("a filter cannot give bools; give a dtype of real numbers as `output`")
    result, passes = dtypes.widened(input, dtype), passes if input.numel() > 0 else []
    fill = as_fill(cval, input.device)
    has_fill = (isinstance(fill, Tensor) or fill != 0) and any(each.padding == "constant" for each in passes)
    if has_fill or len({each.padding for each in passes}) > 1:
        for each in passes:
            result = _with_fill(result, each, fill) if each.padding == "constant" else _together(result, [each])
    elif passes:
        result = _together(result, [each for dim in range(input.dim()) for each in passes if each.dim == dim])
    return dtypes.narrowed(result, dtype, input)


def _together(values: Tensor, passes: Sequence[Pass]) -> Tensor:
    taps, before = [each.taps.to(values.dtype) for each in passes], [each.before for each in passes]
    return correlated_op(values, [each.dim for each in passes], taps, before, passes[0].padding)


def _with_fill(values: Tensor, step: Pass, fill: float | Tensor) -> Tensor:
    after = step.taps.shape[0] - 1 - step.before
    padded = modes.padded(values.movedim(step.dim, -1), [step.before], [after], "constant", fill)
    return _together(padded.movedim(-1, step.dim), [step]).narrow(step.dim, step.before, values.shape[step.dim])


def _gaussian(sigma: float, order: int, radius: int, device: torch.device) -> Tensor:
    """The taps of a Gaussian's derivative. Each is the bell times a Hermite polynomial."""
    distance = torch.arange(-radius, radius + 1, dtype=torch.float64, device=device) / sigma
    bell = (distance * distance / -2).exp()
    previous, taps = torch.zeros_like(bell), bell / bell.sum()
    for degree in range(order):
        previous, taps = taps / sigma, (distance * taps - degree * previous) / sigma
    return taps


def _gaussian_filter(
    input: Tensor, dtype: torch.dtype, dims: list[int], given: Sequence[Any], cval: Any, truncate: float
) -> Tensor:
    passes, names = [], ("sigma", "order", "mode", "radius")
    for dim, sigma, order, mode, radius in zip(dims, *map(for_each_axis, given, [len(dims)] * 4, names)):
        padding = modes.padding_of(mode)
        if sigma <= _LEAST_SIGMA:
            continue
        radius = math.floor(truncate * sigma + 0.5) if radius is None else radius
        if order < 0:
            raise ValueError(f"order must not be negative, but is {order}")
        if not isinstance(radius, int) or radius < 0:
            raise ValueError(f"radius must be an integer that is not negative, but is {radius}")
        passes.append(Pass(dim, _gaussian(sigma, order, radius, input.device), radius, padding))
    return _filtered(input, dtype, passes, cval)


def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    """Blurs along `axes`, or takes the blur's derivative of some `order`. An axis whose sigma is 0 is left alone."""
    given, image = [as_numbers(sigma), as_numbers(order), mode, as_numbers(radius)], as_tensor(input)
    dims, dtype = _dims(axes, image.dim()), output_dtype(output, image)
    return returned(_gaussian_filter(image, dtype, dims, given, cval, as_numbers(truncate)), input, output)


def gaussian_filter1d(
    input: Any,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Any:
    """`gaussian_filter` along one axis."""
    if not sigma > 0:
        raise ValueError(f"sigma must be positive, but is {sigma}")
    return gaussian_filter(input, sigma, order, output, mode, cval, truncate, radius=radius, axes=axis)


def _uniform_filter(input: Tensor, dtype: torch.dtype, dims: list[int], given: Sequence[Any], cval: Any) -> Tensor:
    passes, names = [], ("size", "origin", "mode")
    for dim, size, origin, mode in zip(dims, *map(for_each_axis, given, [len(dims)] * 3, names)):
        padding, size = modes.padding_of(mode), int(size)
        if size <= 1:
            continue
        if not 0 <= size // 2 + origin < size:
            raise ValueError(f"origin {origin} lies outside a window of {size}")
        taps = torch.ones(size, dtype=torch.float64, device=input.device) / size
        passes.append(Pass(dim, taps, size // 2 + origin, padding))
    return _filtered(input, dtype, passes, cval)


def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The mean of a box about each element, along `axes`."""
    given, image = [as_numbers(size), as_numbers(origin), mode], as_tensor(input)
    dims, dtype = _dims(axes, image.dim()), output_dtype(output, image)
    return returned(_uniform_filter(image, dtype, dims, given, cval), input, output)
