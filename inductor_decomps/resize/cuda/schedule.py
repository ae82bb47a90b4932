"""Chooses the Triton kernel for a resize."""

import math
from dataclasses import dataclass

from ...codegen.schedules import chooses
from ..resampling import Shape

# Rows that a strip keeps in registers, and loads that it unrolls for each.
MOST_KEPT_ROWS, MOST_LOADS_PER_ROW = 7, 8
# With fewer programs than this, strips leave the GPU idle and one thread for each output does better.
FEWEST_STRIPS = 512
# A strip's lanes store whole sectors only if a line has this many elements. A gather tiles a thin result as it lies.
SHORTEST_LINE = 32


@dataclass(frozen=True)
class Strips:
    """A program walks down the result, and keeps the last few filtered rows in registers."""

    width: int = 256
    height: int = 16
    warps: int = 2


@dataclass(frozen=True)
class ThreadPerOutput:
    """A thread for each output, in Inductor's own loops."""


def can_keep_rows(shape: Shape) -> bool:
    """What `Strips` needs."""
    if len(shape.size) == 1 or shape.fixed_point or shape.picks or not shape.has_static_taps:
        return False
    return shape.taps[-2] <= MOST_KEPT_ROWS and math.prod(shape.taps) <= MOST_LOADS_PER_ROW * shape.taps[-2]


@chooses
def schedule(shape: Shape) -> Strips | ThreadPerOutput:
    """Strips pay when several output rows mix the same source rows."""
    strips = Strips()
    if not can_keep_rows(shape) or shape.steps[-2] >= 1 or shape.size[-1] * shape.inner < SHORTEST_LINE:
        return ThreadPerOutput()
    lanes = shape.elements // shape.size[-2]
    programs = math.ceil(lanes / strips.width) * math.ceil(shape.size[-2] / strips.height)
    return strips if programs >= FEWEST_STRIPS and 2 * lanes >= strips.width else ThreadPerOutput()
