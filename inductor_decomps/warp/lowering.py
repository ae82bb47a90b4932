"""Lowers the warp primitives to the kernels of their device."""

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


@lowers(primitives.sample)
def _sample(image: ir.TensorBox, *where: Any) -> ir.TensorBox:
    return _recorded(_backend(image).sample(_warp(image, *where), Strided.of(image), image.get_dtype()))


@lowers(primitives.sample_sum)
def _sample_sum(image: ir.TensorBox, grid: Any, points: Any, options: Any, weight: ir.TensorBox) -> ir.TensorBox:
    warp, weights = _warp(image, grid, points, options), Operand(weight)
    if weights.varies_along(1) or hint(warp.channels) < DEEP_CHANNELS:
        samples = _recorded(_backend(image).sample(warp, Strided.of(image), warp.dtype))
        return lowering.sum_(lowering.mul(samples, lowering.to_dtype(weight, warp.dtype)), [-1], True)
    source = Strided.find(image)
    if source is None or not source.is_unit_stride(1):  # each pixel is read many times, so this copy pays
        source = Strided.copy_of(image, channels_last=True)
    return _recorded(_backend(image).sample_sum(warp, source, weights))


@lowers(primitives.sample_dot)
def _sample_dot(image: ir.TensorBox, grid: Any, points: Any, options: Any, weight: ir.TensorBox) -> ir.TensorBox:
    warp = _warp(image, grid, points, options)
    return _recorded(_backend(image).dots(warp, Strided.of(image), Operand(weight), slopes=False))


@lowers(primitives.sample_slopes)
def _sample_slopes(image: ir.TensorBox, grid: Any, points: Any, options: Any, grad: ir.TensorBox) -> ir.TensorBox:
    warp = _warp(image, grid, points, options)
    return _recorded(_backend(image).dots(warp, Strided.of(image), Operand(grad), slopes=True))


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
