"""Lowers the warp primitives to the kernels of their device."""

from types import ModuleType
from typing import Any

import torch

from .. import decisions
from ..codegen.devices import uses_triton
from ..codegen.inductor import TensorBox, cast, current_node, lower
from ..codegen.operand import Operand, Strided
from ..codegen.primitives import lowers
from . import ops
from .cpu import launch as cpu
from .cuda import launch as cuda
from .operands import Sampling

aten = torch.ops.aten

# With fewer channels, a sum's vectors would be part empty. With fewer reads of a pixel, copying it does not pay.
FEWEST_SUMMED_CHANNELS, FEWEST_SUMMED_READS = 8, 1


def _backend(sampling: Sampling) -> ModuleType:
    return cuda if uses_triton(sampling.device) else cpu


def _recorded(result: TensorBox, strategy: str) -> TensorBox:
    decisions.applied("warp", strategy, current_node())
    return result


def _sampling(warp: ops.Sample[TensorBox] | ops.WeightedSamples[TensorBox]) -> Sampling:
    return Sampling.of(warp, warp.image.get_size(), warp.image.get_dtype())


@lowers(ops.Sample)
def _sample(warp: ops.Sample[TensorBox]) -> TensorBox:
    sampling = _sampling(warp)
    return _recorded(*_backend(sampling).sample(sampling, warp.image, warp.image.get_dtype()))


@lowers(ops.SampleSum)
def _sample_sum(warp: ops.SampleSum[TensorBox]) -> TensorBox:
    sampling, weight, image = _sampling(warp), Operand(warp.weight), Strided.find(warp.image)
    shape = sampling.shape(image is None or image.is_unit_stride(1), image)
    can_sum = not weight.varies_along(1) and shape.channels >= FEWEST_SUMMED_CHANNELS
    if can_sum and (shape.channels_last or shape.reads >= FEWEST_SUMMED_READS):
        return _recorded(*_backend(sampling).sample_sum(sampling, warp.image, weight))
    samples = _recorded(*_backend(sampling).sample(sampling, warp.image, sampling.dtype))
    return lower(aten.sum.dim_IntList, lower(aten.mul.Tensor, samples, cast(warp.weight, sampling.dtype)), [-1], True)


def _dots(warp: ops.WeightedSamples[TensorBox], what: str, slopes: bool, centres: Any = ()) -> TensorBox:
    sampling = _sampling(warp)
    arguments = warp.image, Operand(warp.weight), slopes, [*map(Operand, centres)]
    result, strategy = _backend(sampling).dots(sampling, *arguments)
    return _recorded(result, strategy.format(what))


lowers(ops.SampleDot)(lambda warp: _dots(warp, "sum of samples over channels", False))
lowers(ops.SampleSlopes)(lambda warp: _dots(warp, "grid gradient", True))


@lowers(ops.SampleMoments)
def _sample_moments(warp: ops.SampleMoments[TensorBox]) -> TensorBox:
    return lower(aten.sum.dim_IntList, _dots(warp, "theta's gradient", True, warp.centres), [1])  # over the tiles


@lowers(ops.SampleTransposed)
def _sample_transposed(warp: ops.SampleTransposed[TensorBox]) -> TensorBox:
    sampling, grad = Sampling.of(warp, warp.size, warp.grad.get_dtype()), Operand(warp.grad)
    channels_last = warp.channels_last or grad.is_dense_along(1)
    return _recorded(*_backend(sampling).transposed(sampling, grad, channels_last, warp.dtype))
