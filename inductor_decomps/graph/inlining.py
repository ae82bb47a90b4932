"""Keeps a primitive's large producers unstored.

Inductor stores a pointwise result that has many reads, ops or users, which for a grid or for edge messages
is the very tensor that a kernel exists to avoid. It decides node by node, so such producers become one node.
"""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from ..codegen.primitives import PRIMITIVES, Primitive
from ..codegen.producers import has_lowering, merged_producer
from .nodes import calls, example, is_cheap, reached, value
from .safety import can_move

# Longer chains cost more to compile and to repeat than to store.
MOST_OPS = 300
# A producer this many times smaller than the operand is broadcast, and is better computed once.
SMALLER = 4


def _elements(node: Node) -> int:
    return example(value(node).numel())


def _nodes(argument: Any) -> list[Node]:
    return [n for n in (argument if isinstance(argument, Sequence) else [argument]) if isinstance(n, Node)]


def keep_inlined(graph: Graph) -> None:
    uses: list[tuple[Node, int]] = []
    for node in calls(graph, *PRIMITIVES):
        record = Primitive.read(node)
        uses += [(node, position) for position, name in enumerate(vars(record)) if name in record.inlined]
    if not uses:
        return
    consumers: dict[Node, set[Node]] = {}
    for node, position in uses:
        for root in _nodes(node.args[position]):
            consumers.setdefault(root, set()).add(node)

    inlined: dict[Node, int] = {}  # with the size of the largest operand that it is part of
    for node in reversed(graph.nodes):
        if not (node.users and is_cheap(node) and has_lowering(node)):
            continue
        if all(user in inlined or user in consumers.get(node, ()) for user in node.users):
            size = max(inlined.get(user, _elements(node)) for user in node.users)
            if _elements(node) * SMALLER > size:
                inlined[node] = size

    for node, position in uses:
        merged = torch.fx.map_arg(node.args[position], lambda root, user=node: _merge(root, inlined, user))
        node.update_arg(position, merged)
    graph.eliminate_dead_code()


def _merge(root: Node, inlined: Collection[Node], user: Node) -> Node:
    needed = reached([root], lambda node: node.all_input_nodes if node in inlined else ())
    steps = {node for node in needed if node in inlined}
    evaluations: dict[Node, int] = {}  # a loader evaluates a shared operand once for each use
    for step in sorted(steps):
        evaluations[step] = 1 + sum(evaluations.get(operand, 0) for operand in step.all_input_nodes)
    if not 0 < evaluations.get(root, 0) <= MOST_OPS or not can_move(steps, user):
        return root
    operands = sorted(needed - steps)
    with root.graph.inserting_before(user):
        merged = root.graph.call_function(merged_producer(sorted(steps), operands), tuple(operands))
    merged.meta = dict(root.meta)
    return merged
