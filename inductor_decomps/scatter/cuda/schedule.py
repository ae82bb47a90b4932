"""The choices of the Triton scatter kernels."""

import math
from dataclasses import dataclass

from ...codegen.inductor import next_power_of_2
from ...codegen.schedules import chooses

# A first pass reduces each run of this many sorted edges that lies inside one row, so that no program has a hub alone.
CHUNK = 256
# A program is one warp, with a tile of about this many elements: rows by edges by features.
TILE_ELEMENTS, MOST_FEATURES, EDGES_AT_ONCE = 512, 128, 8
# The keys that one program sorts. Sixteen for each thread keep most of the work in registers.
RADIX_BLOCK, RADIX_WARPS = 2048, 4
# A radix digit's bits. With fewer a warp's threads share counters; with more the counters outnumber half of the keys.
SHORTEST_DIGIT, LONGEST_DIGIT = 5, 10
# By its count of instructions, a third pass would not beat `torch.sort`.
MOST_PASSES = 2


@dataclass(frozen=True)
class RadixSort:
    """Sorts only the bits that the rows need. `torch.sort` takes all 32, and moves 64-bit positions."""

    passes: int
    digit_bits: int


@dataclass(frozen=True)
class TorchSort:
    pass


@dataclass(frozen=True)
class Tiles:
    rows: int
    edges: int
    features: int
    edges_of_a_chunk: int  # in the first pass, whose tile has one row


@chooses
def choose_sort(rows: int | None) -> RadixSort | TorchSort:
    """`rows` is None if it is dynamic, and then nothing bounds its bits."""
    bits = 32 if rows is None else max((rows - 1).bit_length(), SHORTEST_DIGIT)
    passes = math.ceil(bits / LONGEST_DIGIT)
    return RadixSort(passes, math.ceil(bits / passes)) if passes <= MOST_PASSES else TorchSort()


@chooses
def choose_tiles(rows: int, edges: int, width: int) -> Tiles:
    """Lanes that narrow rows leave free go to each row's edges, as far as it has them, and then to further rows."""
    features = min(next_power_of_2(max(width, 1)), MOST_FEATURES)
    free = min(max(TILE_ELEMENTS // features, EDGES_AT_ONCE), CHUNK)
    at_once = min(max(next_power_of_2(max(edges // max(2 * rows, 1), 1)), EDGES_AT_ONCE), free)
    return Tiles(min(free // at_once, next_power_of_2(max(rows, 1))), at_once, features, free)
