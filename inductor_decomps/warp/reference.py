"""Warps in plain ATen: the specification of the kernels, differentiable to any order."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..codegen.devices import FLOATS, compute_dtype

aten = torch.ops.aten

BILINEAR, NEAREST, BICUBIC = 0, 1, 2
ZEROS, BORDER, REFLECTION = 0, 1, 2
TAPS = {NEAREST: 1, BILINEAR: 2, BICUBIC: 4}
CUDNN_OPTIONS = (BILINEAR, ZEROS, True)  # the only ones that torch sends to cuDNN


def fault(image: Tensor, grid: Tensor, rank: int, mode: int, padding: int) -> str | None:
    """What eager would object to, if anything."""
    if image.dim() != rank + 2 or grid.dim() != rank + 2:
        return f"expected {rank + 2}D input and grid with same number of dimensions"
    if image.device != grid.device:
        return "expected input and grid to be on same device"
    if image.dtype not in FLOATS or grid.dtype != image.dtype:
        return f"expected input and grid to have the same floating dtype, but found {image.dtype} and {grid.dtype}"
    if guard_or_false(image.shape[0] != grid.shape[0]):
        return "expected grid and input to have same batch size"
    if guard_or_false(grid.shape[-1] != rank):
        return f"expected grid to have size {rank} in last dimension"
    if any(guard_or_false(size == 0) for size in image.shape[2:]):
        return "expected input to have non-empty spatial dimensions"
    if mode not in TAPS or padding not in (ZEROS, BORDER, REFLECTION):
        return "unknown interpolation or padding mode"
    return None


def pixel_centres(sizes: Sequence[int], align_corners: bool, like: Tensor) -> list[Tensor]:
    """The normalised coordinates of a grid's points: x first, each shaped to broadcast over `sizes`."""
    centres = []
    for axis, size in enumerate(reversed(sizes)):
        steps = torch.arange(size, device=like.device, dtype=torch.int32).to(compute_dtype(like.dtype))
        span = torch.sym_max(size - 1, 1) if align_corners else size
        offsets = steps - (size - 1) / 2
        # Triton would work out a symbolic reciprocal in float32, whatever the dtype.
        centre = offsets * (2 / span) if isinstance(span, int) else offsets / (span / 2)
        centres.append(centre.view(size, *[1] * axis))
    return centres


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    rank = len(size) - 2
    columns = theta.to(compute_dtype(theta.dtype))[(slice(None), *[None] * rank)].unbind(-1)
    grid = columns[rank]
    # x comes last, so that the other terms are constant along a row.
    for column, centre in reversed(list(zip(columns, pixel_centres(size[2:], align_corners, theta)))):
        grid = grid + column * centre[..., None]
    return grid.to(theta.dtype)


def affine_grid_backward(grad: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    wide, axes = grad.to(compute_dtype(grad.dtype)), list(range(1, len(size) - 1))
    moments = [(wide * centre[..., None]).sum(axes) for centre in pixel_centres(size[2:], align_corners, grad)]
    return torch.stack([*moments, wide.sum(axes)], -1).to(grad.dtype)


class Tap(NamedTuple):
    index: Tensor
    inside: Tensor
    weight: Tensor
    slope: Tensor  # of the weight, with respect to the normalised coordinate


def _pad(x: Tensor, size: int, padding: int, align_corners: bool) -> tuple[Tensor, Tensor]:
    """The coordinate that padding turns `x` into, and its derivative."""
    gain = torch.ones_like(x)
    if padding == REFLECTION:
        low, period = (0.0, 2 * torch.sym_max(size - 1, 1)) if align_corners else (-0.5, 2 * size)
        distance = (x - low).abs()
        phase = distance - (distance / period).floor() * period
        returning = phase > period - phase
        gain = torch.where(returning != (x < low), -gain, gain)
        x = torch.where(returning, period - phase, phase) + low
    if padding != ZEROS:
        above, below = x > 0, x < size - 1
        gain = torch.where(above & below, gain, 0)
        x = torch.where(above, torch.where(below, x, size - 1), 0)
    return x, gain


def _taps(coordinate: Tensor, size: int, mode: int, padding: int, align_corners: bool) -> list[Tap]:
    scale = (size - 1) / 2 if align_corners else size / 2
    # Eager rounds this multiply-add once, which decides the nearest pixel at a tie.
    x = ((coordinate + 1).double() * scale - (0 if align_corners else 0.5)).to(coordinate.dtype)
    x, gain = _pad(x, size, ZEROS if mode == BICUBIC else padding, align_corners)
    first = x.detach().round() if mode == NEAREST else x.detach().floor()
    t, one = x - first, torch.ones_like(x)
    u = 1 - t
    if mode == NEAREST:
        places, weights, slopes = [first], [one], [one * 0]
    elif mode == BILINEAR:
        places, weights, slopes = [first, first + 1], [u, t], [-one, one]
    else:
        places = [_pad(first + step, size, padding, align_corners)[0] for step in (-1, 0, 1, 2)]
        near = lambda d: (1.25 * d - 2.25) * d * d + 1
        weights = [-0.75 * t * u * u, near(t), near(u), -0.75 * u * t * t]
        slopes = [0.75 * u * (2 * t - u), (3.75 * t - 4.5) * t, (4.5 - 3.75 * u) * u, 0.75 * t * (t - 2 * u)]
    taps = []
    for place, weight, slope in zip(places, weights, slopes):
        inside = (place >= 0) & (place <= size - 1)
        taps.append(Tap(torch.where(inside, place, 0).long(), inside, weight, slope * gain * scale))
    return taps


def _corners(image: Tensor, grid: Tensor, *options: Any) -> Iterator[tuple[Tensor, Tensor, tuple[Tap, ...]]]:
    """For each pixel that a sample mixes: its flat index, whether it exists, and its tap on each axis, x first."""
    rank = image.dim() - 2
    torch._check(not (message := fault(image, grid, rank, *options[:2])), lambda: f"grid_sampler(): {message}")
    points = grid.to(compute_dtype(grid.dtype)).flatten(1, -2)[:, None]
    sizes = image.shape[:1:-1]
    for taps in itertools.product(*(_taps(points[..., a], sizes[a], *options) for a in range(rank))):
        index, inside = taps[-1].index, taps[-1].inside
        for tap, size in zip(taps[-2::-1], sizes[-2::-1]):
            index, inside = index * size + tap.index, inside & tap.inside
        yield index.expand(-1, image.shape[1], -1), inside, taps


def sample(image: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    pixels, total = image.to(compute_dtype(image.dtype)).flatten(2), 0
    for index, inside, taps in _corners(image, grid, mode, padding, align_corners):
        total = total + torch.where(inside, pixels.gather(2, index), 0) * math.prod(tap.weight for tap in taps)
    return total.to(image.dtype).unflatten(2, grid.shape[1:-1]).contiguous()  # type: ignore[attr-defined]


def sample_backward(
    grad: Tensor, image: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool, wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor]:
    pixels, wide = (t.to(compute_dtype(image.dtype)).flatten(2) for t in (image, grad))
    to_image, to_grid = pixels.new_zeros(pixels.shape), [0] * grid.shape[-1]
    for index, inside, taps in _corners(image, grid, mode, padding, align_corners):
        to_image = to_image.scatter_add(2, index, torch.where(inside, wide * math.prod(t.weight for t in taps), 0))
        dot = torch.where(inside, pixels.gather(2, index) * wide, 0).sum(1, keepdim=True)
        for axis in range(len(taps)):
            factors = (tap.slope if a == axis else tap.weight for a, tap in enumerate(taps))
            to_grid[axis] = to_grid[axis] + dot * math.prod(factors)
    grid_grad = torch.stack(to_grid, -1).view(grid.shape).to(grid.dtype)
    return to_image.view(image.shape).to(image.dtype) if wanted[0] else None, grid_grad


TABLE = {
    aten.affine_grid_generator.default: affine_grid,
    aten.grid_sampler.default: sample,
    aten.grid_sampler_2d.default: sample,
    aten.grid_sampler_3d.default: sample,
    aten.cudnn_grid_sampler.default: lambda image, grid: sample(image, grid, *CUDNN_OPTIONS),
    aten.grid_sampler_2d_backward.default: sample_backward,
    aten.grid_sampler_3d_backward.default: sample_backward,
    aten.cudnn_grid_sampler_backward.default: (
        lambda image, grid, grad: sample_backward(grad, image, grid, *CUDNN_OPTIONS, (True, True))
    ),
}
