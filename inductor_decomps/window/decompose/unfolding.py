"""`unfold` and `fold`, each of which is the other's gradient."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import decisions
from ...codegen.copies import Stored
from ...codegen.devices import uses_triton
from ...graph.cost import estimate, is_wide, static_size
from ...graph.layouts import pixel_width
from ...graph.nodes import same
from .. import claims
from ..images import batched, why_unfit, windows_of
from ..ops import Fold, Unfold, Windows
from ..taps import gathered_taps, unfolded_windows
from .declining import GATHERS_ON_A_GPU, to_aten, to_stock

aten = torch.ops.aten
TILES = "a copy, since the windows tile the image"


def _unfold(image: Tensor, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    windows = unfolded_windows(image.shape[-2:], kernel, stride, dilation, padding)
    slower = GATHERS_ON_A_GPU if uses_triton(image.device) else claims.why_not_by_lines(windows)
    call = aten.im2col.default, image, kernel, dilation, padding, stride
    shape = *image.shape[:-3], image.shape[-3] * math.prod(windows.kernel), math.prod(windows.windows)
    if not (reason := why_unfit(image) or slower or claims.why_sparse(windows)):
        return Unfold(*windows.geometry, batched(image, 4)).run().view(shape)
    if why_unfit(image) or uses_triton(image.device):
        return to_stock(reason, *call).contiguous()  # as eager's are
    if windows.is_dynamic and claims.masks_most_lanes(windows) and not claims.why_sparse(windows):
        return to_aten(reason, image.new_empty(shape), *call)
    decisions.declined("window", call[0], reason, "Inductor's own loop gathers it.")
    taps = gathered_taps(batched(image, 4), windows)
    # A reader that cannot be split into lines and columns would divide by their number for each element.
    is_stored = static_size(windows.windows[-1]) is None and not claims.why_sparse(windows)
    return (Stored(taps).run() if is_stored else taps).view(shape)


def _only_moves(windows: Windows[Any], run: Any) -> bool:
    """`run` is the length of the pieces that a copy would write."""
    return all(axis.is_tiled for axis in windows.axes) and estimate(run) >= claims.SHORTEST_COPIED_RUN


def _fold(columns: Tensor, size: Any, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    call = aten.col2im.default, columns, size, kernel, dilation, padding, stride
    if reason := why_unfit(columns):
        return to_stock(reason, *call)
    windows = unfolded_windows(size, kernel, stride, dilation, padding)
    channels = columns.shape[-2] // math.prod(windows.kernel)
    if _only_moves(windows, windows.kernel[-1]):
        decisions.decomposed("window", TILES, call[0])
        tiles = columns.reshape(*columns.shape[:-2], channels, *windows.kernel, *windows.windows)
        image = tiles.movedim((-4, -3), (-3, -1)).clone(memory_format=torch.contiguous_format)
        return image.view(*columns.shape[:-2], channels, *size)
    if not uses_triton(columns.device) and (reason := claims.why_no_fold(windows)):
        return to_aten(reason, columns.new_empty(*columns.shape[:-2], channels, *size), *call)
    taps = batched(columns, 3)
    taps = taps.reshape(taps.shape[0], channels, *windows.kernel, *windows.windows)
    image = Fold(*windows.geometry, taps, False).run()
    return image if columns.dim() == 3 else image[0]


def _unfold_backward(grad: Tensor, shape: Sequence[int], dim: int, kernel: int, stride: int) -> Any:
    """Of `Tensor.unfold`, which puts each window's taps last."""
    call = aten.unfold_backward.default, grad, shape, dim, kernel, stride
    if reason := why_unfit(grad) or (None if shape else "it has no dimensions"):
        return to_stock(reason, *call)
    dim %= len(shape)
    stride = kernel if same(shape[dim], kernel) else stride  # one window that covers its axis is a tile
    windows = windows_of([shape[dim]], [kernel], [stride], [1], [0])
    outer, inner = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
    grad = grad.expand(*shape[:dim], *windows.windows, *shape[dim + 1 :], kernel)  # `istft` lets it broadcast
    # To join a changing number of windows, a copy would divide for each element.
    joins_cheaply = static_size(windows.windows[0]) is not None or is_wide(inner)
    if joins_cheaply and _only_moves(windows, shape[dim] if estimate(inner) == 1 else kernel * inner):
        decisions.decomposed("window", TILES, call[0])
        return grad.movedim(-1, dim + 1).clone(memory_format=torch.contiguous_format).view(shape)
    if dim > 1 and is_wide(pixel_width(grad)) and not uses_triton(grad.device):  # as the taps lie in memory
        pixels = _unfold_backward(grad.movedim(1, -2), [shape[0], *shape[2:], shape[1]], dim - 1, kernel, stride)
        return pixels.movedim(-1, 1).contiguous()
    if dim == len(shape) - 1 > 1:  # as planes of lines, or a kernel would divide to find each line
        windows = windows_of(shape[-2:], [1, kernel], [1, stride], [1], [0])
        planes = math.prod(shape[: dim - 2]), shape[dim - 2]
        taps = grad.reshape(*planes, 1, *windows.windows, kernel).movedim(-1, 3)
        return Fold(*windows.geometry, taps, False).run().view(shape)
    taps = grad.reshape(outer, *windows.windows, inner, kernel).permute(0, 2, 3, 1)
    return Fold(*windows.geometry, taps, True).run().mT.reshape(shape)


TABLE: dict[Any, Any] = {
    aten.im2col.default: _unfold,
    aten.col2im.default: _fold,
    aten.unfold_backward.default: _unfold_backward,
}
