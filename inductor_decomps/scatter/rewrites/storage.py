"""Decides which per-edge tensors are stored and which are computed where they are needed, and by whose kernel."""

import collections
import functools
import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ...codegen.devices import FLOATS, compute_dtype, uses_triton
from ...graph.broadcasts import with_stored_broadcasts
from ...graph.builder import Builder
from ...graph.cost import (
    BROADCAST_RATIO,
    WIDE_ROW,
    element_cost,
    estimate,
    is_costly,
    is_wide,
    static_size,
    stored_bytes,
)
from ...graph.nodes import (
    arguments,
    calls,
    consumers,
    is_cheap,
    is_pointwise,
    is_view,
    operand,
    producers,
    reduced_dims,
    same,
    users,
    value,
)
from ...graph.recompute import recomputed
from ...graph.rewrite import Outcome, Replacement, graph_rewrite, rewrite, traced, wrapped
from ..ops import AddRows, CheckedIndex, EdgeSums, Gather, SegmentReduce, StoredAcrossEdges, StreamReduce
from .gathers import LANES_OF_FAST_GATHERS, stock_gathers_fast
from .queries import gathers_behind, is_row_gather, values_of

aten = torch.ops.aten

# One edge's terms should stay in the first-level cache.
MOST_SUMMED_FEATURES = 4096
# Stock's loop sums rows this long faster, if they come from tables so small that nothing needs prefetching.
LONG_ROW, CACHED_BYTES = 128, 2**19
# Narrow rows are cheaper to store than to compute for each user if they take more gathers than this.
MOST_REPEATED_GATHERS = 3
# What storing an element costs: one that is broadcast stays in the cache, and one of edges by features does not.
# Narrow rows wait on memory and not on arithmetic. `python -m perf sweep/producer` has cases on both sides of these.
STORING_SMALL, STORING_SCALARS, STORING_LARGE, STORING_NARROW = 4, 16, 20, 96


@graph_rewrite(SegmentReduce, StreamReduce, AddRows, Gather)
def recompute_messages(graph: Graph) -> Iterator[Outcome]:
    """The backward computes `x[i] * w` again from `x`, `i` and `w`, so that no tensor of edges by features is saved."""
    values = [each for node in calls(graph, SegmentReduce, StreamReduce, AddRows) for each in values_of(node)]
    spread = [StreamReduce.read(node).index for node in calls(graph, StreamReduce)]
    yield recomputed([*values, *spread, *consumers(calls(graph, Gather), is_cheap)])


@graph_rewrite(CheckedIndex)
def store_lines_of_positions(graph: Graph) -> Iterator[Outcome]:
    """CheckedIndex(f(y)[:, None] + g(x))  ->  CheckedIndex(Stored(f(y))[:, None] + Stored(g(x)))

    As in a resize by hand. Inductor would compute both again for each pixel, and store the whole sum in 64 bits.
    """
    for node in calls(graph, CheckedIndex):
        if not uses_triton(value(node).device):
            yield from with_stored_broadcasts(_full_size_steps(operand(node)))


def _full_size_steps(root: Node) -> set[Node]:
    is_full_size = lambda step: estimate(value(step).numel()) >= estimate(value(root).numel())
    return {*filter(is_full_size, producers([root], lambda step: is_cheap(step) and is_full_size(step)))}


def _row_gathers(node: Node) -> int:
    """How many gathers C++ computes the floats of `node` from, if they all take rows along the first dimension."""
    gathers = gathers_behind(node) if value(node).dtype in FLOATS and not uses_triton(value(node).device) else []
    return len(gathers) if all(map(is_row_gather, gathers)) else 0


def _count_readers(node: Node) -> int:
    return sum(_count_readers(user) if is_view(user) else 1 for user in users(node))


@rewrite(where=is_pointwise, needs=[Gather])
def store_narrow_rows(node: Node) -> Outcome:
    """exp(a[i] - b[j])  ->  StoredAcrossEdges(exp(a[i] - b[j])), for narrow rows that have several readers.

    Stock's loop would leave its vectors part empty. Attention scores are such rows.
    """
    rows = value(node)
    is_narrow = rows.dim() == 2 and 1 < (static_size(rows.shape[1]) or 0) < WIDE_ROW and rows.is_contiguous()
    if not is_narrow or rows.dtype != compute_dtype(rows.dtype) or not (gathers := _row_gathers(node)):
        return None
    is_slow = is_costly(node) or gathers > MOST_REPEATED_GATHERS
    note = "C++ narrow rows, vectorised across edges"
    return wrapped(node, StoredAcrossEdges(node), note) if is_slow and _count_readers(node) > 1 else None


@rewrite(aten.sum.dim_IntList, needs=[Gather])
def sum_features(node: Node) -> Outcome:
    """(x[i] * y[j]).sum(-1)  ->  EdgeSums(x[i] * y[j]). Stock's reduction does not prefetch its gathers."""
    terms, dims = operand(node), reduced_dims(node)
    shape = value(terms).shape
    if len(shape) not in (2, 3) or len(dims) != 1 or (dim := dims[0]) == 0 or value(node).dtype != value(terms).dtype:
        return None
    # Over the middle axis, stock would put a narrow last one across its lanes, and leave most of them empty.
    fits = is_wide(shape[dim]) and (dim == len(shape) - 1 or not is_wide(shape[-1]))
    if not (
        fits
        and 0 < estimate(math.prod(shape[1:])) <= MOST_SUMMED_FEATURES
        and estimate(shape[0])
        and _row_gathers(terms)
    ):
        return None
    tables = sum(stored_bytes(operand(gather)) for gather in gathers_behind(terms))
    suits_stock = estimate(shape[dim]) >= LONG_ROW and tables <= CACHED_BYTES
    suits_stock |= estimate(shape[dim]) >= LANES_OF_FAST_GATHERS and stock_gathers_fast(gathers_behind(terms), shape[0])
    if dim == len(shape) - 1 and suits_stock:
        return None
    return Replacement(node, traced(_summed, terms, dim, arguments(node).keepdim), "C++ sum of each edge's features")


def _summed(terms: Tensor, dim: int, keeps_dim: bool) -> Tensor:
    sums = EdgeSums(terms.movedim(dim, 2) if terms.dim() == 3 else terms[:, None]).run().to(terms.dtype)
    sums = sums if terms.dim() == 3 else sums[:, 0]
    return sums.unsqueeze(dim) if keeps_dim else sums


def _is_inlined(node: Node) -> bool:
    """A gather's source is stored if that is worth it."""
    return is_cheap(node) and node.target is not Gather.op


def _cost_in_place(node: Node) -> int:
    """Of one element. What is broadcast to it is left out, since that can be stored by itself for less."""

    def is_full_size(step: Node) -> bool:
        return estimate(value(step).numel()) * BROADCAST_RATIO > estimate(value(node).numel())

    steps = producers([node], lambda step: _is_inlined(step) and is_full_size(step))
    return sum(element_cost(step) for step in steps if is_full_size(step) and not is_view(step))


@graph_rewrite(SegmentReduce, StreamReduce, AddRows)
def store_costly_producers(graph: Graph) -> Iterator[Outcome]:
    """SegmentReduce(x[i] * exp(w))  ->  SegmentReduce(x[i] * Stored(exp(w))), if computing it in place costs more."""
    kernels = calls(graph, SegmentReduce, StreamReduce, AddRows)
    repeats: dict[Node, int] = collections.Counter()  # how often the kernels evaluate each element
    prices: dict[Node, int] = {}  # of storing
    for kernel, values in ((each, values) for each in kernels for values in values_of(each)):
        outer, edges, *features = [1] * (kernel.target is AddRows.op) + [*value(values).shape]
        for node in filter(is_pointwise, producers([values], _is_inlined)):
            ratio = estimate(value(values).numel()) // max(estimate(value(node).numel()), 1)
            is_per_edge = same(outer, 1) and (same(value(node).shape[:1], [edges]) or same(value(node).numel(), edges))
            if is_per_edge and ratio >= BROADCAST_RATIO:  # computed once for a whole row, but not in vectors
                repeats[node], prices[node] = max(repeats[node], 2), STORING_SCALARS
            else:
                repeats[node] += max(ratio, 1)
                large = STORING_LARGE if is_wide(*features) else STORING_NARROW
                prices[node] = STORING_SMALL if ratio >= BROADCAST_RATIO or (is_per_edge and ratio > 1) else large
    for node in sorted(repeats, reverse=True):  # the last of a chain first, which makes the rest run once
        is_costly = (repeats[node] - 1) * (_cost_in_place(node) - 1) > prices[node]
        if is_costly and node in producers((each for kernel in kernels for each in values_of(kernel)), _is_inlined):
            yield wrapped(node, functools.partial(Builder.stored, node=node), "a costly producer stored, not inlined")
