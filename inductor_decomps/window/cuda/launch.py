"""`Fold` as a gather, which needs no atomics."""

import functools
import itertools
import math
from typing import Any

import sympy
import torch

from ... import decisions
from ...codegen import inductor
from ...codegen.devices import compute_dtype
from ...codegen.inductor import FloorDiv, Index, TensorBox, current_node, ops
from ...codegen.operand import Operand
from ..ops import Axis, Fold
from . import schedule
from .schedule import Taps


def _integer(expr: Any) -> Any:
    return ops.index_expr(sympy.sympify(expr), torch.int32)


def _candidate(axis: Axis, pixel: Any, number: Any) -> tuple[Any, Any, Any]:
    """One of the taps that may lie on a pixel, its window, and whether it does."""
    at = pixel + axis.padding
    if axis.dilation == 1:
        tap, window = at % axis.stride + number * axis.stride, FloorDiv(at, axis.stride) - number
        is_tap = ops.lt(_integer(tap), _integer(axis.kernel))
    else:
        spare = axis.kernel * axis.dilation  # windows, so that nothing negative is divided
        reach = at - number * axis.dilation + spare * axis.stride
        tap, window = number, FloorDiv(reach, axis.stride) - spare
        is_tap = ops.eq(_integer(reach % axis.stride), _integer(0))
    is_window = ops.ge(_integer(window), _integer(0)) & ops.lt(_integer(window), _integer(axis.windows))
    return tap, window, is_tap & is_window


def fold(call: Fold[TensorBox]) -> TensorBox:
    decisions.applied("window", "Triton gather of the taps on each pixel", current_node())
    source, axes = Operand(call.taps), call.axes
    size, dtype = [*source.size[:2], *call.size], compute_dtype(source.dtype)
    counts = [-(-axis.kernel // axis.stride) if axis.dilation == 1 else axis.kernel for axis in axes]

    def term(index: Index, numbers: Index) -> Any:
        taps, windows, masks = zip(*map(_candidate, axes, index[2:], numbers))

        def load() -> Any:
            return ops.to_dtype(source.load([*index[:2], *map(sympy.sympify, taps), *windows]), dtype, source.dtype)

        return ops.masked(functools.reduce(ops.and_, masks), load, 0.0)

    def total(index: Index) -> Any:
        return functools.reduce(ops.add, (term(index, numbers) for numbers in itertools.product(*map(range, counts))))

    if schedule.taps(math.prod(counts)) is Taps.LOOPED:
        return inductor.cast(inductor.summed(source.device, dtype, size, counts, term), source.dtype)
    return inductor.cast(inductor.pointwise(source.device, dtype, size, total), source.dtype)
