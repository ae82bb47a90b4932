"""Launches the C++ kernels of padding and of windows, which work a line or a plane at a time."""

import itertools
from collections.abc import Sequence
from typing import Any

import sympy
import torch

from ... import decisions
from ...codegen import inductor, short_lines
from ...codegen.copies import Stored, lower_stored
from ...codegen.cpp import cpp_kernel
from ...codegen.devices import compute_dtype, thread_count
from ...codegen.inductor import Index, TensorBox, current_node, hint
from ...codegen.kernel import dense_layout, in_memory_order
from ...codegen.operand import Operand
from ...codegen.padding import Pad
from ...graph.cost import WIDE_ROW, estimate
from ...graph.nodes import value
from .. import claims
from ..ops import AdaptiveMaxPool, Fold, MaxPool, ScannedMaxPool, Unfold, Unpool
from . import planes, schedule
from .schedule import Folding, Lines

BY_PLANES = "a plane at a time"
# Along a sequence, adaptive pooling takes a window at a time, so a line costs this many times a plain pooling's.
ADAPTIVE_START_COST = 2
# A padding computes a line again for each copy of it. Beyond this many for each, a costly image is stored first.
MOST_REREAD_LINES = 1.25


def _is_interleaved(source: Operand, promised: bool) -> bool:
    """Inductor may have laid the source out differently from eager. Only a graph's outputs must match.

    Planes are not turned into narrow pixels, which would leave the vectors of their readers' loops part empty.
    """
    is_returned = any(user.op == "output" for user in current_node().users)
    suits_readers = promised or hint(source.size[1]) >= WIDE_ROW
    return promised if is_returned else source.is_dense_along(1) and suits_readers


def _lines(source: Operand, interleaved: bool, can_take_pixels: bool = False) -> Lines:
    return schedule.lines(hint(source.size[1]), interleaved, can_take_pixels)


def _kernel(
    name: str, what: str, source: Operand, size: Index, lines: Lines, how: str = "", **arguments: Any
) -> TensorBox:
    decisions.applied("window", f"C++ {what}, {how or lines.value}", current_node())
    interleaved = lines is not Lines.PLANAR
    return cpp_kernel(
        f"window/cpu/{name}.cpp.jinja",
        dense_layout(source.device, source.dtype, size, interleaved),
        source=source,
        size=size,
        interleaved=interleaved,
        by_pixel=lines is Lines.PIXELS,
        inner=source.size[1] if interleaved else sympy.S.One,
        is_narrow=interleaved and hint(source.size[1]) < WIDE_ROW,
        dtype=compute_dtype(source.dtype),
        **arguments,
    )


def pad(call: Pad[TensorBox]) -> TensorBox:
    image = Operand(call.image)
    size = call.size(image.size)
    lines_read = hint(sympy.prod(size[2:-1])) / max(hint(sympy.prod(image.size[2:-1])), 1)
    if lines_read > MOST_REREAD_LINES and image.trace().is_costly():
        call.image.realize()
        image = Operand(call.image)
    unpadded = size if call.transposed else image.size
    axes = [[*map(sympy.sympify, axis)] for axis in zip(unpadded[2:], call.before, call.after)]
    what = f"{call.mode} padding transposed" if call.transposed else f"{call.mode} padding"
    lines = _lines(image, _is_interleaved(image, call.channels_last))
    return _kernel("pad", what, image, size, lines, axes=axes, mode=call.mode, transposed=call.transposed)


def unfold(call: Unfold[TensorBox]) -> TensorBox:
    image = Operand(call.image)
    size = [*image.size[:2], *call.kernel, *call.windows]
    return _kernel("windows", "unfold", image, size, _lines(image, False), axes=call.axes, algorithm="unfold")


def fold(call: Fold[TensorBox]) -> TensorBox:
    taps, rank = Operand(call.taps), len(call.size)
    size, lines = [*taps.size[:2], *call.size], _lines(taps, call.channels_last or _is_interleaved(taps, False))
    interleaved, example = lines is not Lines.PLANAR, value(Fold.read(current_node()).taps)
    windows_first = call.kernel[-1] > 1 and 0 < estimate(example.stride(rank + 1)) < estimate(example.stride(-1))
    windows = call.replace(size=[*map(hint, call.size)], windows=[*example.shape[-rank:]])
    is_slow = claims.folds_slowly_by_lines(windows, hint(size[1]) if interleaved else 1)
    count = hint(size[0] if interleaved else size[0] * size[1])
    if schedule.folding(is_slow, windows_first and not interleaved, count >= thread_count()) is Folding.LINES:
        return _kernel("windows", "fold", taps, size, lines, axes=call.axes, algorithm="fold")
    loops = planes.arguments(call.axes, size[1], interleaved, windows_first)
    return _kernel("fold_planes", "fold", taps, size, lines, BY_PLANES, **loops)


def unpool(call: Unpool[TensorBox]) -> TensorBox:
    values = Operand(call.values)
    size, interleaved = [*values.size[:2], *call.size], call.channels_last and hint(values.size[1]) > 1
    is_cached = hint(sympy.prod(size[1 if interleaved else 2 :])) <= schedule.LARGEST_CACHED_PLANE
    arguments: Any = {"index": Operand(call.index), "fuses_epilogue": is_cached}
    return _kernel("unpool", "max unpooling", values, size, _lines(values, interleaved), BY_PLANES, **arguments)


def max_pool(call: MaxPool[TensorBox] | AdaptiveMaxPool[TensorBox]) -> Sequence[TensorBox | None]:
    start_cost = 1
    if isinstance(call, AdaptiveMaxPool):
        call = _as_one_line(call)
        is_a_sequence = all(length == 1 for length in call.image.get_size()[2:-1]) and call.windows[-1] != 1
        start_cost = ADAPTIVE_START_COST if is_a_sequence else 1
        if column := _as_one_column(call):
            size = [*call.image.get_size()[:2], *call.windows]
            return [each and inductor.lower(torch.ops.aten.view.default, each, size) for each in _max_pool(column)]
    if short_lines.takes_pixels(call.image, call.windows[-1], start_cost):
        return short_lines.in_pixels(
            "window", call.image, lambda image: _max_pool(call.replace(image=image, channels_last=True))
        )
    return _max_pool(call)


def _as_one_column(call: AdaptiveMaxPool[TensorBox]) -> AdaptiveMaxPool[TensorBox] | None:
    """Of a sequence of wide pixels. The kernel goes down its lines in vectors, and would hold one line whole."""
    image = Operand(call.image)
    is_a_sequence = all(length == 1 for length in (*image.size[2:-1], *call.windows[:-1])) and len(call.windows) > 1
    if not is_a_sequence or hint(image.size[1]) < WIDE_ROW or not image.is_dense_along(1):
        return None
    turned = inductor.lower(torch.ops.aten.view.default, call.image, [*image.size[:-2], image.size[-1], 1])
    return call.replace(image=turned, windows=[*call.windows[:-2], call.windows[-1], 1])


def _as_one_line(call: AdaptiveMaxPool[TensorBox]) -> AdaptiveMaxPool[TensorBox]:
    """One long line fills the vectors, if there is one window and each line goes on where the one before ends."""
    image, rank = Operand(call.image), len(call.windows)
    if any(count != 1 for count in call.windows) or hint(image.size[-1]) >= claims.LONG_LINE:
        return call
    dims = [dim for dim in range(2, rank + 2) if image.size[dim] != 1]
    if not all(itertools.starmap(image.is_flat, itertools.pairwise(dims))):
        if not (short_lines.has_gaps(image) and short_lines.takes_pixels(call.image, 1)):
            return call
        call = call.replace(image=lower_stored(Stored(call.image)))  # taking pixels would begin with this copy too
    size = [*image.size[:2], *[1] * (rank - 1), sympy.prod(image.size[2:])]
    return call.replace(image=inductor.lower(torch.ops.aten.view.default, call.image, size))


def _max_pool(call: MaxPool[TensorBox] | AdaptiveMaxPool[TensorBox]) -> tuple[TensorBox, TensorBox | None]:
    image = Operand(call.image)
    size = [*image.size[:2], *call.windows]
    has_wide_pixels = hint(size[1]) >= WIDE_ROW and image.is_dense_along(1)  # its smaller result can be transposed
    lines = _lines(image, has_wide_pixels or _is_interleaved(image, call.channels_last), isinstance(call, MaxPool))
    arguments: dict[str, Any]
    if isinstance(call, MaxPool):
        name, arguments = "windows", {"axes": call.axes, "algorithm": "max_pool"}
    else:
        name, arguments = "adaptive", {"axes": [*zip(image.size[2:], call.windows)]}
    if not any(user.args[1:] == (1,) and user.users for user in current_node().users):
        return _kernel(name, "max pooling", image, size, lines, index=None, **arguments), None
    return _with_positions(name, image, size, lines, **arguments)


def scan(call: ScannedMaxPool[TensorBox]) -> Sequence[TensorBox]:
    is_reread = call.overlap > 1 and call.image.get_dtype() != torch.float64
    if is_reread and short_lines.takes_pixels(call.image, call.windows[-1]):
        return short_lines.in_pixels("window", call.image, lambda image: _scan(call.replace(image=image)))
    return _scan(call)


def _scan(call: ScannedMaxPool[TensorBox]) -> tuple[TensorBox, TensorBox]:
    image = Operand(call.image)
    size = [*image.size[:2], *call.windows]
    has_vectors = hint(size[1]) >= WIDE_ROW and image.is_dense_along(1) and image.dtype != torch.float64
    lines = Lines.PIXELS if has_vectors else _lines(image, _is_interleaved(image, call.channels_last))
    return _with_positions("scan", image, size, lines, "a window at a time", axes=call.axes)


def _with_positions(
    name: str, image: Operand, size: Index, lines: Lines, how: str = "", **arguments: Any
) -> tuple[TensorBox, TensorBox]:
    layout, order = in_memory_order(dense_layout(image.device, torch.int32, size, lines is not Lines.PLANAR))
    index = inductor.empty(image.device, torch.int32, layout.size)
    arguments |= {"index": index, "writes": [index], "fuses_epilogue": False}
    values = _kernel(name, "max pooling", image, size, lines, how, **arguments)
    return values, inductor.lower(torch.ops.aten.permute.default, index, [*map(order.index, range(len(size)))])
