"""Moves per-edge work into a plan's order, so that kernels read their indices, weights and scores in sequence.

A scatter does not care in which order its edges come. So tensors that begin at gathers, and end only in scatters,
may be computed for the edges in any order, if the indices and whatever else they read are put in that order too.
The copies are made at the scatter, so no write to an operand may lie before it.
"""

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch.fx import Graph, Node, map_arg

from ...graph.builder import Builder
from ...graph.nodes import (
    RESHAPES,
    arguments,
    example,
    is_backward,
    is_pointwise,
    is_view,
    reached,
    same,
    tensor_inputs,
    value,
)
from ...graph.safety import can_move
from ..ops import Gather, Reordered, Rounded, Scatter
from ..strategy import WIDE_ROW
from . import indices
from .fuse_into_sorts import MOST_WORDS, MOVABLE, words

aten = torch.ops.aten

_SAME_ORDER = (*RESHAPES, aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.alias.default)


class Group(NamedTuple):
    """Connected tensors with one entry for each edge, and all their other users, in the graph's order."""

    members: set[Node]
    scatters: list[Node]


def sortable_messages(scatter: Node) -> set[Node]:
    """The wide tensors that make up a scatter's values, if all else that they read for an edge fits in a sort.

    These may have other users: a kernel computes them afresh in any case.
    """
    values = Scatter.read(scatter).values
    is_step = lambda node: is_pointwise(node) or is_view(node) or node.target is Rounded.op
    behind = reached([values], lambda node: tensor_inputs(node) if is_step(node) and not _is_narrow(node) else ())
    found = _gathered(sorted(node for node in behind if not _is_narrow(node)))
    members = found & reached([values], lambda node: node.all_input_nodes if _continues(node, found) else ())
    return members if sum(map(words, _given(members))) <= MOST_WORDS and can_move(members, scatter) else set()


def _gathered(nodes: Iterable[Node]) -> set[Node]:
    """The gathers of rows among `nodes`, and what is computed from them edge by edge."""
    found: set[Node] = set()
    for node in nodes:
        if indices.is_row_gather(node) or _works_edge_by_edge(node, found):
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
    operands, result = [value(operand) for operand in node.all_input_nodes if operand in found], value(node)
    if not operands or not isinstance(result, torch.Tensor):
        return False
    if not all(same(operand.shape[:1], result.shape[:1]) for operand in operands):
        return False
    if node.target is aten.sum.dim_IntList:
        return all(dim % operands[0].dim() for dim in arguments(node).dim or [0])
    if is_pointwise(node) or node.target in (aten.expand.default, Rounded.op):
        return all(operand.dim() == result.dim() for operand in operands)
    return node.target in _SAME_ORDER


def _per_edge_operands(node: Node) -> list[Node]:
    if node.target is Gather.op:
        return [Gather.read(node).index]
    rank = value(node).dim() if is_pointwise(node) else None
    varying = (operand for operand in tensor_inputs(node) if rank in (None, value(operand).dim()))
    return [operand for operand in varying if rank is None or not same(value(operand).shape[0], 1)]


def _scatters(user: Node, node: Node) -> bool:
    if user.target is not Scatter.op:
        return False
    job = Scatter.read(user)
    return node not in (job.base, job.index) and job.dim == 0 and value(job.index).dim() == 1


def _is_narrow(node: Node) -> bool:
    return example(math.prod(value(node).shape[1:])) < WIDE_ROW


def _is_cheap_to_copy(node: Node) -> bool:
    return value(node).dtype in MOVABLE and _is_narrow(node)


class Reordering:
    """Copies of a graph's nodes with their edges in `order`. Each is made once, where it is first needed."""

    def __init__(self, order: Node) -> None:
        self.order = order
        self.copies: dict[Hashable, Node] = {}

    def stored(self, builder: Builder, node: Node) -> Node:
        key = indices.identity(node), value(node).dtype
        if key not in self.copies:
            self.copies[key] = builder.primitive(Reordered(node, self.order))
        return self.copies[key]

    def computed(self, builder: Builder, root: Node, members: set[Node]) -> Node:
        missing = members - self.copies.keys()
        needed = reached([root], lambda node: node.all_input_nodes if _continues(node, missing) else ())
        for node in sorted(needed & missing):
            operands = _per_edge_operands(node)
            moved = {each: self.copies[each] if each in members else self.stored(builder, each) for each in operands}
            args, kwargs = map_arg((node.args, node.kwargs), lambda each, moved=moved: moved.get(each, each))
            if node.target is Gather.op:  # its source stays, even if it is the index as well
                args = Gather(*args).replace(source=Gather.read(node).source).args
            like = None if is_backward(builder.anchor) else node  # a copy for the backward belongs to the backward
            self.copies[node] = builder.call(node.target, *args, like=like, **kwargs)
        return self.copies[root]
