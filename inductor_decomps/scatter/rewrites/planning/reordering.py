"""Moves per-edge work into a plan's order, so that kernels read their indices, weights and scores in sequence.

A scatter does not care in which order its edges come. So tensors that begin at gathers, and end only in scatters,
may be computed for the edges in any order, if the indices and whatever else they read are put in that order too.
The copies are made at the scatter, so no write to an operand may lie before it.
"""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from ....codegen.copies import Rounded
from ....graph.builder import Builder
from ....graph.cost import is_wide
from ....graph.nodes import (
    is_pointwise,
    is_tensor,
    is_view,
    producers,
    reached,
    reduced_dims,
    same,
    tensor_inputs,
    value,
)
from ....graph.safety import can_move
from ....graph.views import REGROUPING
from ....hooks.partitioner import is_backward
from ...ops import Gather, Reordered, Scatter
from ..queries import is_by_rows, is_row_gather, view_key
from .payloads import MOST_WORDS, MOVABLE, words

aten = torch.ops.aten


class Group(NamedTuple):
    """Connected tensors with one entry for each edge, and all their other users, in the graph's order."""

    members: set[Node]
    scatters: list[Node]


def sortable_messages(values: Node, scatter: Node) -> set[Node]:
    """The wide tensors that make up a scatter's values, if all else that they read for an edge fits in a sort.

    These may have other users: a kernel computes them afresh in any case.
    """
    is_step = lambda node: is_pointwise(node) or is_view(node) or node.target is Rounded.op
    behind = producers([values], lambda node: is_step(node) and not _is_narrow(node))
    found = _gathered(sorted(node for node in behind if not _is_narrow(node)))
    members = found & reached([values], lambda node: node.all_input_nodes if _continues(node, found) else ())
    return members if sum(map(words, _given(members))) <= MOST_WORDS and can_move(members, scatter) else set()


def _gathered(nodes: Iterable[Node]) -> set[Node]:
    """The gathers of rows among `nodes`, and what is computed from them edge by edge."""
    found: set[Node] = set()
    for node in nodes:
        if is_row_gather(node) or _works_edge_by_edge(node, found):
            found.add(node)
    return found


def _given(members: set[Node]) -> set[Node]:
    return {operand for node in members for operand in _per_edge_operands(node)} - members


def movable_groups(graph: Graph) -> Iterator[Group]:
    found = _gathered(graph.nodes)
    left = set(found)
    while left:
        members = reached([min(left)], lambda node: _neighbours(node, found))
        left -= members
        outside = [(user, node) for node in members for user in node.users if not _continues(user, members)]
        if outside and all(_scatters(*pair) for pair in outside) and all(map(_is_cheap_to_copy, _given(members))):
            scatters = sorted(user for user, _ in outside)
            if can_move(members, scatters[-1]):
                yield Group(members, scatters)


def _continues(node: Node, members: set[Node]) -> bool:
    """Whether `node` is computed from other members. A gather begins afresh, even if it reads one."""
    return node in members and node.target is not Gather.op


def _neighbours(node: Node, found: set[Node]) -> list[Node]:
    operands = found.intersection(node.all_input_nodes) if _continues(node, found) else ()
    return [*operands, *(user for user in node.users if _continues(user, found))]


def _works_edge_by_edge(node: Node, found: set[Node]) -> bool:
    operands = [value(operand) for operand in node.all_input_nodes if operand in found]
    if not (operands and is_tensor(node) and all(same(each.shape[:1], value(node).shape[:1]) for each in operands)):
        return False
    if node.target is aten.sum.dim_IntList:
        return 0 not in reduced_dims(node)
    if is_pointwise(node) or node.target in (aten.expand.default, Rounded.op):
        return all(operand.dim() == value(node).dim() for operand in operands)
    return node.target in REGROUPING


def _per_edge_operands(node: Node) -> list[Node]:
    if node.target is Gather.op:
        return [Gather.read(node).index]
    rank = value(node).dim() if is_pointwise(node) else None
    varying = (operand for operand in tensor_inputs(node) if rank in (None, value(operand).dim()))
    return [operand for operand in varying if rank is None or not same(value(operand).shape[0], 1)]


def _scatters(user: Node, node: Node) -> bool:
    if user.target is not Scatter.op:
        return False
    scatter = Scatter.read(user)
    return node not in (scatter.base, scatter.index) and is_by_rows(scatter)


def _is_narrow(node: Node) -> bool:
    return not is_wide(*value(node).shape[1:])


def _is_cheap_to_copy(node: Node) -> bool:
    return value(node).dtype in MOVABLE and _is_narrow(node)


class Reordering:
    """Copies of a graph's nodes with their edges in `order`. Each is made once, where it is first needed."""

    def __init__(self, order: Node) -> None:
        self.order = order
        self.copies: dict[Hashable, Node] = {}

    def stored(self, builder: Builder, node: Node) -> Node:
        key = view_key(node), value(node).dtype
        if key not in self.copies:
            self.copies[key] = builder.primitive(Reordered(node, self.order))
        return self.copies[key]

    def computed(self, builder: Builder, root: Node, members: set[Node]) -> Node:
        missing = members - self.copies.keys()
        needed = reached([root], lambda node: node.all_input_nodes if _continues(node, missing) else ())
        for node in sorted(needed & missing):
            operands = _per_edge_operands(node)
            moved = {each: self.copies[each] if each in members else self.stored(builder, each) for each in operands}
            like = None if is_backward(builder.at) else node  # a copy for the backward belongs to the backward
            if node.target is Gather.op:  # its source stays, even if it is the index as well
                self.copies[node] = builder.primitive(Gather.read(node).replace(index=moved[operands[0]]), like)
            else:
                self.copies[node] = builder.again(node, moved, like)
        return self.copies[root]
