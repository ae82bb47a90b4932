"""What every resize kernel needs to know, on either device."""

from dataclasses import dataclass

import sympy
import torch
from torch._inductor import ir
from torch._inductor.virtualized import V

from ..codegen.devices import compute_dtype
from ..codegen.kernel import dense_layout, hint, static
from ..codegen.operand import Operand
from .packing import Packed
from .tables import Resize, has_own_scale


@dataclass
class Job:
    image: ir.TensorBox
    resize: Resize
    tables: list[Packed]
    uncropped: list[sympy.Expr]
    crop_start: list[sympy.Expr]
    size: list[sympy.Expr]  # the result's spatial sizes
    channels_last: bool
    argmax: bool

    @property
    def source(self) -> list[sympy.Expr]:
        return list(self.image.get_size()[2:])

    @property
    def fixed_point(self) -> bool:
        return self.resize.is_fixed_point(self.image.get_dtype())

    @property
    def dtype(self) -> torch.dtype:
        """Of weights and sums."""
        return torch.int32 if self.fixed_point else compute_dtype(self.image.get_dtype())

    def __post_init__(self) -> None:
        self.has_small_offsets = self._has_small_offsets()

    def _has_small_offsets(self) -> bool:
        """Whether every offset into the image's memory, or into a pass's result, is known to fit 32 bits."""
        buffers = [V.graph.get_buffer(name).get_layout() for name in Operand(self.image).read_names()]
        extent = lambda layout: layout.offset + sum(n * stride for n, stride in zip(layout.size, layout.stride))
        largest = [*self.image.get_size()[:2], *map(sympy.Add, self.source, self.size)]
        sizes = [sympy.prod(largest), *(extent(layout) for layout in buffers)]
        return all((static(size) or 2**31) < 2**31 for size in sizes)

    def taps(self, axis: int) -> sympy.Expr:
        return sympy.sympify(self.tables[axis].weight.size[0])

    def step(self, axis: int) -> float:
        """About how many source pixels there are for each output."""
        return hint(self.source[axis]) / hint(self.uncropped[axis])

    def keeps(self, axis: int) -> bool:
        """Whether an axis is only copied, whatever its size at run time."""
        is_resampled = has_own_scale(self.resize.scales[axis], self.resize.align_corners)
        return static(self.source[axis] - self.uncropped[axis]) == 0 and not is_resampled

    def layout(self) -> ir.FixedLayout:
        batch, channels = self.image.get_size()[:2]
        dtype, channels = (torch.int64, 1) if self.argmax else (self.image.get_dtype(), channels)
        return dense_layout(self.image.get_device(), dtype, [batch, channels, *self.size], self.channels_last)
