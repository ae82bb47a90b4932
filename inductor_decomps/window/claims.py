"""The kinds of input that the kernels were measured to gain on. Each function says why an input is of no such kind.

They see sizes and no nodes. A dynamic size counts by its example value, so a kernel must be bounded at all others.
"""

from ..graph.cost import estimate
from .ops import Windows

# A pixel in more windows than this would ask too many whether it won. ATen's kernel visits only the winners.
MOST_OVERLAP = 9
# A line of windows with fewer elements than this, as in global pooling, leaves the C++ kernels' vectors empty.
SHORTEST_LINE = 4
# A line is held sorted by its columns modulo the stride, with room for the padding and for every tap.
LONGEST_STRIDE, LONGEST_REACH = 32, 256
# The kernels read whole lines, and so lose if the windows cover less than this share of one.
LEAST_COVERED = 0.5
# ATen's kernel finds the position of a longer window's maximum faster than a generated reduction does.
MOST_REDUCED_TAPS = 64
# So does ours for a whole plane of more pixels than this.
LARGEST_REDUCED_PLANE = 256
# A fold whose windows tile the image only moves data. A copy is faster if it moves runs this long.
SHORTEST_COPIED_RUN = 8


def why_sparse(windows: Windows) -> str | None:
    """For a forward. A gradient must fill the gaps anyway."""
    return "its windows are far apart" if windows.kernel[-1] < LEAST_COVERED * windows.stride[-1] else None


def why_not_by_lines(windows: Windows, inner: int = 1) -> str | None:
    """For the C++ kernels of windows.h. A pixel has `inner` elements."""
    if any(axis.stride > LONGEST_STRIDE or max(axis.span, axis.padding) > LONGEST_REACH for axis in windows.axes):
        return "its windows are long, or far apart"
    if estimate(windows.windows[-1] * inner) < SHORTEST_LINE:
        return "its lines have few windows"
    return None
