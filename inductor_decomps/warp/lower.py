"""Lowers the warp primitives to the kernels of their device."""

import functools
from types import ModuleType
from typing import Any

import torch

from .. import decisions
from ..codegen.devices import uses_triton
from ..codegen.inductor import TensorBox, cast, current_node, lower, pointwise, stored
from ..codegen.inductor import ops as scalar
from ..codegen.kernel import dense_layout
from ..codegen.operand import Operand, Strided
from ..codegen.primitives import lowers
from . import ops
from .cpu import launch as cpu
from .cuda import launch as cuda
from .operands import Sampling, box_arguments

aten = torch.ops.aten

# With fewer channels, a sum's vectors would be part empty. With fewer reads of a pixel, copying it does not pay.
FEWEST_SUMMED_CHANNELS, FEWEST_SUMMED_READS = 8, 1
# With fewer additions to a pixel, summing an image's gradient channels last does not repay transposing it in C++.
FEWEST_TRANSPOSED_READS = 0.25


def _backend(tensor: TensorBox) -> ModuleType:
    return cuda if uses_triton(tensor.get_device()) else cpu


def _recorded(result: TensorBox, strategy: str) -> TensorBox:
    decisions.applied("warp", strategy, current_node())
    return result


def _sampling(warp: ops.Sample[TensorBox] | ops.WeightedSamples[TensorBox]) -> Sampling:
    return Sampling.of(warp, warp.image.get_size(), warp.image.get_dtype())


@lowers(ops.Sample)
def _sample(warp: ops.Sample[TensorBox]) -> TensorBox:
    sampling = _sampling(warp)
    return _recorded(*_backend(warp.image).sample(sampling, warp.image, warp.image.get_dtype(), warp.channels_last))


@lowers(ops.Coverage)
def _coverage(warp: ops.Coverage[TensorBox]) -> TensorBox:
    sampling = Sampling.of(warp, warp.size, warp.dtype)
    if uses_triton(sampling.device):  # in Inductor's loops, fused multiply-adds would move the points
        return cuda.coverage(sampling, warp.dtype)
    number = lambda value: scalar.constant(value, sampling.dtype)

    def along(axis: int, index: Any) -> Any:
        """The weight of the taps that lie in the image. Positions are rounded as in the sampling kernels."""
        grid, length = sampling.grid[axis], scalar.index_expr(sampling.size[-1 - axis], sampling.dtype)
        at = scalar.to_dtype(grid.load([index[0], *index[2:], sampling.picks[axis]]), sampling.dtype, grid.dtype)
        if warp.units == ops.CORNERS:
            at = (at + number(1)) * ((length - number(1)) * number(0.5))
        elif warp.units == ops.EDGES:
            factors = at + number(1), length * number(0.5)
            at = scalar.fma(*factors, number(-0.5)) if sampling.rank == 2 else scalar.mul(*factors) - number(0.5)
        if warp.mode == ops.NEAREST:
            pixel = scalar.round(at)
            return scalar.where(scalar.ge(pixel, number(0)) & scalar.lt(pixel, length), number(1), number(0))
        inside = scalar.minimum(scalar.minimum(at + number(1), length - at), number(1))
        return scalar.maximum(inside, number(0)) + (at - at)  # NaN for a coordinate that is not finite

    def body(index: Any) -> Any:
        total = functools.reduce(scalar.mul, (along(axis, index) for axis in range(sampling.rank)))
        return scalar.to_dtype(total, warp.dtype, sampling.dtype)

    layout = dense_layout(sampling.device, warp.dtype, [sampling.batch, sampling.channels, *sampling.points])
    return stored(
        pointwise(sampling.device, warp.dtype, layout.size, body), layout
    )  # once, for all its readers' channels


@lowers(ops.SampleSum)
def _sample_sum(warp: ops.SampleSum[TensorBox]) -> TensorBox:
    sampling, weight, image = _sampling(warp), Operand(warp.weight), Strided.find(warp.image)
    shape = sampling.shape(image is None or image.is_unit_stride(1), image)
    can_sum = not weight.varies_along(1) and shape.channels >= FEWEST_SUMMED_CHANNELS
    if can_sum and (shape.channels_last or shape.reads >= FEWEST_SUMMED_READS):
        return _recorded(*_backend(warp.image).sample_sum(sampling, warp.image, weight))
    samples = _recorded(*_backend(warp.image).sample(sampling, warp.image, sampling.dtype))
    return lower(aten.sum.dim_IntList, lower(aten.mul.Tensor, samples, cast(warp.weight, sampling.dtype)), [-1], True)


def _dots(warp: ops.WeightedSamples[TensorBox], what: str, rows: int, centres: Any = ()) -> TensorBox:
    """One row is the dot product. More are its derivatives along the axes, and then that product if there is room."""
    sampling = _sampling(warp)
    arguments = warp.image, Operand(warp.weight), rows, [*map(Operand, centres)]
    result, strategy = _backend(warp.image).dots(sampling, *arguments)
    return _recorded(result, strategy.format(what))


lowers(ops.SampleDot)(lambda warp: _dots(warp, "sum of samples over channels", 1))
lowers(ops.SampleGridGradient)(lambda warp: _dots(warp, "grid gradient", len(warp.points)))
lowers(ops.SampleGridGradientAndDot)(lambda warp: _dots(warp, "gradients of points and weights", len(warp.points) + 1))


@lowers(ops.SampleThetaGradient)
def _theta_gradient(warp: ops.SampleThetaGradient[TensorBox]) -> TensorBox:
    per_tile = _dots(warp, "theta's gradient", len(warp.points), warp.centres)
    return lower(aten.sum.dim_IntList, per_tile, [1])


@lowers(ops.SampleTransposed)
def _sample_transposed(warp: ops.SampleTransposed[TensorBox]) -> TensorBox:
    sampling, grad = Sampling.of(warp, warp.size, warp.grad.get_dtype()), Operand(warp.grad)
    is_filled = uses_triton(sampling.device) or sampling.shape(False).example_reads >= FEWEST_TRANSPOSED_READS
    if is_filled:
        channels_last = warp.channels_last or grad.is_dense_along(1)
    else:  # one that is only returned must be contiguous, and transposing mostly zeros is not worth it
        channels_last = warp.channels_last and any(user.op != "output" for user in current_node().users)
    return _recorded(*_backend(warp.grad).transposed(sampling, grad, channels_last, warp.dtype))


@lowers(ops.RoiAlign)
def _roi_align(pool: ops.RoiAlign[TensorBox]) -> TensorBox:
    image = Strided.find(pool.image)
    image = image if image and not image.scalings else Strided.copy_of(pool.image, channels_last=False)
    return _recorded(*_backend(pool.image).pool(box_arguments(pool, image.size), image))


@lowers(ops.RoiAlignTransposed)
def _roi_align_transposed(pool: ops.RoiAlignTransposed[TensorBox]) -> TensorBox:
    return _recorded(*_backend(pool.grad).pool_transposed(box_arguments(pool, pool.size), Operand(pool.grad)))
