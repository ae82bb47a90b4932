"""The kinds of input that the kernels were measured to gain on. Each function says why an input is of no such kind.

They see sizes and no nodes. A dynamic size counts by its example value, so a kernel must be bounded at all others.
"""

import math
from typing import Any

from ..graph.cost import LEAST_COVERED, at_most, estimate
from .ops import Windows

# A pixel in more windows than this would ask too many whether it won. ATen's kernel visits only the winners.
MOST_OVERLAP = 9
# A line of windows with fewer elements than this, as in global pooling, leaves the C++ kernels' vectors empty.
SHORTEST_LINE = 4
# Of a line whose length changes between calls, this many elements fill one whole vector.
SHORTEST_CHANGING_LINE = 16
# Of any other, a `Fold` takes fewer than this an element at a time.
SHORTEST_FOLDED_LINE = 8
# A line is held sorted by its columns modulo the stride, with room for the padding and for every tap.
LONGEST_STRIDE, LONGEST_REACH = 32, 256
# As in windows.h, which beyond this sorts a line by transposing blocks of it.
LONGEST_SHUFFLED_STRIDE = 4
# A line this long fills the vectors by itself.
LONG_LINE = 64
# A line of more elements than this leaves the core's own cache while the kernels pass over it.
LONGEST_CACHED_LINE = 2**14
# Overlapping windows with more taps than this have too many to ask whether they won.
MOST_ASKED_TAPS = 64
# Asking this many taps for each lane of a vector takes as long as visiting the winners one by one.
ASKED_TAPS_FOR_A_LANE = 2
# A whole plane of up to this many pixels is a generated reduction, unless our kernel can find positions that are read.
LARGEST_REDUCED_PLANE = 256
# A loop of maxima unrolls up to this many taps.
MOST_UNROLLED_TAPS = 9
# From this many on, stock's loop is a reduction, which takes vectors of taps.
FEWEST_REDUCED_TAPS = 25
# A window that spans its lines is one dense run. A loop may read such runs this many times, and still beat the kernel.
MOST_REREAD_RUNS = 4
# Narrow pixels at a stride, it may read this many times.
MOST_REREAD_PIXELS = 1.5
# Up to this many, a loop of maxima is faster than the kernel, even if it must mask the padding.
MOST_MAXIMA = 4
# This many lines are merged into their maximum as they are read. With more, the loop takes long to compile.
FEWEST_MERGED_LINES, MOST_MERGED_LINES = 5, 16
# A costly image is stored first if a formula would compute each of its pixels more often than this.
MOST_RECOMPUTED = 2
# Gathering up to this share of a padding, such as every other column, costs no more than storing all of it.
MOST_GATHERED = 0.55
# Adaptive pooling goes down a window's lines in whole vectors. ATen's kernel is faster for lines shorter than this.
SHORTEST_ADAPTIVE_LINE = 8
# Stock's loop visits the padding too, and loses to ATen's kernel if less than this share of a window is in the image.
LEAST_INSIDE = 0.5
# A fold whose windows tile the image only moves data. A copy is faster if it moves runs this long.
SHORTEST_COPIED_RUN = 8


def share_inside(windows: Windows) -> float:
    """Of a window's taps, the most that can lie in the image. Only ATen's kernels skip the others."""
    return math.prod(min(estimate(axis.size) / axis.span, 1) for axis in windows.axes)


def masks_most_lanes(windows: Windows) -> bool:
    """Of stock's loop of an `unfold`. With one window in a line, a tap's mask is the same all down the image."""
    return estimate(windows.windows[-1]) > 1 and share_inside(windows) < LEAST_INSIDE


def why_sparse(windows: Windows) -> str | None:
    return "its windows are far apart" if windows.kernel[-1] < LEAST_COVERED * windows.stride[-1] else None


def are_long_tiles(windows: Windows) -> bool:
    """Whether whole windows lie side by side, each long enough for adaptive.h."""
    are_adjacent = all((axis.kernel, axis.dilation, axis.padding) == (axis.stride, 1, 0) for axis in windows.axes)
    if not are_adjacent or windows.kernel[-1] < LONG_LINE:
        return False
    return all(at_most(axis.windows * axis.kernel, axis.size) for axis in windows.axes)


def skips_many_lines(windows: Windows, axes: int) -> bool:
    """Whether a window lies on several lines along its first `axes`, most of which are its own."""
    lines, step = math.prod(windows.kernel[:axes]), math.prod(windows.stride[:axes])
    return FEWEST_MERGED_LINES <= lines <= min(2 * step, MOST_MERGED_LINES)


def has_long_gaps(windows: Windows) -> bool:
    return windows.stride[-1] > LONGEST_SHUFFLED_STRIDE and bool(why_sparse(windows))


def why_no_gradient(windows: Windows) -> str | None:
    """Of max pooling. Ours asks each tap whether it won."""
    if windows.overlap > MOST_OVERLAP:
        return "its windows overlap much"
    if has_long_gaps(windows):
        return "its windows are far apart"
    return "its windows are large" if math.prod(windows.kernel) > MOST_ASKED_TAPS and windows.overlap > 1 else None


def why_not_by_lines(windows: Windows, inner: int = 1) -> str | None:
    """For the C++ kernels of windows.h. A pixel has `inner` elements."""
    if any(axis.stride > LONGEST_STRIDE or max(axis.span, axis.padding) > LONGEST_REACH for axis in windows.axes):
        return "its windows are long, or far apart"
    if estimate(windows.windows[-1] * inner) * share_inside(windows) < SHORTEST_LINE:
        return "its lines have few windows"
    return None


def why_no_fold(windows: Windows) -> str | None:
    """The C++ kernels hold a line, or a plane, with its padding."""
    return "its padding is wide" if max(windows.padding) > LONGEST_REACH else None


def folds_slowly_by_lines(windows: Windows, inner: int) -> bool:
    """A short line of unknown length is added under a mask, which waits for the tap before it."""
    elements = estimate(windows.windows[-1] * inner)
    is_short = elements < (SHORTEST_CHANGING_LINE if windows.is_dynamic else SHORTEST_FOLDED_LINE)
    return is_short or has_long_gaps(windows) or bool(why_not_by_lines(windows, inner))


def why_not_adaptive(width: Any) -> str | None:
    """For adaptive.h, given the width of a plane."""
    return "its lines are short" if estimate(width) < SHORTEST_ADAPTIVE_LINE else None
