"""Chooses how the Triton warp kernels spread points and channels over a program's threads."""

from dataclasses import dataclass
from typing import ClassVar

from ...codegen.inductor import next_power_of_2
from ...codegen.schedules import chooses
from ..operands import WarpShape

WARPS = 4
# A warp's 32 threads read one line's neighbours, and a rectangle's other lines share their source rows.
TILE_WIDTH = 32
# Rectangles are used where at least this share of their threads has a point.
LEAST_FILL = 0.8
# From this many channels on, a channels-last pixel fills a 32-byte sector.
CHANNELS_IN_A_SECTOR = 8
# With channels across the threads, the most points and channels in a tile.
TILE_POINTS, TILE_CHANNELS = 32, 64
# A gradient keeps more for each element, and a larger tile takes nearly 200 registers.
GRADIENT_TILE_ELEMENTS = 1024
# One program takes planes until it has unrolled this many loads, so that locating a point is shared.
UNROLLED_LOADS, MOST_PLANES = 64, 8


@dataclass(frozen=True)
class PointThreads:
    steps: int = 1  # planes for each program
    tile_columns: int = 0  # of a rectangle; 0 for a run of points
    # With one point for each thread, every load and store has the same layout, and no value changes threads.
    tile_points: ClassVar[int] = 32 * WARPS
    lanes: ClassVar[int] = 1


@dataclass(frozen=True)
class ChannelThreads:
    lanes: int = TILE_CHANNELS
    tile_points: int = TILE_POINTS
    steps: ClassVar[int] = 1
    tile_columns: ClassVar[int] = 0


@chooses
def schedule(shape: WarpShape, for_gradient: bool = False) -> PointThreads | ChannelThreads:
    if shape.channels_last and shape.channels >= CHANNELS_IN_A_SECTOR:
        lanes = min(next_power_of_2(shape.channels), TILE_CHANNELS // (1 + (shape.corners > 4)))
        return ChannelThreads(lanes, min(TILE_POINTS, GRADIENT_TILE_ELEMENTS // lanes) if for_gradient else TILE_POINTS)
    (height, width), lines = shape.points[-2:], PointThreads.tile_points // TILE_WIDTH
    covered = (height + -height % lines) * (width + -width % TILE_WIDTH)
    columns = TILE_WIDTH if shape.has_static_points and height * width >= LEAST_FILL * covered else 0
    return PointThreads(max(1, min(shape.channels, MOST_PLANES, UNROLLED_LOADS // shape.corners)), columns)


@chooses
def pooling_schedule(channels: int) -> PointThreads:
    """A thread takes one bin of a box."""
    return PointThreads(max(1, min(channels, MOST_PLANES)))
