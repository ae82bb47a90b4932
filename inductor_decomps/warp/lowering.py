"""Lowers the warp primitives to the kernels of their device."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.virtualized import V

from .. import decisions
from ..codegen.devices import compute_dtype, uses_triton
from ..codegen.kernel import hint
from ..codegen.operand import Operand, Strided
from ..codegen.primitives import lowers
from . import cpu, cuda, primitives
from .warp import DEEP_CHANNELS, Warp

aten = torch.ops.aten


def _backend(tensor: ir.TensorBox) -> ModuleType:
    return cuda if uses_triton(tensor.get_device()) else cpu


def _recorded(result: tuple[ir.TensorBox, str]) -> ir.TensorBox:
    decisions.applied("warp", result[1], V.graph.current_node)
    return result[0]


def _warp(image: ir.TensorBox, grid: Sequence[ir.TensorBox], points: Sequence[Any], options: Sequence[int]) -> Warp:
    return Warp.of(image.get_size(), compute_dtype(image.get_dtype()), grid, points, options)


def _source(image: ir.TensorBox, warp: Warp) -> Strided:
    """The image in place, or on the CPU a dense copy of one that is read often and whose pixels lie apart."""
    source = Strided.of(image)
    has_gaps = warp.is_deep(source) and hint(source.strides[-1]) > hint(warp.channels)
    reads = hint(math.prod(warp.points)) * warp.taps**warp.rank / max(hint(math.prod(warp.size)), 1)
    is_worth_copying = has_gaps and reads >= cpu.READS_THAT_REPAY_A_COPY and _backend(image) is cpu
    return Strided.copy_of(image, channels_last=True) if is_worth_copying else source


@lowers(primitives.sample)
def _sample(image: ir.TensorBox, *where: Any) -> ir.TensorBox:
    warp = _warp(image, *where)
    return _recorded(_backend(image).sample(warp, _source(image, warp), image.get_dtype()))


@lowers(primitives.sample_sum)
def _sample_sum(image: ir.TensorBox, grid: Any, points: Any, options: Any, weight: ir.TensorBox) -> ir.TensorBox:
    warp, weights = _warp(image, grid, points, options), Operand(weight)
    if weights.varies_along(1) or hint(warp.channels) < DEEP_CHANNELS:
        samples = _recorded(_backend(image).sample(warp, Strided.of(image), warp.dtype))
        return lowering.sum_(lowering.mul(samples, lowering.to_dtype(weight, warp.dtype)), [-1], True)
    source = Strided.find(image)
    # Each pixel is read many times, so a copy that puts its channels together pays.
    source = _source(image, warp) if source and source.is_unit_stride(1) else Strided.copy_of(image, channels_last=True)
    return _recorded(_backend(image).sample_sum(warp, source, weights))


@lowers(primitives.sample_dot)
def _sample_dot(image: ir.TensorBox, grid: Any, points: Any, options: Any, weight: ir.TensorBox) -> ir.TensorBox:
    warp = _warp(image, grid, points, options)
    return _recorded(_backend(image).dots(warp, _source(image, warp), Operand(weight), slopes=False))


@lowers(primitives.sample_slopes)
def _sample_slopes(image: ir.TensorBox, grid: Any, points: Any, options: Any, grad: ir.TensorBox) -> ir.TensorBox:
    warp = _warp(image, grid, points, options)
    return _recorded(_backend(image).dots(warp, _source(image, warp), Operand(grad), slopes=True))


@lowers(primitives.sample_moments)
def _sample_moments(
    image: ir.TensorBox, grid: Any, points: Any, options: Any, grad: ir.TensorBox, centres: Sequence[ir.TensorBox]
) -> ir.TensorBox:
    warp, source = _warp(image, grid, points, options), Strided.of(image)
    per_tile = _recorded(_backend(image).dots(warp, source, Operand(grad), True, [*map(Operand, centres)]))
    return lowering.sum_(per_tile, [1])


@lowers(primitives.sample_transposed)
def _sample_transposed(
    grad: ir.TensorBox, grid: Any, points: Any, options: Any, size: Any, channels_last: bool, dtype: torch.dtype
) -> ir.TensorBox:
    warp, operand = Warp.of(size, compute_dtype(grad.get_dtype()), grid, points, options), Operand(grad)
    deep = hint(warp.channels) >= DEEP_CHANNELS and (channels_last or operand.is_dense_along(1))
    return _recorded(_backend(grad).transposed(warp, operand, deep, dtype))
