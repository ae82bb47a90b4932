"""Rewrites `unfold`, `fold` and max pooling, and their gradients."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from .. import decisions
from ..codegen.copies import Stored
from ..codegen.declining import leave_to_aten, leave_to_stock
from ..codegen.devices import DEVICES, FLOATS, compute_dtype, uses_triton
from ..graph.cost import estimate, is_wide
from ..hooks.internals import suggest_memory_format
from .ops import AdaptiveMaxPool, Fold, MaxPool, Unfold, Windows

aten = torch.ops.aten

# A pixel in more windows than this would ask too many whether it won. ATen's kernel visits only the winners.
MOST_OVERLAP = 9
# A line of windows with fewer elements than this, as in global pooling, leaves the C++ kernels' vectors empty.
SHORTEST_LINE = 4


def _fits(tensor: Tensor) -> bool:
    return tensor.dtype in FLOATS and tensor.device.type in DEVICES and guard_or_false(tensor.numel() > 0)


def _windows(size: Sequence[Any], *given: Sequence[int], ceil_mode: bool = False) -> Windows[Any]:
    """Takes the kernel, the stride, the dilation and the padding, each with one entry or one for each axis."""
    how, counts = [[*each] * (len(size) // len(each)) for each in given], []
    for length, kernel, stride, dilation, padding in zip(size, *how):
        count = (length + 2 * padding - (kernel - 1) * dilation - 1 + (stride - 1) * ceil_mode) // stride + 1
        counts.append(torch.sym_min(count, (length + padding - 1) // stride + 1) if ceil_mode else count)
    return Windows([*size], counts, *how)


def _batched(tensor: Tensor, dims: int) -> Tensor:
    return tensor if tensor.dim() == dims else tensor[None]


def _unfold(image: Tensor, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    if not _fits(image) or uses_triton(image.device):  # stock's gather suits a GPU
        return leave_to_stock(aten.im2col.default, image, kernel, dilation, padding, stride)
    windows = _windows(image.shape[-2:], kernel, stride, dilation, padding)
    taps = Unfold(*windows.geometry, _batched(image, 4)).run()
    return taps.view(*image.shape[:-3], image.shape[-3] * math.prod(windows.kernel), math.prod(windows.windows))


def _fold(columns: Tensor, size: Any, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    if not _fits(columns):
        return leave_to_stock(aten.col2im.default, columns, size, kernel, dilation, padding, stride)
    windows, batched = _windows(size, kernel, stride, dilation, padding), _batched(columns, 3)
    taps = batched.reshape(batched.shape[0], -1, *windows.kernel, *windows.windows)
    image = Fold(*windows.geometry, taps, False).run()
    return image if batched is columns else image[0]


def _unfold_backward(grad: Tensor, shape: Sequence[int], dim: int, kernel: int, stride: int) -> Any:
    """Of `Tensor.unfold`, which puts each window's taps last."""
    if not _fits(grad) or not shape:
        return leave_to_stock(aten.unfold_backward.default, grad, shape, dim, kernel, stride)
    dim %= len(shape)
    windows = _windows([shape[dim]], [kernel], [stride], [1], [0])
    taps = grad.reshape(math.prod(shape[:dim]), *windows.windows, -1, kernel).permute(0, 2, 3, 1)
    return Fold(*windows.geometry, taps, True).run().mT.reshape(shape)


def _pooling(
    rank: int,
    image: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Windows[Any] | None:
    """None unless the kernels suit these windows."""
    given = [[each] if isinstance(each, int) else each for each in (kernel, stride or kernel, dilation, padding)]
    if not _is_small(image, rank):
        return None
    windows = _windows(image.shape[-rank:], *given, ceil_mode=ceil_mode)
    line = windows.windows[-1] * (image.shape[1] if _is_channels_last(image, rank) else 1)
    # With dilation, a window may lie wholly in the padding.
    has_pixels = all(axis.dilation == 1 or axis.padding == 0 for axis in windows.axes)
    return windows if has_pixels and (uses_triton(image.device) or estimate(line) >= SHORTEST_LINE) else None


def _is_channels_last(image: Tensor, rank: int) -> bool:
    return image.dim() == rank + 2 and suggest_memory_format(image) != torch.contiguous_format


def _is_small(image: Tensor, rank: int) -> bool:
    """Whether positions fit 32 bits, also those in the padding."""
    return _fits(image) and guard_or_false(math.prod(image.shape[-rank:]) < 2**30)


def _has_pooling_kernels(image: Tensor, rank: int) -> bool:
    return _is_small(image, rank) and not uses_triton(image.device) and compute_dtype(image.dtype) == torch.float32


def _pooled(call: MaxPool[Tensor] | AdaptiveMaxPool[Tensor], image: Tensor) -> tuple[Tensor, Tensor]:
    values, index = call.run()
    return (values, index.long()) if call.image is image else (values[0], index[0].long())


def _max_pool(op: Any, rank: int, image: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not (_has_pooling_kernels(image, rank) and (windows := _pooling(rank, image, *args, **kwargs))):
        return leave_to_stock(op, image, *args, **kwargs)
    return _pooled(MaxPool(*windows.geometry, _batched(image, rank + 2), _is_channels_last(image, rank)), image)


def _flat(steps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
    """The flat position of every combination of `steps`, one for each axis."""
    flat = steps[0]
    for step, length in zip(steps[1:], size[1:]):
        flat = flat[..., None] * length + step
    return flat if uses_triton(flat.device) else Stored(flat).run()  # C++ would count a lane at a time


def _max_pool_backward(op: Any, rank: int, grad: Tensor, image: Tensor, *args: Any) -> Any:
    """A tap takes its window's gradient if it won. One in the padding may seem to have won, but `Fold` drops those."""
    windows, index = _pooling(rank, image, *args[:-1]), args[-1]
    if not windows or windows.overlap > MOST_OVERLAP:
        if not _fits(image):
            return leave_to_stock(op, grad, image, *args)
        if _is_small(image, rank) and guard_or_false(math.prod(grad.shape[-rank:]) == 1):
            return _one_window(grad, image, index, rank)
        decisions.declined("window", op, "its windows are few, or overlap much", "ATen's kernel runs.")
        like = torch.empty_like(image, memory_format=suggest_memory_format(image))
        return leave_to_aten(op, (grad, image, *args), {}, like=like)
    count = functools.partial(torch.arange, device=grad.device, dtype=torch.int32)
    origins = _flat([count(axis.windows) * axis.stride - axis.padding for axis in windows.axes], windows.size)
    offsets = _flat([count(axis.kernel) * axis.dilation for axis in windows.axes], windows.size)
    for_each_tap = lambda tensor: _batched(tensor, rank + 2)[(slice(None), slice(None), *[None] * rank)]
    # Narrowed only after expanding, or the forward would save a copy of the index, in another layout than its own.
    winners = for_each_tap(index).expand(-1, -1, *windows.kernel, *windows.windows).int()
    won = winners == origins + offsets[(..., *[None] * rank)]
    taps, channels_last = torch.where(won, for_each_tap(grad), 0), _is_channels_last(image, rank)
    if channels_last and is_wide(image.shape[1]) and all(axis.is_tiled for axis in windows.axes):
        decisions.decomposed("window", "gradient placed by a comparison, since the windows tile the image", op)
        order = [dim for axis in range(2, rank + 2) for dim in (axis + rank, axis)]
        return Stored(taps.permute(0, *order, 1)).run().view(image.movedim(1, -1).shape).movedim(-1, 1)
    result = Fold(*windows.geometry, taps, channels_last).run()
    return result if image.dim() == rank + 2 else result[0]


def _even_kernel(image: Tensor, size: Sequence[int]) -> list[int] | None:
    """Of an adaptive pooling whose windows are all alike."""
    pairs = [*zip(image.shape[-len(size) :], size)]
    is_even = all(type(source) is type(target) is int and target and source % target == 0 for source, target in pairs)
    return [source // target for source, target in pairs] if is_even else None


def _adaptive_max_pool(op: Any, plain: Any, image: Tensor, size: Sequence[int]) -> Any:
    rank = len(size)
    if not (_has_pooling_kernels(image, rank) and all(guard_or_false(length > 0) for length in size)):
        return leave_to_stock(op, image, size)
    if (kernel := _even_kernel(image, size)) and _pooling(rank, image, kernel):
        return plain(image, kernel)
    return _pooled(AdaptiveMaxPool(_batched(image, rank + 2), [*size], _is_channels_last(image, rank)), image)


def _adaptive_max_pool_backward(op: Any, plain: Any, rank: int, grad: Tensor, image: Tensor, index: Tensor) -> Any:
    if (kernel := _even_kernel(image, grad.shape[-rank:])) and _pooling(rank, image, kernel):
        return plain(grad, image, kernel, kernel, [0] * rank, [1] * rank, False, index)
    if _is_small(image, rank) and guard_or_false(math.prod(grad.shape[-rank:]) == 1):
        return _one_window(grad, image, index, rank)
    return leave_to_stock(op, grad, image, index)


def _one_window(grad: Tensor, image: Tensor, index: Tensor, rank: int) -> Tensor:
    """The gradient of global pooling."""
    size = image.shape[-rank:]
    positions = _flat([torch.arange(length, device=grad.device, dtype=torch.int32) for length in size], size)
    return torch.where(index.int() == positions, grad, 0).contiguous(memory_format=suggest_memory_format(image))


TABLE: dict[Any, Any] = {aten.im2col.default: _unfold, aten.col2im.default: _fold}
TABLE[aten.unfold_backward.default] = _unfold_backward
for _rank in (2, 3):
    _names = (f"max_pool{_rank}d_with_indices", f"adaptive_max_pool{_rank}d")
    _plain, _adaptive = (getattr(aten, name).default for name in _names)
    _plain_backward, _adaptive_backward = (getattr(aten, f"{name}_backward").default for name in _names)
    TABLE |= {
        _plain: functools.partial(_max_pool, _plain, _rank),
        _plain_backward: functools.partial(_max_pool_backward, _plain_backward, _rank),
        _adaptive: functools.partial(_adaptive_max_pool, _adaptive, _plain),
        _adaptive_backward: functools.partial(_adaptive_max_pool_backward, _adaptive_backward, _plain_backward, _rank),
    }
