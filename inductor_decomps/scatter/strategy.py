"""Chooses how to carry out each scatter, from its shapes."""

import enum
import math

import torch

from ..codegen.devices import HALVES, thread_count, uses_triton
from ..graph.editing import example
from .reference import accumulator
from .signatures import Scatter


class Strategy(enum.Enum):
    SORTED = enum.auto()  # a plan, then each row's edges in turn
    STREAMED = enum.auto()  # the edges in their own order; CPU only
    ATOMICS = enum.auto()  # stock's atomics, into a wide accumulator; Triton only
    IN_PLACE = enum.auto()  # stock's own scatter, which touches only the rows that it changes


# Narrower rows do not fill a vector or a cache line, so visiting them out of order costs more than it saves.
CPU_SORTED_FEATURES, GPU_SORTED_FEATURES = 8, 16
# A GPU plan sorts this many bits in two passes. By its count of instructions, a third would not beat `torch.sort`.
MOST_RADIX_BITS = 20
# A GPU plan takes 8 launches or more, which fewer values than this do not repay.
GPU_SORTED_ELEMENTS = 2**24
# With this many rows for each edge, rewriting every row costs more than updating a few.
# It takes more if the base must be filled anyway, and in half precision, where the update in place rounds each sum.
ROWS_PER_EDGE, RELUCTANT_ROWS_PER_EDGE = 4, 64
# Rewriting this many elements costs no more than calling a kernel.
FREE_ELEMENTS = 2**14
# A streamed part has a result of its own to clear and to merge, which takes this many edges for each row to repay,
EDGES_PER_ROW_AND_PART = 8
# and wide rows are only faster to stream while all those results stay in the last-level cache.
MOST_STREAMED_BYTES = 2**24


def choose(job: Scatter, base_is_fresh: bool, is_sorted: bool, has_plan: bool, gathers: bool) -> Strategy:
    """`job` holds fake tensors. `has_plan` says that the graph plans this index anyway.

    `gathers` says that the values are read through an index, and so out of order under any strategy.
    """
    triton, by_rows = uses_triton(job.base.device), job.index.dim() == 1
    if torch.are_deterministic_algorithms_enabled():
        return Strategy.SORTED if by_rows or triton else Strategy.STREAMED
    sparse = RELUCTANT_ROWS_PER_EDGE if base_is_fresh or job.base.dtype in HALVES else ROWS_PER_EDGE
    rows, edges = example(job.base.shape[job.dim]), example(job.values.shape[job.dim])
    if rows > sparse * edges and example(job.base.numel()) > FREE_ELEMENTS and not has_plan:
        return Strategy.IN_PLACE
    features = example(math.prod(job.values.shape[job.dim + 1 :]))
    if not triton:
        if not by_rows or features < CPU_SORTED_FEATURES:
            return Strategy.SORTED if is_sorted and has_plan else Strategy.STREAMED
        reads_in_order = job.values.dim() == job.dim + 2 and not (gathers or is_sorted or has_plan)
        return Strategy.STREAMED if reads_in_order and _streams_wide_rows(job, rows, edges) else Strategy.SORTED
    repays_sort = features >= GPU_SORTED_FEATURES and example(job.values.numel()) >= GPU_SORTED_ELEMENTS
    free_plan = has_plan or (is_sorted and edges > rows)
    return Strategy.SORTED if by_rows and (repays_sort or free_plan) else Strategy.ATOMICS


def _streams_wide_rows(job: Scatter, rows: int, edges: int) -> bool:
    """Sorting reads the values out of order, at half the speed. In return its threads share one result."""
    parts = thread_count()
    if parts == 1 and job.reduce == "sum":  # as stock does, whatever the size
        return True
    fits = parts * example(job.base.numel()) * accumulator(job.base.dtype).itemsize <= MOST_STREAMED_BYTES
    return fits and edges >= EDGES_PER_ROW_AND_PART * parts * rows
