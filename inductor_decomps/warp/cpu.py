"""Schedules of the C++ warp kernels. Each function returns its result, and its strategy in words."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch._inductor import ir
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import CeilDiv, FloorDiv, Max

from ..codegen.cpp import cpp_kernel
from ..codegen.kernel import dense_layout, hint, static
from ..codegen.operand import Operand, Strided
from .warp import DEEP_CHANNELS, Warp

Result = tuple[ir.TensorBox, str]

# A tile's coordinates and windows stay in the first-level cache.
TILE_POINTS = 512
# With many planes the windows are reused more, and a taller tile reuses more of each plane's rows.
TILE_POINTS_FOR_MANY_PLANES = 2048
# With channels across the lanes, a tile's gradient has about this many elements.
TILE_ELEMENTS = 8192
# Planes sampled in one sweep over a tile: more output streams than this evict each other.
PLANES_AT_ONCE = 4
# With channels across the lanes, a sweep takes a cache line of each pixel.
PIXEL_CHANNELS_AT_ONCE = 16
# Pixels that lie apart, as one attention head's do, map to few cache sets. This many reads of each repay a dense copy.
READS_THAT_REPAY_A_COPY = 12
# Lines of up to this many points end before the hardware's prefetcher has noticed them.
LONGEST_SHORT_LINE = 16


def _tile(warp: Warp, points: int) -> dict[str, Any]:
    """Tiles are whole lines, or part of one line, so each is a contiguous run of points."""
    *outer, height, width = warp.points
    if static(width) is None:
        columns, lines = sympy.Min(width, points), Max(1, FloorDiv(points, Max(width, 1)))
    else:
        columns = sympy.Integer(min(width, points))
        lines = max(1, points // columns)
        lines = min(lines, static(height) or lines)
    count = sympy.prod(outer) * CeilDiv(height, lines) * CeilDiv(width, points)
    return {"tile_points": points, "tile_lines": lines, "tile_columns": columns, "tile_count": count}


def _deep_tile(warp: Warp) -> int:
    return min(max(TILE_ELEMENTS // hint(warp.channels), 64), TILE_POINTS)


def _reading(warp: Warp, image: Strided) -> dict[str, Any]:
    """How the image's taps are loaded."""
    channels = static(warp.channels)
    if warp.is_deep(image):
        return {"order": "channels across the lanes", "deep": True, "interleaved": 1, "in_runs": "false"}
    packed = channels and channels < DEEP_CHANNELS and image.is_unit_stride(1) and image.strides[-1] == channels
    in_runs = "false"
    if packed or image.is_unit_stride(-1):
        in_runs = "true" if V.graph.sizevars.statically_known_geq(warp.size[-1], warp.taps) else "unknown"
    order = "interleaved channels" if packed else "points across the lanes"
    return {"order": order, "deep": False, "interleaved": channels if packed else 1, "in_runs": in_runs}


def _points_per_tile(warp: Warp, deep: bool) -> int:
    if deep:
        return _deep_tile(warp)
    return TILE_POINTS_FOR_MANY_PLANES if hint(warp.channels) > 2 * PLANES_AT_ONCE else TILE_POINTS


def _kernel(name: str, warp: Warp, layout: ir.Layout, **arguments: Any) -> ir.TensorBox:
    # Eager's vectorised 2-D kernel fuses the multiply-add that makes a pixel coordinate, and its 3-D kernel does not.
    arguments |= {"fused": warp.rank == 2, "has_short_lines": hint(warp.points[-1]) <= LONGEST_SHORT_LINE}
    return cpp_kernel(f"warp/kernels/{name}.cpp.jinja", layout, **warp.arguments(), **arguments)


def sample(warp: Warp, image: Strided, dtype: torch.dtype) -> Result:
    reading = _reading(warp, image)
    layout = dense_layout(warp.device, dtype, [warp.batch, warp.channels, *warp.points])
    tile = _tile(warp, _points_per_tile(warp, False))
    block = PIXEL_CHANNELS_AT_ONCE if reading["deep"] else max(reading["interleaved"], PLANES_AT_ONCE)
    result = _kernel("sample", warp, layout, image=image, block=block, **reading, **tile)
    return result, f"C++ sampling, {reading['order']}"


def sample_sum(warp: Warp, image: Strided, weight: Operand) -> Result:
    layout = dense_layout(warp.device, warp.dtype, [warp.batch, warp.channels, *warp.points[:-1], 1], True)
    result = _kernel("sample_sum", warp, layout, image=image, weight=weight, **_tile(warp, _deep_tile(warp)))
    return result, "C++ weighted sum of samples, channels across the lanes"


def dots(warp: Warp, image: Strided, other: Operand, slopes: bool, centres: Sequence[Operand] = ()) -> Result:
    reading = _reading(warp, image)
    tile = _tile(warp, _points_per_tile(warp, reading["deep"]))
    size = [tile["tile_count"], warp.rank, warp.rank + 1] if centres else [warp.rank if slopes else 1, *warp.points]
    layout = dense_layout(warp.device, warp.dtype, [warp.batch, *size])
    block = max(reading["interleaved"], PLANES_AT_ONCE)
    arguments = {"image": image, "other": other, "slopes": slopes, "centres": centres, "block": block}
    result = _kernel("dots", warp, layout, **arguments, **reading, **tile)
    what = "theta's gradient" if centres else "grid gradient" if slopes else "sum of samples over channels"
    return result, f"C++ {what}, {reading['order']}"


def transposed(warp: Warp, grad: Operand, deep: bool, dtype: torch.dtype) -> Result:
    layout = dense_layout(warp.device, dtype, [warp.batch, warp.channels, *warp.size], deep)
    tile = _tile(warp, _points_per_tile(warp, deep))
    arguments = {
        "grad": grad,
        "deep": deep,
        "strides": layout.stride,
        "block": min(hint(warp.channels), PLANES_AT_ONCE),
    }
    result = _kernel("transposed", warp, layout, fuses_epilogue=False, **arguments, **tile)
    return result, "C++ image gradient, each thread owning its part"
