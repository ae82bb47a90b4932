"""The choices of the C++ scatter kernels. Whatever sets an allocation is chosen on each call, in the headers."""

from dataclasses import dataclass

from ...codegen.schedules import chooses
from ...graph.cost import WIDE_ROW

# The elements that a kernel evaluates at a time: with what it stages for them, they stay in the first-level cache.
BLOCK_ELEMENTS = 1024
# The most features in a block. Other tasks take the rest, which shares out an index that varies by element.
BLOCK_FEATURES = 32
# A tile that is to be transposed stays in the first-level cache, and its shorter side is the channels.
TILE_ELEMENTS, TILE_CHANNELS = 4096, 64


@dataclass(frozen=True)
class StreamRows:
    """Each edge is folded straight into its row. There is a part for each thread."""


@dataclass(frozen=True)
class StreamBlocks:
    """Edges are evaluated a block at a time, and then folded. The parts do not depend on the threads."""

    features: int


@chooses
def choose_stream(features: int, by_rows: bool, may_follow_threads: bool) -> StreamRows | StreamBlocks:
    if by_rows and features >= WIDE_ROW and may_follow_threads:
        return StreamRows()
    return StreamBlocks(min(max(features, 1), BLOCK_FEATURES))


def transposed_tile(height: int, width: int) -> tuple[int, int]:
    short = min(max(min(height, width), WIDE_ROW), TILE_CHANNELS)
    long = TILE_ELEMENTS // short // 16 * 16  # whole cache lines
    return (long, short) if height > width else (short, long)
