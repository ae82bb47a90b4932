"""Schedules of the Triton warp kernels. Each function returns its result, and its strategy in words."""

import itertools
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch._inductor import ir, lowering
from torch._inductor.runtime.runtime_utils import next_power_of_2
from torch.utils._sympy.functions import CeilDiv

from ..codegen.kernel import dense_layout, hint
from ..codegen.operand import Operand, Strided
from ..codegen.triton import triton_kernel
from .warp import Warp

Result = tuple[ir.TensorBox, str]

WARPS = 4
# A warp's 32 threads read one line's neighbours; the tile's other lines share their source rows.
TILE_WIDTH = 32
# Points in a tile, by the taps that each one keeps in registers.
TILE_POINTS_FOR_FEW_TAPS, TILE_POINTS_FOR_MANY_TAPS = 256, 128
# With channels across the threads: the points in a tile, and the most channels.
DEEP_TILE_POINTS, DEEP_TILE_CHANNELS = 32, 64
# One program takes planes until it has unrolled this many loads, so that locating a point is shared.
UNROLLED_LOADS, MOST_PLANES = 64, 8


def _tile(warp: Warp, deep: bool, whole_lines: bool = False) -> dict[str, Any]:
    corners = list(itertools.product(range(warp.taps), repeat=warp.rank))
    *outer, height, width = warp.points
    if deep:
        points = DEEP_TILE_POINTS
        lanes, steps = min(next_power_of_2(hint(warp.channels)), DEEP_TILE_CHANNELS // (1 + (len(corners) > 4))), 1
    else:
        points = TILE_POINTS_FOR_FEW_TAPS if len(corners) <= 4 else TILE_POINTS_FOR_MANY_TAPS
        lanes, steps = 1, max(1, min(hint(warp.channels), MOST_PLANES, UNROLLED_LOADS // len(corners)))
    columns = 1 if whole_lines else min(next_power_of_2(hint(width)), TILE_WIDTH)
    if hint(height) * columns < points and not whole_lines:
        columns = points // next_power_of_2(hint(height))
    across, down = sympy.S.One if whole_lines else CeilDiv(width, columns), CeilDiv(height, points // columns)
    return {
        "corners": corners,
        "tile_points": points,
        "tile_columns": columns,
        "across": across,
        "down": down,
        "tiles": sympy.prod(outer) * down * across,
        "lanes": lanes,
        "steps": steps,
        "groups": CeilDiv(warp.channels, lanes * steps),
    }


def _kernel(name: str, warp: Warp, layout: ir.Layout, tile: dict[str, Any], **arguments: Any) -> ir.TensorBox:
    programs = warp.batch * tile["tiles"] * tile["groups"]
    template = f"warp/kernels/{name}.py.jinja"
    return triton_kernel(
        template,
        layout,
        programs=programs,
        warps=WARPS,
        accumulator=warp.dtype,
        **warp.arguments(),
        **tile,
        **arguments,
    )


def _order(deep: bool) -> str:
    return "channels across the threads" if deep else "points across the threads"


def sample(warp: Warp, image: Strided, dtype: torch.dtype) -> Result:
    layout, deep = dense_layout(warp.device, dtype, [warp.batch, warp.channels, *warp.points]), warp.is_deep(image)
    result = _kernel("sample", warp, layout, _tile(warp, deep), image=image, tunable=True)
    return result, f"Triton sampling, {_order(deep)}"


def sample_sum(warp: Warp, image: Strided, weight: Operand) -> Result:
    layout = dense_layout(warp.device, warp.dtype, [warp.batch, warp.channels, *warp.points[:-1], 1], True)
    tile = _tile(warp, True, whole_lines=True)
    result = _kernel("sample_sum", warp, layout, tile, image=image, weight=weight, tunable=True)
    return result, f"Triton weighted sum of samples, {_order(True)}"


def dots(warp: Warp, image: Strided, other: Operand, slopes: bool, centres: Sequence[Operand] = ()) -> Result:
    deep = warp.is_deep(image)
    tile = _tile(warp, deep) | {"groups": sympy.S.One}  # one program sums all the channels
    size = [tile["tiles"], warp.rank, warp.rank + 1] if centres else [warp.rank if slopes else 1, *warp.points]
    layout = dense_layout(warp.device, warp.dtype, [warp.batch, *size])
    result = _kernel("dots", warp, layout, tile, image=image, other=other, slopes=slopes, centres=centres)
    what = "theta's gradient" if centres else "grid gradient" if slopes else "sum of samples over channels"
    return result, f"Triton {what}, {_order(deep)}"


def transposed(warp: Warp, grad: Operand, deep: bool, dtype: torch.dtype) -> Result:
    layout = dense_layout(warp.device, dtype, [warp.batch, warp.channels, *warp.size], deep)
    sums = lowering.lowerings[torch.ops.aten.full.default](layout.size, 0, dtype=dtype, device=warp.device)
    sums.realize()
    sums.data.data.layout = layout
    fixed_point = dtype == torch.int64
    arguments = {"grad": grad, "sums": sums, "strides": layout.stride, "fixed_point": fixed_point}
    nothing = dense_layout(warp.device, dtype, [1])
    _kernel("transposed", warp, nothing, _tile(warp, deep), writes=[sums], fuses_epilogue=False, **arguments)
    return sums, f"Triton image gradient, {'fixed-point ' * fixed_point}atomic sums, {_order(deep)}"
