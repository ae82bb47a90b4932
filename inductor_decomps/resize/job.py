"""What every resize kernel needs to know, on either device."""

from dataclasses import dataclass

import sympy
import torch
from torch._inductor import ir

from ..codegen.devices import compute_dtype
from ..codegen.kernel import dense_layout, hint
from .packing import Packed
from .tables import Resize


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

    def taps(self, axis: int) -> sympy.Expr:
        return sympy.sympify(self.tables[axis].weight.size[0])

    def step(self, axis: int) -> float:
        """About how many source pixels there are for each output."""
        return hint(self.source[axis]) / hint(self.uncropped[axis])

    def layout(self) -> ir.FixedLayout:
        batch, channels = self.image.get_size()[:2]
        dtype, channels = (torch.int64, 1) if self.argmax else (self.image.get_dtype(), channels)
        return dense_layout(self.image.get_device(), dtype, [batch, channels, *self.size], self.channels_last)
