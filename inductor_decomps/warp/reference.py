"""Warps in plain ATen: the specification of the kernels, differentiable to any order."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..codegen.devices import FLOATS, compute_dtype
from ..codegen.primitives import reference_of
from ..hooks.internals import require
from ..ndimage import splines
from . import ops
from .ops import BICUBIC, BILINEAR, BORDER, CORNERS, EDGES, NEAREST, PIXELS, REFLECTION, SPLINE_ORDERS, ZEROS

aten = torch.ops.aten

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
    if mode not in (BILINEAR, NEAREST, BICUBIC) or padding not in (ZEROS, BORDER, REFLECTION):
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
        centre: Any = offsets * (2 / span) if isinstance(span, int) else offsets / (span / 2)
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


class Tap(NamedTuple):
    index: Tensor  # type: ignore[assignment]
    inside: Tensor
    weight: Tensor
    derivative: Tensor  # of the weight, with respect to the coordinate


def _pad(x: Tensor, size: int, padding: int, align_corners: bool) -> tuple[Tensor, Tensor]:
    """The coordinate that padding turns `x` into, and its derivative."""
    gain = torch.ones_like(x)
    if padding == REFLECTION:
        period: Any
        low, period = (0.0, 2 * torch.sym_max(size - 1, 1)) if align_corners else (-0.5, 2 * size)
        distance = (x - low).abs()
        phase = distance - torch.floor(distance / period) * period
        returning = phase > period - phase
        gain = torch.where(returning != (x < low), -gain, gain)
        x = torch.where(returning, period - phase, phase) + low
    if padding != ZEROS:
        above, below = x > 0, x < size - 1
        gain = torch.where(above & below, gain, 0)
        x = torch.where(above, torch.where(below, x, size - 1), 0)
    return x, gain


def _spline_taps(x: Tensor, order: int) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
    """A B-spline's derivative is the difference of two of the order below, half a pixel to either side."""
    first, fraction = splines.window(x, order)
    lower = [0, *splines.tap_weights(fraction - 0.5 if order % 2 else fraction + 0.5, order - 1), 0]
    derivatives: list[Any] = [left - right for left, right in itertools.pairwise(lower)]  # type: ignore[operator]
    return [first + step for step in range(order + 1)], splines.tap_weights(fraction, order), derivatives


def _in_pixels(x: Tensor, size: int, padding: int, units: int) -> tuple[Tensor, Tensor]:
    """The pixel coordinate that `x` stands for after padding, and its derivative."""
    align_corners, scale = units != EDGES, 1 if units == PIXELS else (size - 1) / 2 if units == CORNERS else size / 2
    if units != PIXELS:  # eager rounds this multiply-add once, which decides the nearest pixel at a tie
        x = ((x + 1).double() * scale - (0 if align_corners else 0.5)).to(x.dtype)
    x, gain = _pad(x, size, padding, align_corners)
    return x, gain * scale


def _taps(x: Tensor, size: int, mode: int, padding: int, units: int) -> list[Tap]:
    x, gain = _in_pixels(x, size, ZEROS if mode == BICUBIC else padding, units)
    first = x.detach().round() if mode == NEAREST else x.detach().floor()
    t, one = x - first, torch.ones_like(x)
    u = 1 - t
    if mode == NEAREST:
        places, weights, derivatives = [first], [one], [one * 0]
    elif mode == BILINEAR:
        places, weights, derivatives = [first, first + 1], [u, t], [-one, one]
    elif mode in SPLINE_ORDERS:
        places, weights, derivatives = _spline_taps(x, SPLINE_ORDERS[mode])
    else:
        places = [_pad(first + step, size, padding, units != EDGES)[0] for step in (-1, 0, 1, 2)]
        near = lambda d: (1.25 * d - 2.25) * d * d + 1
        weights = [-0.75 * t * u * u, near(t), near(u), -0.75 * u * t * t]
        derivatives = [0.75 * u * (2 * t - u), (3.75 * t - 4.5) * t, (4.5 - 3.75 * u) * u, 0.75 * t * (t - 2 * u)]
    taps = []
    for place, weight, derivative in zip(places, weights, derivatives):
        inside = (place >= 0) & (place <= size - 1)
        taps.append(Tap(torch.where(inside, place, 0).long(), inside, weight, derivative * gain))
    return taps


def _coordinates(warp: ops.Warp[Tensor]) -> list[Tensor]:
    parts = warp.grid[0].unbind(-1) if len(warp.grid) == 1 else [part[..., 0] for part in warp.grid]
    return [part.to(compute_dtype(part.dtype)) for part in parts]


def in_pixel_coordinates(warp: ops.Sample[Tensor]) -> ops.Sample[Tensor]:
    """The same sample, whose grid is already padded. A bicubic one has none, since it pads each tap."""
    each = zip(_coordinates(warp), warp.image.shape[:1:-1])
    grid = [_in_pixels(x, size, warp.padding, warp.units)[0][..., None] for x, size in each]
    return warp.replace(grid=grid, padding=ZEROS, units=PIXELS)


def _corners(warp: ops.Warp[Tensor], size: Sequence[int]) -> Iterator[tuple[Tensor, Tensor, tuple[Tap, ...]]]:
    """For each pixel that a sample mixes: its flat index, whether it exists, and its tap on each axis, x first."""
    parts = [part.expand(size[0], *warp.points)[:, None] for part in _coordinates(warp)]
    lengths = size[:1:-1]
    for taps in itertools.product(*(_taps(x, n, warp.mode, warp.padding, warp.units) for x, n in zip(parts, lengths))):
        index, inside = taps[-1].index, taps[-1].inside
        for tap, length in zip(taps[-2::-1], lengths[-2::-1]):
            index, inside = index * length + tap.index, inside & tap.inside
        yield index.flatten(2).expand(-1, size[1], -1), inside, taps


def _pixels(image: Tensor, index: Tensor, points: Sequence[int]) -> Tensor:
    return image.to(compute_dtype(image.dtype)).flatten(2).gather(2, index).reshape(*image.shape[:2], *points)


def _blended(corners: Sequence[Any], pixels: Iterable[Tensor]) -> Any:
    """`pixels` has the image's values at each of the corners."""
    return sum(
        torch.where(inside, own, 0) * math.prod(tap.weight for tap in taps)
        for (_, inside, taps), own in zip(corners, pixels)
    )


def _unrounded(warp: ops.Sample[Tensor] | ops.WeightedSamples[Tensor]) -> Tensor:
    corners = list(_corners(warp, warp.image.shape))
    return _blended(corners, (_pixels(warp.image, index, warp.points) for index, _, _ in corners))


@reference_of(ops.Sample)
def _sample(warp: ops.Sample[Tensor]) -> Tensor:
    return _unrounded(warp).to(warp.image.dtype).contiguous()


def sample_by_one_gather(warp: ops.Sample[Tensor]) -> Tensor:
    """The same. Inductor would store a costly image that several gathers read."""
    corners = list(_corners(warp, warp.image.shape))
    pixels = _pixels(warp.image, torch.cat([index for index, _, _ in corners], 2), [len(corners), *warp.points])
    return _blended(corners, pixels.unbind(2)).to(warp.image.dtype).contiguous()


@reference_of(ops.Coverage)
def _coverage(warp: ops.Coverage[Tensor]) -> Tensor:
    weights = (inside * math.prod(tap.weight for tap in taps) for _, inside, taps in _corners(warp, warp.size))
    return sum(weights).to(warp.dtype).contiguous()  # type: ignore[union-attr]


@reference_of(ops.SampleSum)
def _sample_sum(warp: ops.SampleSum[Tensor]) -> Tensor:
    return (_unrounded(warp) * warp.weight).sum(-1, keepdim=True).contiguous()


@reference_of(ops.SampleDot)
def _sample_dot(warp: ops.WeightedSamples[Tensor]) -> Tensor:
    return (_unrounded(warp) * warp.weight).sum(1, keepdim=True).contiguous()


@reference_of(ops.SampleGridGradient)
def _grid_gradient(warp: ops.WeightedSamples[Tensor]) -> Tensor:
    gradient: list[Any] = [0] * len(warp.points)
    corners = list(_corners(warp, warp.image.shape))
    pixels = [_pixels(warp.image, index, warp.points).where(inside, 0) for index, inside, _ in corners]
    for (number, (_, inside, taps)), axis in itertools.product(enumerate(corners), range(len(gradient))):
        terms = torch.where(inside, pixels[number] * warp.weight, 0)
        if (
            warp.mode == BILINEAR
        ):  # subtracting neighbours first keeps the derivative of an image with an offset accurate
            if not number & (step := len(corners) >> (axis + 1)):
                continue
            terms = (pixels[number] - pixels[number - step]) * warp.weight
        factor = math.prod(tap.derivative if a == axis else tap.weight for a, tap in enumerate(taps))
        gradient[axis] = gradient[axis] + terms.sum(1, keepdim=True) * factor
    return torch.cat(gradient, 1).contiguous()


@reference_of(ops.SampleGridGradientAndDot)
def _grid_gradient_and_dot(warp: ops.SampleGridGradientAndDot[Tensor]) -> Tensor:
    return torch.cat([_grid_gradient(warp), _sample_dot(warp)], 1).contiguous()


@reference_of(ops.SampleThetaGradient)
def _theta_gradient(warp: ops.SampleThetaGradient[Tensor]) -> Tensor:
    gradient = _grid_gradient(warp)
    terms = [*(gradient * centre for centre in warp.centres), gradient]
    return torch.stack([term.flatten(2).sum(2) for term in terms], -1)


@reference_of(ops.SampleTransposed)
def _sample_transposed(warp: ops.SampleTransposed[Tensor]) -> Tensor:
    total = warp.grad.new_zeros(*warp.size[:2], math.prod(warp.size[2:]), dtype=warp.dtype)
    for index, inside, taps in _corners(warp, warp.size):
        terms = torch.where(inside, warp.grad * math.prod(tap.weight for tap in taps), 0)
        terms = terms if warp.dtype.is_floating_point else terms.nan_to_num(0)
        total = total.scatter_add(2, index.contiguous(), terms.flatten(2).to(warp.dtype).contiguous())
    return total.view(warp.size)


@reference_of(ops.ThetaGradient)
def theta_gradient(theta: ops.ThetaGradient[Tensor]) -> Tensor:
    grad, axes = theta.grad.to(compute_dtype(theta.grad.dtype)), list(range(1, theta.grad.dim() - 1))
    centres = pixel_centres(grad.shape[1:-1], theta.align_corners, grad)
    sums = [(grad * centre[..., None]).sum(axes) for centre in centres]
    return torch.stack([*sums, grad.sum(axes)], -1).to(theta.grad.dtype)


def _bin_weights(pool: ops.Boxes[Tensor], axis: int, size: int) -> tuple[Tensor, Tensor]:
    """The pixels that each bin mixes along an axis, 0 for x, and their weights: both (boxes, bins, taps)."""
    corners, bins = (
        pool.boxes.to(compute_dtype(pool.boxes.dtype)) * pool.scale - 0.5 * pool.aligned,
        pool.bins[1 - axis],
    )
    numbers = lambda count: torch.arange(count, device=corners.device).to(corners.dtype)
    start = corners[:, 1 + axis, None, None]
    extent = corners[:, 3 + axis, None, None] - start
    step = (extent if pool.aligned else extent.clamp(min=1)) / bins
    origin = start + numbers(bins)[:, None] * step
    if pool.samples > 0:
        count, number = torch.full_like(step, pool.samples), numbers(pool.samples)
    else:  # such samples are over half a pixel apart, which bounds how many lie in the image
        count = step.ceil()
        number = (((-1 - origin) * count / step).floor() - 1).clamp(min=0) + numbers(2 * size + 8)
    at = origin + (number + 0.5) * step / count
    live = (number < count) & count.isfinite() & ~((at < -1) | (at > size))
    at = at.clamp(0, size - 1)
    low = at.nan_to_num(0).floor()
    weights = [torch.where(live, weight / count, 0) for weight in (1 - (at - low), at - low)]
    return torch.cat([low, (low + 1).clamp(max=size - 1)], 2).long(), torch.cat(weights, 2)


def _pooling_matrices(pool: ops.Boxes[Tensor], size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Each box's weights of the batch's lines, and of their columns."""
    items, _, height, width = size
    (lines, down), (columns, across) = _bin_weights(pool, 1, height), _bin_weights(pool, 0, width)
    item = pool.boxes[:, :1, None]
    lines = lines + torch.where((item > -1) & (item < items), item, items).long() * height  # out of range if it is
    dense = lambda index, weights, count: weights.new_zeros(*index.shape[:2], count).scatter_add(2, index, weights)
    return dense(lines, down, items * height), dense(columns, across, width)


def _with_nans_contained(dense: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """A dense product would multiply a value that is not finite by the zero weight of every other bin or pixel."""
    is_finite = values.isfinite()
    return dense(values.where(is_finite, 0)).masked_fill(dense((~is_finite).to(values.dtype)) > 0, math.nan)


@reference_of(ops.RoiAlign)
def _roi_align(pool: ops.RoiAlign[Tensor]) -> Tensor:
    return _with_nans_contained(lambda image: _pooled(pool.replace(image=image)), pool.image)


@reference_of(ops.RoiAlignTransposed)
def _roi_align_transposed(pool: ops.RoiAlignTransposed[Tensor]) -> Tensor:
    return _with_nans_contained(lambda grad: _spread(pool.replace(grad=grad)), pool.grad)


def _pooled(pool: ops.RoiAlign[Tensor]) -> Tensor:
    (down, across), (items, channels, height, width) = _pooling_matrices(pool, pool.image.shape), pool.image.shape
    lines = down.flatten(0, 1) @ pool.image.to(down.dtype).transpose(1, 2).reshape(items * height, channels * width)
    bins = torch.bmm(lines.view(down.shape[0], pool.bins[0] * channels, width), across.mT)
    return bins.unflatten(1, (pool.bins[0], channels)).transpose(1, 2).contiguous()


def _spread(pool: ops.RoiAlignTransposed[Tensor]) -> Tensor:
    (down, across), (items, channels, height, width) = _pooling_matrices(pool, pool.size), pool.size
    lines = torch.bmm(pool.grad.to(down.dtype).transpose(1, 2).flatten(1, 2), across)
    image = down.flatten(0, 1).T @ lines.view(down.shape[0] * pool.bins[0], channels * width)
    return image.view(items, height, channels, width).transpose(1, 2).contiguous()


def _where(image: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> ops.Where:
    require(not (message := fault(image, grid, image.dim() - 2, mode, padding)), lambda: f"grid_sampler(): {message}")
    return [grid], grid.shape[1:-1], mode, padding, int(align_corners)


def sample(image: Tensor, grid: Tensor, *options: Any) -> Tensor:
    return _sample(ops.Sample(*_where(image, grid, *options), image))


def sample_backward(
    grad: Tensor, image: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool, wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor]:
    where = _where(image, grid, mode, padding, align_corners)
    to_image = ops.SampleTransposed(*where, grad, [*image.shape], False, compute_dtype(image.dtype))
    to_grid = _grid_gradient(ops.SampleGridGradient(*where, image, grad)).movedim(1, -1).to(grid.dtype).contiguous()
    return _sample_transposed(to_image).to(image.dtype) if wanted[0] else None, to_grid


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
