"""B-splines in plain ATen: the steps that `ndimage` is made of. The resize and warp rules have their kernels."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..hooks.composites import composite_op

Weight = Callable[[Tensor], Tensor]


def _unit_weight(distance: Tensor) -> Tensor:
    return distance * 0 + 1  # a NaN stays one


def _cubic_weight(distance: Tensor) -> Tensor:
    rest = (2 - distance).clamp(min=0)
    return torch.where(distance < 1, (distance / 2 - 1) * distance * distance + 2 / 3, rest * rest * rest / 6)


def _truncated_powers(order: int) -> Weight:
    """A B-spline is a sum of one power for each knot beyond the distance."""

    def weight(distance: Tensor) -> Tensor:
        terms = []
        for knot in range(order // 2 + 1):
            rest = ((order + 1) / 2 - knot - distance).clamp(min=0)
            factor = (-1) ** knot * math.comb(order + 1, knot) / math.factorial(order)
            terms.append(math.prod([rest] * (order - 1), start=rest * factor))
        return sum(terms[1:], terms[0])

    return weight


class Spline(NamedTuple):
    """A spline of order n mixes n + 1 coefficients along each axis."""

    name: str
    weight: Weight  # of a distance that is not negative
    poles: tuple[float, ...] = ()  # of its prefilter, the weakest first
    settled: int = 0  # beyond a constant border, its coefficients are constant to 1e-7 from this many pixels on


# By order.
SPLINES = (
    Spline("nearest", _unit_weight),
    Spline("linear", _truncated_powers(1)),
    Spline("quadratic", _truncated_powers(2), (-0.1715728752538099,), 12),
    Spline("cubic", _cubic_weight, (-0.2679491924311227,), 12),
    Spline("quartic", _truncated_powers(4), (-0.013725429297339121, -0.36134122590022016), 18),
    Spline("quintic", _truncated_powers(5), (-0.04309628820326465, -0.4305753470999738), 21),
)


def prefilter_reach(pole: float, dtype: torch.dtype) -> int:
    """A distance beyond which a pole's response is below rounding. It is one less than a power of two."""
    distance = 1
    while abs(pole) ** distance > torch.finfo(dtype).eps:
        distance *= 2
    return distance - 1


def spline_prefilter(values: Tensor, dims: Sequence[int], outside: Sequence[Tensor], pole: float) -> Tensor:
    """One pole of a prefilter, along `dims`. Its impulse response is `pole ** abs(distance)`, scaled to a sum of 1.

    Each of `outside` is (2, reach): the elements of an axis that stand 1, 2, ... steps before it, and after it.
    """
    for dim, (before, after) in zip(dims, outside):
        values = values + (values.detach() * 0).sum(dim, keepdim=True)  # as in a recursion, a NaN spoils its line
        values = torch.cat([values.index_select(dim, before.flip(0)), values, values.index_select(dim, after)], dim)
        # The response factors into filters of three taps, at distances that double.
        for distance in (2**step for step in range(prefilter_reach(pole, values.dtype).bit_length())):
            length, factor = values.shape[dim] - 2 * distance, pole**distance / (1 + pole ** (2 * distance))
            left, middle, right = (values.narrow(dim, start * distance, length) for start in range(3))
            values = (middle + factor * (left + right)) / (1 + 2 * factor)
    return values.contiguous()


def window(position: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """The first coefficient that a position mixes, and how far past the middle one, rounded down, the position lies."""
    middle = position.detach().floor() if order % 2 else (position.detach() + 0.5).floor()
    return middle - order // 2, position - middle


def tap_weights(fraction: Tensor, order: int) -> list[Tensor]:
    """For the second result of `window`."""
    steps = range(-(order // 2), order - order // 2 + 1)
    distances = [fraction - step if step <= 0 else step - fraction for step in steps]
    if order % 2 == 0:  # only then may the position lie on either side of a tap
        distances[order // 2] = fraction.abs()
    return [SPLINES[order].weight(distance) for distance in distances]


def taps_at(position: Tensor, size: int, order: int, dtype: torch.dtype) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Each tap's index, whether that is inside the axis, and its weight."""
    first, fraction = window(position, order)
    taps = []
    for step, weight in enumerate(tap_weights(fraction.to(dtype), order)):
        place = first + step
        index = place.where(place > 0, 0).clamp(max=size - 1).long()
        taps.append((index, (place >= 0) & (place < size), weight))
    return taps


def spline_separable(values: Tensor, dims: Sequence[int], positions: Sequence[Tensor], order: int) -> Tensor:
    """Reads each of `dims`, which are negative, at a vector of positions. Taps beyond an end fall on it."""
    for dim, at in zip(dims, positions):
        terms = [
            values.index_select(dim, index) * weight.view(-1, *[1] * (-dim - 1))
            for index, _, weight in taps_at(at, values.shape[dim], order, values.dtype)
        ]
        values = sum(terms[1:], terms[0])
    return values.contiguous()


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
        values = spline_separable(values, [dim], [positions.clamp(0, length - 1)], order)
    return values


def spline_sample(values: Tensor, coordinates: Sequence[Tensor], order: int) -> Tensor:
    """Samples (channels, *size) at points given in pixels, one tensor for each axis. Taps outside count as zero."""
    axes = [taps_at(at, size, order, values.dtype) for at, size in zip(coordinates, values.shape[1:])]

    def term(taps: Sequence[tuple[Tensor, ...]]) -> Tensor:
        indices, masks, weights = zip(*taps)
        return values[(slice(None), *indices)].where(functools.reduce(torch.logical_and, masks), 0) * math.prod(weights)

    terms = map(term, itertools.product(*axes))
    return sum(terms, next(terms)).contiguous()


def spline_mask(mask: Tensor) -> Tensor:
    """A copy of a mask that many lines or planes share. Compiled, it is computed once and not for each of them."""
    return mask.clone(memory_format=torch.contiguous_format)


mask_op = composite_op(spline_mask, "Tensor mask")
prefilter_op = composite_op(spline_prefilter, "Tensor values, int[] dims, Tensor[] outside, float pole")
separable_op = composite_op(spline_separable, "Tensor values, int[] dims, Tensor[] positions, int order")
zoom_op = composite_op(spline_zoom, "Tensor values, SymInt[] size, int order, int margin, bool grid_mode")
sample_op = composite_op(spline_sample, "Tensor values, Tensor[] coordinates, int order")
