"""Turns each `scatter` into the ops of its strategy."""

import math
from typing import Any

import torch
from torch.fx import Graph, Node

from .. import decisions, segments
from ..codegen.devices import uses_triton
from ..graph.editing import Builder, calls, is_fresh, is_view, value
from . import expansions, indices, primitives, reference
from .expansions import Plan
from .reordering import Reordering, carried_messages, groups_to_reorder
from .sharing import SharedIndices, key_of
from .signatures import Scatter
from .strategy import Strategy, choose

aten = torch.ops.aten


def plan_scatters(graph: Graph) -> None:
    if not calls(graph, primitives.scatter, primitives.checked_index, segments.held_index):
        return
    for node in calls(graph, primitives.scatter):
        node.update_arg(2, indices.as_vector(Builder(node), node.args[2], node.args[1]) or node.args[2])
    planner = _Planner(graph)
    for node in calls(graph, primitives.scatter, primitives.checked_index):
        builder = Builder(node)
        if node.target is primitives.scatter:
            planner.reorder(builder, node)
            builder.replace(planner.expand(builder, node))
        else:
            index, size, wraps = node.args
            if (shared := planner.shared.checked(builder, index, size, wraps, existing=node)) is not node:
                node.replace_all_uses_with(shared)
    for marker in calls(graph, segments.held_index):
        marker.replace_all_uses_with(marker.args[0])
    graph.eliminate_dead_code()


class _Planner:
    def __init__(self, graph: Graph) -> None:
        self.shared, scatters = SharedIndices(graph), calls(graph, primitives.scatter)
        self.shared.planned |= {key_of(node) for node in scatters if self._strategy(node) is Strategy.SORTED}
        sorts = [node for node in scatters if self.shared.has_plan(node) and not self.shared.is_sorted(node)]
        self.groups = groups_to_reorder(graph, {node: key_of(node) for node in sorts})
        self.orders: dict[Node, Node] = {}  # of each group's first scatter
        self.reorderings: dict[Node, Reordering] = {}  # for each order

    def _strategy(self, node: Node) -> Strategy:
        job, is_sorted, has_plan = Scatter(*node.args), self.shared.is_sorted(node), self.shared.has_plan(node)
        gathers = bool(indices.gathers_behind(job.values))
        return choose(Scatter(*map(value, job)), is_fresh(job.base), is_sorted, has_plan, gathers)

    def reorder(self, builder: Builder, node: Node) -> None:
        """Puts a scatter's edges in the order of its group's first scatter, and then in its own, where that pays."""
        if group := self.groups.get(node):
            if node is group.scatters[0]:
                self.orders[node] = self.shared.plan(builder, node).order
            self._move(builder, node, self.orders[group.scatters[0]], group.members)
        job = Scatter(*node.args)
        if uses_triton(value(node).device) or self.shared.is_sorted(node) or key_of(node) in self.shared.held:
            return  # there is no C++ sort to carry anything
        if job.dim == 0 and self._strategy(node) is Strategy.SORTED and (members := carried_messages(job.values)):
            self._move(builder, node, self.shared.plan(builder, node).order, members)

    def _move(self, builder: Builder, node: Node, order: Node, members: set[Node]) -> None:
        if order not in self.reorderings:
            decisions.applied("scatter", "edges put in sorted order", node)
            self.reorderings[order] = Reordering(order)
        job, reordering = self.shared.with_check(builder, node), self.reorderings[order]
        index, values = reordering.stored(builder, job.index), reordering.computed(builder, job.values, members)
        self.shared.note_reordered(node, index, order)
        node.args = tuple(job._replace(index=index, values=values))

    def expand(self, builder: Builder, node: Node) -> Node:
        job, strategy = Scatter(*node.args), self._strategy(node)
        fill = _fill_value(job.values) if job.reduce == "sum" and self.shared.has_plan(node) else None
        if strategy is Strategy.STREAMED and fill is None:
            # The kernel checks its index, but a checked one is narrower and likely in the cache.
            job, from_zero = self.shared.with_free_check(node), _fill_value(job.base) == 0
            return builder.trace(lambda *args: expansions.by_streaming(Scatter(*args), from_zero), *job)
        job = self.shared.with_check(builder, node)
        if strategy is Strategy.IN_PLACE:
            op, reason = node.meta.get("original_aten"), "it updates few rows of a large tensor"
            decisions.declined("scatter", op, reason, "Stock's update in place is faster.", node)
            return builder.trace(lambda *args: expansions.in_place(Scatter(*args)), *job)
        if strategy is Strategy.ATOMICS:
            decisions.applied("scatter", "stock's atomics, checked and summed in a wide type", node)
            return builder.trace(lambda *args: reference.by_atomics(Scatter(*args)), *job)
        if value(job.index).dim() > 1:
            return builder.trace(lambda *args: expansions.by_plan_of_elements(Scatter(*args)), *job)
        plan = self.shared.use_plan(builder, node)
        if fill is not None:
            decisions.applied("scatter", f"counted from the offsets ({plan.how})", node)
        by_own_index = any(gather.args[-1] is job.index for gather in indices.gathers_behind(job.values))
        by_plan = lambda job, plan: expansions.by_plan(Scatter(*job), Plan(*plan), fill, by_own_index)
        return builder.trace(by_plan, tuple(job), tuple(plan))


def _fill_value(values: Node) -> Any:
    while is_view(values):
        values = values.args[0]
    fill = values.args[1] if values.target is aten.full.default else None
    return fill if isinstance(fill, int | float) and math.isfinite(fill) else None
