"""One check and one plan for each index in a graph, however many ops use it."""

from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Graph, Node

from ...graph.builder import Builder
from ...graph.nodes import arguments, calls, value
from ...graph.recompute import keep_in_its_phase
from ...segments import held_index
from ..ops import CheckedIndex, Scatter
from . import expansions, indices
from .expansions import Plan


def rows_of(job: Scatter[Node]) -> Any:
    return value(job.base).shape[job.dim]


def key_of(job: Scatter[Node]) -> Hashable:
    return indices.identity(job.index, rows_of(job))


class SharedPlans:
    """Builds each check and plan where it is first needed, so it must be asked in the graph's order."""

    def __init__(self, graph: Graph) -> None:
        self.checks: dict[Hashable, Node] = {}
        self.plans: dict[Hashable, Plan] = {}
        for marker in calls(graph, held_index):
            held = arguments(marker)
            self.plans[self._trust(marker, value(held.offsets).shape[0] - 1)] = Plan(held.offsets, held.order)
        self.held = set(self.plans)
        scatters = [Scatter.read(node) for node in calls(graph, Scatter)]
        checks = [CheckedIndex.read(node) for node in calls(graph, CheckedIndex)]
        self.strict = {*self.plans, *(key_of(job) for job in scatters if not job.wraps)}  # some op refuses to wrap
        self.strict |= {indices.identity(check.index, value(check.size)) for check in checks if not check.wraps}

    def _trust(self, index: Node, rows: Any) -> Hashable:
        key = indices.identity(index, rows)
        self.checks[key, False] = index
        return key

    def checked(self, builder: Builder, check: CheckedIndex[Node], existing: Node | None = None) -> Node:
        if indices.is_in_range(check.index, value(check.size)):
            return check.index
        if value(check.index).dim() > 1 and not existing:  # flat, as a gather's is
            flat = self.checked(builder, check.replace(index=builder.trace(torch.flatten, check.index)))
            return builder.trace(torch.Tensor.view_as, flat, check.index)
        key = indices.identity(check.index, value(check.size))
        if check.wraps and key in self.strict:  # what must pass the stricter check needs no other
            check, existing = check.replace(wraps=False), None
        if (key, check.wraps) not in self.checks:
            self.checks[key, check.wraps] = made = existing or builder.primitive(check)
            self._trust(made, value(check.size))
        return self.checks[key, check.wraps]

    def with_check(self, builder: Builder, job: Scatter[Node]) -> Scatter[Node]:
        index = self.checked(builder, CheckedIndex(job.index, builder.size(rows_of(job)), job.wraps))
        return job.replace(index=index, wraps=False)

    def is_checked(self, job: Scatter[Node]) -> bool:
        """Whether `with_check` would cost nothing."""
        return (key_of(job), False) in self.checks or (key_of(job), job.wraps) in self.checks

    def plan(self, builder: Builder, job: Scatter[Node]) -> Plan:
        """`job` has its check."""
        if (key := key_of(job)) not in self.plans:
            rows, is_sorted = builder.size(rows_of(job)), indices.is_sorted(job.index, False)
            self.plans[key] = plan = Plan(*builder.trace(expansions.make_plan, job.index, rows, is_sorted))
            # Or its order could be made in the forward, and its offsets again later.
            keep_in_its_phase(indices.operand(plan.offsets))
        return self.plans[key]

    def note_reordered(self, job: Scatter[Node], index: Node, order: Node) -> None:
        """`index` is the checked index of `job`, put in `order`."""
        plan, key = self.plans.get(key_of(job)), self._trust(index, rows_of(job))
        if plan and plan.order is order:
            self.plans[key] = Plan(plan.offsets, None)
