"""Launches the Triton resize kernels."""

import functools
from typing import Any

import sympy
import torch

from ...codegen.inductor import CeilDiv, TensorBox, empty, lower, pointwise
from ...codegen.kernel import dense_layout
from ...codegen.operand import Operand
from ...codegen.triton import triton_kernel
from .. import formulas, gather
from ..resampling import LANES, Filtering, Resampling, Separable, StoredTable
from ..tables import MOST_FRACTION_BITS, is_normalised, most_taps
from .schedule import Strips, can_keep_rows, schedule

# A table's entries are few and slow, so each has a thread of its own.
TABLE_BLOCK, TABLE_WARPS = 128, 4
# A prefilter works in place, so each line must have exactly one thread.
PREFILTER_LINES, PREFILTER_WARPS = 64, 2


def tables(r: Resampling) -> list[StoredTable]:
    """Those that are not constants are filled by one launch."""
    dims = [dim for dim, table in enumerate(r.constants) if not table]
    found: list[Any] = list(r.constants)
    if not dims:
        return found
    pitches = {dim: r.size[dim] + LANES for dim in dims}
    windows = {dim: empty(r.device, torch.int32, [3, pitches[dim]]) for dim in dims[1:]}
    weights = {dim: empty(r.device, r.dtype, [r.taps(dim), pitches[dim]]) for dim in dims}
    windows[dims[0]] = triton_kernel(
        "resize/cuda/tables.py.jinja",
        dense_layout(r.device, torch.int32, [3, pitches[dims[0]]]),
        programs=sum(CeilDiv(pitch, TABLE_BLOCK) for pitch in pitches.values()),
        warps=TABLE_WARPS,
        accumulator=torch.int32,
        writes=[*windows.values(), *weights.values()],
        fuses_epilogue=False,
        axes=[r.axes[dim] for dim in dims],
        buffers=[(windows.get(dim), weights[dim]) for dim in dims],
        forward_taps=[most_taps(r.axes[dim]._replace(transposed=False)) for dim in dims],
        printed=functools.partial(formulas.printed, language=formulas.TRITON),
        normalised=is_normalised(r.axes[0]),
        most_bits=MOST_FRACTION_BITS,
        block=TABLE_BLOCK,
    )
    for dim in dims:
        found[dim] = StoredTable(Operand.stored(windows[dim]), Operand.stored(weights[dim]))
    return found


def gathered(r: Resampling, in_one_pass: bool = False, is_costly: bool = False) -> tuple[TensorBox, int]:
    return gather.resample(r, tables(r) if gather.needs_tables(r) else None, in_one_pass, is_costly)


def _strips(r: Resampling, strips: Strips) -> TensorBox:
    layout, height = r.layout(), r.size[-2]
    names = ["batch", "channel", *["depth", "line", "column"][-len(r.size) :]]
    inner_first = [1, *range(len(names) - 1, 1, -1), 0] if r.channels_last else range(len(names))[::-1]
    across = [(names[dim], layout.size[dim]) for dim in inner_first if names[dim] != "line"]
    return triton_kernel(
        "resize/cuda/strips.py.jinja",
        layout,
        programs=CeilDiv(sympy.prod(size for _, size in across), strips.width) * CeilDiv(height, strips.height),
        warps=strips.warps,
        tunable=True,
        accumulator=r.dtype,
        image=Operand(r.image),
        tables=tables(r),
        dtype=r.dtype,
        names=names,
        height=height,
        across=across,
        strip=(strips.height, strips.width),
    )


def _with_strategy(r: Separable, result: TensorBox, loops: int) -> tuple[TensorBox, str]:
    if r.channels_last:  # Inductor cannot tell the order of indirect loads, and would store planes
        load, size = result.make_loader(), [r.batch, *r.size, r.channels]
        pixels = pointwise(r.device, result.get_dtype(), size, lambda at: load([at[0], at[-1], *at[1:-1]]))
        result = lower(torch.ops.aten.permute.default, pixels, [0, len(size) - 1, *range(1, len(size) - 1)])
    return result, f"Triton gather in {loops} pass{'es' * (loops > 1)}"


def resample(r: Resampling) -> tuple[TensorBox, str]:
    chosen = schedule(shape := r.shape())
    if isinstance(chosen, Strips) and can_keep_rows(shape):
        return _strips(r, chosen), "Triton strips that keep filtered rows in registers"
    return _with_strategy(r, *gathered(r))


def separable_filter(r: Filtering) -> tuple[TensorBox, str]:
    return _with_strategy(r, *gather.separable_filter(r))


def prefilter(values: TensorBox, **arguments: Any) -> None:
    triton_kernel(
        "resize/cuda/prefilter.py.jinja",
        dense_layout(values.get_device(), torch.int32, [1]),  # a kernel must have a result of its own
        programs=CeilDiv(arguments["outer"] * arguments["inner"], PREFILTER_LINES),
        warps=PREFILTER_WARPS,
        accumulator=values.get_dtype(),
        writes=[values],
        fuses_epilogue=False,
        values=values,
        block=PREFILTER_LINES,
        **arguments,
    )
