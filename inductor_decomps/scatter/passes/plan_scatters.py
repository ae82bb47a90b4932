"""Reads the facts of each `Scatter`, has its strategy chosen, and puts that strategy's ops in its place."""

import math
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from ... import decisions
from ...codegen.devices import thread_count, uses_triton
from ...graph import safety
from ...graph.builder import Builder
from ...graph.nodes import arguments, calls, example, is_cheap, is_fresh, is_view, reached, tensor_inputs, value
from ...hooks.internals import storage
from ...segments import held_index
from .. import reference
from ..ops import AddRows, CheckedIndex, Gather, Scatter, accumulator
from ..strategy import WIDE_ROW, Choice, Facts, Strategy, choose_alone, choose_strategies
from . import expansions, indices
from .expansions import Plan
from .reorder_edges import Reordering, movable_groups, sortable_messages
from .reuse_bases import is_only_read_by, is_written_back
from .share_plans import SharedPlans, key_of, rows_of

aten = torch.ops.aten


def plan_scatters(graph: Graph) -> None:
    if not calls(graph, Scatter, CheckedIndex, held_index):
        return
    nodes, shared = calls(graph, Scatter), SharedPlans(graph)
    groups = {node: group for group in movable_groups(graph) for node in group.scatters} if nodes else {}
    leaders = {node: nodes.index(group.scatters[0]) for node, group in groups.items()}
    choices = dict(zip(nodes, choose_strategies([_read(node, shared, leaders.get(node)) for node in nodes])))

    rewriter, orders = _Rewriter(shared), {}
    for node in calls(graph, Scatter, CheckedIndex):
        builder = Builder(node)
        if node not in choices:
            if (first := shared.checked(builder, CheckedIndex.read(node), existing=node)) is not node:
                node.replace_all_uses_with(first)
            continue
        if (leader := choices[node].leader) is not None:
            if leader not in orders:
                orders[leader] = shared.plan(builder, shared.with_check(builder, Scatter.read(node))).order
            rewriter.reorder(builder, orders[leader], groups[node].members)
        builder.replace(rewriter.expand(builder, choices[node]))
    for marker in calls(graph, held_index):
        marker.replace_all_uses_with(arguments(marker).index)
    graph.eliminate_dead_code()


def reads_out_of_order(node: Node) -> bool:
    """Whether a `Scatter` would sort its edges even if no other did."""
    facts = _read(node, SharedPlans(node.graph), None)
    return not facts.is_sorted and choose_alone(facts, 1) is Strategy.SORTED


def _read(node: Node, shared: SharedPlans, leader: int | None) -> Facts:
    job = Scatter.read(node)
    values, held = value(job.values), shared.plans.get(key_of(job))
    rows, edges, by_rows = rows_of(job), values.shape[job.dim], value(job.index).dim() == 1
    is_bounded = (isinstance(rows, int) and isinstance(edges, int)) or statically_known_true(rows <= edges)
    return Facts(
        index=key_of(job),
        outer=example(math.prod(values.shape[: job.dim])),
        rows=example(rows),
        edges=example(edges),
        features=example(math.prod(values.shape[job.dim + 1 :])),
        reduce=job.folding,
        itemsize=values.itemsize,
        threads=None if uses_triton(values.device) else thread_count(),
        deterministic=torch.are_deterministic_algorithms_enabled(),
        by_rows=by_rows,
        is_flat=values.dim() == job.dim + 2,
        is_sorted=held.order is None if held else by_rows and indices.is_sorted(job.index, job.wraps),
        is_held=held is not None,
        gathers=bool(indices.gathers_behind(job.values)),
        is_count=job.reduce == "sum" and fill_value(job.values) is not None,
        base_is_fresh=is_fresh(job.base),
        updates_any_input=not is_bounded and _is_index_put(job) and is_written_back(node),
        can_add_rows=_can_add_rows(node),
        follows_unknown=indices.without_reshapes(job.base).target is Scatter.op and bool(free_unbacked_symbols(edges)),
        leader=leader,
    )


def _is_index_put(job: Scatter[Node]) -> bool:
    """Stock updates an input in place only by this op. For the others it too copies every row."""
    return job.reduce == "sum" and job.include_self and value(job.index).dim() == 1


def _reads_base(job: Scatter[Node]) -> bool:
    read = reached([job.values], lambda node: tensor_inputs(node) if is_cheap(node) else ())
    return any(storage(value(node)) == storage(value(job.base)) for node in read)


def _can_add_rows(node: Node) -> bool:
    job = Scatter.read(node)
    base = value(job.base)
    is_wide = job.dim == 0 and example(math.prod(base.shape[1:])) >= WIDE_ROW and base.is_floating_point()
    if not is_wide or uses_triton(base.device) or not _is_index_put(job):
        return False
    return not safety.is_overwritten(job.base) or (job.base.op == "placeholder" and is_only_read_by(job.base, node))


def fill_value(values: Node) -> Any:
    while is_view(values):
        values = indices.operand(values)
    fill = arguments(values).fill_value if values.target is aten.full.default else None
    return fill if isinstance(fill, int | float) and math.isfinite(fill) else None


class _Rewriter:
    """Each method works on the scatter that its builder is anchored to."""

    def __init__(self, shared: SharedPlans) -> None:
        self.shared = shared
        self.reorderings: dict[Node, Reordering] = {}  # for each order

    def reorder(self, builder: Builder, order: Node, members: set[Node]) -> None:
        if order not in self.reorderings:
            decisions.applied("scatter", "edges put in sorted order", builder.anchor)
            self.reorderings[order] = Reordering(order)
        job, reordering = self.shared.with_check(builder, Scatter.read(builder.anchor)), self.reorderings[order]
        index, values = reordering.stored(builder, job.index), reordering.computed(builder, job.values, members)
        self.shared.note_reordered(job, index, order)
        builder.anchor.args = job.replace(index=index, values=values).args

    def expand(self, builder: Builder, choice: Choice) -> Node:
        node, job = builder.anchor, Scatter.read(builder.anchor)
        if choice.strategy is Strategy.IN_PLACE:
            op = node.meta.get("original_aten")
            decisions.declined("scatter", op, choice.description, "Stock's update in place is faster.", node)
            return self._in_place(builder, self.shared.with_check(builder, job))
        decisions.applied("scatter", choice.description, node)
        if choice.strategy is Strategy.STREAMED:
            return self._streamed(builder, job)
        job = self.shared.with_check(builder, job)
        if choice.strategy is Strategy.ADD_ROWS:
            return builder.primitive(AddRows(job.base, job.index, job.values, False))
        if choice.strategy is Strategy.ATOMICS:
            return self._by_atomics(builder, job)
        if value(job.index).dim() > 1:
            return builder.trace(expansions.by_plan_of_elements, job)
        if choice.counts_only:
            counted = lambda job, plan, fill: expansions.by_counting(job, Plan(*plan), fill)
            return builder.trace(counted, job, tuple(self.shared.plan(builder, job)), fill_value(job.values))
        return self._sorted(builder, job)

    def _in_place(self, builder: Builder, job: Scatter[Node]) -> Node:
        may_reuse = not safety.is_overwritten(job.base) or is_written_back(builder.anchor)
        return builder.trace(expansions.in_place, job, may_reuse, _reads_base(job))

    def _by_atomics(self, builder: Builder, job: Scatter[Node]) -> Node:
        """Inductor adds straight into a base that nothing else needs, as in a chain of experts."""
        is_wide = value(job.base).dtype == accumulator(value(job.base).dtype)
        if is_wide and _is_index_put(job) and not _reads_base(job):
            return self._in_place(builder, job)
        return builder.trace(reference.by_atomics, job)

    def _streamed(self, builder: Builder, job: Scatter[Node]) -> Node:
        """The kernel can check and count as it goes, but would do so again for each item that shares the index."""
        index, values = value(job.index), value(job.values)
        items = example(math.prod(values.shape[: job.dim]))
        is_repeated = items > (example(math.prod(index.shape[: job.dim])) if index.dim() > 1 else 1)
        is_wide = index.dim() == 1 and example(math.prod(values.shape[job.dim + 1 :])) >= WIDE_ROW
        is_checked = is_repeated or indices.is_in_range(job.index, rows_of(job)) or self.shared.is_checked(job)
        job = self.shared.with_check(builder, job) if is_checked else job
        return builder.trace(
            expansions.by_streaming, job, is_checked, fill_value(job.base) == 0, is_repeated or is_wide
        )

    def _sorted(self, builder: Builder, job: Scatter[Node]) -> Node:
        plan, is_cpp = self.shared.plan(builder, job), not uses_triton(value(job.base).device)
        is_own_sort = plan.order is not None and key_of(job) not in self.shared.held
        if is_cpp and is_own_sort and job.dim == 0 and (members := sortable_messages(builder.anchor)):
            self.reorder(builder, plan.order, members)
            job = Scatter.read(builder.anchor)
        gathers = [Gather.read(node) for node in indices.gathers_behind(job.values) if node.target is Gather.op]
        by_own_index = is_cpp and any(gather.index is job.index for gather in gathers)
        reduced = lambda job, plan: expansions.by_plan(job, Plan(*plan), by_own_index)
        return builder.trace(reduced, job, tuple(self.shared.plan(builder, job)))
