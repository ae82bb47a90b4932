"""Stores a gather that every item of a batch reads, such as a relative position bias. C++ gathers it a lane at a time.

The copy is made where the tensor stood, and holds its values, so nothing else must hold.
"""

import math

import torch
from torch.fx import Graph, Node

from ... import decisions
from ...codegen.devices import uses_triton
from ...graph.builder import Builder
from ...graph.nodes import calls, example, is_pointwise, is_view, same, value
from ..ops import Gather, Stored
from ..strategy import WIDE_ROW

aten = torch.ops.aten

# The reads of each element that repay storing it.
FEWEST_READS = 3


def store_broadcast_gathers(graph: Graph) -> None:
    for node in calls(graph, Gather):
        gather = Gather.read(node)
        if not uses_triton(value(node).device):
            row = math.prod(value(gather.source).shape[gather.dim + 1 :])
            _store_where_broadcast(node, by_lane=example(row) < WIDE_ROW)


def _store_where_broadcast(node: Node, by_lane: bool) -> None:
    """`by_lane` says that neighbours along the last axis of `node` need not be neighbours in the gather's source."""
    readers = [user for user in node.users if by_lane and is_pointwise(user) and _repeats(value(node), value(user))]
    if readers:
        decisions.applied("scatter", "a broadcast gather stored", node)
        stored = Builder(node.next).primitive(Stored(node, False), like=node)
        for reader in readers:
            reader.replace_input_with(node, stored)
    for user in list(node.users):
        if user.target is aten.clone.default or (is_view(user) and user.target is not aten.expand.default):
            _store_where_broadcast(user, by_lane or not same(value(user).stride()[-1:], [1]))


def _repeats(part: torch.Tensor, whole: torch.Tensor) -> bool:
    """Whether `part` is broadcast along outer axes, and fills vectors along the innermost."""
    is_wide = part.dim() > 0 and example(part.shape[-1]) >= WIDE_ROW and same(whole.stride(-1), 1)
    return is_wide and FEWEST_READS * example(part.numel()) <= example(whole.numel())
