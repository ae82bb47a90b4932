"""A resize as one table for each axis, in plain ATen. The gradient is the same resize with each table transposed."""

from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor

from ..hooks.internals import FloorDiv, Max, unsafe_index
from . import placements
from .filters import FILTERS
from .placements import Axis, Tap

# Eager's fixed-point weights have as many fraction bits, up to 22, as fit the largest into 16 signed bits.
MOST_FRACTION_BITS = 22


class Table(NamedTuple):
    """Output i is the sum over k < count[i] of weight[k, i] * source[start[i] + k]."""

    start: Tensor
    count: Tensor  # type: ignore[assignment]
    weight: Tensor  # zero from count[i] on
    bits: Tensor | None = None  # of a fixed-point weight's fraction


def place(axis: Axis, output: Any, slot: Any) -> Tap:
    """One tap of the forward resize, before any normalising."""
    entry = FILTERS[axis.filter]
    tap = entry.place(axis, entry.support, entry.weight, output, slot)
    if axis.filter.startswith("nearest") or axis.has_own_scale:
        return tap
    # Eager copies an axis that keeps its size, so its zero weights must not spread a NaN.
    same = axis.source == axis.target
    start, count, weight = (torch.where(same, copy, own) for copy, own in zip([output, 1, 1], tap[:3]))
    return Tap(start, count, weight, tap.peak)


def is_normalised(axis: Axis) -> bool:
    """Whether each output's weights are divided by their sum."""
    return FILTERS[axis.filter].place is placements.stretched


def _larger(size: Any, least: int) -> Any:
    return Max(size, least) if isinstance(size, sympy.Expr) else torch.sym_max(size, least)


def quotient(size: Any, divisor: Any) -> Any:
    return FloorDiv(size, divisor) if isinstance(size + divisor, sympy.Expr) else size // divisor


def most_taps(axis: Axis) -> Any:
    """A bound on a window's length, for sizes that are ints, SymInts or sympy expressions."""
    entry, shift = FILTERS[axis.filter], int(axis.align_corners)
    if axis.transposed:  # a pixel lies in the windows of outputs spread over at most taps + 1 source pixels
        taps = most_taps(axis._replace(transposed=False))
        return quotient((taps + 1) * (axis.target + 1), _larger(axis.source - 2 * axis.margin - 1, 1)) + 2
    if axis.filter.startswith("nearest"):
        return 1
    if entry.place in (placements.clamped, placements.spline, placements.even_spline):
        return 2 * entry.support
    if axis.scale and not axis.align_corners:
        reach = int(entry.support / axis.scale) + 1
    else:
        reach = quotient(entry.support * (axis.source - shift), _larger(axis.target - shift, 1)) + 1
    return 2 * _larger(reach, entry.support) + 1 if is_normalised(axis) else reach + 1


def table_of(axis: Axis, wanted: Tensor) -> Table:
    """The table for the result's positions `wanted`."""
    if axis.transposed:
        return _transposed(axis, wanted)
    tap = _forward(axis, wanted)
    if not axis.fixed_point:
        return Table(*tap[:3])
    whole = _forward(axis, torch.arange(axis.target, device=wanted.device))
    peak = (whole.weight if whole.peak is None else whole.peak).amax()
    powers = torch.arange(1, MOST_FRACTION_BITS + 1, device=peak.device)
    bits = (peak * (torch.ones_like(powers) << powers) + 0.5 < 2**15).sum()
    scaled = tap.weight * (torch.ones_like(bits) << bits)
    return Table(tap.start, tap.count, (scaled + torch.where(scaled < 0, -0.5, 0.5)).int(), bits.int())


def _forward(axis: Axis, outputs: Tensor) -> Tap:
    slots = torch.arange(most_taps(axis._replace(transposed=False)), device=outputs.device)[:, None]
    sizes: Any = {name: outputs.new_full((), getattr(axis, name)) for name in placements.PLACED_BY}
    tap = place(axis._replace(**sizes), outputs, slots)
    weight = torch.where(slots < tap.count, tap.weight, 0)
    return tap._replace(weight=weight / weight.sum(0) if is_normalised(axis) else weight)


def _transposed(axis: Axis, pixels: Tensor) -> Table:
    tap = _forward(axis, torch.arange(axis.target, device=pixels.device))
    start, end = (torch.searchsorted(bound, pixels, right=True) for bound in (tap.start + tap.count, tap.start))
    slots = torch.arange(most_taps(axis), device=pixels.device)[:, None]
    readers = (start + slots).clamp(max=axis.target - 1)
    own = (pixels - unsafe_index(tap.start, [readers])).clamp(0, tap.weight.shape[0] - 1)
    weight = torch.where(slots < end - start, unsafe_index(tap.weight, [own, readers]), 0)
    return Table(start.clamp(max=axis.target - 1), end - start, weight)
