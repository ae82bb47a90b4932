"""Chooses how the C++ kernels go about a resize."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy

from ...codegen.schedules import chooses
from ..readers import FEWEST_SKIPPED
from ..resampling import LANES, WIDE_PIXEL, Shape

# A tile's source or result line, whichever is longer, has about this many elements: a few of them fit the L1 cache.
TILE_ELEMENTS = 4096
# A result of this many elements is not in the core's own cache. Prefetching it gains more than tiles do,
# so lines of up to this many elements stay whole, and it is written in order.
FEWEST_PREFETCHED, LONGEST_PREFETCHED_LINE = 2**19, 32768
# A producer is not inlined where more of its lines than this would be held at once.
MOST_HELD_LINES = 64
# The lines of a transposed plane of up to this many pixels are gathered from the cache.
LARGEST_GATHERED_PLANE = 2**15
# Filtering along a line costs this many times as much, for each tap, as mixing whole lines, unless channels fill it.
SHUFFLE_COST = 4
# Two passes save work only if they enlarge the area more than this, and have no ragged pixels this wide to copy.
MOST_ENLARGED_IN_ONE_PASS, RAGGED_PIXEL = 2, 8 * LANES
# A plane of bytes is transposed whole unless its outputs lie further apart than this many times their taps.
MOST_STACKED_STEP = 4
# A nearest resize that shrinks takes its lines in vectors if they have this many outputs, and shrink no more than this.
SHORTEST_PICKED_LINE, MOST_SHRUNK_LINE = 48, 4
# At a longer stride, the passes spread a mean's gradient faster than a plain loop, unless that unrolls the line.
LONGEST_SPREAD_STRIDE = 5
# An argmax keeps this many columns in registers. Beyond the widest chunk, a loop's overhead no longer shows.
NARROWEST_CHUNK, WIDEST_CHUNK = 4 * LANES, 16 * LANES
# A few filtered lines of all channels, with this many elements each, fit the L2 cache.
HELD_LINE_ELEMENTS = 16384
# The lines that a filter mixes fit the L2 cache with this many elements in all. Tiles for the L1 cache gain nothing.
MIXED_ELEMENTS = 2**17


class Passes(enum.Enum):
    """The algorithms of resample.h, and those of pixels.cpp.jinja and picks.cpp.jinja."""

    FILTER_ONLY = "lines filtered"
    FILTER_FIRST = "lines filtered, then mixed"
    MIX_FIRST = "lines mixed, then filtered"
    EITHER_ORDER = "lines filtered and mixed, in the order that suits each call"
    MIX_ONLY = "lines mixed"
    BOXES = "both axes at once"
    PIXELS = "copy of whole pixels"
    PICKS = "copy of one element at a time"


@dataclass(frozen=True)
class Tiles:
    elements: int = TILE_ELEMENTS  # of a result line
    prefetched_from: int = FEWEST_PREFETCHED  # elements of the source or the result


def _is_wide(inner: int) -> bool:
    return inner >= WIDE_PIXEL and inner % LANES == 0


def mixing_first_is_cheaper(inner: int, line_step: Any, column_step: Any, line_taps: Any, column_taps: Any) -> Any:
    """Whichever order leaves less to filter along lines. Given symbols, it gives the condition for a kernel to test."""
    along = column_taps * (SHUFFLE_COST if inner < LANES else 1)
    return line_taps * column_step + along < sympy.Min(line_step, line_taps) * along + line_taps


def _mixes_first(shape: Shape) -> bool:
    if _is_wide(shape.inner) and shape.steps[-2] <= 1:  # a short source line is mixed, and no long result line is held
        return True
    return bool(mixing_first_is_cheaper(shape.inner, *shape.steps[-2:], *shape.taps[-2:]))


def _takes_boxes(shape: Shape) -> bool:
    """Whether to blend each output's four source pixels in one pass."""
    if shape.filter != "linear" or shape.transposed or len(shape.size) != 2 or shape.inner < LANES:
        return False
    is_ragged = shape.inner >= RAGGED_PIXEL and not _is_wide(shape.inner)
    return is_ragged or math.prod(shape.steps) * MOST_ENLARGED_IN_ONE_PASS >= 1


def picks_each(shape: Shape, is_dense: bool, is_costly: bool) -> bool:
    """Of a nearest resize of planes. The passes start each line, and compute all of it, but in vectors."""
    if is_costly:
        return shape.steps[-1] >= FEWEST_SKIPPED
    repeats_lines = shape.steps[-1] <= 1 and math.prod(shape.steps[-2:]) <= 1 and shape.source[-1] >= LANES
    skips_many = shape.steps[-1] > (MOST_SHRUNK_LINE if is_dense else 1)
    return skips_many or (shape.size[-1] < SHORTEST_PICKED_LINE and not repeats_lines)


@chooses
def passes(shape: Shape, in_place: bool, keeps_columns: bool, is_picked: bool) -> Passes:
    if is_picked:
        return Passes.PICKS
    if shape.picks and shape.inner >= LANES:
        return Passes.PIXELS
    if len(shape.size) == 1:
        return Passes.FILTER_ONLY
    if keeps_columns:
        return Passes.MIX_ONLY
    if shape.fixed_point:  # for uint8, eager's rounding fixes the order
        return Passes.FILTER_FIRST
    if in_place and _takes_boxes(shape):
        return Passes.BOXES
    if not shape.is_static and shape.inner < LANES and not shape.picks:  # the wrong order can take twice as long
        return Passes.EITHER_ORDER
    return Passes.MIX_FIRST if _mixes_first(shape) else Passes.FILTER_FIRST


def byte_channels(shape: Shape) -> int:
    """The number of channels that bytes.h is built for, or 0."""
    skips_most = shape.inner == 1 and shape.has_static_taps and shape.steps[-1] > MOST_STACKED_STEP * shape.taps[-1]
    return shape.inner if shape.fixed_point and shape.inner <= 4 and not skips_most else 0


@chooses
def tiles(shape: Shape, order: Passes) -> Tiles:
    if order is Passes.BOXES:
        return Tiles(LONGEST_PREFETCHED_LINE)
    if byte_channels(shape):  # with one tile, a strip takes over the stack of lines that the one above began
        return Tiles(int(LONGEST_PREFETCHED_LINE / (max(shape.steps[-1], 1) if shape.is_static else 1)))
    if not shape.is_static:  # another call may shrink much less
        return Tiles()
    writes_in_order = order in (Passes.FILTER_ONLY, Passes.FILTER_FIRST) or _is_wide(shape.inner)
    is_large = shape.size[-1] * shape.inner <= LONGEST_PREFETCHED_LINE and shape.elements >= FEWEST_PREFETCHED
    if writes_in_order and is_large and shape.steps[-1] <= 1:
        return Tiles(LONGEST_PREFETCHED_LINE)
    return Tiles(int(TILE_ELEMENTS / max(shape.steps[-1], 1)))


def sliding_passes(steps: Sequence[float], keeps: Sequence[bool]) -> Passes:
    """For a filter. Each axis has `steps` source pixels for each output, and some it only `keeps`."""
    if len(steps) == 1 or (keeps[-2] and not keeps[-1]):
        return Passes.FILTER_ONLY
    if keeps[-1]:
        return Passes.MIX_ONLY
    return Passes.MIX_FIRST if steps[-2] > 1 else Passes.FILTER_FIRST


def sliding_tile(column_step: float, line_taps: int) -> int:
    """The elements of a tile's result line."""
    return int(min(MIXED_ELEMENTS // line_taps, LONGEST_PREFETCHED_LINE) / max(column_step, 1))


@dataclass(frozen=True)
class Chunks:
    """For a resize with its reductions, which takes all channels of a few pixels at a time."""

    columns: int  # that each of the consumers' loops takes
    tile: int  # the columns whose filtered lines are held
    strip: int  # the lines of a task


@chooses
def chunks(shape: Shape) -> Chunks:
    columns = min(max(TILE_ELEMENTS // shape.channels // NARROWEST_CHUNK, 1) * NARROWEST_CHUNK, WIDEST_CHUNK)
    tile = max(HELD_LINE_ELEMENTS // shape.channels // columns, 2) * columns
    return Chunks(columns, tile, 32 if len(shape.size) == 3 else 16)
