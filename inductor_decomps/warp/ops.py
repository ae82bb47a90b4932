"""The warp family's primitives."""

from typing import Any

import torch
from torch import Tensor

from ..codegen.devices import compute_dtype
from ..codegen.primitives import Primitive, Size, T, Yields

# Modes and paddings, as ATen numbers them.
BILINEAR, NEAREST, BICUBIC = 0, 1, 2
ZEROS, BORDER, REFLECTION = 0, 1, 2
# The modes that ATen lacks, and the orders of their B-splines. They take only zero padding.
SPLINE_ORDERS = {3: 3, 4: 2, 5: 4, 6: 5}
TAPS = {NEAREST: 1, BILINEAR: 2, BICUBIC: 4} | {mode: order + 1 for mode, order in SPLINE_ORDERS.items()}
# A coordinate's units: -1 and 1 are the image's edges, or its corner pixels' centres (`align_corners`); or pixels.
EDGES, CORNERS, PIXELS = 0, 1, 2
# The fields of `Warp`, which are the first arguments of every primitive that samples.
Where = tuple[Any, Any, int, int, int]


class Warp(Primitive[T]):
    """Where and how an image is sampled."""

    grid: list[T]  # one (N, *points, rank) tensor, or its coordinates apart, each broadcastable to (N, *points, 1)
    points: list[Size]
    mode: int
    padding: int
    units: int
    yields = Yields.COMPUTED

    @property
    def where(self) -> Where:
        return self.grid, self.points, self.mode, self.padding, self.units


class Sample(Warp[T]):
    image: T
    channels_last: bool = False  # a preference, for the result
    inlined = ("grid",)

    def fake(self: "Sample[Tensor]") -> Tensor:
        return self.image.new_empty(*self.image.shape[:2], *self.points)


class Coverage(Warp[T]):
    """The samples of an image of ones, bilinear or nearest, with zero padding."""

    size: list[Size]
    dtype: torch.dtype
    inlined = ("grid",)

    def fake(self: "Coverage[Tensor]") -> Tensor:
        return self.grid[0].new_empty(*self.size[:2], *self.points, dtype=self.dtype)


class WeightedSamples(Warp[T]):
    """A reduction of samples times `weight`, which has their shape. The result is unrounded."""

    image: T
    weight: T
    inlined = ("grid", "weight")

    def empty(self: "WeightedSamples[Tensor]", *size: Size) -> Tensor:
        return self.image.new_empty(self.image.shape[0], *size, dtype=compute_dtype(self.image.dtype))


class SampleSum(WeightedSamples[T]):
    """The sum over the last axis of the points."""

    def fake(self: "SampleSum[Tensor]") -> Tensor:
        return self.empty(self.image.shape[1], *self.points[:-1], 1)


class SampleDot(WeightedSamples[T]):
    """The sum over channels."""

    def fake(self: "SampleDot[Tensor]") -> Tensor:
        return self.empty(1, *self.points)


class SampleGridGradient(WeightedSamples[T]):
    """The derivatives of `SampleDot` along each axis: the grid's gradient, as (N, rank, *points)."""

    def fake(self: "SampleGridGradient[Tensor]") -> Tensor:
        return self.empty(len(self.points), *self.points)


class SampleGridGradientAndDot(WeightedSamples[T]):
    """`SampleGridGradient`, then `SampleDot`, along dimension 1."""

    def fake(self: "SampleGridGradientAndDot[Tensor]") -> Tensor:
        return self.empty(len(self.points) + 1, *self.points)


class SampleThetaGradient(WeightedSamples[T]):
    """Theta's gradient: the sums over all points of `SampleGridGradient` times each of `centres`, and times one."""

    centres: list[T]

    def fake(self: "SampleThetaGradient[Tensor]") -> Tensor:
        return self.empty(len(self.points), len(self.points) + 1)


class SampleTransposed(Warp[T]):
    """The image's gradient, summed in `dtype`."""

    grad: T
    size: list[Size]
    channels_last: bool  # a preference
    dtype: torch.dtype
    inlined = ("grid", "grad")

    def fake(self: "SampleTransposed[Tensor]") -> Tensor:
        return self.grad.new_empty(self.size, dtype=self.dtype)


class ThetaGradient(Primitive[T]):
    """The backward of `affine_grid`, kept whole until a pass has seen what produces `grad`."""

    grad: T
    align_corners: bool
    yields = Yields.COMPUTED

    def fake(self: "ThetaGradient[Tensor]") -> Tensor:
        return self.grad.new_empty(self.grad.shape[0], self.grad.shape[-1], self.grad.shape[-1] + 1)


class Boxes(Primitive[T]):
    """Boxes that are cut into bins, as in torchvision's `roi_align`. Results are unrounded."""

    boxes: T  # (K, 5): an item of the batch, then two corners
    scale: float
    bins: list[Size]
    samples: int  # along each axis of a bin; with 0 or less, one for each pixel that it spans
    aligned: bool
    yields = Yields.COMPUTED


class RoiAlign(Boxes[T]):
    """The mean of each bin's bilinear samples."""

    image: T

    def fake(self: "RoiAlign[Tensor]") -> Tensor:
        size = self.boxes.shape[0], self.image.shape[1], *self.bins
        return self.image.new_empty(size, dtype=compute_dtype(self.image.dtype))


class RoiAlignTransposed(Boxes[T]):
    """The image's gradient."""

    grad: T
    size: list[Size]
    inlined = ("grad",)

    def fake(self: "RoiAlignTransposed[Tensor]") -> Tensor:
        return self.grad.new_empty(self.size, dtype=compute_dtype(self.grad.dtype))
