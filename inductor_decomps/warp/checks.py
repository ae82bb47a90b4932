"""What the Triton warp kernels must get right on a new GPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import ndimage
from ..codegen.checks import OTHER_FLOATS, Case, Checks, Inputs
from . import ops

CHECKS = Checks("warp")
# Their kernels locate a point with the same code.
_SAMPLING = (
    ops.Sample,
    ops.SampleSum,
    ops.SampleDot,
    ops.SampleGridGradient,
    ops.SampleGridGradientAndDot,
    ops.SampleThetaGradient,
    ops.SampleTransposed,
)
_BOTH_WAYS = ("sample", "transposed", "dots")


def _sample(image: Tensor, grid: Tensor, mode: str = "bilinear", padding: str = "zeros") -> Tensor:
    return F.grid_sample(image, grid, mode, padding, align_corners=False)


def _grid(make: Inputs, *shape: int) -> Tensor:
    """Some of its points lie outside the image."""
    return make.floats(*shape, low=-1.2, high=1.2)


def _planes(make: Inputs) -> Tensor:
    """Points go across the threads."""
    return make.floats(2, 3, 9, 11)


def _pixels(make: Inputs) -> Tensor:
    """Channels go across the threads."""
    return make.floats(2, 9, 11, 20).permute(0, 3, 1, 2)


def _with_gradients(*tensors: Tensor) -> list[Tensor]:
    return [tensor.requires_grad_() for tensor in tensors]


def _in_each_tiling(planes: Tensor, pixels: Tensor, wide: Tensor, narrow: Tensor) -> Any:
    """The wide grid fills rectangles, and the narrow one is taken in runs."""
    aligned = F.grid_sample(planes, narrow, padding_mode="border", align_corners=True)
    return _sample(planes, wide), aligned, _sample(pixels, narrow)


def _tilings(make: Inputs) -> list[Tensor]:
    return [_planes(make), _pixels(make), _grid(make, 2, 7, 62, 2), _grid(make, 2, 5, 15, 2)]


@CHECKS.add("sampling", ops.Sample, kernels=["sample"])
def _sampling(make: Inputs) -> Case:
    return Case(_in_each_tiling, _tilings(make))


@CHECKS.add("gradients of samples", ops.SampleTransposed, ops.SampleGridGradient, kernels=["transposed", "dots"])
def _gradients(make: Inputs) -> Case:
    return Case(_in_each_tiling, _with_gradients(*_tilings(make)))


@CHECKS.add("gradients of affine warps", ops.SampleThetaGradient, kernels=["dots"])
def _affine(make: Inputs) -> Case:
    def turned(planes: Tensor, pixels: Tensor, theta: Tensor, other: Tensor) -> Any:
        wide, narrow = F.affine_grid(theta, [2, 3, 7, 62], False), F.affine_grid(other, [2, 20, 5, 15], False)
        return _sample(planes, wide), _sample(pixels, narrow)

    return Case(turned, [_planes(make), _pixels(make), make.leaf(2, 2, 3), make.leaf(2, 2, 3)])


@CHECKS.add("validity masks", ops.Coverage, kernels=["coverage"])
def _masks(make: Inputs) -> Case:
    def coverage(grid: Tensor) -> Any:
        ones = grid.new_ones(2, 1, 9, 11)
        return _sample(ones, grid), _sample(ones, grid, "nearest")

    return Case(coverage, [_grid(make, 2, 5, 15, 2)])


def _weighted_sums(planes: Tensor, pixels: Tensor, grid: Tensor, weight: Tensor) -> Any:
    """The planes have too few channels for the kernel that sums."""
    return (_sample(pixels, grid) * weight).sum(-1), (_sample(planes, grid) * weight).sum(-1)


@CHECKS.add("weighted sums of samples", ops.SampleSum, kernels=["sample_sum", "sample"])
def _sums(make: Inputs) -> Case:
    return Case(_weighted_sums, [_planes(make), _pixels(make), _grid(make, 2, 13, 4, 2), make.floats(2, 1, 13, 4)])


@CHECKS.add("gradients of weighted sums", ops.SampleGridGradientAndDot, kernels=["dots"])
def _gradients_of_sums(make: Inputs) -> Case:
    grid, weight = _with_gradients(_grid(make, 2, 13, 4, 2), make.floats(2, 1, 13, 4))
    return Case(_weighted_sums, [_planes(make), _pixels(make), grid, weight])


@CHECKS.add("sums of samples over channels", ops.SampleDot, kernels=["dots"])
def _dots(make: Inputs) -> Case:
    def correlated(planes: Tensor, pixels: Tensor, grid: Tensor, other: Tensor) -> Any:
        return (_sample(planes, grid) * other[:, :3]).sum(1), (_sample(pixels, grid) * other).sum(1)

    return Case(correlated, [_planes(make), _pixels(make), _grid(make, 2, 13, 4, 2), make.floats(2, 20, 13, 4)])


@CHECKS.add("roi_align", ops.RoiAlign, ops.RoiAlignTransposed, kernels=["boxes"], needs="torchvision")
def _pooling(make: Inputs) -> Case:
    from torchvision.ops import roi_align

    def pooled(image: Tensor, boxes: Tensor) -> Any:
        return roi_align(image, boxes, 3), roi_align(image.detach(), boxes, 2, 0.5, sampling_ratio=2, aligned=True)

    return Case(pooled, [make.leaf(1, 4, 12, 14), make.exactly([[0, 1.3, 2.1, 9.7, 8.2], [0, -2, 4, 6.4, 15]])])


# Each option below has code of its own in the kernels. Only a graph that uses it waits for its check.


def _is_bicubic(call: ops.Warp[Tensor]) -> bool:
    return call.mode == ops.BICUBIC


@CHECKS.add("bicubic sampling", *_SAMPLING, kernels=_BOTH_WAYS, when=_is_bicubic)
def _bicubic(make: Inputs) -> Case:
    def sampled(image: Tensor, grid: Tensor) -> Any:
        return _sample(image, grid, "bicubic"), _sample(image.detach(), grid.detach(), "bicubic", "reflection")

    return Case(sampled, _with_gradients(make.floats(2, 1, 9, 11), _grid(make, 2, 5, 11, 2)))


def _is_nearest(call: ops.Warp[Tensor]) -> bool:
    return call.mode == ops.NEAREST


@CHECKS.add("nearest sampling", *_SAMPLING, kernels=["sample", "transposed"], when=_is_nearest)
def _nearest(make: Inputs) -> Case:
    args = [_planes(make).requires_grad_(), _grid(make, 2, 5, 11, 2)]
    return Case(lambda image, grid: _sample(image, grid, "nearest"), args)


def _reflects(call: ops.Warp[Tensor]) -> bool:
    return call.padding == ops.REFLECTION


@CHECKS.add("reflected sampling", *_SAMPLING, kernels=_BOTH_WAYS, when=_reflects)
def _reflection(make: Inputs) -> Case:
    def sampled(image: Tensor, grid: Tensor) -> Any:
        aligned = F.grid_sample(image.detach(), grid.detach(), padding_mode="reflection", align_corners=True)
        return _sample(image, grid, padding="reflection"), aligned

    return Case(sampled, _with_gradients(_planes(make), 4 * _grid(make, 2, 5, 11, 2)))


def _is_a_volume(call: ops.Warp[Tensor]) -> bool:
    return len(call.points) == 3


@CHECKS.add("sampling of volumes", *_SAMPLING, kernels=_BOTH_WAYS, when=_is_a_volume)
def _volumes(make: Inputs) -> Case:
    return Case(_sample, _with_gradients(make.floats(1, 2, 5, 6, 7), _grid(make, 1, 2, 4, 30, 3)))


def _is_a_spline(call: ops.Warp[Tensor]) -> bool:
    return call.mode not in (ops.BILINEAR, ops.NEAREST, ops.BICUBIC)


@CHECKS.add("sampling of splines", *_SAMPLING, kernels=_BOTH_WAYS, when=_is_a_spline)
def _splines(make: Inputs) -> Case:
    def sampled(coefficients: Tensor, places: Tensor) -> Tensor:
        return ndimage.map_coordinates(coefficients, places, mode="nearest", prefilter=False)

    return Case(sampled, [make.leaf(9, 12), make.leaf(2, 40, low=0, high=9)])


def _sums_in_fixed_point(call: ops.SampleTransposed[Tensor]) -> bool:
    return call.dtype == torch.int64


@CHECKS.add("repeatable gradients of samples", ops.SampleTransposed, kernels=["transposed"], when=_sums_in_fixed_point)
def _repeatable(make: Inputs) -> Case:
    return Case(_sample, [_planes(make).requires_grad_(), _grid(make, 2, 5, 11, 2)], deterministic=True)


@CHECKS.add("sampling", *_SAMPLING, kernels=_BOTH_WAYS, dtypes=OTHER_FLOATS)
def _other_floats(make: Inputs) -> Case:
    return Case(_sample, _with_gradients(_planes(make), _grid(make, 2, 5, 11, 2)))


@CHECKS.add(
    "roi_align", ops.RoiAlign, ops.RoiAlignTransposed, kernels=["boxes"], dtypes=OTHER_FLOATS, needs="torchvision"
)
def _pooling_of_other_floats(make: Inputs) -> Case:
    return _pooling(make)
