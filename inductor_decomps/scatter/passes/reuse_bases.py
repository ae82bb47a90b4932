"""Lets `AddRows` write into its base: another one's result or an input being updated, if nothing else reads it."""

import torch
from torch.fx import Graph, Node

from ...graph import safety
from ...graph.nodes import RESHAPES, calls, is_view, same, users, value
from ...hooks.internals import storage
from ..ops import AddRows, Scatter
from . import indices

aten = torch.ops.aten

_UPDATES = (Scatter.op, AddRows.op, aten.index_put.default)
# What functionalisation puts between the update of a view and the write to its input.
_WRITE_BACKS = (aten.slice_scatter.default, aten.select_scatter.default, aten.copy.default, aten.clone.default)


def is_written_back(node: Node) -> bool:
    """Whether an update's result, with no more than further updates, is what the graph leaves in its base."""
    base = node
    while is_view(base) or base.target in _UPDATES:
        base = indices.operand(base)
    writers = {writer for writer, memory in safety.writes(node.graph) if memory == storage(value(base))}
    while writers and not writers & users(node):
        follower, *others = users(node) or [node.graph.output_node()]
        updates = follower.target in _UPDATES and indices.operand(follower) is node
        if others or not (updates or is_view(follower) or follower.target in _WRITE_BACKS):
            return False
        node = follower
    return bool(writers)


def is_only_read_by(base: Node, node: Node) -> bool:
    is_write = lambda user: user.target is aten.copy_.default and indices.operand(user) is base
    return value(base).is_contiguous() and all(user is node or is_write(user) for user in users(base))


def reuse_bases(graph: Graph) -> None:
    for node in calls(graph, AddRows):
        # Inductor drops the write to an input only if it is given that very tensor.
        while views := [u for u in node.users if u.target in RESHAPES and same(value(u).shape, value(node).shape)]:
            views[0].replace_all_uses_with(node)
            graph.erase_node(views[0])
        call = AddRows.read(node)
        is_ours = call.base.target is AddRows.op or (call.base.op == "placeholder" and is_written_back(node))
        if is_ours and is_only_read_by(call.base, node) and call.values is not call.base:
            node.args = call.replace(reuses_base=True).args
