"""Chooses how to carry out each scatter, from its shapes."""

import enum
import math

import torch

from ..codegen.devices import HALVES, has_one_thread, uses_triton
from ..graph.editing import example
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
        # Sorting a plain sum only serves to share it among threads, and reading out of order is slower.
        plain = job.reduce == "sum" and job.values.dim() == job.dim + 2 and not (gathers or is_sorted or has_plan)
        sorts = by_rows and features >= CPU_SORTED_FEATURES and not (plain and has_one_thread())
        return Strategy.SORTED if sorts else Strategy.STREAMED
    repays_sort = features >= GPU_SORTED_FEATURES and example(job.values.numel()) >= GPU_SORTED_ELEMENTS
    free_plan = has_plan or (is_sorted and edges > rows)
    return Strategy.SORTED if by_rows and (repays_sort or free_plan) else Strategy.ATOMICS
