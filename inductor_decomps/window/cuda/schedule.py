"""Chooses how a pixel sums the taps that lie on it."""

import enum

from ...codegen.schedules import chooses

# A pixel with more candidate taps than this sums them in a loop.
MOST_UNROLLED_TAPS = 32


class Taps(enum.Enum):
    UNROLLED = enum.auto()
    LOOPED = enum.auto()


@chooses
def taps(candidates: int) -> Taps:
    return Taps.UNROLLED if candidates <= MOST_UNROLLED_TAPS else Taps.LOOPED
