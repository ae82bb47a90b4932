"""Schedules of the Triton resize kernels."""

import sympy
import torch
from torch._inductor import ir, lowering
from torch.utils._sympy.functions import CeilDiv

from ..codegen.kernel import hint, static
from ..codegen.operand import Operand
from ..codegen.triton import triton_kernel
from . import pointwise
from .job import Job

STRIP_WIDTH, STRIP_HEIGHT, WARPS = 256, 16, 2
# Rows that a strip keeps in registers, and loads that it unrolls for each.
MOST_KEPT_ROWS, MOST_LOADS_PER_ROW = 7, 8
# With fewer programs than this, strips leave the GPU idle and one thread for each output does better.
FEWEST_STRIPS = 512


def _strips(job: Job) -> sympy.Expr:
    columns = sympy.prod(job.layout().size) // job.size[-2]
    return CeilDiv(columns, STRIP_WIDTH) * CeilDiv(job.size[-2], STRIP_HEIGHT)


def _suits_strips(job: Job) -> bool:
    """Strips pay when several output rows mix the same source rows."""
    taps = [static(job.taps(axis)) or MOST_LOADS_PER_ROW + 1 for axis in range(len(job.size))]
    if len(taps) == 1 or job.argmax or job.fixed_point or job.resize.picks or job.step(-2) >= 1:
        return False
    kept = taps.pop(-2)
    return kept <= MOST_KEPT_ROWS and sympy.prod(taps) <= MOST_LOADS_PER_ROW and hint(_strips(job)) >= FEWEST_STRIPS


def resample(job: Job) -> tuple[ir.TensorBox, str]:
    if _suits_strips(job):
        layout = job.layout()
        names = ["batch", "channel", *["depth", "line", "column"][-len(job.size) :]]
        inner_first = [1, *range(len(names) - 1, 1, -1), 0] if job.channels_last else range(len(names))[::-1]
        result = triton_kernel(
            "resize/kernels/strips.py.jinja",
            layout,
            programs=_strips(job),
            warps=WARPS,
            tunable=True,
            accumulator=job.dtype,
            image=Operand(job.image),
            tables=job.tables,
            dtype=job.dtype,
            names=names,
            height=job.size[-2],
            across=[(names[dim], layout.size[dim]) for dim in inner_first if names[dim] != "line"],
            strip=(STRIP_HEIGHT, STRIP_WIDTH),
        )
        return result, "Triton strips that keep filtered rows in registers"
    result, loops = pointwise.resample(job)
    if job.argmax:
        result = lowering.lowerings[torch.ops.aten.argmax.default](result, 1, True)
    return result, f"Triton gather in {loops} pass{'es' * (loops > 1)}"
