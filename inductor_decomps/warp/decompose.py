"""Rewrites ATen's warp ops as the family's primitives."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, guard_or_false, statically_known_true

from .. import decisions
from ..codegen.declining import leave_to_aten, leave_to_stock
from ..codegen.devices import DEVICES, FLOATS, compute_dtype, uses_triton
from ..hooks.internals import has_no_values, is_transformed
from . import ops, reference

aten = torch.ops.aten

# Kernels hold a pixel's index along an axis in a float, then in 32 bits.
LONGEST_AXIS = 2**24


def _declines(op: Any, image: Tensor) -> bool:
    if image.device.type not in DEVICES:
        decisions.declined("warp", op, f"it runs on {image.device.type}", "Only CPU and CUDA are supported.")
    elif any(guard_or_false(size > LONGEST_AXIS) for size in image.shape[2:]):
        decisions.declined("warp", op, f"an axis is longer than {LONGEST_AXIS}", "Sample it in pieces.")
    else:
        return False
    return True


def _is_empty(image: Tensor, grid: Tensor) -> bool:
    return guard_or_false(image.numel() == 0) or guard_or_false(grid.numel() == 0)


def _where(grid: Tensor, mode: int, padding: int, align_corners: Any) -> ops.Where:
    return [grid], grid.shape[1:-1], int(mode), int(padding), ops.CORNERS if align_corners else ops.EDGES


def _sample(op: Any, rank: int, image: Tensor, grid: Tensor, *given: Any) -> Any:
    options = given or reference.CUDNN_OPTIONS
    if _declines(op, image):
        return leave_to_stock(op, image, grid, *given)
    shape = (*image.shape[:2], *grid.shape[1:-1])
    if fault := reference.fault(image, grid, rank, *options[:2]):
        decisions.declined("warp", op, fault, "ATen's kernel raises the error.")
        return leave_to_aten(op, (image, grid, *given), {}, like=image.new_empty(shape))
    if _is_empty(image, grid):
        return image.new_zeros(shape)
    return ops.Sample(*_where(grid, *options), image).run()


def image_gradient(transposed: ops.SampleTransposed[Tensor]) -> Tensor:
    """In deterministic mode, the order of atomic sums cannot matter: the finite part is summed in fixed point."""
    grad = transposed.grad
    if not (uses_triton(grad.device) and torch.are_deterministic_algorithms_enabled()):
        return transposed.run()
    finite = torch.where(grad.isfinite(), grad, 0)
    peak = finite.abs().amax(list(range(2, grad.dim())), keepdim=True).double()
    # Even if every point lands on one pixel, with weights whose magnitudes add up to 4, the sum fits.
    unit = peak.clamp(min=1e-280) * math.prod(grad.shape[2:]) * 2.0**-60
    fixed = transposed.replace(grad=(finite * unit.reciprocal()).to(transposed.dtype), dtype=torch.int64).run()
    return ((fixed * unit).to(transposed.dtype) + transposed.replace(grad=grad - finite).run()).contiguous()


def _sample_backward(grad: Tensor, image: Tensor, grid: Tensor, options: Any, wanted: Sequence[bool]) -> Any:
    if _is_empty(image, grid):
        return image.new_zeros(image.shape) if wanted[0] else None, grid.new_zeros(grid.shape)
    where = _where(grid, *options)
    last = statically_known_true(image.stride(1) == 1)
    transposed = ops.SampleTransposed(*where, grad, [*image.shape], last, compute_dtype(image.dtype))
    to_image = image_gradient(transposed).to(image.dtype) if wanted[0] else None
    if transposed.mode == ops.NEAREST:
        return to_image, grid.new_zeros(grid.shape)
    to_grid = ops.SampleGridGradient(*where, image, grad).run()
    if free_unbacked_symbols(grid):  # Inductor guards on the strides of a computed 4-D tensor that it hands to ATen
        return to_image, to_grid.flatten(2).mT.to(grid.dtype).contiguous().view(grid.shape)
    return to_image, to_grid.movedim(1, -1).to(grid.dtype).contiguous()


def _native_backward(op: Any, grad: Tensor, image: Tensor, grid: Tensor, *rest: Any) -> Any:
    if _declines(op, image) or reference.fault(image, grid, image.dim() - 2, *rest[:2]):
        return leave_to_stock(op, grad, image, grid, *rest)
    return _sample_backward(grad, image, grid, rest[:3], rest[3])


def _cudnn_backward(image: Tensor, grid: Tensor, grad: Tensor) -> Any:
    op = aten.cudnn_grid_sampler_backward.default
    if _declines(op, image):
        return leave_to_stock(op, image, grid, grad)
    return _sample_backward(grad, image, grid, reference.CUDNN_OPTIONS, (True, True))


def _affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool) -> Any:
    op, rank = aten.affine_grid_generator.default, len(size) - 2
    fits = rank in (2, 3) and theta.dim() == 3 and theta.dtype in FLOATS
    if not fits or any(guard_or_false(a != b) for a, b in zip(theta.shape, (size[0], rank, rank + 1))):
        decisions.declined("warp", op, "theta does not fit the size", "ATen's kernel raises the error.")
        return leave_to_aten(op, (theta, size, align_corners), {}, like=theta.new_empty(size[0], *size[2:], rank))
    return reference.affine_grid(theta, size, align_corners).contiguous()


def _affine_grid_backward(grad: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    # This runs above torch.func, autograd and tensor subclasses, which know nothing of a primitive.
    theta = ops.ThetaGradient(grad, align_corners)
    is_seen = is_transformed(grad) or (torch.is_grad_enabled() and grad.requires_grad)
    return reference.theta_gradient(theta) if is_seen else theta.run()


def _fake_sample(stock: Any, image: Tensor, grid: Tensor, *options: Any, **kwargs: Any) -> Any:
    """Stock's decomposition takes longer than the rest of tracing. It checks no shapes, so it fails obscurely."""
    if not kwargs and not reference.fault(image, grid, 2, *options[:2]) and has_no_values(image, grid):
        return image.new_empty(*image.shape[:2], *grid.shape[1:3])
    try:
        return stock(image, grid, *options, **kwargs)
    except (RuntimeError, ValueError):
        if fault := reference.fault(image, grid, 2, *options[:2]):
            raise RuntimeError(f"grid_sampler(): {fault}") from None
        raise


def _fake_cudnn_sample(stock: Any, image: Tensor, grid: Tensor) -> Tensor:
    if fault := reference.fault(image, grid, 2, *reference.CUDNN_OPTIONS[:2]):
        raise RuntimeError(f"grid_sampler(): {fault}")
    return image.new_empty(*image.shape[:2], *grid.shape[1:3])


def _fake_affine_grid(stock: Any, theta: Tensor, size: list[int], align_corners: bool, **kwargs: Any) -> Tensor:
    """Stock's decomposition fixes the grid's size."""
    if kwargs or len(size) not in (4, 5):
        return stock(theta, size, align_corners, **kwargs)
    return reference.affine_grid(theta, size, align_corners).contiguous()


TABLE: dict[Any, Any] = {
    aten.affine_grid_generator.default: _affine_grid,
    aten.grid_sampler_2d.default: functools.partial(_sample, aten.grid_sampler_2d.default, 2),
    aten.grid_sampler_3d.default: functools.partial(_sample, aten.grid_sampler_3d.default, 3),
    aten.cudnn_grid_sampler.default: functools.partial(_sample, aten.cudnn_grid_sampler.default, 2),
    aten.grid_sampler_2d_backward.default: functools.partial(_native_backward, aten.grid_sampler_2d_backward.default),
    aten.grid_sampler_3d_backward.default: functools.partial(_native_backward, aten.grid_sampler_3d_backward.default),
    aten.cudnn_grid_sampler_backward.default: _cudnn_backward,
}
COMPOSITES = {aten.affine_grid_generator_backward.default: _affine_grid_backward}
FAKE_KERNELS: dict[Any, Any] = {
    aten.grid_sampler_2d.default: _fake_sample,
    aten.affine_grid_generator.default: _fake_affine_grid,
    # Stock finds these shapes by running cuDNN, which it cannot do for dynamic sizes.
    aten.cudnn_grid_sampler.default: _fake_cudnn_sample,
    aten.cudnn_grid_sampler_backward.default: lambda _, *given: tuple(x.new_empty(x.shape) for x in given[:2]),
}
