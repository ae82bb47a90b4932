"""Chooses what fills the vectors of the C++ kernels."""

import enum

from ...codegen.schedules import chooses

# From this many interleaved channels, max pooling fills its vectors from one pixel.
WIDE_PIXEL = 16


class Lines(enum.Enum):
    PLANAR = "a line at a time"
    INTERLEAVED = "a line at a time, with all its channels"
    PIXELS = "a line at a time, in vectors of one pixel's channels"


@chooses
def lines(channels: int, interleaved: bool, can_take_pixels: bool) -> Lines:
    if not interleaved or channels <= 1:
        return Lines.PLANAR
    return Lines.PIXELS if can_take_pixels and channels >= WIDE_PIXEL else Lines.INTERLEAVED
