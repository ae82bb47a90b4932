"""Where an output of one axis reads, and with which weights. These run on tensors, or print as a kernel's code.

Positions are rounded exactly as eager rounds them, because at a thousand pixels one float32 ulp moves
a weight by 1e-4. A float64 product or quotient, rounded once, stands for a correctly rounded float32 one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

Weight = Callable[[Tensor], Tensor]
# In a pixel. An excess must fit 32 bits.
EXCESS_UNITS = 2**30


class Axis(NamedTuple):
    """One axis of a resize. A placement sees its sizes as int64 tensors."""

    filter: str
    scale: float  # the user's scale factor, or 0
    margin: int  # pixels at each end of the source that only taps reach
    align_corners: bool
    transposed: bool  # a gradient, which reads `target` pixels and gives `source`
    fixed_point: bool
    dtype: torch.dtype  # of positions and weights
    source: Any
    target: Any
    general_kernel: Any  # positive where eager would use its general CPU kernel, which rounds nearest its own way
    excess: Any  # for a scale factor that is no constant: how far it takes `source` past `target`, in EXCESS_UNITS
    first: Any  # the part of the result that is wanted
    length: Any
    stride: int

    def wanted(self, entry: Any) -> Any:
        """Where an entry of that part is in the whole result."""
        return entry * self.stride + self.first

    @property
    def has_own_scale(self) -> bool:
        """Whether it is resampled even if it keeps its size."""
        return self.margin > 0 or (self.scale not in (0, 1) and not self.align_corners)

    def step(self, dtype: torch.dtype | None = None) -> Tensor:
        """Source pixels for each output, in float64 but with the precision of `dtype`."""
        source, target = (self.source - 2 * self.margin if self.margin else self.source).double(), self.target.double()
        if self.align_corners:
            exact = torch.where(target > 1, (source - 1) / (target - 1).clamp(min=1), 0)
        elif self.scale:
            exact = torch.full_like(source, 1 / self.scale)
        else:
            exact = source / (target + self.excess.double() / EXCESS_UNITS)
        return exact.to(dtype or self.dtype).double()

    def inside(self, pixel: Tensor) -> Tensor:
        return pixel.clamp(min=0).clamp(max=self.source - 1)


# The fields of an axis that a placement reads as tensors.
PLACED_BY = ("source", "target", "general_kernel", "excess")


class Tap(NamedTuple):
    """An output is the sum, over slots below `count`, of weight * source[start + slot]. Windows never move back."""

    start: Tensor
    count: Tensor  # type: ignore[assignment]
    weight: Tensor
    peak: Tensor | None = None  # what eager takes for the largest weight, where that is not simply the maximum


def _single(axis: Axis, general: Tensor, usual: Tensor) -> Tap:
    start = torch.where(axis.general_kernel > 0, general, usual).long().clamp(max=axis.source - 1)
    return Tap(start, torch.full_like(start, 1), torch.full_like(start, 1).to(axis.dtype))


def nearest(axis: Axis, support: int, weight: Weight, output: Tensor, slot: Tensor) -> Tap:
    return _single(axis, (output * axis.step()).float(), (output * axis.step(torch.float32)).float())


def nearest_exact(axis: Axis, support: int, weight: Weight, output: Tensor, slot: Tensor) -> Tap:
    centre = output.double() + 0.5
    general = ((centre * axis.step() - 0.5).to(axis.dtype).clamp(min=0).double() + 0.5).float()
    return _single(axis, general, (centre * axis.step(torch.float32)).float())


def nearest_spline(axis: Axis, support: int, weight: Weight, output: Tensor, slot: Tensor) -> Tap:
    """SciPy's voxel."""
    place, step = output.double(), axis.step(torch.float64)
    position = place * step + 0.5 if axis.align_corners else (place + 0.5) * step
    return _single(axis, position, position)


def _position(axis: Axis, output: Tensor, dtype: torch.dtype) -> Tensor:
    place, step = output.double(), axis.step(dtype)
    return (place * step if axis.align_corners else (place + 0.5) * step - 0.5).to(dtype)


def clamped(axis: Axis, support: int, weight: Weight, output: Tensor, slot: Tensor) -> Tap:
    """Interpolation: 2 * support taps, of which those beyond an edge fall on the edge's pixel."""
    return _around(axis, support, weight, _position(axis, output, axis.dtype), slot)


def spline(axis: Axis, support: int, weight: Weight, output: Tensor, slot: Tensor) -> Tap:
    """The same at SciPy's positions, which are float64."""
    return _around(axis, support, weight, _position(axis, output, torch.float64) + axis.margin, slot)


def even_spline(axis: Axis, support: int, weight: Weight, output: Tensor, slot: Tensor) -> Tap:
    """2 * support - 1 taps about the nearest pixel. The margin holds them all."""
    position = _position(axis, output, torch.float64) + axis.margin
    start = (position + 0.5).floor().long() + 1 - support
    return Tap(start, torch.full_like(start, 2 * support - 1), weight((start + slot - position).abs().to(axis.dtype)))


def _around(axis: Axis, support: int, weight: Weight, position: Tensor, slot: Tensor) -> Tap:
    position = position.clamp(min=0) if support == 1 else position
    whole = position.floor().long().clamp(max=axis.source - 1)
    fraction = (position - whole).clamp(0, 1).to(axis.dtype)
    start, last = axis.inside(whole + 1 - support), axis.inside(whole + support)
    if support == 1 and axis.transposed:  # or outputs before the first pixel give the second a window that is too long
        last = torch.where(position > 0, last, 0)
    total = peak = torch.full_like(fraction, 0)
    for tap in range(1 - support, support + 1):
        total = total + torch.where(start + slot == axis.inside(whole + tap), weight((tap - fraction).abs()), 0)
        peak = peak.clamp(min=total)
    return Tap(start, last - start + 1, total, peak)


def _window(axis: Axis, start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
    start = axis.inside(start.long())
    return start, (end.long().clamp(max=axis.source) - start).clamp(min=1)


def stretched(axis: Axis, support: int, weight: Weight, output: Tensor, slot: Tensor) -> Tap:
    """Antialiasing: the filter widens with the step, and is cut off at an edge. Its table must be normalised."""
    stretch = axis.step().clamp(min=1)
    centre = ((output.double() + 0.5) * axis.step()).to(axis.dtype)
    reach, shrink = (support * stretch).to(axis.dtype), (1 / stretch).to(axis.dtype)
    start, count = _window(axis, (centre - reach).double() + 0.5, (centre + reach).double() + 0.5)
    distance = ((start + slot - centre).double() + 0.5) * shrink
    return Tap(start, count.clamp(max=2 * reach.ceil().long() + 1), weight(distance.to(axis.dtype).abs()))


def overlapping(axis: Axis, support: int, weight: Weight, output: Tensor, slot: Tensor) -> Tap:
    """Each source pixel counts by how much of it the output covers."""
    left = output * axis.step(torch.float64)
    right = (left + axis.step(torch.float64)).clamp(max=axis.source.double())
    start, count = _window(axis, left, right.ceil())
    pixel = (start + slot).double()
    share = (pixel + 1).clamp(max=right) - pixel.clamp(min=left)
    # Like OpenCV, eager drops slivers without renormalising, and keeps weights in float32.
    return Tap(start, count, torch.where(share > 1e-3, share / (right - left), 0).float().to(axis.dtype))


def pooled(axis: Axis, support: int, weight: Weight, output: Tensor, slot: Tensor) -> Tap:
    """Adaptive pooling: the mean of every source pixel that the output touches."""
    start = output * axis.source // axis.target
    count = ((output + 1) * axis.source + axis.target - 1) // axis.target - start
    return Tap(start, count, 1 / count.to(axis.dtype))
