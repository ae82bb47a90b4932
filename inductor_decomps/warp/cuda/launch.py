"""Binds operands to the Triton warp kernels. Each function returns its result, and its strategy in words."""

import itertools
from typing import Any

import sympy
import torch

from ...codegen.inductor import CeilDiv, Layout, TensorBox, hint, lower, real_call_flag, stored
from ...codegen.kernel import dense_layout
from ...codegen.operand import Operand, Strided
from ...codegen.triton import triton_kernel
from ..operands import Sampling
from .schedule import WARPS, ChannelThreads, PointThreads, pooling_schedule, schedule

Result = tuple[TensorBox, str]


def _tiling(warp: Sampling, plan: PointThreads | ChannelThreads, run: list[Any]) -> dict[str, Any]:
    """Unless tiles are rectangles, they are runs over the sizes `run`: the points', perhaps after the batch's."""
    found: dict[str, Any] = {name: getattr(plan, name) for name in ("tile_points", "tile_columns", "lanes", "steps")}
    found |= {"groups": CeilDiv(warp.channels, plan.lanes * plan.steps), "items": warp.batch, "run": []}
    found["order"] = f"{'channels' if isinstance(plan, ChannelThreads) else 'points'} across the threads"
    if not plan.tile_columns:
        items = warp.batch if len(run) == warp.rank else 1
        return found | {"run": run, "tiles": CeilDiv(sympy.prod(run), plan.tile_points), "items": items}
    *outer, height, width = warp.points
    across, down = CeilDiv(width, plan.tile_columns), CeilDiv(height, plan.tile_points // plan.tile_columns)
    return found | {"across": across, "down": down, "tiles": sympy.prod(outer) * down * across}


def _kernel(name: str, warp: Sampling, layout: Layout, tiling: dict[str, Any], **arguments: Any) -> TensorBox:
    launch = {"programs": tiling["items"] * tiling["tiles"] * tiling["groups"], "warps": WARPS}
    arguments |= vars(warp) | tiling | {"corners": list(itertools.product(range(warp.taps), repeat=warp.rank))}
    return triton_kernel(f"warp/cuda/{name}.py.jinja", layout, accumulator=warp.dtype, **launch, **arguments)


def _zeros(layout: Layout) -> TensorBox:
    return stored(lower(torch.ops.aten.full.default, layout.size, 0, dtype=layout.dtype, device=layout.device), layout)


def sample(warp: Sampling, tensor: TensorBox, dtype: torch.dtype, channels_last: bool = False) -> Result:
    image = Strided.of(tensor)
    layout = dense_layout(warp.device, dtype, [warp.batch, warp.channels, *warp.points], channels_last)
    tiling = _tiling(warp, schedule(warp.shape(image.is_unit_stride(1))), [warp.batch, *warp.points])
    return _kernel("sample", warp, layout, tiling, image=image, tunable=True), f"Triton sampling, {tiling['order']}"


def coverage(warp: Sampling, dtype: torch.dtype) -> TensorBox:
    """For an image of one channel."""
    layout = dense_layout(warp.device, dtype, [warp.batch, warp.channels, *warp.points])
    return _kernel("coverage", warp, layout, _tiling(warp, schedule(warp.shape(False)), [warp.batch, *warp.points]))


def sample_sum(warp: Sampling, tensor: TensorBox, weight: Operand) -> Result:
    image = Strided.find(tensor)
    image = image if image and image.is_unit_stride(1) else Strided.copy_of(tensor, channels_last=True)
    lines = [*warp.points[:-1], sympy.S.One]
    layout = dense_layout(warp.device, warp.dtype, [warp.batch, warp.channels, *lines], True)
    tiling = _tiling(warp, schedule(warp.shape(True)), [warp.batch, *lines])
    result = _kernel("sample_sum", warp, layout, tiling, image=image, weight=weight, tunable=True)
    return result, f"Triton weighted sum of samples, {tiling['order']}"


def dots(warp: Sampling, tensor: TensorBox, weight: Operand, rows: int, centres: list[Operand]) -> Result:
    image, run = Strided.of(tensor), warp.points if centres else [warp.batch, *warp.points]
    tiling = _tiling(warp, schedule(warp.shape(image.is_unit_stride(1)), for_gradient=True), run)
    tiling["groups"] = sympy.S.One  # one program sums all the channels
    size = [tiling["tiles"], warp.rank, warp.rank + 1] if centres else [rows, *warp.points]
    layout = dense_layout(warp.device, warp.dtype, [warp.batch, *size])
    result = _kernel("dots", warp, layout, tiling, image=image, weight=weight, rows=rows, centres=centres)
    return result, f"Triton {{}}, {tiling['order']}"


def transposed(warp: Sampling, grad: Operand, channels_last: bool, dtype: torch.dtype) -> Result:
    plan, fixed_point = schedule(warp.shape(channels_last), for_gradient=True), dtype == torch.int64
    layout = dense_layout(warp.device, dtype, [warp.batch, warp.channels, *warp.size], isinstance(plan, ChannelThreads))
    sums = _zeros(layout)
    tiling, nothing = _tiling(warp, plan, [warp.batch, *warp.points]), dense_layout(warp.device, dtype, [1])
    arguments = {"grad": grad, "sums": sums, "strides": layout.stride, "fixed_point": fixed_point}
    _kernel("transposed", warp, nothing, tiling, writes=[sums], fuses_epilogue=False, **arguments)
    return sums, f"Triton image gradient, {'fixed-point ' * fixed_point}atomic sums, {tiling['order']}"


def _boxes(given: dict[str, Any], layout: Layout, **arguments: Any) -> TensorBox:
    plan = pooling_schedule(hint(given["size"][1]))
    tiles = CeilDiv(given["boxes"].size[0] * sympy.prod(given["bins"]), plan.tile_points)
    launch = {"programs": tiles * CeilDiv(given["size"][1], plan.steps), "warps": WARPS, "accumulator": given["dtype"]}
    arguments |= given | {"tiles": tiles, "tile_points": plan.tile_points, "steps": plan.steps}
    arguments["is_real_call"] = (flag := real_call_flag(layout.device)) and Operand.stored(flag)
    return triton_kernel("warp/cuda/boxes.py.jinja", layout, **launch, **arguments)


def pool(given: dict[str, Any], image: Strided) -> Result:
    boxes = given["boxes"]
    layout = dense_layout(boxes.device, given["dtype"], [boxes.size[0], image.size[1], *given["bins"]])
    return _boxes(given, layout, image=image), "Triton RoI pooling, bins across the threads"


def pool_transposed(given: dict[str, Any], grad: Operand) -> Result:
    layout, nothing = (dense_layout(grad.device, given["dtype"], size) for size in (given["size"], [1]))
    sums = _zeros(layout)
    _boxes(given, nothing, writes=[sums], fuses_epilogue=False, grad=grad, sums=sums, strides=layout.stride)
    return sums, "Triton RoI pooling's gradient, atomic sums"
