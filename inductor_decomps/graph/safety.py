"""What must hold for a rewrite to be right. Every pass asks here."""

from collections.abc import Collection, Iterable, Iterator

import torch
from torch.fx import Graph, Node

from ..hooks.internals import schema, storage
from .nodes import CAST, arguments, is_view, reached, tensor_inputs, users, value

aten = torch.ops.aten


def writes(graph: Graph) -> Iterator[tuple[Node, int]]:
    """Each op that writes to a tensor, with that tensor's memory. Before reinplacing, these update the inputs."""
    for node in graph.nodes:
        if (declared := schema(node.target)) and declared.is_mutable:
            yield from ((node, storage(value(written))) for written in tensor_inputs(node)[:1])


def is_overwritten(node: Node) -> bool:
    """Whether the graph writes to `node`'s memory, anywhere."""
    return any(memory == storage(value(node)) for _, memory in writes(node.graph))


def can_move(readers: Iterable[Node], to: Node) -> bool:
    """Whether `readers` see the same values if they run just before `to`: no write to an operand lies between."""
    all_writes = list(writes(to.graph))
    return not any(
        min(reader, to) < writer < max(reader, to) and memory == storage(value(operand))
        for reader in readers
        for writer, memory in all_writes
        for operand in tensor_inputs(reader)
    )


def only_feed(nodes: Iterable[Node], consumers: Collection[Node]) -> bool:
    """Whether nothing but `consumers` and `nodes` themselves reads `nodes`, so that a rewrite can drop them."""
    nodes = set(nodes)
    return all(user in nodes or user in consumers for node in nodes for user in users(node))


def shows_its_memory(node: Node) -> bool:
    """Whether an op depends on where `node` lies in its memory, which a computed copy would not preserve."""
    views = reached([node], lambda each: filter(is_view, each.users))
    positional = (aten.as_strided.default, aten.as_strided_scatter.default)
    return any(user.target in positional for view in views for user in view.users)


def has_one_dtype(*nodes: Node) -> bool:
    """Whether algebra may regroup these tensors: no step between them promotes, wraps around or rounds otherwise."""
    return len({value(node).dtype for node in nodes}) == 1


def is_float_cast(node: Node) -> bool:
    """Whether `node` converts one real float type to another. A rewrite that sums in a wider type may skip that."""
    return node.target is CAST and all(value(each).is_floating_point() for each in (node, arguments(node).a))
