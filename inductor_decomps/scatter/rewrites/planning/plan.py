"""Reads the facts of each `Scatter`, has its strategy chosen, and puts that strategy's ops in its place."""

import functools
import math
from collections.abc import Iterator

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ....codegen.devices import thread_count, uses_triton
from ....graph.builder import Builder
from ....graph.cost import at_most, depends_on_data, estimate, is_costly, is_wide
from ....graph.nodes import (
    RESHAPES,
    SAVED_BY_EAGER,
    arguments,
    base_of,
    calls,
    consumers,
    is_cheap,
    is_fresh,
    is_pointwise,
    operand,
    producers,
    users,
    value,
)
from ....graph.rewrite import Mark, Miss, Outcome, Replacement, graph_rewrite, required
from ....graph.safety import is_overwritten
from ....graph.views import fill_value, without_reshapes
from ....hooks.internals import storage
from ....hooks.partitioner import is_backward
from ....segments import held_index
from ... import reference
from ...ops import AddRows, CheckedIndex, Gather, Scatter, accumulator
from ...strategy import Choice, Facts, Strategy, choose_strategies
from ..queries import gathers_behind, is_in_range, is_plain_sum, is_sorted, rows_of
from . import expansions
from .in_place import is_only_read_by, is_written_back
from .reordering import Reordering, movable_groups, sortable_messages
from .sharing import SharedPlans, key_of


@required  # `Scatter` has no lowering
@graph_rewrite(Scatter, CheckedIndex, held_index, holds_nodes=True)
def plan_scatters(graph: Graph) -> Iterator[Outcome]:
    """Scatter(index, values)  ->  SegmentReduce(values, *SortEdges(CheckedIndex(index))), or another strategy's ops."""
    nodes, shared = calls(graph, Scatter), SharedPlans(graph)
    groups = {node: group for group in movable_groups(graph) for node in group.scatters} if nodes else {}
    leaders = {node: nodes.index(group.scatters[0]) for node, group in groups.items()}
    choices = dict(zip(nodes, choose_strategies([_read(node, shared, leaders.get(node)) for node in nodes])))
    expander = _Expander(shared)
    for node in calls(graph, Scatter, CheckedIndex):
        if node not in choices:
            yield Replacement(node, functools.partial(shared.in_place_of, node))
            continue
        choice, members = choices[node], groups[node].members if node in groups else set()
        if is_stocks := choice.strategy is Strategy.IN_PLACE:
            yield Miss(choice.description, node, "Stock's update in place is faster.")
        note = "" if is_stocks else choice.description
        yield Replacement(node, functools.partial(expander.expand, node, choice, members), note)
    for marker in calls(graph, held_index):
        yield Mark([*map(base_of, marker.all_input_nodes)], {SAVED_BY_EAGER: True})  # nobody writes to a held plan
        yield Replacement(marker, arguments(marker).index)


def _read(node: Node, shared: SharedPlans, leader: int | None) -> Facts:
    scatter = Scatter.read(node)
    values, held = value(scatter.values), shared.plans.get(key_of(scatter))
    rows, edges, by_rows = rows_of(scatter), values.shape[scatter.dim], value(scatter.index).dim() == 1
    if is_fresh(scatter.base) and depends_on_data(rows):  # as `index.max() + 1` does, which is seldom sparse
        rows = estimate(edges)
    return Facts(
        index=key_of(scatter),
        outer=estimate(math.prod(values.shape[: scatter.dim])),
        rows=estimate(rows),
        edges=estimate(edges),
        features=estimate(math.prod(values.shape[scatter.dim + 1 :])),
        reduce=scatter.folding,
        itemsize=values.itemsize,
        threads=None if uses_triton(values.device) else thread_count(),
        deterministic=torch.are_deterministic_algorithms_enabled(),
        by_rows=by_rows,
        is_flat=values.dim() == scatter.dim + 2,
        is_sorted=held.order is None if held else by_rows and is_sorted(scatter.index, scatter.wraps),
        is_held=held is not None,
        gathers=bool(gathers_behind(scatter.values)),
        is_count=scatter.reduce == "sum" and fill_value(scatter.values) is not None,
        base_is_fresh=is_fresh(scatter.base),
        is_chained=_is_added_to(node),
        may_update_few=_may_update_few(node),
        can_add_rows=_can_add_rows(node),
        adds_while_saving=_adds_while_saving(node),
        leader=leader,
    )


def _adds_while_saving(node: Node) -> bool:
    """Of `zeros.index_add(0, i, x.sigmoid())` in training. Stock's loop takes whole rows, but only on one thread."""
    scatter: Scatter[Node] = Scatter.read(node)
    values = value(scatter.values)
    if uses_triton(values.device) or thread_count() > 1 or is_backward(node) or gathers_behind(scatter.values):
        return False
    is_saved = (
        is_pointwise(scatter.values) and is_costly(scatter.values) and any(map(is_backward, users(scatter.values)))
    )
    is_by_rows = scatter.dim == 0 and is_wide(*values.shape[1:]) and values.dtype == accumulator(values.dtype)
    return is_saved and is_by_rows and is_plain_sum(scatter) and is_fresh(scatter.base) and not scatter.sums_apart


def _is_added_to(node: Node) -> bool:
    """Whether it is the base of another scatter."""
    results = consumers([node], lambda user: user.target in RESHAPES)
    return any(user.target is Scatter.op and operand(user) is result for result in results for user in result.users)


def _may_update_few(node: Node) -> bool:
    """Whether eager may be updating a few rows in place on a later call, where a pass over all would cost far more.

    Stock updates in place only by `index_put`. For the other ops it too copies every row.
    """
    scatter: Scatter[Node] = Scatter.read(node)
    rows, edges = rows_of(scatter), value(scatter.values).shape[scatter.dim]
    if not is_plain_sum(scatter) or (isinstance(rows, int) and isinstance(edges, int)):
        return False
    if is_written_back(node):
        return not statically_known_true(rows <= edges)
    # Experts add to each other's results. In halves, each such sum would round.
    is_chained = without_reshapes(scatter.base).target is Scatter.op and value(node).itemsize > 2
    return is_chained and not at_most(rows, edges)


def _reads_base(scatter: Scatter[Node]) -> bool:
    return any(storage(value(node)) == storage(value(scatter.base)) for node in producers([scatter.values], is_cheap))


def _can_add_rows(node: Node) -> bool:
    scatter: Scatter[Node] = Scatter.read(node)
    base = value(scatter.base)
    fits = scatter.dim == 0 and base.is_floating_point() and is_plain_sum(scatter) and not uses_triton(base.device)
    # Narrow rows gain only in a chain of sums, where each would otherwise fill a table of its own.
    is_in_a_chain = scatter.sums_apart or (is_fresh(scatter.base) and _is_added_to(node))
    if not fits or not (is_wide(*base.shape[1:]) or is_in_a_chain):
        return False
    return not is_overwritten(scatter.base) or (
        scatter.base.op == "placeholder" and is_only_read_by(scatter.base, node)
    )


class _Expander:
    """Builds each strategy's ops. It must be given the scatters in the graph's order."""

    def __init__(self, shared: SharedPlans) -> None:
        self.shared = shared
        self.orders: dict[int, Node] = {}  # of each leader's plan
        self.reorderings: dict[Node, Reordering] = {}  # for each order

    def expand(self, node: Node, choice: Choice, members: set[Node], builder: Builder) -> Node:
        scatter: Scatter[Node] = Scatter.read(node)
        if choice.leader is not None:
            if choice.leader not in self.orders:
                self.orders[choice.leader] = self.shared.plan(builder, self.shared.with_check(builder, scatter)).order
            scatter = self._reordered(builder, scatter, self.orders[choice.leader], members)
        if choice.strategy is Strategy.STREAMED:
            return self._streamed(builder, scatter)
        scatter = self.shared.with_check(builder, scatter)
        if choice.strategy is Strategy.ADD_ROWS:
            return builder.primitive(
                AddRows(scatter.base, [scatter.index], [scatter.values], False, scatter.sums_apart)
            )
        if choice.strategy in (Strategy.ATOMICS, Strategy.IN_PLACE):
            if scatter.sums_apart:
                return builder.trace(expansions.summed_apart, scatter)
            # Inductor adds straight into a base that nothing else needs, as in a chain of experts.
            is_wide_sum = value(node).dtype == accumulator(value(node).dtype) and is_plain_sum(scatter)
            if choice.strategy is Strategy.ATOMICS and (not is_wide_sum or _reads_base(scatter)):
                return builder.trace(reference.by_atomics, scatter)
            may_reuse = not is_overwritten(scatter.base) or is_written_back(node)
            return builder.trace(expansions.in_place, scatter, may_reuse, _reads_base(scatter))
        if value(scatter.index).dim() > 1:
            return builder.trace(expansions.by_plan_of_elements, scatter)
        if choice.counts_only:
            plan = self.shared.plan(builder, scatter)
            return builder.trace(expansions.by_counting, scatter, plan, fill_value(scatter.values))
        return self._sorted(builder, scatter)

    def _reordered(self, builder: Builder, scatter: Scatter[Node], order: Node, members: set[Node]) -> Scatter[Node]:
        if order not in self.reorderings:
            builder.notes.append("edges put in sorted order")
            self.reorderings[order] = Reordering(order)
        scatter, reordering = self.shared.with_check(builder, scatter), self.reorderings[order]
        index, values = reordering.stored(builder, scatter.index), reordering.computed(builder, scatter.values, members)
        self.shared.note_reordered(scatter, index, order)
        return scatter.replace(index=index, values=values)

    def _streamed(self, builder: Builder, scatter: Scatter[Node]) -> Node:
        """The kernel can check and count as it goes, but would do so again for each item that shares the index."""
        index, values, dim = value(scatter.index), value(scatter.values), scatter.dim
        own_items = estimate(math.prod(index.shape[:dim])) if index.dim() > 1 else 1
        is_repeated = estimate(math.prod(values.shape[:dim])) > own_items
        counts_apart = is_repeated or (index.dim() == 1 and is_wide(*values.shape[dim + 1 :]))
        is_checked = is_repeated or is_in_range(scatter.index, rows_of(scatter)) or self.shared.is_checked(scatter)
        scatter = self.shared.with_check(builder, scatter) if is_checked else scatter
        return builder.trace(expansions.by_streaming, scatter, is_checked, fill_value(scatter.base) == 0, counts_apart)

    def _sorted(self, builder: Builder, scatter: Scatter[Node]) -> Node:
        plan, is_cpp = self.shared.plan(builder, scatter), not uses_triton(value(scatter.base).device)
        is_own_sort = plan.order is not None and key_of(scatter) not in self.shared.held
        if is_cpp and is_own_sort and scatter.dim == 0 and (members := sortable_messages(scatter.values, builder.at)):
            scatter = self._reordered(builder, scatter, plan.order, members)
        gathers = [Gather.read(node) for node in gathers_behind(scatter.values) if node.target is Gather.op]
        by_own_index = is_cpp and any(gather.index is scatter.index for gather in gathers)
        return builder.trace(expansions.by_plan, scatter, self.shared.plan(builder, scatter), by_own_index)
