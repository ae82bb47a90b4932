"""Chooses what fills the vectors of the C++ kernels."""

import enum

from ...codegen.schedules import chooses

# From this many interleaved channels, max pooling fills its vectors from one pixel.
WIDE_PIXEL = 16
# A plane of sums with this many elements stays in the core's own cache until its consumers have read it.
LARGEST_CACHED_PLANE = 2**17


class Lines(enum.Enum):
    PLANAR = "a line at a time"
    INTERLEAVED = "a line at a time, with all its channels"
    PIXELS = "a line at a time, in vectors of one pixel's channels"


@chooses
def lines(channels: int, interleaved: bool, can_take_pixels: bool) -> Lines:
    if not interleaved or channels <= 1:
        return Lines.PLANAR
    return Lines.PIXELS if can_take_pixels and channels >= WIDE_PIXEL else Lines.INTERLEAVED


class Folding(enum.Enum):
    LINES = enum.auto()  # windows.h, which adds vectors of one tap of many windows
    PLANES = enum.auto()  # planes.h, which takes the taps in the order that they have in memory


@chooses
def folding(is_slow_by_lines: bool, gathers_taps: bool, has_planes_to_share: bool) -> Folding:
    return Folding.PLANES if is_slow_by_lines or (gathers_taps and has_planes_to_share) else Folding.LINES
