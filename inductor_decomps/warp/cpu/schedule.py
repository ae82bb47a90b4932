"""Chooses how the C++ warp kernels use a vector's lanes, and how large their tiles are."""

import math
from dataclasses import dataclass
from typing import ClassVar

from ...codegen.schedules import chooses
from ..operands import WarpShape

# From this many channels on, a channels-last pixel fills a vector.
CHANNELS_IN_A_VECTOR = 8
# A tile's coordinates and windows stay in the first-level cache.
TILE_POINTS = 512
# With many planes the windows are reused more, and a taller tile reuses more of each plane's rows.
TILE_POINTS_FOR_MANY_PLANES = 2048
# Tiles shrink to this size, if that is what it takes to give each thread this many.
FEWEST_TILE_POINTS, TILES_PER_THREAD = 128, 3
# With channels across the lanes, a tile's gradient has about this many elements.
TILE_ELEMENTS = 8192
# Planes sampled in one sweep over a tile: more output streams than this evict each other.
PLANES_AT_ONCE = 4
# Pixels that lie apart, as one attention head's do, map to few cache sets. This many reads of each repay a dense copy.
READS_THAT_REPAY_A_COPY = 12
# A scattered point misses the cache in every plane. From this many planes and reads, a channels-last copy pays.
SCATTERED_CHANNELS, SCATTERED_READS = 16, 2
# From this many planes on, a gradient is summed channels last and then transposed, if it has a point for each pixel.
TRANSPOSED_CHANNELS = 32
# RoI pooling takes up to this many vectors of channels at once: two cache lines of a pixel.
POOLED_VECTORS = 4


@dataclass(frozen=True)
class PointLanes:
    tile_points: int = TILE_POINTS
    block: int = PLANES_AT_ONCE  # channels in one sweep
    # Whether sampling takes sixteen points at once on AVX-512. That halves the arithmetic but not the loads,
    # which are most of the work for many planes, and for gradients.
    is_wide: bool = True


@dataclass(frozen=True)
class ChannelLanes:
    tile_points: int = TILE_POINTS
    copies: bool = False  # even an image whose channels are adjacent already
    gathers_few: bool = False  # a call with few points copies only their boxes from a planar image
    block: ClassVar[int] = 16  # a cache line of each pixel


@chooses
def schedule(shape: WarpShape, keeps_channels: bool, threads: int) -> PointLanes | ChannelLanes:
    """`keeps_channels` says that the kernel holds all of a tile's channels at once."""
    points = TILE_POINTS_FOR_MANY_PLANES if shape.channels > 2 * PLANES_AT_ONCE else TILE_POINTS
    while points > FEWEST_TILE_POINTS and TILES_PER_THREAD * threads * points > shape.batch * math.prod(shape.points):
        points //= 2
    reads = shape.example_reads if shape.has_dense_planes else shape.reads
    repacks = shape.is_scattered and shape.channels >= SCATTERED_CHANNELS and reads >= SCATTERED_READS
    if not (shape.channels_last or repacks) or shape.channels < CHANNELS_IN_A_VECTOR:
        return PointLanes(points, max(1, min(shape.channels, PLANES_AT_ONCE)), shape.channels <= PLANES_AT_ONCE)
    points = min(max(TILE_ELEMENTS // shape.channels, 64), TILE_POINTS, points) if keeps_channels else points
    copies = shape.has_gaps and shape.reads >= READS_THAT_REPAY_A_COPY
    return ChannelLanes(points, copies, gathers_few=repacks and not shape.reads)


def sums_channels_last(shape: WarpShape) -> bool:
    """For the image's gradient, which is written whole either way."""
    return shape.channels >= TRANSPOSED_CHANNELS and shape.example_reads >= shape.corners


@dataclass(frozen=True)
class PooledVectors:
    vectors: int


@chooses
def pooling_schedule(channels: int) -> PooledVectors:
    return PooledVectors(max(1, min(-(-channels // CHANNELS_IN_A_VECTOR), POOLED_VECTORS)))
