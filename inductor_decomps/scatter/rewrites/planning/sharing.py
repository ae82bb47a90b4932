"""One check and one plan for each index in a graph, however many ops use it."""

from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Graph, Node

from ....graph.builder import Builder
from ....graph.nodes import arguments, calls, operand, value, value_of
from ....hooks.partitioner import BACKWARD_ONLY, is_backward
from ....segments import held_index
from ...ops import CheckedIndex, Scatter
from ..queries import is_in_range, is_sorted, rows_of, view_key
from . import expansions
from .expansions import Plan


def key_of(scatter: Scatter[Node]) -> Hashable:
    return view_key(scatter.index, rows_of(scatter))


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
        # The indices that some op refuses to wrap.
        self.strict = {*self.plans, *(key_of(scatter) for scatter in scatters if not scatter.wraps)}
        self.strict |= {view_key(check.index, value_of(check.size)) for check in checks if not check.wraps}

    def _trust(self, index: Node, rows: Any) -> Hashable:
        key = view_key(index, rows)
        self.checks[key, False] = index
        return key

    def checked(self, builder: Builder, check: CheckedIndex[Node], existing: Node | None = None) -> Node:
        if is_in_range(check.index, value_of(check.size)):
            return check.index
        if value(check.index).dim() > 1 and not existing:  # flat, as a gather's is
            flat = self.checked(builder, check.replace(index=builder.trace(torch.flatten, check.index)))
            return builder.trace(torch.Tensor.view_as, flat, check.index)
        key = view_key(check.index, value_of(check.size))
        if check.wraps and key in self.strict:  # what must pass the stricter check needs no other
            check, existing = check.replace(wraps=False), None
        if (key, check.wraps) not in self.checks:
            self.checks[key, check.wraps] = made = existing or builder.primitive(check)
            self._trust(made, value_of(check.size))
        return self.checks[key, check.wraps]

    def in_place_of(self, check: Node, builder: Builder) -> Node:
        return builder.cast(self.checked(builder, CheckedIndex.read(check), existing=check), value(check).dtype)

    def with_check(self, builder: Builder, scatter: Scatter[Node]) -> Scatter[Node]:
        index = self.checked(builder, CheckedIndex(scatter.index, rows_of(scatter), scatter.wraps))
        return scatter.replace(index=index, wraps=False)

    def is_checked(self, scatter: Scatter[Node]) -> bool:
        """Whether `with_check` would cost nothing."""
        return (key_of(scatter), False) in self.checks or (key_of(scatter), scatter.wraps) in self.checks

    def plan(self, builder: Builder, scatter: Scatter[Node]) -> Plan:
        """`scatter` has its check."""
        if (key := key_of(scatter)) not in self.plans:
            made = builder.trace(expansions.make_plan, scatter.index, rows_of(scatter), is_sorted(scatter.index, False))
            self.plans[key] = Plan(*made)
            if is_backward(
                sort := operand(made[0])
            ):  # or its order could be made in the forward, and its offsets later
                sort.meta.update(BACKWARD_ONLY)
        return self.plans[key]

    def note_reordered(self, scatter: Scatter[Node], index: Node, order: Node) -> None:
        """`index` is the checked index of `scatter`, put in `order`."""
        plan, key = self.plans.get(key_of(scatter)), self._trust(index, rows_of(scatter))
        if plan and plan.order is order:
            self.plans[key] = Plan(plan.offsets, None)
