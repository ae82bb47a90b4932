"""Schedules of the C++ resize kernel."""

import enum

import sympy
import torch
from torch._inductor import ir
from torch._inductor.virtualized import V

from ..codegen.cpp import cpp_kernel
from ..codegen.kernel import hint, static
from ..codegen.operand import Operand, Strided
from . import pointwise
from .job import Job
from .packing import LANES

# A tile's source or result line, whichever is longer, has about this many elements: a few of them fit the L1 cache.
TILE_ELEMENTS = 4096
# A result of this many elements is not in the core's own cache. Prefetching it gains more than tiles do,
# so lines of up to this many elements stay whole, and it is written in order.
SHORTEST_WALK, LONGEST_WALKED_LINE = 2**19, 32768
# Lines are not worth requesting whole if more bytes than this lie between the pixels that are read.
LONGEST_FETCHED_GAP = 64
# A producer is not inlined where more of its lines than this would be held at once.
MOST_HELD_LINES = 64
# Filtering along a line costs this many times as much, for each tap, as mixing whole lines, unless channels fill it.
SHUFFLE_COST = 4
# From this many channels, in whole vectors, filtering along a line is as cheap as mixing and can write the result.
WIDE_PIXEL = 2 * LANES
# Two passes save work only if they enlarge the area more than this, and have no ragged pixels this wide to copy.
MOST_ENLARGED_IN_ONE_PASS, RAGGED_PIXEL = 2, 8 * LANES
# The columns that `find_largest` keeps in registers: `SPARE` in passes.h.
COMPARED_AT_ONCE = 4 * LANES


class Passes(enum.Enum):
    FILTER_FIRST = "lines filtered, then mixed"
    MIX_FIRST = "lines mixed, then filtered"
    MIX_ONLY = "lines mixed"
    BOXES = "both axes at once"


def _addressable(job: Job) -> Strided | None:
    """The image, if its lines can be read in place."""
    source = Strided.find(job.image)
    inner = job.image.get_size()[1] if job.channels_last else 1
    dense = source and source.strides[-1] == inner and (not job.channels_last or source.is_unit_stride(1))
    if source and dense and not (source.scalings and (job.argmax or job.fixed_point)):
        return source if not job.fixed_point or source.stored_dtype == torch.uint8 else None
    held = sympy.prod(job.taps(axis) for axis in range(len(job.size) - 1))
    return Strided.copy_of(job.image, job.channels_last) if hint(held) > MOST_HELD_LINES else None


def _is_wide(inner: int) -> bool:
    return inner >= WIDE_PIXEL and inner % LANES == 0


def _mixes_lines_first(job: Job, inner: int) -> bool:
    """Whichever order leaves less to filter along lines. For uint8, eager's rounding fixes the order."""
    if len(job.size) == 1 or job.fixed_point:
        return False
    if _is_wide(inner) and job.step(-2) <= 1:  # a short source line is mixed, and no long result line is held
        return True
    line_taps, column_taps = hint(job.taps(-2)), hint(job.taps(-1))
    along = column_taps * (SHUFFLE_COST if inner < LANES else 1)
    return line_taps * job.step(-1) + along < min(job.step(-2), line_taps) * along + line_taps


def _takes_boxes(job: Job, source: Strided | None, inner: int) -> bool:
    """Whether to blend each output's four source pixels in one pass."""
    is_linear = job.resize.filter == "linear" and not (job.resize.transposed or job.fixed_point)
    if not (source and is_linear and len(job.size) == 2 and inner >= LANES):
        return False
    is_ragged = inner >= RAGGED_PIXEL and not _is_wide(inner)
    return is_ragged or job.step(0) * job.step(1) * MOST_ENLARGED_IN_ONE_PASS >= 1


def _passes(job: Job, source: Strided | None, inner: int) -> Passes:
    if len(job.size) > 1 and job.keeps(-1):
        return Passes.MIX_ONLY
    if _takes_boxes(job, source, inner):
        return Passes.BOXES
    return Passes.MIX_FIRST if _mixes_lines_first(job, inner) else Passes.FILTER_FIRST


def _fetches(job: Job, source: Strided | None) -> bool:
    """Whether to request the next source lines while filtering. That pays where the source is most of the traffic."""
    if not source or len(job.size) != 2 or hint(job.image.get_numel()) < SHORTEST_WALK:
        return False
    skipped = (job.step(-1) - hint(job.taps(-1))) * hint(source.strides[-1]) * source.stored_dtype.itemsize
    return job.step(-2) > 1 and skipped <= LONGEST_FETCHED_GAP


def _copy_pixels(job: Job) -> ir.TensorBox:
    """Inductor's own loop fuses into anything, even a `cat`, but is slow unless it knows the number of channels."""
    has_consumers = any(user.op != "output" for user in V.graph.current_node.users)
    if has_consumers and static(job.image.get_size()[1]):
        return pointwise.resample(job)[0]
    image = Operand(job.image)
    return cpp_kernel("resize/kernels/pixels.cpp.jinja", job.layout(), image=image, tables=job.tables, size=job.size)


def resample(job: Job) -> tuple[ir.TensorBox, str]:
    inner = job.image.get_size()[1] if job.channels_last else sympy.S.One
    if job.resize.picks and hint(inner) >= LANES:
        return _copy_pixels(job), "C++ copy of whole pixels"
    source = _addressable(job)
    passes = _passes(job, source, hint(inner))
    layout, line = job.layout(), hint(job.size[-1] * inner)
    writes_result = passes is Passes.FILTER_FIRST or _is_wide(hint(inner))
    walks = writes_result and line <= LONGEST_WALKED_LINE and hint(sympy.prod(layout.size)) >= SHORTEST_WALK
    elements = LONGEST_WALKED_LINE if passes is Passes.BOXES or (walks and job.step(-1) <= 1) else TILE_ELEMENTS
    columns = max(int(elements / hint(inner) / max(job.step(-1), 1)) // LANES, 1) * LANES
    if job.argmax:  # its lines hold every channel
        columns = max(TILE_ELEMENTS // hint(job.image.get_size()[1]) // COMPARED_AT_ONCE, 2) * COMPARED_AT_ONCE
    line_dtype = torch.uint8 if job.fixed_point else job.dtype
    taps = static(job.taps(-1))
    result = cpp_kernel(
        "resize/kernels/resample.cpp.jinja",
        layout,
        image=source or Operand(job.image),
        direct=source is not None,
        tables=job.tables,
        size=job.size,
        inner=inner,
        likely_inner=hint(inner),
        static_taps=taps or 0,
        channels_last=job.channels_last,
        argmax=job.argmax,
        dtype=job.dtype,
        line_dtype=line_dtype,
        source_dtype=source.stored_dtype if source else line_dtype,
        passes=passes.name,
        enlarges=job.step(-1) <= 1,
        fetches=_fetches(job, source),
        tile_columns=columns,
        walks=walks and hint(job.size[-1]) <= columns,
        one_tile=(static(job.size[-1]) or columns + 1) <= columns,
    )
    return result, f"C++ {'fixed point, ' * job.fixed_point}{passes.value}{', with argmax' * job.argmax}"
