"""Chooses what the backward computes again. The partitioner does not know our ops, and would save their operands."""

from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch.fx import Node

from ..codegen.primitives import PRIMITIVES
from ..hooks.partitioner import RECOMPUTE, has_policy, is_recomputed_by_us
from .cost import at_most, stored_bytes
from .nodes import SAVED_BY_EAGER, base_of, is_cheap, producers, tensor_inputs, value
from .rewrite import Mark


def recomputed(roots: Iterable[Node], also_cheap: Collection[Any] = ()) -> Mark:
    """Has the backward recompute each root, and its producers, where that saves fewer bytes."""
    costs: dict[Node, int] = {}  # the fewest bytes to save for each node
    chosen: set[Node] = set()

    def can_recompute(node: Node) -> bool:
        if node.op != "call_function" or has_policy(node):
            return is_recomputed_by_us(node)
        return is_cheap(node) or node.target in also_cheap

    def stays_smaller(node: Node) -> bool:
        """A later call may gather a few rows of a huge table, which must then be neither kept nor copied."""
        saved = (each for each in tensor_inputs(node) if costs[each] and node.target in PRIMITIVES)
        return all(at_most(value(each).numel(), value(node).numel()) for each in saved)

    roots = list(roots)
    for node in sorted(producers(roots, can_recompute)):
        base = base_of(node)
        is_free = base.op == "get_attr" or (base.op == "placeholder" and SAVED_BY_EAGER in base.meta)
        costs[node] = 0 if is_free else stored_bytes(node)
        if can_recompute(node):
            only_moves = base is not node or node.target is torch.ops.aten.clone.default
            instead = sum(costs[each] // _sharers(each, node) for each in tensor_inputs(node))
            if instead < max(costs[node] + only_moves, 1) and stays_smaller(node):
                costs[node] = instead
                chosen.add(node)
    return Mark(chosen & producers(roots, chosen.__contains__), RECOMPUTE)


def _sharers(source: Node, reader: Node) -> int:
    """Several gathers from one tensor share the cost of saving it."""
    return sum(user.target is reader.target for user in source.users) if reader.target in PRIMITIVES else 1
