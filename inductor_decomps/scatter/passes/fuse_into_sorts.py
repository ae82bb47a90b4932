"""Lets a C++ sort write indices and weights to their places, which costs little more than writing the order.

The sort waits for them, so they must not depend on it, and no write may lie in the way of what waits with it.
"""

import math
import operator

import torch
from torch.fx import Graph, Node

from ...codegen.devices import uses_triton
from ...graph.builder import Builder
from ...graph.nodes import calls, fixed, is_cheap, reached, value
from ...graph.safety import can_move
from ..ops import VALUE_TYPES, Reordered, SortEdges, SortPayloads

# Each edge's numbers share a record of 32-bit words. Longer records would seldom lie within one cache line.
MOST_WORDS = 6
# The dtypes that kernels can put in a plan's order.
MOVABLE = (*VALUE_TYPES, torch.bool)


def words(node: Node) -> float:
    """How much of a record a per-edge tensor takes: infinitely much if it cannot be in one."""
    tensor = value(node)
    width = fixed(math.prod(tensor.shape[1:]))
    fits = tensor.dtype in MOVABLE and tensor.itemsize <= 4
    return width if fits and width else math.inf


def fuse_into_sorts(graph: Graph) -> None:
    for plan in calls(graph, SortEdges):
        sort, outputs = SortEdges.read(plan), {user.args[-1]: user for user in plan.users}
        if uses_triton(value(sort.index).device) or sort.is_sorted or 1 not in outputs:
            continue
        followers = reached([plan], lambda node: node.users if _can_wait(node) else ())
        deadline = min(node for node in followers if not _can_wait(node))
        order, moves, room = outputs[1], [], MOST_WORDS
        for user in sorted(order.users):
            given = Reordered.read(user).values if user.target is Reordered.op else deadline
            if given < deadline and given not in followers and words(given) <= room:
                moves.append(user)
                room -= int(words(given))
        keeps_order, waiting = len(moves) < len(order.users), sorted(node for node in followers if node < deadline)
        if not moves or (keeps_order and words(order) > 1) or not can_move([*waiting, *moves], deadline):
            continue
        for node in waiting:
            deadline.prepend(node)
        builder, payloads = Builder(plan), [Reordered.read(move).values for move in moves]
        results = builder.primitive(SortPayloads(sort.index, sort.rows, payloads, keeps_order))
        for position, old in enumerate([outputs.get(0), *moves, *[order] * keeps_order]):
            if old:
                old.replace_all_uses_with(builder.call(operator.getitem, results, position))
        graph.eliminate_dead_code()


def _can_wait(node: Node) -> bool:
    return node.target in (operator.getitem, SortEdges.op, Reordered.op) or is_cheap(node)
