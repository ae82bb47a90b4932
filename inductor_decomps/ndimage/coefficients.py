"""A spline's coefficients, with a margin, so that no kernel needs to know of modes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..codegen.boundaries import source_of
from . import modes, splines
from .splines import SPLINES

# Over this many pixels, the weaker of two poles forgets an edge to float64's precision.
_WEAK_POLE_SETTLES = 12


class Method(NamedTuple):
    """The arguments that say how to interpolate."""

    order: int
    mode: str
    cval: float | Tensor
    prefilter: bool

    @property
    def padding(self) -> str:
        """The modes "constant" and "wrap" act on coordinates alone, and mirror the taps."""
        return "reflect" if self.mode in ("constant", "wrap") else modes.padding_of(self.mode)

    @property
    def has_border(self) -> bool:
        """Whether the image goes on as a constant."""
        return self.padding in ("constant", "replicate")

    @property
    def prefilters(self) -> bool:
        return self.prefilter and self.order > 1

    @property
    def smooths(self) -> bool:
        """Whether a sample at a pixel's centre differs from that pixel."""
        return self.order > 1 and not self.prefilter

    @property
    def reach(self) -> int:
        """How far outside the taps of a point go, if that is at most half a pixel outside."""
        return self.order // 2 + 1


def prefiltered(values: Tensor, dims: Sequence[int], order: int, padding: str, margin: int = 0) -> Tensor:
    """`values` already has a margin of that padding along `dims`, which are negative."""
    if padding in ("constant", "replicate"):
        padding, margin = "replicate", 0
    for pole in SPLINES[order].poles:
        steps, outside = torch.arange(1, splines.prefilter_reach(pole, values.dtype) + 1, device=values.device), []
        for dim in dims:
            length = values.shape[dim]
            positions = torch.stack([-steps, length - 1 + steps]) - margin
            outside.append(source_of(positions, length - 2 * margin, padding) + margin)
        values = splines.prefilter_op(values, dims, outside, pole)
    return values


def coefficients(values: Tensor, dims: Sequence[int], margin: int, method: Method) -> Tensor:
    """Along `dims`, which are negative."""
    wide = margin
    if method.has_border and method.prefilters and len(SPLINES[method.order].poles) > 1:
        wide = max(margin, _WEAK_POLE_SETTLES)  # or the second pole would not find a constant beyond the margin
    if wide:
        widths = [wide if dim in dims else 0 for dim in range(min(dims), 0)]
        values = modes.padded(values, widths, widths, method.padding, method.cval)
    if method.prefilters:
        values = prefiltered(values, dims, method.order, method.padding, wide)
    if wide > margin:
        for dim in dims:
            values = values.narrow(dim, wide - margin, values.shape[dim] - 2 * (wide - margin))
    return values
