"""A resize or a filter that is being lowered: what its kernels need to know, and what its schedule may."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import sympy
import torch

from ..codegen.devices import compute_dtype, uses_triton
from ..codegen.inductor import Index, Layout, TensorBox, hint, static
from ..codegen.kernel import constant, dense_layout
from ..codegen.operand import Operand
from ..hooks.internals import real_tensors
from .ops import Resample, SeparableFilter
from .placements import PLACED_BY, Axis
from .tables import most_taps, table_of

# The C++ kernels take outputs eight at a time, and more than two taps along a line four at a time.
LANES, TAP_GROUP = 8, 4
# From this many channels, in whole vectors, filtering along a line is as cheap as mixing and can write the result.
WIDE_PIXEL = 2 * LANES
# Up to this many interleaved channels are filtered together even if the result is planar, and are then split.
MOST_SPLIT_CHANNELS = 4
_SIZES = (*PLACED_BY, "first", "length")


class StoredTable(NamedTuple):
    """One axis. Rows have LANES spare entries at the end, which repeat the last output."""

    window: Operand  # int32 (3, outputs): each output's start, its count, and a fixed-point weight's fraction bits
    weight: Operand  # (taps, outputs)


@dataclass(frozen=True)
class Shape:
    """Example sizes, for choosing between schedules that are right and bounded at every size."""

    batch: int
    channels: int
    source: tuple[int, ...]
    size: tuple[int, ...]
    steps: tuple[float, ...]  # about how many source pixels there are for each output
    taps: tuple[int, ...]
    has_static_taps: bool
    is_static: bool  # whether every call has these spatial sizes
    interleaved: bool
    filter: str
    transposed: bool
    picks: bool
    fixed_point: bool

    @property
    def inner(self) -> int:
        """The elements of a pixel."""
        return self.channels if self.interleaved else 1

    @property
    def elements(self) -> int:
        return self.batch * self.channels * math.prod(self.size)


def _static(axis: Axis) -> Axis | None:
    sizes: dict[str, Any] = {name: static(getattr(axis, name)) for name in _SIZES}
    return None if None in sizes.values() else axis._replace(**sizes)


def constant_table(axis: Axis, device: torch.device, is_last: bool) -> StoredTable | None:
    """None unless its sizes are static. A kernel then fills the table on each call."""
    if not (known := _static(axis)):
        return None
    with real_tensors():
        wanted = known.wanted(torch.arange(known.length + LANES, device="cpu").clamp(max=known.length - 1))
        start, count, weight, bits = table_of(known, wanted)
        window = torch.stack([start, count, torch.full_like(start, 0 if bits is None else int(bits))]).int()
        taps = max(int(count.max()), 1)
        spare = -taps % TAP_GROUP if taps > 2 and is_last and not uses_triton(device) else 0
        weight = torch.cat([weight[:taps], weight.new_zeros(spare, len(wanted))])
        return StoredTable(*(Operand.stored(constant(part.to(device))) for part in (window, weight)))


class Separable:
    """An op that takes one axis at a time, by the passes of resample.h or of gather.py."""

    fixed_point = picks = False

    def __init__(self, image: TensorBox, size: Index, interleaved: bool, channels_last: bool) -> None:
        """Kernels take all channels of a pixel together if they are `interleaved`. The result is `channels_last`."""
        self.image, self.interleaved, self.channels_last = image, interleaved, channels_last
        self.batch, self.channels, *self.source = image.get_size()
        self.size = [sympy.sympify(length) for length in size]
        self.device = image.get_device()
        self.dtype = compute_dtype(image.get_dtype())  # of weights and sums

    @property
    def inner(self) -> sympy.Expr:
        """The elements of a pixel."""
        return self.channels if self.interleaved else sympy.S.One

    def taps(self, dim: int) -> sympy.Expr:
        """A bound on those of one output."""
        raise NotImplementedError

    def layout(self) -> Layout:
        size = [self.batch, self.channels, *self.size]
        return dense_layout(self.device, self.image.get_dtype(), size, self.channels_last)


class Filtering(Separable):
    def __init__(self, call: SeparableFilter[TensorBox], interleaved: bool, channels_last: bool) -> None:
        shape = call.image.get_size()
        super().__init__(call.image, call.size(shape)[2:], interleaved, channels_last)
        self.slides = call.slides(shape)

    def taps(self, dim: int) -> sympy.Expr:
        return sympy.sympify(self.slides[dim].most_taps)

    def keeps(self, dim: int) -> bool:
        return self.slides[dim].taps is None


class Resampling(Separable):
    def __init__(self, resize: Resample[TensorBox], interleaved: bool = False, channels_last: bool = False) -> None:
        super().__init__(resize.image, resize.crop_size, interleaved, channels_last)
        self.resize, self.axes = resize, resize.axes(self.image.get_size(), self.image.get_dtype())
        self.picks, self.fixed_point = resize.picks, self.axes[0].fixed_point
        self.dtype = torch.int32 if self.fixed_point else self.dtype
        self.constants = [constant_table(axis, self.device, axis is self.axes[-1]) for axis in self.axes]

    def taps(self, dim: int) -> sympy.Expr:
        """Exact for a constant table, and otherwise a bound."""
        table = self.constants[dim]
        return sympy.sympify(table.weight.size[0] if table else most_taps(self.axes[dim]))

    def keeps(self, dim: int) -> bool:
        """Whether an axis is only copied, whatever its size at run time."""
        return static(self.axes[dim].source - self.axes[dim].target) == 0 and not self.axes[dim].has_own_scale

    def shape(self) -> Shape:
        taps = [self.taps(dim) for dim in range(len(self.size))]
        return Shape(
            batch=hint(self.batch),
            channels=hint(self.channels),
            source=tuple(map(hint, self.source)),
            size=tuple(map(hint, self.size)),
            steps=tuple(self.resize.steps(self.image.get_size(), hint)),
            taps=tuple(map(hint, taps)),
            has_static_taps=all(map(static, taps)),
            is_static=all(self.constants),
            interleaved=self.interleaved,
            filter=self.resize.filter,
            transposed=self.resize.transposed,
            picks=self.resize.picks,
            fixed_point=self.fixed_point,
        )
