"""Lets an update write into its base: another one's result or an input being updated, if nothing else reads it."""

import sys

import torch
from torch.fx import Node

from ....graph import safety
from ....graph.nodes import (
    RESHAPES,
    arguments,
    base_of,
    calls,
    consumers,
    is_view,
    operand,
    same,
    users,
    value,
    view_chain,
)
from ....graph.rewrite import Outcome, Replacement, rewrite
from ....hooks.internals import storage
from ...ops import AddRows, AssignSlice, CheckedIndex, Scatter

aten = torch.ops.aten

# The corners of a cube.
MOST_MERGED_UPDATES = 8

_UPDATES = (Scatter.op, AddRows.op, aten.index_put.default)
_ASSIGNMENTS = (aten.slice_scatter.default, aten.select_scatter.default, AssignSlice.op)
# What functionalisation puts between the update of a view and the write to its input.
_WRITE_BACKS = (aten.slice_scatter.default, aten.select_scatter.default, aten.copy.default, aten.clone.default)


def is_written_back(node: Node) -> bool:
    """Whether an update's result, with no more than further updates, is what the graph leaves in its base."""
    base = node
    while is_view(base) or base.target in _UPDATES:
        base = operand(base)
    writers = {writer for writer, memory in safety.writes(node.graph).items() if memory == storage(value(base))}
    writers = {writer for writer in writers if writer.target not in (AddRows.op, AssignSlice.op)}
    while writers and not writers & users(node):
        follower, *others = users(node) or [node.graph.output_node()]
        updates = follower.target in _UPDATES and operand(follower) is node
        if others or not (updates or is_view(follower) or follower.target in _WRITE_BACKS):
            return False
        node = follower
    return bool(writers)


def is_only_read_by(base: Node, node: Node) -> bool:
    is_write = lambda user: user.target is aten.copy_.default and operand(user) is base
    return value(base).is_contiguous() and all(user is node or is_write(user) for user in users(base))


def _earlier_versions(node: Node) -> list[Node]:
    """`node`, the tensor that it is an update of, and so on."""
    return [node, *_earlier_versions(operand(node))] if node.target in (*_UPDATES, *_ASSIGNMENTS) else [node]


def _readers(base: Node) -> set[Node]:
    """Of `base` and of its views."""
    return {user for node in base.graph.nodes if base_of(node) is base for user in users(node)}


@rewrite(*_ASSIGNMENTS[:2], needs=[CheckedIndex])
def assign_in_place(node: Node) -> Outcome:
    """x.copy_(index_add(slice_scatter(x, v), ...))  ->  x.copy_(index_add(AssignSlice(x, v), ...))

    Stock copies all of an input `x` there and back. The graph must leave a later version of the result in `x`, and
    nothing may read the earlier version after this node, or this version after `x` has its last.
    """
    call, versions = arguments(node), _earlier_versions(node)
    writes = [write for write in calls(node.graph, aten.copy_.default) if operand(write) is versions[-1]]
    if versions[-1].op != "placeholder" or len(writes) != 1 or node not in _earlier_versions(arguments(writes[0]).src):
        return None
    is_read_later = any(user > node and user is not writes[0] for user in _readers(call.input))
    outlives_the_input = any(user > writes[0] for user in _readers(node))
    if (
        is_read_later
        or outlives_the_input
        or call.input.target not in (versions[-1].target, AssignSlice.op, AddRows.op)
    ):
        return None
    if node.target is aten.select_scatter.default:
        return Replacement(node, AssignSlice(call.input, call.src, call.dim, call.index, None, 1))
    end = sys.maxsize if call.end is None else call.end
    return Replacement(node, AssignSlice(call.input, call.src, call.dim, call.start or 0, end, call.step))


@rewrite(AddRows)
def merge_updates(node: Node) -> Outcome:
    """AddRows(AddRows(x, [i], [a]), [j], [b])  ->  AddRows(x, [i, j], [a, b]), if nothing else reads the first.

    With as many edges in each, one pass finds their operands and their rows in the cache, as for a splat's corners.
    """
    last: AddRows[Node] = AddRows.read(node)
    *views, earlier = view_chain(last.base)
    if earlier.target is not AddRows.op or not safety.only_feed([*views, earlier], [node]) or last.base in last.values:
        return None
    if any(view.target not in RESHAPES for view in views) or not same(value(earlier).shape, value(node).shape):
        return None
    first: AddRows[Node] = AddRows.read(earlier)
    if len(first.values) >= MOST_MERGED_UPDATES or not same(value(first.index[0]).shape, value(last.index[0]).shape):
        return None
    sums_apart = first.sums_apart or last.sums_apart
    merged = first.replace(index=first.index + last.index, values=first.values + last.values, sums_apart=sums_apart)
    return Replacement(node, merged)


@rewrite(AddRows)
def reuse_base(node: Node) -> Outcome:
    """AddRows(x, ...).view_as(x)  ->  AddRows(x, ..., reuses_base=True)"""
    call: AddRows[Node] = AddRows.read(node)
    is_an_input = call.base.op == "placeholder" or call.base.target is aten.index_put.default  # stock puts in place
    is_ours = call.base.target in (AddRows.op, AssignSlice.op) or (is_an_input and is_written_back(node))
    reuses = is_ours and is_only_read_by(call.base, node) and call.base not in call.values
    # Inductor drops the write to an input only if it is given that very tensor.
    olds = sorted(consumers([node], lambda n: n.target in RESHAPES and same(value(n).shape, value(node).shape)))
    build = lambda builder: [builder.primitive(call.replace(reuses_base=reuses), like=node)] * len(olds)
    return Replacement(olds, build, at=node)
