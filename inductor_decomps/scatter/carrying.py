"""Lets a C++ sort carry indices and weights to their places, which costs little more than writing the order."""

import math
import operator

import torch
from torch.fx import Graph, Node

from ..codegen.devices import FLOATS, uses_triton
from ..graph.editing import Builder, calls, is_pointwise, is_view, reached, value
from . import primitives
from .signatures import INTEGERS

# Each edge's numbers share a record of 32-bit words. Longer records would seldom lie within one cache line.
MOST_WORDS = 6
# The dtypes that kernels can put in a plan's order.
MOVABLE = (*FLOATS, *INTEGERS, torch.bool)

_LAZY = (operator.getitem, primitives.segment_plan, primitives.reordered, primitives.take)


def words(node: Node) -> float:
    """How much of a record a per-edge tensor takes: infinitely much if it cannot be carried."""
    tensor = value(node)
    width = math.prod(tensor.shape[1:])
    fits = tensor.dtype in MOVABLE and tensor.itemsize <= 4
    return width if fits and isinstance(width, int) and width > 0 else math.inf


def carry_in_sorts(graph: Graph) -> None:
    for plan in calls(graph, primitives.segment_plan):
        index, rows, is_sorted, _ = plan.args
        outputs = {user.args[1]: user for user in plan.users}
        if uses_triton(value(index).device) or is_sorted or 1 not in outputs:
            continue
        # The sort may wait for what it is to carry, until some kernel needs it.
        followers = reached([plan], lambda node: node.users if _can_wait(node) else ())
        deadline = min(node for node in followers if not _can_wait(node))
        order, moves, room = outputs[1], [], MOST_WORDS
        for user in sorted(order.users):
            given = user.args[0] if user.target is primitives.reordered else deadline
            if given < deadline and given not in followers and words(given) <= room:
                moves.append(user)
                room -= int(words(given))
        keeps_order = len(moves) < len(order.users)
        if not moves or (keeps_order and words(order) > 1):
            continue
        for node in sorted(node for node in followers if node < deadline):
            deadline.prepend(node)
        builder = Builder(plan)
        carried = [move.args[0] for move in moves]
        results = builder.call(primitives.carrying_plan, index, rows, carried, keeps_order)
        for position, old in enumerate([outputs.get(0), *moves, *[order] * keeps_order]):
            if old:
                old.replace_all_uses_with(builder.call(operator.getitem, results, position))
        graph.eliminate_dead_code()


def _can_wait(node: Node) -> bool:
    return node.target in _LAZY or is_pointwise(node) or is_view(node)
