"""Zooms and shifts, which move each axis on its own."""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import places, splines
from .coefficients import Method, coefficients


def _along(vector: Tensor, dim: int) -> Tensor:
    return vector.view(-1, *[1] * (-dim - 1))


def _at_positions(values: Tensor, positions: dict[int, Tensor], method: Method) -> Tensor:
    """Each of some axes, by its negative number, is read at a vector of coordinates."""
    result = coefficients(values, [*positions], places.margin_of(method), method)
    read_at = [places.place_of(at, values.shape[dim], method, places.SLACK) for dim, at in positions.items()]
    result = splines.separable_op(result, [*positions], read_at, method.order)
    for dim, at in positions.items():
        has_value = splines.mask_op(places.has_value(at, values.shape[dim], method, places.SLACK))
        result = result.where(_along(has_value, dim), method.cval)
    return result


def shifted(values: Tensor, shifts: dict[int, Tensor], method: Method) -> Tensor:
    """Each of some axes, by its negative number, moves by a float64 scalar."""
    positions = {dim: torch.arange(values.shape[dim], device=values.device) - shift for dim, shift in shifts.items()}
    return _at_positions(values, positions, method)


def zoomed(values: Tensor, size: Sequence[int], method: Method, grid_mode: bool) -> Tensor:
    """Resizes the last axes."""
    dims = range(-len(size), 0)
    if grid_mode and method.mode == "wrap":  # the first outputs read the far end, which a resize cannot
        positions = {dim: splines.zoom_positions(values.shape[dim], size[dim], True, values.device) for dim in dims}
        return _at_positions(values, positions, method)
    reads_outside = grid_mode and method.mode in ("mirror", "grid-wrap", "grid-constant")
    margin = method.reach if method.order > 1 or (method.order == 1 and reads_outside) else 0
    result = splines.zoom_op(coefficients(values, [*dims], margin, method), size, method.order, margin, grid_mode)
    if grid_mode and method.mode == "constant":
        for dim in dims:
            result = result.where(_along(_lies_inside(values.shape[dim], size[dim], values.device), dim), method.cval)
    return result


def _lies_inside(source: int, target: int, device: torch.device) -> Tensor:
    """Whether each output's centre is between the first and the last pixel's. Integers decide it with no rounding."""
    outside = (target + source - 1) // (2 * source)  # at each end
    outputs = torch.arange(target, device=device, dtype=torch.int32)
    return (outputs >= outside) & (outputs < target - outside)
