"""B-splines in plain ATen: the three steps that `ndimage` is made of. The resize and warp rules have their kernels."""

import functools
import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..hooks.composites import composite_op

# The cubic prefilter's impulse response is sqrt(3) * POLE ** abs(distance).
POLE = math.sqrt(3) - 2


def prefilter_reach(dtype: torch.dtype) -> int:
    """The distance beyond which that response is below rounding."""
    return 31 if dtype == torch.float64 else 15


def cubic_weight(distance: Tensor) -> Tensor:
    rest = (2 - distance).clamp(min=0)
    return torch.where(distance < 1, (distance / 2 - 1) * distance * distance + 2 / 3, rest * rest * rest / 6)


def spline_prefilter(values: Tensor, outside: Sequence[Tensor]) -> Tensor:
    """The coefficients of the cubic spline through `values`, along its last axes.

    Each of `outside` is (2, reach): the elements of an axis that stand 1, 2, ... steps before it, and after it.
    """
    for dim, (before, after) in enumerate(outside, -len(outside)):
        values = values + (values.detach() * 0).sum(dim, keepdim=True)  # as in a recursion, a NaN spoils its line
        values = torch.cat([values.index_select(dim, before.flip(0)), values, values.index_select(dim, after)], dim)
        # The response factors into filters of three taps, at distances that double.
        for distance in (2**step for step in range(prefilter_reach(values.dtype).bit_length())):
            length, factor = values.shape[dim] - 2 * distance, POLE**distance / (1 + POLE ** (2 * distance))
            left, middle, right = (values.narrow(dim, start * distance, length) for start in range(3))
            values = (middle + factor * (left + right)) / (1 + 2 * factor)
    return values.contiguous()


def _taps(position: Tensor, size: int, order: int, dtype: torch.dtype) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Each tap's index, whether that is inside the axis, and its weight."""
    whole = (position.detach() + 0.5 * (order == 0)).floor()
    t = (position - whole).to(dtype)
    if order == 3:
        weights = [cubic_weight(distance) for distance in (1 + t, t, 1 - t, 2 - t)]
    else:
        weights = [1 - t, t] if order else [t * 0 + 1]
    places = [whole + step for step in range(-(order // 2), order // 2 + 1 + order % 2)]
    inside = [(place >= 0) & (place < size) for place in places]
    return [(place.where(mask, 0).long(), mask, weight) for place, mask, weight in zip(places, inside, weights)]


def zoom_positions(source: int, target: int, grid_mode: bool, device: torch.device) -> Tensor:
    """Where each output lies, rounded as in SciPy."""
    outputs = torch.arange(target, device=device).double()
    last = outputs.amax()  # a compiler would multiply by a constant's reciprocal, which rounds differently
    if grid_mode:
        return (outputs + 0.5) * (last.new_full((), source) / (last + 1)) - 0.5
    return outputs * (last.new_full((), source - 1) / last.clamp(min=1))


def spline_zoom(values: Tensor, size: Sequence[int], order: int, margin: int, grid_mode: bool) -> Tensor:
    """Resizes what lies within a margin on the last axes of `values`. Taps beyond the margin fall on its edge."""
    for dim in range(-len(size), 0):
        length = values.shape[dim]
        positions = zoom_positions(length - 2 * margin, size[dim], grid_mode, values.device) + margin
        terms = (
            values.index_select(dim, index) * weight.view(-1, *[1] * (-dim - 1))
            for index, _, weight in _taps(positions.clamp(0, length - 1), length, order, values.dtype)
        )
        values = sum(terms, next(terms))
    return values.contiguous()


def spline_sample(values: Tensor, coordinates: Sequence[Tensor], order: int) -> Tensor:
    """Samples (channels, *size) at points given in pixels, one tensor for each axis. Taps outside count as zero."""
    axes = [_taps(at, size, order, values.dtype) for at, size in zip(coordinates, values.shape[1:])]

    def term(taps: Sequence[tuple[Tensor, ...]]) -> Tensor:
        indices, masks, weights = zip(*taps)
        return values[(slice(None), *indices)].where(functools.reduce(torch.logical_and, masks), 0) * math.prod(weights)

    terms = map(term, itertools.product(*axes))
    return sum(terms, next(terms)).contiguous()


prefilter_op = composite_op(spline_prefilter, "Tensor values, Tensor[] outside")
zoom_op = composite_op(spline_zoom, "Tensor values, SymInt[] size, int order, int margin, bool grid_mode")
sample_op = composite_op(spline_sample, "Tensor values, Tensor[] coordinates, int order")
