"""Keeps a primitive's large producers unstored.

Inductor stores a pointwise result that has many reads, ops or users, which for a grid or for edge messages
is the very tensor that a kernel exists to avoid. It decides node by node, so such producers become one node.
"""

import functools
from collections.abc import Collection, Iterator

from torch.fx import Graph, Node, map_arg

from ..codegen.primitives import PRIMITIVES, Primitive
from ..codegen.producers import has_lowering, merged_producer
from ..hooks.internals import tree_leaves
from .builder import Builder
from .cost import BROADCAST_RATIO, estimate
from .nodes import calls, is_cheap, reached, value
from .rewrite import Outcome, Replacement, graph_rewrite, required

# Longer chains cost more to compile and to repeat than to store.
MOST_OPS = 300


def _roots(kernel: Node) -> list[Node]:
    record = Primitive.read(kernel)
    return tree_leaves([getattr(record, name) for name in record.inlined])


@required
@graph_rewrite()
def merge_producers(graph: Graph) -> Iterator[Outcome]:
    """Primitive(exp(a) * b)  ->  Primitive(inlined_producer(a, b)), if nothing but primitives reads those steps."""
    kernels = {node: _roots(node) for node in calls(graph, *PRIMITIVES)}
    inlined: dict[Node, int] = {}  # with the size of the largest operand that it is part of
    for node in reversed(graph.nodes) if kernels else ():
        if not (node.users and is_cheap(node) and has_lowering(node)):
            continue
        if all(user in inlined or node in kernels.get(user, ()) for user in node.users):
            elements = estimate(value(node).numel())
            largest = max(inlined.get(user, elements) for user in node.users)
            if elements * BROADCAST_RATIO > largest:
                inlined[node] = largest
    for kernel, roots in kernels.items():
        if any(root in inlined for root in roots):
            yield Replacement(kernel, functools.partial(_with_merged_operands, Primitive.read(kernel), inlined))


def _with_merged_operands(record: Primitive[Node], inlined: Collection[Node], builder: Builder) -> Node:
    def merged(root: Node) -> Node:
        needed = reached([root], lambda node: node.all_input_nodes if node in inlined else ())
        steps, operands = sorted(needed.intersection(inlined)), sorted(needed.difference(inlined))
        evaluations: dict[Node, int] = {}  # a loader evaluates a shared operand once for each use
        for step in steps:
            evaluations[step] = 1 + sum(evaluations.get(each, 0) for each in step.all_input_nodes)
        is_short = 0 < evaluations.get(root, 0) <= MOST_OPS
        return builder.call(merged_producer(steps, operands), *operands, like=root) if is_short else root

    fields = {name: map_arg(getattr(record, name), merged) for name in record.inlined}
    return builder.primitive(record.replace(**fields))
