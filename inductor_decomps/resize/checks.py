"""What the Triton resize kernels must get right on a new GPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import ndimage
from ..codegen.checks import OTHER_FLOATS, Case, Checks, Inputs
from . import programs
from .cuda.schedule import Strips
from .ops import Prefilter, ReduceResampled, Resample, SeparableFilter

CHECKS = Checks("resize")


def _shrunk(image: Tensor) -> Tensor:
    return F.interpolate(image, (7, 9), mode="bilinear", antialias=True)


def _enlarged(image: Tensor) -> Tensor:
    return F.interpolate(image, (40, 51), mode="bicubic")


def _by_gathers(image: Tensor) -> Any:
    return _shrunk(image), F.interpolate(image, (20, 31), mode="bilinear"), F.interpolate(image, (17, 27))


@CHECKS.add("resizing", Resample)
def _gathers(make: Inputs) -> Case:
    return Case(_by_gathers, [make.floats(2, 3, 13, 22)])


@CHECKS.add("resizing in strips", Resample, kernels=["strips"])
def _strips(make: Inputs) -> Case:
    def joined(image: Tensor, other: Tensor) -> Tensor:
        return torch.cat([other, _enlarged(image)], 1)

    return Case(joined, [make.floats(2, 3, 13, 22), make.floats(2, 1, 40, 51)], [Strips()])


@CHECKS.add("resizing at changing sizes", Resample, ReduceResampled, kernels=["tables"])
def _tables(make: Inputs) -> Case:
    def resized(image: Tensor) -> Any:
        return _shrunk(image), _enlarged(image).amax(1)

    return Case(resized, [make.floats(2, 3, 13, 22)], dynamic=True)


@CHECKS.add("reductions of resized images", ReduceResampled)
def _reductions(make: Inputs) -> Case:
    def reduced(scores: Tensor, labels: Tensor) -> Any:
        loss = F.cross_entropy(F.interpolate(scores, scale_factor=4, mode="bilinear"), labels)
        return loss, F.interpolate(scores.detach(), (15, 19), mode="bilinear").argmax(1)

    return Case(reduced, [make.leaf(2, 5, 6, 7), make.integers(5, 2, 24, 28)])


@CHECKS.add("spline prefilters", Prefilter, kernels=["prefilter"])
def _prefilter(make: Inputs) -> Case:
    return Case(lambda values: ndimage.spline_filter(values, output=values.dtype), [make.leaf(9, 70)])


def _filtered(image: Tensor, taps: Tensor) -> Any:
    mean = F.avg_pool2d(image, 3, 2, 1, ceil_mode=True, count_include_pad=False)
    blurred = F.conv2d(image, taps[..., :7, None] * taps[..., None, :], padding=(3, 20), groups=image.shape[1])
    return mean, blurred


@CHECKS.add("filters", SeparableFilter)
def _filters(make: Inputs) -> Case:
    return Case(_filtered, [make.leaf(2, 3, 14, 22), make.floats(3, 1, 41)])


# Each option below has code of its own in the kernels. Only a graph that uses it waits for its check.


def _has_a_gradient(call: Resample[Tensor]) -> bool:
    if isinstance(call, ReduceResampled):
        return any(step.op == programs.GRADIENT for step in programs.decode(call.program))
    return call.transposed


@CHECKS.add("gradients of resizes", Resample, when=_has_a_gradient)
def _gradients(make: Inputs) -> Case:
    return Case(_by_gathers, [make.leaf(2, 3, 13, 22)])


def _has_a_changing_gradient(call: Resample[Tensor]) -> bool:
    sizes = (*call.image.shape[2:], *call.size, *call.crop_start, *call.crop_size, *call.excess)
    return _has_a_gradient(call) and not all(isinstance(size, int) for size in sizes)


@CHECKS.add("gradients at changing sizes", Resample, ReduceResampled, kernels=["tables"], when=_has_a_changing_gradient)
def _transposed_tables(make: Inputs) -> Case:
    return Case(_shrunk, [make.leaf(1, 2, 15, 20)], dynamic=True)


def _is_a_volume(call: Resample[Tensor]) -> bool:
    return len(call.size) == 3


@CHECKS.add("resizing of volumes", Resample, ReduceResampled, kernels=["strips"], when=_is_a_volume)
def _volumes(make: Inputs) -> Case:
    args = [make.leaf(1, 2, 4, 5, 6)]
    return Case(lambda volume: F.interpolate(volume, scale_factor=2, mode="trilinear"), args, [Strips()])


@CHECKS.add("resizing", Resample, kernels=["tables"], dtypes=[torch.uint8])
def _bytes(make: Inputs) -> Case:
    return Case(_shrunk, [make.integers(256, 2, 31, 43, 3, dtype=torch.uint8).permute(0, 3, 1, 2)], dynamic=True)


@CHECKS.add("resizing", Resample, ReduceResampled, kernels=["strips"], dtypes=OTHER_FLOATS)
def _other_floats(make: Inputs) -> Case:
    args = [make.leaf(2, 3, 13, 22)]
    return Case(lambda image: F.interpolate(image, (20, 51), mode="bilinear"), args, [Strips()])


@CHECKS.add("filters", SeparableFilter, dtypes=OTHER_FLOATS)
def _filters_of_other_floats(make: Inputs) -> Case:
    return Case(lambda image: F.avg_pool2d(image, 7, 1, 3), [make.leaf(2, 3, 13, 22)])
