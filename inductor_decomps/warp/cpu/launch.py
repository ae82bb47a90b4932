"""Binds operands to the C++ warp kernels. Each function returns its result, and its strategy in words."""

import dataclasses
import math
from typing import Any

import sympy
import torch

from ...codegen.cpp import cpp_kernel
from ...codegen.devices import thread_count
from ...codegen.inductor import CeilDiv, FloorDiv, Layout, Max, Min, TensorBox, hint, known, lower, pointwise, static
from ...codegen.kernel import dense_layout
from ...codegen.operand import Operand, Strided
from ..operands import Sampling
from .schedule import CHANNELS_IN_A_VECTOR, ChannelLanes, PointLanes, pooling_schedule, schedule, sums_channels_last

Result = tuple[TensorBox, str]

# Lines of up to this many points end before the hardware's prefetcher has noticed them.
LONGEST_SHORT_LINE = 16


def _tiling(warp: Sampling, plan: PointLanes | ChannelLanes, sums_lines: bool = False) -> dict[str, Any]:
    """Tiles are whole lines, or part of one line. Axes of one point count as the outermost, wherever they are."""
    axes = sorted(range(warp.rank), key=lambda a: warp.points[a] != 1 or (sums_lines and a == warp.rank - 1))
    extents = [sympy.S.One, *(warp.points[a] for a in axes)][-3:]
    facts: dict[str, Any] = {
        "channel_lanes": isinstance(plan, ChannelLanes),
        "may_be_wide": isinstance(plan, PointLanes) and plan.is_wide and warp.dtype == torch.float32,
        "has_short_lines": hint(extents[2]) <= LONGEST_SHORT_LINE,
    }
    in_order = lambda tiled: [tiled[axes.index(axis) - warp.rank] for axis in range(warp.rank)]
    facts |= {"axes": axes, "in_order": in_order}
    return {"extents": extents, "tile_points": plan.tile_points, "block": plan.block, **facts}


def _reading(warp: Sampling, tensor: TensorBox, keeps_channels: bool, sums_lines: bool = False) -> dict[str, Any]:
    """The template's arguments for a kernel that reads the image."""
    image = Strided.find(tensor, may_be_flipped=True)
    is_last = sums_lines or (image.is_unit_stride(1) if image else Operand(tensor).is_dense_along(1))
    plan = schedule(warp.shape(is_last, image), keeps_channels, thread_count())
    if isinstance(plan, ChannelLanes) and plan.gathers_few and image:
        # The copy is empty on a call whose points would not repay it.
        taps, pixels = math.prod(warp.points) * warp.taps**warp.rank, math.prod(warp.size)
        repays = Min(1, FloorDiv(taps, Max(pixels, 1)))
        size = [warp.batch * repays, warp.channels, *warp.size]
        copy = Strided.copy_of(pointwise(warp.device, image.stored_dtype, size, image.load), channels_last=True)
        found = {"image": dataclasses.replace(copy, scalings=image.scalings), "planes": image, "repays": repays}
        return _tiling(warp, plan, sums_lines) | found | {"order": "channels across the lanes"}
    if isinstance(plan, ChannelLanes):
        in_place = image is not None and image.is_unit_stride(1) and not plan.copies
        image = image if in_place else Strided.copy_of(tensor, channels_last=True)
        return _tiling(warp, plan, sums_lines) | {"image": image, "order": "channels across the lanes"}
    image, channels = image or _stored(tensor, is_last), static(warp.channels) or CHANNELS_IN_A_VECTOR
    found = _tiling(warp, plan) | {"image": image}
    if channels < CHANNELS_IN_A_VECTOR and image.is_unit_stride(1) and image.strides[-1] == channels:
        found |= {"interleaved": channels, "block": channels, "in_runs": _has_runs(image, channels)}
        return found | {"order": "interleaved channels"}
    return found | {"order": "points across the lanes", "in_runs": _has_runs(image, 1)}


def _stored(tensor: TensorBox, channels_last: bool) -> Strided:
    """A copy of a computed image. One that is transposed stays so, since the kernel takes any strides."""
    *outer, lines, columns = range(len(tensor.get_size()))
    if channels_last or not Operand(tensor).is_dense_along(lines):
        return Strided.copy_of(tensor, channels_last)
    order = [*outer, columns, lines]
    copy = Strided.copy_of(lower(torch.ops.aten.permute.default, tensor, order), False)
    return dataclasses.replace(copy, size=[copy.size[d] for d in order], strides=[copy.strides[d] for d in order])


def _has_runs(image: Strided, pixel: int) -> bool:
    """Whether a row's pixels are adjacent. Small numbers are read with up to two pixels more, towards the next row."""
    reads_more = image.stored_dtype.itemsize < 4
    return image.strides[-1] == pixel and (not reads_more or known(sympy.Ge(image.strides[-2], 2 * pixel)))


def _kernel(name: str, warp: Sampling, layout: Layout, **arguments: Any) -> TensorBox:
    arguments = {"interleaved": 1, "in_runs": False, **vars(warp), **arguments}
    return cpp_kernel(f"warp/cpu/{name}.cpp.jinja", layout, **arguments)


def sample(warp: Sampling, image: TensorBox, dtype: torch.dtype, channels_last: bool = False) -> Result:
    reading = _reading(warp, image, keeps_channels=channels_last)
    # Whole pixels can be written if one sweep has all their channels.
    by_pixel = channels_last and (reading["channel_lanes"] or static(warp.channels) == reading["block"])
    layout = dense_layout(warp.device, dtype, [warp.batch, warp.channels, *warp.points], by_pixel)
    result = _kernel("sample", warp, layout, by_pixel=by_pixel, **reading)
    return result, f"C++ sampling, {reading['order']}{', written channels last' * by_pixel}"


def sample_sum(warp: Sampling, image: TensorBox, weight: Operand) -> Result:
    layout = dense_layout(warp.device, warp.dtype, [warp.batch, warp.channels, *warp.points[:-1], 1], True)
    reading = _reading(warp, image, keeps_channels=True, sums_lines=True)
    result = _kernel("sample_sum", warp, layout, weight=weight, **reading)
    return result, f"C++ weighted sum of samples, {reading['order']}"


def dots(warp: Sampling, image: TensorBox, weight: Operand, rows: int, centres: list[Operand]) -> Result:
    reading, size = _reading(warp, image, keeps_channels=True), [rows, *warp.points]
    if centres:  # as `Shape::tiles` counts them
        (depth, height, width), points = reading["extents"], reading["tile_points"]
        lines = Max(1, FloorDiv(points, Max(width, 1)))
        size = [depth * CeilDiv(height, lines) * CeilDiv(width, points), warp.rank, warp.rank + 1]
    layout = dense_layout(warp.device, warp.dtype, [warp.batch, *size])
    result = _kernel("dots", warp, layout, weight=weight, rows=rows, centres=centres, **reading)
    return result, f"C++ {{}}, {reading['order']}"


def transposed(warp: Sampling, grad: Operand, channels_last: bool, dtype: torch.dtype) -> Result:
    """Threads share out the image and not the tiles, whose size sets the order of the sums."""
    channels_last = channels_last or sums_channels_last(warp.shape(False))
    tiling = _tiling(warp, schedule(warp.shape(channels_last), keeps_channels=True, threads=1))
    layout = dense_layout(warp.device, dtype, [warp.batch, warp.channels, *warp.size], tiling["channel_lanes"])
    result = _kernel("transposed", warp, layout, fuses_epilogue=False, grad=grad, strides=layout.stride, **tiling)
    return result, "C++ image gradient, each thread owning its part"


def _boxes(given: dict[str, Any], size: list[Any], **operand: Any) -> TensorBox:
    layout = dense_layout(given["boxes"].device, given["dtype"], size)
    given = given | vars(pooling_schedule(hint(size[1]))) | operand
    return cpp_kernel("warp/cpu/boxes.cpp.jinja", layout, fuses_epilogue=False, raises_index_error=True, **given)


def pool(given: dict[str, Any], image: Strided) -> Result:
    result = _boxes(given, [given["boxes"].size[0], image.size[1], *given["bins"]], image=image)
    return result, "C++ RoI pooling, channels across the lanes"


def pool_transposed(given: dict[str, Any], grad: Operand) -> Result:
    return _boxes(given, given["size"], grad=grad), "C++ RoI pooling's gradient, each thread owning its part"
