"""What the Triton scatter kernels must get right on a new GPU."""

from typing import Any

import torch
from torch import Tensor

from ..codegen.checks import OTHER_FLOATS, Case, Checks, Inputs
from . import ops
from .cuda.schedule import TorchSort
from .strategy import Strategy

CHECKS = Checks("scatter")


def _edges(make: Inputs, nodes: int, count: int) -> Tensor:
    """Half of them lead to one node, which so fills whole chunks."""
    return make.integers(nodes, 2, count) * make.integers(2, 2, count)


def _layer(nodes: Tensor, edges: Tensor) -> Tensor:
    return nodes.index_add(0, edges[1], nodes[edges[0]])


def _largest(nodes: Tensor, edges: Tensor) -> Tensor:
    messages = nodes[edges[0]]
    return nodes.scatter_reduce(0, edges[1, :, None].expand_as(messages), messages, "amax")


@CHECKS.add("gathers and atomics", ops.CheckedIndex, ops.JoinedIndex, ops.Gather)
def _atomics(make: Inputs) -> Case:
    def swapped(table: Tensor, cells: Tensor) -> Tensor:
        return table.index_put((cells[0], cells[1]), table[cells[1], cells[0]], accumulate=True)

    return Case(swapped, [make.leaf(6, 6, 16), make.integers(6, 2, 90)], [Strategy.ATOMICS])


@CHECKS.add("updates in place", ops.CheckedIndex, ops.AssignSlice)
def _in_place(make: Inputs) -> Case:
    def updated(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        table[1:3] = values[:2]
        return table.index_add_(0, rows, values) + 1

    return Case(updated, [make.floats(50, 16), make.integers(50, 9), make.floats(9, 16)], [Strategy.IN_PLACE])


@CHECKS.add("radix sorts", ops.SortEdges, kernels=["count", "place"])
def _radix_sort(make: Inputs) -> Case:
    """So many rows take two passes, and so many edges two blocks."""
    return Case(_layer, [make.floats(1100, 2), _edges(make, 1100, 3000)], [Strategy.SORTED])


@CHECKS.add("other sorts", ops.SortEdges)
def _torch_sort(make: Inputs) -> Case:
    return Case(_largest, [make.floats(40, 20), _edges(make, 40, 1200)], [Strategy.SORTED, TorchSort()])


@CHECKS.add("reordered edges", ops.Reordered)
def _reordered(make: Inputs) -> Case:
    def attention(nodes: Tensor, scores: Tensor, edges: Tensor) -> Tensor:
        weights = (scores[edges[0]] - scores[edges[1]]).exp()
        totals = torch.ones_like(scores).index_add(0, edges[1], weights)
        return nodes.index_add(0, edges[1], nodes[edges[0]] * weights / totals[edges[1]])

    args = [make.floats(40, 16), make.floats(40, 1), make.integers(40, 2, 300)]
    return Case(attention, args, [Strategy.SORTED, TorchSort()])


@CHECKS.add("segments", ops.SplitEdges, ops.SegmentReduce, kernels=["chunks", "rows"])
def _segments(make: Inputs) -> Case:
    def reduced(values: Tensor, lengths: Tensor) -> Any:
        largest = torch.segment_reduce(values.detach(), "max", lengths=lengths, initial=0)
        return torch.segment_reduce(values, "sum", lengths=lengths), largest

    return Case(reduced, [make.leaf(800, 20), make.exactly([5, 0, 700, 95], torch.int64)])


@CHECKS.add("segments", ops.SegmentReduce, kernels=["chunks", "rows"], dtypes=OTHER_FLOATS)
def _segments_of_other_floats(make: Inputs) -> Case:
    return _segments(make)
