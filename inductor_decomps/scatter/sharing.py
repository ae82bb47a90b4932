"""One check and one plan for each index in a graph, however many ops use it."""

from collections.abc import Hashable
from typing import Any

from torch.fx import Graph, Node

from .. import segments
from ..graph.editing import Builder, calls, value
from ..graph.recompute import keep_in_its_phase
from . import expansions, indices, primitives
from .expansions import Plan
from .signatures import Scatter


def key_of(scatter: Node) -> Hashable:
    job = Scatter(*scatter.args)
    return indices.identity(job.index, value(job.base).shape[job.dim])


class SharedIndices:
    """Builds each check and plan where it is first needed, so it must be asked in the graph's order."""

    def __init__(self, graph: Graph) -> None:
        self.checks: dict[Hashable, Node] = {}
        self.plans: dict[Hashable, Plan] = {}
        self.used: set[Node] = set()  # the offsets of each plan that a scatter has taken
        for marker in calls(graph, segments.held_index):
            _, offsets, order = marker.args
            self.plans[self._trust(marker, value(offsets).shape[0] - 1)] = Plan(offsets, order, "held plan")
        self.held = set(self.plans)
        self.planned = set(self.plans)  # the indices that have a plan, or will have

        scatters = [node for node in calls(graph, primitives.scatter) if not Scatter(*node.args).wraps]
        checks = [node.args for node in calls(graph, primitives.checked_index)]
        self.strict = {*self.held, *map(key_of, scatters)}  # the indices that some op refuses to wrap
        self.strict |= {indices.identity(index, value(size)) for index, size, wraps in checks if not wraps}

    def _trust(self, index: Node, rows: Any) -> Hashable:
        key = indices.identity(index, rows)
        self.checks[key, False] = index
        return key

    def has_plan(self, scatter: Node) -> bool:
        return key_of(scatter) in self.planned

    def is_sorted(self, scatter: Node) -> bool:
        job, plan = Scatter(*scatter.args), self.plans.get(key_of(scatter))
        return plan.order is None if plan else value(job.index).dim() == 1 and indices.is_sorted(job.index, job.wraps)

    def checked(self, builder: Builder, index: Node, size: Any, wraps: bool, existing: Node | None = None) -> Node:
        if indices.is_in_range(index, value(size)):
            return index
        key = indices.identity(index, value(size))
        if wraps and key in self.strict:  # what must pass the stricter check needs no other
            wraps, existing = False, None
        if (key, wraps) not in self.checks:
            self.checks[key, wraps] = existing or builder.call(primitives.checked_index, index, size, wraps)
        return self.checks[key, wraps]

    def with_check(self, builder: Builder, scatter: Node) -> Scatter:
        job = Scatter(*scatter.args)
        rows = builder.size(value(job.base).shape[job.dim])
        return job._replace(index=self.checked(builder, job.index, rows, job.wraps), wraps=False)

    def with_free_check(self, scatter: Node) -> Scatter:
        """With its checked index if the graph has one by now, and otherwise as it is."""
        job, key = Scatter(*scatter.args), key_of(scatter)
        checked = self.checks.get((key, False)) or self.checks.get((key, job.wraps))
        return job._replace(index=checked, wraps=False) if checked else job

    def plan(self, builder: Builder, scatter: Node) -> Plan:
        if (key := key_of(scatter)) not in self.plans:
            job, is_sorted = self.with_check(builder, scatter), self.is_sorted(scatter)
            rows = builder.size(value(job.base).shape[job.dim])
            offsets, order = builder.trace(expansions.make_plan, job.index, rows, is_sorted)
            keep_in_its_phase(offsets.args[0])  # or its order could be made in the forward, and its offsets again later
            self.plans[key] = Plan(offsets, order, "index known to be sorted" if is_sorted else "own plan")
        return self.plans[key]

    def use_plan(self, builder: Builder, scatter: Node) -> Plan:
        """`plan`, which for the record is called shared from its second use on."""
        plan = self.plan(builder, scatter)
        is_shared = plan.offsets in self.used and key_of(scatter) not in self.held
        self.used.add(plan.offsets)
        return plan._replace(how="shared plan") if is_shared else plan

    def note_reordered(self, scatter: Node, index: Node, order: Node) -> None:
        """`index` is the checked index of `scatter`, put in `order`."""
        old, new = key_of(scatter), self._trust(index, value(scatter).shape[0])
        if old in self.planned:
            self.planned.add(new)
        if old in self.plans and self.plans[old].order is order:
            self.plans[new] = self.plans[old]._replace(order=None)
            self.held |= {new} if old in self.held else set()
