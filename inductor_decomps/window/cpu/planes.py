"""Lays out the loops of a `Fold` that adds each tap to its pixel in a padded plane. See planes.h."""

from typing import Any, NamedTuple

import sympy

from ...codegen.inductor import FloorDiv, Index, Max, hint, static
from ...codegen.kernel import Variables
from ...codegen.loops import COUNTERS, SHORTEST_VECTOR_LOOP
from ..ops import Axis

v = Variables()


class Loops(NamedTuple):
    at: Index  # the index into the taps, or into the result
    ranges: Index
    strides: Index  # in the plane


def _loops(order: list[int], sizes: Index, strides: Index, interleaved: bool) -> Loops:
    """Over the dimensions of a tensor in `order`, outermost first. `sizes` and `strides` begin at its channels."""
    counters = [COUNTERS[order.index(dim)] for dim in range(len(order))]
    index = [v.batch, counters[0] if interleaved else v.channel, *counters[1:]]
    return Loops(index, [sizes[dim] for dim in order], [strides[dim] for dim in order])


def _reach(axis: Axis) -> Any:
    """The length of the padded plane. Max pooling's `ceil_mode` lets the last window overhang even the padding."""
    last = (axis.windows - 1) * axis.stride + axis.span
    fits = static(axis.windows - FloorDiv(sympy.sympify(axis.size) + 2 * axis.padding - axis.span, axis.stride)) == 1
    return axis.size + 2 * axis.padding if fits else Max(last, axis.padding + axis.size)


def arguments(axes: list[Axis], channels: Any, interleaved: bool, windows_first: bool) -> dict[str, Any]:
    """Those of fold_planes.cpp.jinja. The loops go over the kernel and then the windows, unless `windows_first`."""
    rank, inner = len(axes), channels if interleaved else sympy.S.One
    reaches = [_reach(axis) for axis in axes]
    pitches = [sympy.prod(reaches[dim + 1 :]) * inner for dim in range(rank)]
    kernel, windows = [*range(1, rank + 1)], [*range(rank + 1, 2 * rank + 1)]
    sizes = [inner, *(axis.kernel for axis in axes), *(axis.windows for axis in axes)]
    steps = [*(axis.dilation for axis in axes), *(axis.stride for axis in axes)]
    strides = [1, *(step * pitch for step, pitch in zip(steps, pitches * 2))]
    # A short loop of unknown length costs more to start than to run, so the longer axis goes inside it.
    is_narrow = not interleaved and static(axes[-1].windows) is None and hint(axes[-1].windows) < SHORTEST_VECTOR_LOOP
    by_length = sorted(windows, key=lambda dim: hint(sizes[dim])) if is_narrow else windows
    order = [*windows, *kernel, 0] if windows_first else [*kernel, *by_length, 0]
    return {
        "elements": sympy.prod(reaches) * inner,
        "is_unpadded": all(static(reach - axis.size) == 0 for reach, axis in zip(reaches, axes)),
        "margin": sum(axis.padding * pitch for axis, pitch in zip(axes, pitches)),
        "terms": _loops(order, sizes, strides, interleaved),
        "pixels": _loops([*kernel, 0], [inner, *(axis.size for axis in axes)], [1, *pitches], interleaved),
    }
