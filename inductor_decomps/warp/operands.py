"""What every warp kernel is given, and what its schedule is chosen from, on either device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from ..codegen.devices import compute_dtype
from ..codegen.inductor import TensorBox, cast, expanded, hint, static
from ..codegen.operand import Operand, Strided
from . import ops


@dataclass(frozen=True)
class WarpShape:
    """Dynamic sizes have their example values. Every schedule is right, and takes bounded scratch, at any size."""

    batch: int
    channels: int
    points: tuple[int, ...]
    has_static_points: bool
    corners: int  # the pixels that a sample mixes
    channels_last: bool  # whether a pixel's channels are adjacent
    has_gaps: bool  # between such pixels
    # How often each pixel is read. 0 for an input where that varies, since a copy might dwarf a later call's work.
    reads: float
    example_reads: float = 0  # the same in this call
    has_dense_planes: bool = False  # the image is stored, and so is each channel with no gaps

    @property
    def is_scattered(self) -> bool:
        """Whether the points are a list rather than a grid, so that neighbours are unlikely to read the same lines."""
        return sum(length > 1 for length in self.points) == 1


@dataclass
class Sampling:
    batch: sympy.Expr
    channels: sympy.Expr
    size: list[sympy.Expr]  # the image's spatial sizes
    points: list[sympy.Expr]
    rank: int
    grid: list[Operand]  # one for each coordinate, x first
    picks: list[int]  # where each coordinate is in its operand's last dimension
    taps: int  # along each axis
    is_spline: bool
    padding: str
    units: str
    dtype: torch.dtype  # of coordinates and sums
    device: torch.device

    @classmethod
    def of(cls, warp: ops.Warp[TensorBox], size: Sequence[Any], dtype: torch.dtype) -> "Sampling":
        (batch, channels, *size), points = map(sympy.sympify, size), [*map(sympy.sympify, warp.points)]
        rank = len(points)
        if len(warp.grid) == 1:
            grid, picks = [Operand(warp.grid[0])] * rank, list(range(rank))
        else:
            grid, picks = [Operand(expanded(part, [batch, *points, sympy.S.One])) for part in warp.grid], [0] * rank
        how = ("zeros", "border", "reflection")[warp.padding], ("edges", "corners", "pixels")[warp.units]
        taps = ops.TAPS[warp.mode], warp.mode in ops.SPLINE_ORDERS
        return cls(batch, channels, size, points, rank, grid, picks, *taps, *how, compute_dtype(dtype), grid[0].device)

    def shape(self, channels_last: bool, image: Strided | None = None) -> WarpShape:
        channels, corners = hint(self.channels), self.taps**self.rank
        has_gaps = channels_last and image is not None and hint(image.strides[-1]) > channels
        taps, pixels = math.prod(self.points) * corners, math.prod(self.size)
        can_tell = (taps / pixels).is_number or image is None or image.is_computed()
        reads = hint(taps) / max(hint(pixels), 1)
        is_dense = image is not None and image.strides[2:] == [math.prod(self.size[a + 1 :]) for a in range(self.rank)]
        is_static = all(static(length) is not None for length in self.points)
        points = tuple(map(hint, self.points))
        return WarpShape(
            hint(self.batch),
            channels,
            points,
            is_static,
            corners,
            channels_last,
            has_gaps,
            reads * can_tell,
            reads,
            is_dense,
        )


def box_arguments(pool: ops.Boxes[TensorBox], size: Sequence[Any]) -> dict[str, Any]:
    """For the templates of RoI pooling."""
    dtype = compute_dtype(pool.boxes.get_dtype())
    sizes = {"size": [*map(sympy.sympify, size)], "bins": [*map(sympy.sympify, pool.bins)]}
    options = {"scale": repr(float(pool.scale)), "samples": pool.samples, "aligned": pool.aligned}
    return {"boxes": Operand.stored(cast(pool.boxes, dtype)), "dtype": dtype, **sizes, **options}
