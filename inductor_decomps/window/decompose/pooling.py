"""Max pooling, plain and adaptive, and its gradient."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ... import decisions
from ...codegen import short_lines
from ...codegen.copies import Stored
from ...codegen.declining import leave_to_aten
from ...codegen.devices import float_lanes, thread_count, uses_triton
from ...codegen.layouts import empty_image
from ...graph.cost import estimate, is_wide
from ...graph.nodes import same
from ...hooks.internals import suggest_memory_format
from .. import claims, reductions
from ..images import (
    as_eager_pools,
    batched,
    is_channels_last,
    pooled_windows,
    takes_pixels,
    why_no_pixel,
    why_no_positions,
    why_unfit,
)
from ..ops import AdaptiveMaxPool, Fold, MaxPool, Unpool, Windows
from .declining import GATHERS_ON_A_GPU, gradient_to_aten, to_aten, to_stock

aten = torch.ops.aten


def _why_no_forward_kernel(image: Tensor, rank: int) -> str | None:
    return why_no_positions(image, rank) or ("its values are float64" if image.dtype == torch.float64 else None)


def _why_not_by_lines(windows: Windows[Any], image: Tensor) -> str | None:
    if (reason := why_no_pixel(windows)) or uses_triton(image.device):
        return reason
    rank, is_global = len(windows.size), estimate(math.prod(windows.windows)) == 1
    if not is_global and takes_pixels(image, rank, windows.windows[-1]):
        return claims.why_not_by_lines(windows, short_lines.PLANES_OF_A_PIXEL)
    return claims.why_not_by_lines(windows, image.shape[1] if is_channels_last(image, rank) else 1)


def _pooled(call: MaxPool[Tensor] | AdaptiveMaxPool[Tensor], image: Tensor) -> tuple[Tensor, Tensor]:
    return as_eager_pools(call.run(), call.image is image)


def _result_like(image: Tensor, size: Sequence[Any], channels_last: bool) -> Tensor:
    return empty_image(image, [*image.shape[: -len(size)], *size], channels_last)


def _is_a_column(windows: Windows[Any]) -> bool:
    return same([windows.size[-1], windows.windows[-1]], [1, 1]) and estimate(windows.windows[0]) > 1


def _max_pool(op: Any, rank: int, image: Tensor, *args: Any, **kwargs: Any) -> Any:
    windows, channels_last = pooled_windows(rank, image, *args, **kwargs), is_channels_last(image, rank)
    if uses_triton(image.device):
        return to_stock(GATHERS_ON_A_GPU, op, image, *args, **kwargs)
    if rank == 2 and _is_a_column(windows) and not channels_last:  # as a row, it has the same flat positions
        row = Windows(*(each[::-1] for each in windows.geometry))
        if not (_why_no_forward_kernel(image, rank) or _why_not_by_lines(row, image.mT) or claims.why_sparse(row)):
            turned = image.mT
            return tuple(each.mT for each in _pooled(MaxPool(*row.geometry, batched(turned, 4), False), turned))
    reason = _why_no_forward_kernel(image, rank) or _why_not_by_lines(windows, image) or claims.why_sparse(windows)
    if not reason:
        return _pooled(MaxPool(*windows.geometry, batched(image, rank + 2), channels_last), image)
    decisions.declined("window", op, reason, "Stock's loop runs, or one that takes a window at a time.")
    return leave_to_aten(op, [image, *args], kwargs, _result_like(image, windows.windows, channels_last))


def _flat(steps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
    """The flat position of every combination of `steps`, one for each axis."""
    flat = steps[0]
    for step, length in zip(steps[1:], size[1:]):
        flat = flat[..., None] * length + step
    return flat if uses_triton(flat.device) else Stored(flat).run()  # C++ would count a lane at a time


def _has_one_window(grad: Tensor, rank: int) -> bool:
    return guard_or_false(math.prod(grad.shape[-rank:]) == 1)


def _gradient_of_one_window(op: Any, rank: int, grad: Tensor, image: Tensor, index: Tensor) -> Tensor:
    decisions.decomposed("window", "gradient placed by a comparison, since there is one window", op)
    size = image.shape[-rank:]
    positions = _flat([torch.arange(length, device=grad.device, dtype=torch.int32) for length in size], size)
    return torch.where(index.int() == positions, grad, 0).contiguous(memory_format=suggest_memory_format(image))


def _gradient_of_taps(windows: Windows[Any], grad: Tensor, index: Tensor) -> Tensor:
    """A tap takes its window's gradient if it won. One in the padding may seem to have won, but `Fold` drops those."""
    rank, count = len(windows.size), functools.partial(torch.arange, device=grad.device, dtype=torch.int32)
    origins = _flat([count(axis.windows) * axis.stride - axis.padding for axis in windows.axes], windows.size)
    offsets = _flat([count(axis.kernel) * axis.dilation for axis in windows.axes], windows.size)
    for_each_tap = (slice(None), slice(None), *[None] * rank)
    # Narrowed only after expanding, or the forward would save a copy of the index, in another layout than its own.
    winners = batched(index, rank + 2)[for_each_tap].expand(-1, -1, *windows.kernel, *windows.windows).int()
    won = winners == origins + offsets[(..., *[None] * rank)]
    return torch.where(won, batched(grad, rank + 2)[for_each_tap], 0)


def _max_pool_backward(op: Any, rank: int, grad: Tensor, image: Tensor, *args: Any) -> Any:
    windows, index = pooled_windows(rank, image, *args[:-1]), args[-1]
    if reason := why_no_positions(image, rank):
        return gradient_to_aten(reason, op, grad, image, *args)
    reason = claims.why_no_gradient(windows) or _why_not_by_lines(windows, image)
    if reason or not _suits_fold(windows, image):
        return _gradient_by_positions(reason, op, rank, grad, image, *args)
    result = _placed(op, windows, grad, index, channels_last=is_channels_last(image, rank))
    return result if image.dim() == rank + 2 else result[0]


def _suits_fold(windows: Windows[Any], image: Tensor) -> bool:
    """`Unpool` is as fast in C++, unless small windows of wide pixels overlap, or there are few planes to share out.

    It adds each window's gradient by itself, where `Fold` adds a vector of them for each tap.
    """
    rank = len(windows.size)
    batch, channels = batched(image, rank + 2).shape[:2]
    are_small = math.prod(windows.kernel) <= claims.ASKED_TAPS_FOR_A_LANE * float_lanes()
    has_vectors = is_channels_last(image, rank) and is_wide(channels) and windows.overlap > 1
    if uses_triton(image.device) or (has_vectors and are_small):
        return True
    return estimate(batch if is_channels_last(image, rank) else batch * channels) < thread_count()


def _gradient_by_positions(reason: str | None, op: Any, rank: int, grad: Tensor, image: Tensor, *args: Any) -> Tensor:
    """It needs no windows. `reason` says why those are of no use, and the last of `args` is the index."""
    size, channels_last = [*image.shape[-rank:]], is_channels_last(image, rank)
    if _has_one_window(grad, rank):
        return _gradient_of_one_window(op, rank, grad, image, args[-1])
    if reason and uses_triton(image.device):  # only the image's shape and layout count, so it need not be saved
        return gradient_to_aten(reason, op, grad, _result_like(image, size, channels_last), *args)
    result = Unpool(batched(grad, rank + 2), batched(args[-1], rank + 2), size, channels_last).run()
    return result if image.dim() == rank + 2 else result[0]


def _placed(op: Any, windows: Windows[Any], grad: Tensor, index: Tensor, channels_last: bool) -> Tensor:
    """Each window's gradient, added to the pixel that won it. The result is a batch."""
    taps, rank = _gradient_of_taps(windows, grad, index), len(windows.size)
    if channels_last and is_wide(taps.shape[1]) and all(axis.is_tiled for axis in windows.axes):
        decisions.decomposed("window", "gradient placed by a comparison, since the windows tile the image", op)
        order = [dim for axis in range(2, rank + 2) for dim in (axis + rank, axis)]
        return Stored(taps.permute(0, *order, 1)).run().view(-1, *windows.size, taps.shape[1]).movedim(-1, 1)
    return Fold(*windows.geometry, taps, channels_last).run()


def _even_kernel(image: Tensor, size: Sequence[int]) -> list[int] | None:
    """Of an adaptive pooling whose windows are all alike, and suit the kernels of plain pooling."""
    pairs = [*zip(image.shape[-len(size) :], size)]
    if not all(type(source) is type(target) is int and target and source % target == 0 for source, target in pairs):
        return None
    kernel = [source // target for source, target in pairs]
    return None if _why_not_by_lines(pooled_windows(len(size), image, kernel), image) else kernel


def _adaptive_max_pool(op: Any, image: Tensor, size: Sequence[int]) -> Any:
    rank = len(size)
    channels_last = rank == 2 and is_channels_last(image, rank)  # eager's volumes are always contiguous
    if any(same(source, 1) and guard_or_false(length > 1) for source, length in zip(image.shape[-rank:], size)):
        fewer = [1 if same(source, 1) else length for source, length in zip(image.shape[-rank:], size)]
        results = _adaptive_max_pool(op, image, fewer)  # all windows along such an axis are that one pixel
        return tuple(reductions.laid_out(each.expand(*each.shape[:-rank], *size), channels_last) for each in results)
    is_global = all(type(length) is int and length == 1 for length in size)
    is_small = estimate(math.prod(image.shape[-rank:])) <= claims.LARGEST_REDUCED_PLANE
    has_pixels = is_channels_last(image, rank) or takes_pixels(image, rank, size[-1])
    fills_vectors = has_pixels or (is_global and image.is_contiguous())
    has_a_kernel = fills_vectors and not uses_triton(image.device) and not _why_no_forward_kernel(image, rank)
    if is_global and is_small and not has_a_kernel and not why_no_positions(image, rank):
        decisions.decomposed("window", "max pooling as a reduction, since there is one window", op)
        return reductions.pooled_globally(image, rank, channels_last)
    reason = "on a GPU, ATen's kernel is as fast" if uses_triton(image.device) else _why_no_forward_kernel(image, rank)
    if not reason and not all(guard_or_false(length > 0) for length in size):
        reason = "its result may be empty"
    if reason:  # stock finds the wrong positions in a transposed image
        return to_aten(reason, _result_like(image, size, channels_last), op, image, size)
    if not is_global and (kernel := _even_kernel(image, size)):
        windows = pooled_windows(rank, image, kernel)
        return _pooled(MaxPool(*windows.geometry, batched(image, rank + 2), channels_last), image)
    if not fills_vectors and (reason := claims.why_not_adaptive(image.shape[-1])):
        return to_aten(reason, _result_like(image, size, channels_last), op, image, size)
    return _pooled(AdaptiveMaxPool(batched(image, rank + 2), [*size], channels_last), image)


def _adaptive_max_pool_backward(op: Any, plain: Any, rank: int, grad: Tensor, image: Tensor, index: Tensor) -> Any:
    if reason := why_no_positions(image, rank) or why_unfit(grad):
        return gradient_to_aten(reason, op, grad, image, index)
    if kernel := _even_kernel(image, grad.shape[-rank:]):
        return plain(grad, image, kernel, kernel, [0] * rank, [1] * rank, False, index)
    return _gradient_by_positions("its windows are uneven, long or few", op, rank, grad, image, index)


TABLE: dict[Any, Any] = {}
for _rank in (2, 3):
    _names = (f"max_pool{_rank}d_with_indices", f"adaptive_max_pool{_rank}d")
    _plain, _adaptive = (getattr(aten, name).default for name in _names)
    _plain_backward, _adaptive_backward = (getattr(aten, f"{name}_backward").default for name in _names)
    TABLE |= {
        _plain: functools.partial(_max_pool, _plain, _rank),
        _plain_backward: functools.partial(_max_pool_backward, _plain_backward, _rank),
        _adaptive: functools.partial(_adaptive_max_pool, _adaptive),
        _adaptive_backward: functools.partial(_adaptive_max_pool_backward, _adaptive_backward, _plain_backward, _rank),
    }
