"""Lowers padding and windows: to C++ kernels that work a line at a time, and on a GPU to Inductor's own loops."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import sympy
import torch

from .. import decisions
from ..codegen import inductor
from ..codegen.cpp import cpp_kernel
from ..codegen.devices import compute_dtype, uses_triton
from ..codegen.inductor import FloorDiv, Index, TensorBox, current_node, hint, ops
from ..codegen.kernel import dense_layout, in_memory_order
from ..codegen.operand import Operand
from ..codegen.primitives import lowers
from .ops import AdaptiveMaxPool, Axis, Fold, MaxPool, Pad, Unfold

# A pixel with more candidate taps than this sums them in a loop.
MOST_UNROLLED_TAPS = 32
# From this many interleaved channels, max pooling fills its vectors from one pixel.
WIDE_PIXEL = 16


def _is_interleaved(source: Operand, promised: bool) -> bool:
    """Inductor may have laid the source out differently from eager. Only a graph's outputs must match."""
    is_returned = any(user.op == "output" for user in current_node().users)
    return hint(source.size[1]) > 1 and (promised if is_returned else source.is_dense_along(1))


def _kernel(name: str, what: str, source: Operand, size: Index, interleaved: bool, **arguments: Any) -> TensorBox:
    decisions.applied("window", f"C++ {what}, a line at a time", current_node())
    layout = dense_layout(source.device, source.dtype, size, interleaved)
    inner = source.size[1] if interleaved else sympy.S.One
    arguments |= {"source": source, "interleaved": interleaved, "inner": inner, "dtype": compute_dtype(source.dtype)}
    return cpp_kernel(f"window/cpu/{name}.cpp.jinja", layout, **arguments)


@lowers(Pad)
def _pad(pad: Pad[TensorBox]) -> TensorBox:
    image = Operand(pad.image)
    size = pad.size(image.size)
    axes = [[*map(sympy.sympify, axis)] for axis in zip((size if pad.transposed else image.size)[2:], *pad.args[1:3])]
    what, interleaved = f"{pad.mode} padding{' transposed' * pad.transposed}", _is_interleaved(image, pad.channels_last)
    return _kernel("pad", what, image, size, interleaved, axes=axes, mode=pad.mode, transposed=pad.transposed)


@lowers(Unfold)
def _unfold(call: Unfold[TensorBox]) -> TensorBox:
    image = Operand(call.image)
    size = [*image.size[:2], *call.kernel, *call.windows]
    return _kernel("windows", "unfold", image, size, False, axes=call.axes, algorithm="unfold")


@lowers(MaxPool)
@lowers(AdaptiveMaxPool)
def _max_pool(call: MaxPool[TensorBox] | AdaptiveMaxPool[TensorBox]) -> tuple[TensorBox, TensorBox | None]:
    image = Operand(call.image)
    size, interleaved = [*image.size[:2], *call.windows], _is_interleaved(image, call.channels_last)
    if isinstance(call, MaxPool):
        by_pixel = interleaved and hint(size[1]) >= WIDE_PIXEL
        pool = functools.partial(_kernel, "windows", axes=call.axes, algorithm="max_pool", by_pixel=by_pixel)
    else:
        pool = functools.partial(_kernel, "adaptive", axes=[*zip(image.size[2:], call.windows)])
    if not any(user.args[1:] == (1,) and user.users for user in current_node().users):
        return pool("max pooling", image, size, interleaved, index=None), None
    layout, order = in_memory_order(dense_layout(image.device, torch.int32, size, interleaved))
    index = inductor.empty(image.device, torch.int32, layout.size)
    values = pool("max pooling", image, size, interleaved, index=index, writes=[index], fuses_epilogue=False)
    return values, inductor.lower(torch.ops.aten.permute.default, index, [*map(order.index, range(len(size)))])


@lowers(Fold)
def _fold(call: Fold[TensorBox]) -> TensorBox:
    taps = Operand(call.taps)
    size = [*taps.size[:2], *call.size]
    if uses_triton(taps.device):
        decisions.applied("window", "Triton gather of the taps on each pixel", current_node())
        return _gathered(taps, call.axes, size)
    interleaved = hint(size[1]) > 1 and (call.channels_last or _is_interleaved(taps, False))
    return _kernel("windows", "fold", taps, size, interleaved, axes=call.axes, algorithm="fold")


def _candidate(axis: Axis, pixel: Any, number: Any) -> tuple[Any, Any, Any]:
    """One of the taps that may lie on a pixel, its window, and whether it does."""
    at, integer = pixel + axis.padding, lambda expr: ops.index_expr(sympy.sympify(expr), torch.int32)
    if axis.dilation == 1:
        tap, window = at % axis.stride + number * axis.stride, FloorDiv(at, axis.stride) - number
        is_tap = ops.lt(integer(tap), integer(axis.kernel))
    else:
        spare = axis.kernel * axis.dilation  # windows, so that nothing negative is divided
        reach = at - number * axis.dilation + spare * axis.stride
        tap, window = number, FloorDiv(reach, axis.stride) - spare
        is_tap = ops.eq(integer(reach % axis.stride), integer(0))
    return tap, window, is_tap & ops.ge(integer(window), integer(0)) & ops.lt(integer(window), integer(axis.windows))


def _gathered(source: Operand, axes: Sequence[Axis], size: Index) -> TensorBox:
    counts = [-(-axis.kernel // axis.stride) if axis.dilation == 1 else axis.kernel for axis in axes]
    dtype = compute_dtype(source.dtype)

    def term(index: Index, numbers: Index) -> Any:
        taps, windows, masks = zip(*map(_candidate, axes, index[2:], numbers))
        load = lambda: ops.to_dtype(source.load([*index[:2], *map(sympy.sympify, taps), *windows]), dtype, source.dtype)
        return ops.masked(functools.reduce(ops.and_, masks), load, 0.0)

    if math.prod(counts) > MOST_UNROLLED_TAPS:
        return inductor.cast(inductor.summed(source.device, dtype, size, counts, term), source.dtype)
    total = lambda index: functools.reduce(ops.add, (term(index, n) for n in itertools.product(*map(range, counts))))
    return inductor.cast(inductor.pointwise(source.device, dtype, size, total), source.dtype)
