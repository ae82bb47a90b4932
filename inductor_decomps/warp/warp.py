"""What every warp kernel needs to know, on either device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._inductor import ir

from ..codegen.kernel import hint
from ..codegen.operand import Operand, Strided
from .reference import TAPS

# From this many channels on, a channels-last image fills a vector with one pixel.
DEEP_CHANNELS = 8


@dataclass
class Warp:
    batch: sympy.Expr
    channels: sympy.Expr
    size: list[sympy.Expr]  # the image's spatial sizes
    points: list[sympy.Expr]
    grid: list[Operand]  # one for each coordinate, x first
    picks: list[int]  # where each coordinate is in its operand's last dimension
    taps: int  # along each axis
    padding: str
    align_corners: bool
    dtype: torch.dtype  # of coordinates and sums
    device: torch.device

    @classmethod
    def of(
        cls, size: Sequence[Any], dtype: torch.dtype, grid: Sequence[ir.TensorBox], points: Any, options: Sequence[int]
    ) -> "Warp":
        size, points = [*map(sympy.sympify, size)], [*map(sympy.sympify, points)]
        if len(grid) == 1:
            operands, picks = [Operand(grid[0])] * len(points), list(range(len(points)))
        else:
            whole = [size[0], *points, sympy.S.One]
            operands = [Operand(ir.TensorBox(ir.ExpandView.create(part.data, whole))) for part in grid]
            picks = [0] * len(points)
        mode, padding, align = options
        padding_name = ("zeros", "border", "reflection")[padding]
        device = grid[0].get_device()
        return cls(
            size[0], size[1], size[2:], points, operands, picks, TAPS[mode], padding_name, bool(align), dtype, device
        )

    @property
    def rank(self) -> int:
        return len(self.size)

    def is_deep(self, image: Strided) -> bool:
        return image.is_unit_stride(1) and hint(self.channels) >= DEEP_CHANNELS

    def arguments(self) -> dict[str, Any]:
        """For templates."""
        return {**vars(self), "rank": self.rank}
