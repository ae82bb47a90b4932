"""Where each output of one axis reads, and with which weights, in plain ATen.

Positions are rounded exactly as eager rounds them, because at a thousand pixels one float32 ulp moves
a weight by 1e-4. A float64 product or quotient, rounded once, stands for a correctly rounded float32 one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

Weight = Callable[[Tensor], Tensor]


def grouped(taps: int, group: int) -> int:
    return taps if isinstance(taps, int) and taps <= 2 else (taps + group - 1) // group * group


class Axis(NamedTuple):
    source: int
    target: int
    scale: float | None  # the user's scale factor
    align_corners: bool
    dtype: torch.dtype  # of positions and weights
    outputs: Tensor  # the ones that the table is for
    tap_group: int = 1  # a table with more than two taps has a multiple of this many
    # Whether eager would use its general CPU kernel, which rounds the nearest pixel its own way. May be a tensor.
    general_kernel: Any = False

    def number(self, value: Any) -> Tensor:
        return torch.full((), value, dtype=torch.float64, device=self.outputs.device)

    def slots(self, taps: int) -> Tensor:
        return torch.arange(grouped(taps, self.tap_group), device=self.outputs.device)[:, None]

    def step(self, dtype: torch.dtype | None = None) -> Tensor:
        """Source pixels for each output, in float64 but with the precision of `dtype`."""
        if self.align_corners:
            exact = (
                self.number(self.source - 1)
                / self.number(self.target - 1).clamp(min=1)
                * (self.number(self.target) > 1)
            )
        else:
            exact = self.number(1 / self.scale) if self.scale else self.number(self.source) / self.number(self.target)
        return exact.to(dtype or self.dtype).double()

    def ceil_step_times(self, factor: int) -> int:
        if self.scale and not self.align_corners:
            return int(-(-factor // self.scale))
        shift = int(self.align_corners)
        outputs = torch.sym_max(self.target - shift, 1)
        return (factor * (self.source - shift) + outputs - 1) // outputs


class Table(NamedTuple):
    """Output i is the sum over k < count[i] of weight[k, i] * source[start[i] + k]. Windows never move backwards."""

    start: Tensor
    count: Tensor
    weight: Tensor  # zero from count[i] on
    peak: Tensor | None = None  # what eager takes for the largest weight, where that is not simply the maximum


def _single(axis: Axis, general: Tensor, usual: Tensor) -> Table:
    if isinstance(axis.general_kernel, bool):
        position = general if axis.general_kernel else usual
    else:
        position = torch.where(axis.general_kernel, general, usual)
    start = position.floor().long().clamp(max=axis.source - 1)
    return Table(start, torch.ones_like(start), torch.ones_like(start, dtype=axis.dtype)[None])


def nearest(axis: Axis, support: int, weight: Weight) -> Table:
    outputs = axis.outputs
    return _single(axis, (outputs * axis.step()).float(), (outputs * axis.step(torch.float32)).float())


def nearest_exact(axis: Axis, support: int, weight: Weight) -> Table:
    centres = axis.outputs.double() + 0.5
    general = ((centres * axis.step() - 0.5).to(axis.dtype).clamp(min=0).double() + 0.5).float()
    return _single(axis, general, (centres * axis.step(torch.float32)).float())


def clamped(axis: Axis, support: int, weight: Weight) -> Table:
    """Interpolation: 2 * support taps, of which those beyond an edge fall on the edge's pixel."""
    outputs = axis.outputs.double()
    position = (outputs * axis.step() if axis.align_corners else (outputs + 0.5) * axis.step() - 0.5).to(axis.dtype)
    position = position.clamp(min=0) if support == 1 else position
    whole = position.floor().long().clamp(max=axis.source - 1)
    fraction = (position - whole).clamp(0, 1)
    start, last = (whole + 1 - support).clamp(min=0), (whole + support).clamp(max=axis.source - 1)
    slots = start + axis.slots(2 * support)
    weights = peaks = torch.zeros_like(slots, dtype=axis.dtype)
    for tap in range(1 - support, support + 1):
        pixel = (whole + tap).clamp(0, axis.source - 1)
        weights = weights + torch.where(slots == pixel, weight((tap - fraction).abs()), 0)
        peaks = torch.maximum(peaks, weights)
    return Table(start, last - start + 1, weights, peaks)


def _normalised(axis: Axis, start: Tensor, end: Tensor, taps: int, weight_of: Callable[[Tensor], Tensor]) -> Table:
    start = start.long().clamp(0, axis.source - 1)
    count = (end.long().clamp(max=axis.source) - start).clamp(1, taps)
    slots = axis.slots(taps)
    weights = torch.where(slots < count, weight_of(start + slots), 0)
    return Table(start, count, weights / weights.sum(0))


def stretched(axis: Axis, support: int, weight: Weight) -> Table:
    """Antialiasing: the filter widens with the step, and is cut off and renormalised at an edge."""
    stretch = axis.step().clamp(min=1)
    centre = ((axis.outputs.double() + 0.5) * axis.step()).to(axis.dtype)
    reach, shrink = (support * stretch).to(axis.dtype), (1 / stretch).to(axis.dtype)
    taps = 2 * torch.sym_max(axis.ceil_step_times(support), support) + 1

    def weight_of(pixel: Tensor) -> Tensor:
        return weight((((pixel - centre).double() + 0.5) * shrink).to(axis.dtype).abs())

    return _normalised(axis, (centre - reach).double() + 0.5, (centre + reach).double() + 0.5, taps, weight_of)


def overlapping(axis: Axis, support: int, weight: Weight) -> Table:
    """Each source pixel counts by how much of it the output covers."""
    step = axis.step(torch.float64)
    left = axis.outputs * step
    right = left + step

    def weight_of(pixel: Tensor) -> Tensor:
        return (torch.minimum(pixel + 1, right) - torch.maximum(pixel, left)).clamp(min=0)

    table = _normalised(axis, left, right.ceil(), axis.ceil_step_times(1) + 1, weight_of)
    # Like OpenCV, eager drops slivers without renormalising, and keeps weights in float32.
    return table._replace(weight=torch.where(table.weight * step > 1e-3, table.weight, 0).float().to(axis.dtype))
