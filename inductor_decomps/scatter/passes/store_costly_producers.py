"""Stores a producer of a reduction's values where computing it in place, again and again, would cost more."""

import collections
import math

import torch
from torch.fx import Graph, Node

from ... import decisions
from ...codegen.trace import COSTLY_FUNCTIONS
from ...graph.builder import Builder
from ...graph.nodes import CAST, calls, example, is_cheap, is_pointwise, reached, same, tensor_inputs, value
from ..ops import Gather, SegmentReduce, Stored, StreamReduce
from ..strategy import WIDE_ROW

aten = torch.ops.aten

# What an element costs, beside an addition or a load.
_DIVISIONS = (aten.div.Tensor, aten.reciprocal.default, aten.sqrt.default, aten.rsqrt.default)
COSTS = dict.fromkeys(_DIVISIONS, 4) | {getattr(aten, name).default: 8 for name in COSTLY_FUNCTIONS} | {Gather.op: 2}
COSTS |= {CAST: 0, aten.clone.default: 0}
# What storing an element costs: one that is broadcast stays in the cache, and one of edges by features does not.
# Narrow rows wait on memory and not on arithmetic. `python -m perf sweep/producer` has cases on both sides of these.
STORING_SMALL, STORING_LARGE, STORING_NARROW = 4, 20, 96
# A producer this many times smaller than the values counts as broadcast.
SMALLER = 4


def _operands(node: Node, stored: set[Node]) -> list[Node]:
    """What a kernel evaluates along with `node`. A gather's source is stored if that is worth it."""
    return tensor_inputs(node) if is_cheap(node) and node.target is not Gather.op and node not in stored else []


def _cost(node: Node, stored: set[Node]) -> int:
    steps = reached([node], lambda each: _operands(each, stored))
    is_computed = lambda each: each.target is Gather.op or (is_pointwise(each) and each not in stored)
    return sum(COSTS.get(each.target, 1) if is_computed(each) else not _operands(each, stored) for each in steps)


def store_costly_producers(graph: Graph) -> None:
    stored: set[Node] = set()
    repeats: dict[Node, int] = collections.Counter()  # how often the reductions evaluate each element
    prices: dict[Node, int] = {}  # of storing
    operands = [SegmentReduce.read(node).values for node in calls(graph, SegmentReduce, StreamReduce)]
    for values in operands:
        outer, edges, *features = value(values).shape
        large = STORING_LARGE if example(math.prod(features)) >= WIDE_ROW else STORING_NARROW
        for node in filter(is_pointwise, reached([values], lambda each: _operands(each, stored))):
            # A few numbers for each edge are computed once for its whole row, and storing them would save no more.
            is_per_edge = same(outer, 1) and same(value(node).shape[:1], [edges])
            ratio = example(value(values).numel()) // max(example(value(node).numel()), 1)
            if ratio < SMALLER or not is_per_edge:
                repeats[node] += max(ratio, 1)
                prices[node] = STORING_SMALL if ratio >= SMALLER else large

    for node in sorted(repeats, reverse=True):  # the last of a chain first, which makes the rest run once
        saved = (repeats[node] - 1) * (_cost(node, stored) - 1)
        is_read = (
            any(node in reached([values], lambda each: _operands(each, stored)) for values in operands)
            if saved
            else False
        )
        if is_read and saved > prices[node]:
            stored.add(node)
    for node in sorted(stored):
        decisions.applied("scatter", "a costly producer stored, not inlined", node)
        readers = list(node.users)
        copy = Builder(node.next).trace(_in_its_layout, node)
        for reader in readers:
            reader.replace_input_with(node, copy)


def _in_its_layout(tensor: torch.Tensor) -> torch.Tensor:
    order = tensor.dim_order()
    return Stored(tensor.permute(order), False).run().permute(sorted(range(len(order)), key=order.__getitem__))
