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


def why_not_by_lines(windows: Windows, inner: int = 1) -> str | None:
    """For the C++ kernels of windows.h. A pixel has `inner` elements."""
    if any(axis.stride > LONGEST_STRIDE or max(axis.span, axis.padding) > LONGEST_REACH for axis in windows.axes):
        return "its windows are long, or far apart"
    if estimate(windows.windows[-1] * inner) < SHORTEST_LINE:
        return "its lines have few windows"
    return None
