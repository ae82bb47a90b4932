"""Steers the partitioner, which splits a joint graph into a forward and a backward and does not know our ops."""

from collections.abc import Collection, Iterable
from typing import Any

from torch.fx import Node
from torch.utils.checkpoint import CheckpointPolicy

from .nodes import example, reached, tensor_inputs, value
from .nodes import is_cheap as is_inlinable

# Far from the ids of the user's own checkpointed regions, which count up from zero.
_REGION = 2**30


def _stored_elements(node: Node) -> int:
    tensor = value(node)
    count = 1
    for size, stride in zip(tensor.shape, tensor.stride()):
        count *= example(size) if example(stride) else 1
    return count


def recompute(roots: Iterable[Node], also_cheap: Collection[Any] = ()) -> None:
    """Has the backward recompute each root, and its producers, where that saves only inputs and smaller tensors."""
    costs: dict[Node, int] = {}
    chosen: set[Node] = set()

    def is_cheap(node: Node) -> bool:
        if node.op != "call_function" or "recompute" in node.meta:
            return node.meta.get("ac_graph_id") == _REGION
        return is_inlinable(node) or node.target in also_cheap

    # The fewest elements to save for each node, in topological order.
    roots = list(roots)
    for node in sorted(reached(roots, lambda node: tensor_inputs(node) if is_cheap(node) else ())):
        costs[node] = 0 if node.op != "call_function" else _stored_elements(node)
        if is_cheap(node) and (instead := sum(costs[n] for n in tensor_inputs(node))) < max(costs[node], 1):
            costs[node] = instead
            chosen.add(node)

    stack = roots
    while stack:
        node = stack.pop()
        if node in chosen:
            chosen.remove(node)
            node.meta.update(recompute=CheckpointPolicy.MUST_RECOMPUTE, ac_graph_id=_REGION)
            stack += tensor_inputs(node)


def keep_in_its_phase(node: Node) -> None:
    """Stops the partitioner from running a node of the backward in the forward too."""
    if node.meta.get("partitioner_tag") == "is_backward":
        node.meta["partitioner_tag"] = "must_be_in_backward"
