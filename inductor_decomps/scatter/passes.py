"""Turns each `scatter` into the ops of its strategy, sharing checks and plans across the whole graph."""

import math
from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Graph, Node

from .. import decisions, segments
from ..codegen.devices import HALVES
from ..graph.editing import Builder, calls, example, is_fresh, is_view, same, value
from ..graph.recompute import recompute
from . import expansions, indices, primitives, reference
from .expansions import Plan
from .signatures import INDEX_TYPES, Scatter
from .strategy import Strategy, choose

aten = torch.ops.aten

# A gather of this many elements for each index hides the cost of checking the index first.
CHECK_IS_FREE = 16


def round_compared_values(graph: Graph) -> None:
    """The gradient of a maximum goes to the values that equal it, so both passes must see the same ones."""
    for node in calls(graph, primitives.scatter):
        if node.args[4] not in ("amax", "amin") or value(node).dtype not in HALVES:
            continue
        for computed in (node.args[0], node.args[3]):
            while is_view(computed):
                computed = computed.args[0]
            exact = (primitives.take, primitives.rounded, aten.index.Tensor, aten.full.default)
            if computed.op == "call_function" and computed.target not in exact:
                stored = Builder(computed.next).call(primitives.rounded, computed, like=computed)
                computed.replace_all_uses_with(stored, lambda user, stored=stored: user is not stored)


def recompute_messages(graph: Graph) -> None:
    values = [node.args[0] for node in calls(graph, *primitives.INLINED)]
    recompute([*values, *calls(graph, primitives.take)], [primitives.take, primitives.rounded])


def plan_scatters(graph: Graph) -> None:
    planner = _Planner(graph)
    nodes = calls(graph, primitives.scatter, primitives.checked_index, aten.index.Tensor, aten.gather.default)
    if nodes or planner.plans:
        planner.rewrite(nodes)
        graph.eliminate_dead_code()


class _Planner:
    def __init__(self, graph: Graph) -> None:
        self.scatters = calls(graph, primitives.scatter)
        self.planned: set[Hashable] = set()
        self.strict: set[Hashable] = set()  # the indices that some op refuses to wrap
        self.checks: dict[Hashable, Node] = {}
        self.plans: dict[Hashable, Plan] = {}
        self.markers = calls(graph, segments.held_index)
        for marker in self.markers:
            _, offsets, order = marker.args
            key = indices.identity(marker, value(offsets).shape[0] - 1)
            self.plans[key] = Plan(offsets, order, "held plan")
            self.checks[key, False] = marker

    def rewrite(self, nodes: list[Node]) -> None:
        for node in self.scatters:
            node.update_arg(2, indices.as_vector(Builder(node), node.args[2], node.args[1]) or node.args[2])
        self.strict = {*self.plans, *(self._key(node) for node in self.scatters if not Scatter(*node.args).wraps)}
        checks = [node.args for node in nodes if node.target is primitives.checked_index]
        self.strict |= {indices.identity(index, value(size)) for index, size, wraps in checks if not wraps}
        self.planned = set(self.plans)
        self.planned |= {self._key(node) for node in self.scatters if self._strategy(node) is Strategy.SORTED}
        for node in nodes:
            builder = Builder(node)
            if node.target is primitives.checked_index:
                index, size, wraps = node.args
                if (shared := self._checked(builder, index, size, wraps, existing=node)) is not node:
                    node.replace_all_uses_with(shared)
            elif node.target is primitives.scatter:
                builder.replace(self._scatter(builder, node))
            elif taken := self._gather(builder, node):
                builder.replace(taken)
        for marker in self.markers:
            marker.replace_all_uses_with(marker.args[0])

    def _key(self, node: Node) -> Hashable:
        job = Scatter(*node.args)
        return indices.identity(job.index, value(job.base).shape[job.dim])

    def _strategy(self, node: Node) -> Strategy:
        job = Scatter(*node.args)
        is_sorted = value(job.index).dim() == 1 and indices.is_sorted(job.index, job.wraps)
        has_plan = self._key(node) in self.planned
        gathers = bool(indices.gathers_behind(job.values))
        return choose(Scatter(*map(value, job)), is_fresh(job.base), is_sorted, has_plan, gathers)

    def _checked(self, builder: Builder, index: Node, size: Any, wraps: bool, existing: Node | None = None) -> Node:
        if indices.is_in_range(index, value(size)):
            return index
        key = indices.identity(index, value(size))
        if wraps and key in self.strict:  # what must pass the stricter check needs no other
            wraps, existing = False, None
        if (key, wraps) not in self.checks:
            self.checks[key, wraps] = existing or builder.call(primitives.checked_index, index, size, wraps)
        return self.checks[key, wraps]

    def _gather(self, builder: Builder, node: Node) -> Node | None:
        """A bad index in one of stock's parallel loops ends the process, so gathers are checked beforehand."""
        source = node.args[0]
        if node.target is aten.gather.default:
            dim, shape = node.args[1] % max(value(source).dim(), 1), list(value(node).shape)
            whole = list(value(source).shape)
            fits = shape and whole and same([*shape[:dim], whole[dim], *shape[dim + 1 :]], whole)
            given = [(dim, node.args[2])] if fits else []
        else:
            given = [(dim, index) for dim, index in enumerate(node.args[1]) if index is not None]
        if len(given) != 1 or same(value(node).numel(), 0) or same(value(source).numel(), 0):
            return None
        (dim, index), wraps = given[0], node.target is aten.index.Tensor
        if value(index).dtype not in INDEX_TYPES or value(index).device != value(source).device or is_fresh(index):
            return None
        if value(source).is_complex() or indices.source_of(index).target is aten.lift_fresh_copy.default:
            return None
        index = index if wraps else indices.as_vector(builder, index, dim)
        if not index or (
            not self.scatters and example(value(node).numel()) < CHECK_IS_FREE * example(value(index).numel())
        ):
            return None
        checked = self._checked(builder, index, builder.size(value(source).shape[dim]), wraps)
        return builder.call(primitives.take, source, dim, checked)

    def _plan(self, builder: Builder, node: Node, checked: Node) -> Plan:
        job, key = Scatter(*node.args), self._key(node)
        if key in self.plans:
            plan = self.plans[key]
            return plan if plan.how == "held plan" else plan._replace(how="shared plan")
        is_sorted, rows = indices.is_sorted(job.index, job.wraps), builder.size(value(job.base).shape[job.dim])
        offsets, order = builder.trace(expansions.make_plan, checked, rows, is_sorted)
        self.plans[key] = Plan(offsets, order, "index known to be sorted" if is_sorted else "own plan")
        return self.plans[key]

    def _scatter(self, builder: Builder, node: Node) -> Node:
        job, strategy = Scatter(*node.args), self._strategy(node)
        has_plan = self._key(node) in self.planned
        fill = _fill_value(job.values) if job.reduce == "sum" and has_plan else None
        streams = strategy is Strategy.STREAMED and fill is None
        if streams and not (has_plan and (job.reduce == "mean" or not job.include_self)):
            if checked := self.checks.get((self._key(node), False)):  # it is narrower, and likely in the cache
                job = job._replace(index=checked, wraps=False)
            from_zero = _fill_value(job.base) == 0
            return builder.trace(lambda *args: expansions.by_streaming(Scatter(*args), None, from_zero), *job)
        checked = self._checked(builder, job.index, builder.size(value(job.base).shape[job.dim]), job.wraps)
        job = job._replace(index=checked, wraps=False)
        if strategy is Strategy.IN_PLACE:
            op, reason = node.meta.get("original_aten"), "it updates few rows of a large tensor"
            decisions.declined("scatter", op, reason, "Stock's update in place is faster.", node)
            return builder.trace(lambda *args: expansions.in_place(Scatter(*args)), *job)
        if strategy is Strategy.ATOMICS:
            decisions.applied("scatter", "stock's atomics, checked and summed in a wide type", node)
            return builder.trace(lambda *args: reference.by_atomics(Scatter(*args)), *job)
        if value(checked).dim() > 1:
            return builder.trace(lambda *args: expansions.by_plan_of_elements(Scatter(*args)), *job)
        plan = self._plan(builder, node, checked)
        if streams or fill is not None:
            decisions.applied("scatter", f"counted from the offsets ({plan.how})", node)
        if streams:
            by_streaming = lambda job, plan: expansions.by_streaming(Scatter(*job), Plan(*plan))
            return builder.trace(by_streaming, tuple(job), tuple(plan))
        by_own_index = any(gather.args[-1] is checked for gather in indices.gathers_behind(job.values))
        by_plan = lambda job, plan: expansions.by_plan(Scatter(*job), Plan(*plan), fill, by_own_index)
        return builder.trace(by_plan, tuple(job), tuple(plan))


def _fill_value(values: Node) -> Any:
    while is_view(values):
        values = values.args[0]
    fill = values.args[1] if values.target is aten.full.default else None
    return fill if isinstance(fill, int | float) and math.isfinite(fill) else None
