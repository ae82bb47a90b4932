"""Lets a C++ sort write indices and weights to their places, which costs little more than writing the order."""

import math
import operator

import torch
from torch.fx import Node

from ....codegen.devices import uses_triton
from ....graph.builder import Builder
from ....graph.cost import static_size
from ....graph.nodes import is_cheap, operand, reached, value
from ....graph.rewrite import Outcome, Replacement, rewrite
from ...ops import VALUE_TYPES, Reordered, SortEdges, SortPayloads

# Each edge's numbers share a record of 32-bit words. Longer records would seldom lie within one cache line.
MOST_WORDS = 6
# The dtypes that kernels can put in a plan's order.
MOVABLE = (*VALUE_TYPES, torch.bool)


def words(node: Node) -> float:
    """How much of a record a per-edge tensor takes: infinitely much if it cannot be in one."""
    tensor = value(node)
    width = static_size(math.prod(tensor.shape[1:]))
    fits = tensor.dtype in MOVABLE and tensor.itemsize <= 4
    return width if fits and width else math.inf


@rewrite(SortEdges)
def carry_payloads(node: Node) -> Outcome:
    """offsets, order = SortEdges(i); w[order]  ->  offsets, w_sorted = SortPayloads(i, [w])

    The sort waits for its payloads, so they must be ready before anything needs its results.
    """
    sort: SortEdges[Node] = SortEdges.read(node)
    results = {user.args[-1]: user for user in node.users}
    if uses_triton(value(sort.index).device) or sort.is_sorted or 1 not in results:
        return None
    followers = reached([node], lambda each: each.users if _can_wait(each) else ())
    deadline = min(each for each in followers if not _can_wait(each))
    order, moves, room = results[1], [], MOST_WORDS
    for user in sorted(order.users):
        given = operand(user) if user.target is Reordered.op else deadline
        if given < deadline and given not in followers and words(given) <= room:
            moves.append(user)
            room -= int(words(given))
    keeps_order = len(moves) < len(order.users)
    if not moves or (keeps_order and words(order) > 1):
        return None
    olds = {n: old for n, old in enumerate([results.get(0), *moves, *[order] * keeps_order]) if old}

    def build(builder: Builder) -> list[Node]:
        made = builder.primitive(SortPayloads(sort.index, sort.rows, [*map(operand, moves)], keeps_order), like=node)
        return [builder.call(operator.getitem, made, position, like=node) for position in olds]

    return Replacement(list(olds.values()), build, at=deadline)


def _can_wait(node: Node) -> bool:
    return node.target in (operator.getitem, SortEdges.op, Reordered.op) or is_cheap(node)
