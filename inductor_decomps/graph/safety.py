"""What must hold for a rewrite to be right, beyond what the driver checks for all of them."""

from collections.abc import Collection, Iterable

import torch
from torch.fx import Graph, Node

from ..codegen.primitives import PRIMITIVES, Primitive
from ..hooks.internals import schema, storage
from .nodes import CAST, consumers, is_view, operand, tensor_inputs, users, value

aten = torch.ops.aten


def _written_by(node: Node) -> Node | None:
    if node.target in PRIMITIVES:
        return Primitive.read(node).written
    declared = schema(node.target)
    return next(iter(tensor_inputs(node)), None) if declared and declared.is_mutable else None


def writes(graph: Graph) -> dict[Node, int]:
    """Each op that writes to a tensor, with that tensor's memory: updates of the inputs, and some primitives."""
    return {node: storage(value(written)) for node in graph.nodes if (written := _written_by(node))}


def memory_read(readers: Iterable[Node]) -> set[int]:
    return {storage(value(each)) for reader in readers for each in tensor_inputs(reader)}


def is_overwritten(node: Node) -> bool:
    """Whether the graph writes to `node`'s memory, anywhere."""
    return storage(value(node)) in writes(node.graph).values()


def can_move(readers: Collection[Node], to: Node) -> bool:
    """Whether `readers` see the same values if they run just before `to`, for an analysis that must know early."""
    return not any(
        memory in memory_read(reader for reader in readers if min(reader, to) < writer < max(reader, to))
        for writer, memory in writes(to.graph).items()
    )


def only_feed(nodes: Collection[Node], readers: Collection[Node]) -> bool:
    """Whether nothing but `readers` and `nodes` themselves reads `nodes`, so that a rewrite can drop them."""
    return all(user in nodes or user in readers for node in nodes for user in users(node))


def shows_its_memory(node: Node) -> bool:
    """Whether an op depends on where `node` lies in its memory, which a computed copy would not preserve."""
    positional = (aten.as_strided.default, aten.as_strided_scatter.default)
    return any(user.target in positional for view in consumers([node], is_view) for user in view.users)


def has_one_dtype(*nodes: Node) -> bool:
    """Whether algebra may regroup these tensors: no step between them promotes, wraps around or rounds otherwise."""
    return len({value(node).dtype for node in nodes}) == 1


def is_float_cast(node: Node) -> bool:
    """Whether `node` converts one real float type to another. A rewrite that sums in a wider type may skip that."""
    return node.target is CAST and value(node).is_floating_point() and value(operand(node)).is_floating_point()
