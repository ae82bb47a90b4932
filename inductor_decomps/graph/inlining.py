"""Keeps a primitive's large producers unstored.

Inductor stores a pointwise result that has many reads, ops or users, which for a grid or for edge messages
is the very tensor that a kernel exists to avoid. It decides node by node, so such producers become one node.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.virtualized import V
from torch.fx import Graph, Node

from .editing import calls, example, is_pointwise, is_view, reached, value

# Longer chains cost more to compile and to repeat than to store.
MOST_OPS = 300
# A producer this many times smaller than the operand is broadcast, and is better computed once.
SMALLER = 4


class _Unstored(ir.TensorBox):
    """Inductor still stores it past 100 ops, where its loader would nest too deep."""

    def has_exceeded_max_reads(self) -> bool:
        return False


def _elements(node: Node) -> int:
    return example(value(node).numel())


def _nodes(argument: Any) -> list[Node]:
    return [n for n in (argument if isinstance(argument, Sequence) else [argument]) if isinstance(n, Node)]


def keep_inlined(graph: Graph, operands: Mapping[Any, Sequence[int]], also_cheap: Collection[Any] = ()) -> None:
    """`operands` gives, for each primitive, the positions of the arguments that its kernels inline."""
    uses = [(node, position) for node in calls(graph, *operands) for position in operands[node.target]]
    if not uses:
        return
    consumers: dict[Node, set[Node]] = {}
    for node, position in uses:
        for root in _nodes(node.args[position]):
            consumers.setdefault(root, set()).add(node)

    inlined: dict[Node, int] = {}  # with the size of the largest operand that it is part of
    for node in reversed(graph.nodes):
        if node.op != "call_function" or node.target not in lowering.lowerings or node.target in lowering.fallbacks:
            continue
        cheap = is_pointwise(node) or is_view(node) or node.target in also_cheap
        if not cheap or lowering.fallback_node_due_to_unsupported_type(node) or not node.users:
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
    if not 0 < evaluations.get(root, 0) <= MOST_OPS:
        return root
    program = [(step, step.target, step.args, step.kwargs) for step in sorted(steps)]
    arguments = sorted(needed - steps)

    def run(functions: Callable[[Any], Any], *given: Any) -> Any:
        results = dict(zip(arguments, given))
        for step, target, args, kwargs in program:
            args, kwargs = torch.fx.map_arg((args, kwargs), results.__getitem__)
            results[step] = functions(target)(*args, **kwargs)
        return results[root]

    on_fakes = functools.partial(run, lambda target: target)

    def inlined_producer(*given: Any) -> Any:
        being_lowered = getattr(V.graph, "current_node", None)
        if getattr(being_lowered, "target", None) is not inlined_producer:  # torch 2.14 runs a `cond`'s branches
            return on_fakes(*given)
        return _Unstored(run(lowering.lowerings.__getitem__, *given).data)

    # The way that Inductor's own patterns put a lowering straight into the graph.
    vars(inlined_producer).update(_inductor_lowering_function=True, _inductor_lowering_output_metadata_fn=on_fakes)
    with root.graph.inserting_before(user):
        merged = root.graph.call_function(inlined_producer, tuple(arguments))
    merged.meta = dict(root.meta)
    return merged
