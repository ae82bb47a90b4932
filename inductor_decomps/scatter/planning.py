"""Turns each `scatter` into the ops of its strategy, sharing checks and plans across the whole graph."""

import math
from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Graph, Node

from .. import decisions, segments
from ..codegen.devices import uses_triton
from ..graph.editing import Builder, calls, is_fresh, is_view, value
from ..graph.recompute import keep_in_its_phase
from . import expansions, indices, primitives, reference
from .expansions import Plan
from .reordering import Group, Reordering, carried_messages, groups_to_reorder
from .signatures import Scatter
from .strategy import Strategy, choose

aten = torch.ops.aten

HELD = "held plan"


def plan_scatters(graph: Graph) -> None:
    if calls(graph, primitives.scatter, primitives.checked_index, segments.held_index):
        _Planner(graph).rewrite()
        graph.eliminate_dead_code()


class _Planner:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.planned: set[Hashable] = set()
        self.strict: set[Hashable] = set()  # the indices that some op refuses to wrap
        self.checks: dict[Hashable, Node] = {}
        self.plans: dict[Hashable, Plan] = {}
        self.used: set[Node] = set()  # the offsets of each plan that a scatter has used
        self.groups: dict[Node, Group] = {}  # of each scatter whose edges are to be reordered
        self.orders: dict[Node, Node] = {}  # of each group's first scatter
        self.reorderings: dict[Node, Reordering] = {}  # for each order

    def rewrite(self) -> None:
        markers = calls(self.graph, segments.held_index)
        for marker in markers:
            _, offsets, order = marker.args
            self.plans[self._trust(marker, value(offsets).shape[0] - 1)] = Plan(offsets, order, HELD)
        self._survey()
        for node in calls(self.graph, primitives.scatter, primitives.checked_index):
            builder = Builder(node)
            if node.target is primitives.scatter:
                self._reorder(builder, node)
                builder.replace(self._scatter(builder, node))
            else:
                index, size, wraps = node.args
                if (shared := self._checked(builder, index, size, wraps, existing=node)) is not node:
                    node.replace_all_uses_with(shared)
        for marker in markers:
            marker.replace_all_uses_with(marker.args[0])

    def _survey(self) -> None:
        """What the first op on an index needs to know about the later ones."""
        scatters = calls(self.graph, primitives.scatter)
        for node in scatters:
            node.update_arg(2, indices.as_vector(Builder(node), node.args[2], node.args[1]) or node.args[2])
        self.strict = {*self.plans, *(self._key(node) for node in scatters if not Scatter(*node.args).wraps)}
        checks = [node.args for node in calls(self.graph, primitives.checked_index)]
        self.strict |= {indices.identity(index, value(size)) for index, size, wraps in checks if not wraps}
        self.planned = set(self.plans)
        self.planned |= {self._key(node) for node in scatters if self._strategy(node) is Strategy.SORTED}
        sorts = {node for node in scatters if self._key(node) in self.planned and not self._is_sorted(node)}
        self.groups = groups_to_reorder(self.graph, {node: self._key(node) for node in sorts})

    def _key(self, node: Node) -> Hashable:
        job = Scatter(*node.args)
        return indices.identity(job.index, value(job.base).shape[job.dim])

    def _is_sorted(self, node: Node) -> bool:
        job, plan = Scatter(*node.args), self.plans.get(self._key(node))
        return plan.order is None if plan else value(job.index).dim() == 1 and indices.is_sorted(job.index, job.wraps)

    def _strategy(self, node: Node) -> Strategy:
        job = Scatter(*node.args)
        has_plan, gathers = self._key(node) in self.planned, bool(indices.gathers_behind(job.values))
        return choose(Scatter(*map(value, job)), is_fresh(job.base), self._is_sorted(node), has_plan, gathers)

    def _trust(self, index: Node, rows: Any) -> Hashable:
        """Notes an index that needs no check, and returns its key."""
        key = indices.identity(index, rows)
        self.checks[key, False] = index
        return key

    def _checked(self, builder: Builder, index: Node, size: Any, wraps: bool, existing: Node | None = None) -> Node:
        if indices.is_in_range(index, value(size)):
            return index
        key = indices.identity(index, value(size))
        if wraps and key in self.strict:  # what must pass the stricter check needs no other
            wraps, existing = False, None
        if (key, wraps) not in self.checks:
            self.checks[key, wraps] = existing or builder.call(primitives.checked_index, index, size, wraps)
        return self.checks[key, wraps]

    def _with_checked_index(self, builder: Builder, node: Node) -> Scatter:
        job = Scatter(*node.args)
        rows = builder.size(value(job.base).shape[job.dim])
        return job._replace(index=self._checked(builder, job.index, rows, job.wraps), wraps=False)

    def _plan(self, builder: Builder, node: Node) -> Plan:
        job, key = self._with_checked_index(builder, node), self._key(node)
        if key in self.plans:
            return self.plans[key]
        is_sorted, rows = self._is_sorted(node), builder.size(value(job.base).shape[job.dim])
        offsets, order = builder.trace(expansions.make_plan, job.index, rows, is_sorted)
        keep_in_its_phase(offsets.args[0])  # or its order could be made in the forward, and its offsets again later
        self.plans[key] = Plan(offsets, order, "index known to be sorted" if is_sorted else "own plan")
        return self.plans[key]

    def _reorder(self, builder: Builder, node: Node) -> None:
        """Puts a scatter's edges in the order of its group's first scatter, and then in its own, where that pays."""
        if group := self.groups.get(node):
            if node is group.scatters[0]:
                self.orders[node] = self._plan(builder, node).order
            self._move(builder, node, self.orders[group.scatters[0]], group.members)
        job, plan = Scatter(*node.args), self.plans.get(self._key(node))
        sorts_here = not (uses_triton(value(node).device) or self._is_sorted(node) or (plan and plan.how == HELD))
        sorts_rows = sorts_here and job.dim == 0 and self._strategy(node) is Strategy.SORTED
        if sorts_rows and (members := carried_messages(job.values)):
            self._move(builder, node, self._plan(builder, node).order, members)

    def _move(self, builder: Builder, node: Node, order: Node, members: set[Node]) -> None:
        key, job = self._key(node), self._with_checked_index(builder, node)
        if order not in self.reorderings:
            decisions.applied("scatter", "edges put in sorted order", node)
            self.reorderings[order] = Reordering(order)
        reordering = self.reorderings[order]
        index, values = reordering.stored(builder, job.index), reordering.computed(builder, job.values, members)
        node.args = tuple(job._replace(index=index, values=values))
        new_key = self._trust(index, value(job.base).shape[0])
        if key in self.planned:
            self.planned.add(new_key)
        if key in self.plans and self.plans[key].order is order:
            self.plans[new_key] = self.plans[key]._replace(order=None)

    def _scatter(self, builder: Builder, node: Node) -> Node:
        strategy, has_plan = self._strategy(node), self._key(node) in self.planned
        fill = _fill_value(node.args[3]) if node.args[4] == "sum" and has_plan else None
        if strategy is Strategy.STREAMED and fill is None:
            return self._streamed(builder, node)
        job = self._with_checked_index(builder, node)
        if strategy is Strategy.IN_PLACE:
            op, reason = node.meta.get("original_aten"), "it updates few rows of a large tensor"
            decisions.declined("scatter", op, reason, "Stock's update in place is faster.", node)
            return builder.trace(lambda *args: expansions.in_place(Scatter(*args)), *job)
        if strategy is Strategy.ATOMICS:
            decisions.applied("scatter", "stock's atomics, checked and summed in a wide type", node)
            return builder.trace(lambda *args: reference.by_atomics(Scatter(*args)), *job)
        if value(job.index).dim() > 1:
            return builder.trace(lambda *args: expansions.by_plan_of_elements(Scatter(*args)), *job)
        plan = self._plan(builder, node)
        if plan.offsets in self.used and plan.how != HELD:
            plan = plan._replace(how="shared plan")
        self.used.add(plan.offsets)
        if fill is not None:
            decisions.applied("scatter", f"counted from the offsets ({plan.how})", node)
        by_own_index = any(gather.args[-1] is job.index for gather in indices.gathers_behind(job.values))
        by_plan = lambda job, plan: expansions.by_plan(Scatter(*job), Plan(*plan), fill, by_own_index)
        return builder.trace(by_plan, tuple(job), tuple(plan))

    def _streamed(self, builder: Builder, node: Node) -> Node:
        """Its kernel checks the index itself. One that is checked already is narrower, and likely in the cache."""
        job, key = Scatter(*node.args), self._key(node)
        if checked := self.checks.get((key, False)) or self.checks.get((key, job.wraps)):
            job = job._replace(index=checked, wraps=False)
        from_zero = _fill_value(job.base) == 0
        return builder.trace(lambda *args: expansions.by_streaming(Scatter(*args), from_zero), *job)


def _fill_value(values: Node) -> Any:
    while is_view(values):
        values = values.args[0]
    fill = values.args[1] if values.target is aten.full.default else None
    return fill if isinstance(fill, int | float) and math.isfinite(fill) else None
