"""Chooses how to carry out each scatter of a graph. It sees facts, and no nodes."""

import collections
import enum
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ..codegen.schedules import chooses
from ..graph.cost import WIDE_ROW


class Strategy(enum.Enum):
    SORTED = enum.auto()  # a plan, then each row's edges in turn
    STREAMED = enum.auto()  # the edges in their own order; C++ only
    ATOMICS = enum.auto()  # stock's atomics, into a wide accumulator; Triton only
    ADD_ROWS = enum.auto()  # each edge added straight to its row of the base; C++ only
    IN_PLACE = enum.auto()  # stock's own scatter, which touches only the rows that it changes


# In picoseconds, from hand-written stand-ins for these kernels, timed on an H100:
# what a plan saves on a value beside atomics, and costs for an edge.
GPU_SAVING, GPU_SAVING_UNLESS_SUM, GPU_SORTING = 2.2, 6, 60
# What its ten further launches cost, and by what factor the saving must exceed all that.
GPU_LAUNCHES, GPU_MARGIN = 50e6, 1.5
# With this many rows for each edge, rewriting every row costs more than updating a few.
# It takes more if the base must be filled anyway, and in half precision, where the update in place rounds each sum.
ROWS_PER_EDGE, RELUCTANT_ROWS_PER_EDGE = 4, 64
# Up to this many, adding each edge straight to its row costs less than sorting them.
FEW_EDGES_FOR_A_ROW = 2
# Rewriting this many elements costs no more than calling a kernel.
FREE_ELEMENTS = 2**14
# A streamed part has a result of its own to clear and to merge, which takes this many edges for each row to repay,
EDGES_PER_ROW_AND_PART = 8
# and wide rows are only faster to stream while all those results stay in the last-level cache.
MOST_STREAMED_BYTES = 2**24
# Reordering reads each index and weight out of order once, which is what one reduction would do anyway.
PASSES_THAT_REPAY_REORDERING = 2


@dataclass(frozen=True)
class Facts:
    """What is known about one scatter. Dynamic sizes have their example values."""

    index: Hashable  # equal for scatters that can share a plan
    outer: int
    rows: int
    edges: int
    features: int
    reduce: str = "sum"
    itemsize: int = 4
    threads: int | None = 1  # None in Triton
    deterministic: bool = False
    by_rows: bool = True  # the index is 1-D
    is_flat: bool = True  # the features are one dimension
    is_sorted: bool = False
    is_held: bool = False  # the user brings a plan
    gathers: bool = False  # the values are read through an index, and so out of order under any strategy
    is_count: bool = False  # it sums a constant
    base_is_fresh: bool = False
    is_chained: bool = False  # another scatter adds to its result
    may_update_few: bool = False  # eager updates the base in place, and a later call may have far more rows than edges
    can_add_rows: bool = False  # `AddRows` can do it, and would copy its base no more than stock does
    adds_while_saving: bool = False  # the backward needs its values, and stock's loop can store and add them at once
    leader: int | None = None  # the first of the scatters whose edges can change order together with its own


@dataclass(frozen=True)
class Choice:
    strategy: Strategy
    description: str  # for `inspect`
    leader: int | None = None  # its edges take the order of this scatter's plan
    counts_only: bool = False  # it reads nothing but the plan's offsets


@chooses
def choose_alone(facts: Facts, alike: int) -> Strategy:
    """The strategy of a scatter if no plan is there yet. `alike` scatters, with itself, could share the cost of one."""
    triton, elements = facts.threads is None, facts.outer * facts.features
    if facts.deterministic:
        return Strategy.SORTED if facts.by_rows or triton else Strategy.STREAMED
    sparse = RELUCTANT_ROWS_PER_EDGE if facts.base_is_fresh or facts.itemsize == 2 else ROWS_PER_EDGE
    is_large = facts.rows * elements > FREE_ELEMENTS
    is_sparse = facts.may_update_few or (is_large and facts.rows > sparse * facts.edges)
    updates_few = (
        is_large and (facts.is_chained or not facts.base_is_fresh) and FEW_EDGES_FOR_A_ROW * facts.rows >= facts.edges
    )
    if facts.can_add_rows and (is_sparse or (updates_few and facts.itemsize > 2)):
        return Strategy.ADD_ROWS
    if is_sparse or facts.adds_while_saving:
        return Strategy.IN_PLACE
    if triton:
        saving = alike * facts.edges * elements * (GPU_SAVING if facts.reduce == "sum" else GPU_SAVING_UNLESS_SUM)
        repays_sort = facts.features >= WIDE_ROW and saving >= GPU_MARGIN * (GPU_LAUNCHES + GPU_SORTING * facts.edges)
        is_free = facts.is_sorted and facts.edges > facts.rows
        return Strategy.SORTED if facts.by_rows and (repays_sort or is_free) else Strategy.ATOMICS
    if not facts.by_rows or facts.features < WIDE_ROW:
        return Strategy.STREAMED
    reads_in_order = facts.is_flat and not (facts.gathers or facts.is_sorted)
    return Strategy.STREAMED if reads_in_order and _streams_wide_rows(facts, facts.threads or 1) else Strategy.SORTED


def _streams_wide_rows(facts: Facts, parts: int) -> bool:
    """Sorting reads the values out of order, at half the speed. In return its threads share one result."""
    if parts == 1 and facts.reduce == "sum":  # as stock does, whatever the size
        return True
    fits = parts * facts.outer * facts.rows * facts.features * max(facts.itemsize, 4) <= MOST_STREAMED_BYTES
    return fits and facts.edges >= EDGES_PER_ROW_AND_PART * parts * facts.rows


def _leaders(scatters: Sequence[Facts], planned: set[Hashable]) -> dict[int, int]:
    """The scatters that are to take their edges in another's order, or in their own, each with that other."""
    sorts = {n: each.index for n, each in enumerate(scatters) if each.index in planned and not each.is_sorted}
    leaders = {n: each.leader for n, each in enumerate(scatters) if each.leader is not None and each.leader in sorts}
    passes = collections.Counter(sorts.get(n) for n in leaders)
    leaders = {n: first for n, first in leaders.items() if passes[sorts[first]] >= PASSES_THAT_REPAY_REORDERING}
    # An index that is sorted both before and after another's reordering would need two plans.
    versions = collections.Counter(index for index, _ in {(sorts[n], sorts[leaders.get(n, n)]) for n in sorts})
    costly = {
        first for n, first in leaders.items() if n in sorts and sorts[n] != sorts[first] and versions[sorts[n]] > 1
    }
    return {n: first for n, first in leaders.items() if first not in costly}


def choose_strategies(scatters: Sequence[Facts]) -> list[Choice]:
    """For a graph's scatters, in its order."""
    alike = collections.Counter((each.index, each.features) for each in scatters)
    alone = [choose_alone(each, alike[each.index, each.features]) for each in scatters]
    planned = {each.index for each, own in zip(scatters, alone) if each.is_held or own is Strategy.SORTED}
    leaders, used, choices = _leaders(scatters, planned), set(), []
    for n, (facts, strategy) in enumerate(zip(scatters, alone)):
        order = scatters[leaders.get(n, n)].index
        has_plan = (
            facts.index in planned and facts.by_rows and (strategy is Strategy.SORTED or not facts.may_update_few)
        )
        in_order = order == facts.index and (facts.is_sorted or n in leaders)
        if has_plan and strategy is not Strategy.SORTED:
            gains = facts.threads is None or facts.features >= WIDE_ROW or in_order or facts.is_count
            strategy = Strategy.SORTED if gains else Strategy.STREAMED
        if order == facts.index and facts.is_held:
            plan = "held plan"
        elif (facts.index, order) in used and facts.by_rows:
            plan = "shared plan"
        else:
            plan = "index known to be sorted" if order == facts.index and facts.is_sorted else "own plan"
        used |= {(facts.index, order)} if strategy is Strategy.SORTED else set()
        counts_only = strategy is Strategy.SORTED and has_plan and facts.is_count
        choices.append(Choice(strategy, _describe(facts, strategy, plan, counts_only), leaders.get(n), counts_only))
    return choices


def _describe(facts: Facts, strategy: Strategy, plan: str, counts_only: bool) -> str:
    if strategy is Strategy.SORTED:
        kernel = f"{'C++' if facts.threads else 'Triton'} sorted segment {facts.reduce}"
        return f"{'counted from the offsets' if counts_only else kernel} ({plan})"
    if strategy is Strategy.ADD_ROWS:
        return "C++ sum into the rows that change"
    if strategy is Strategy.IN_PLACE and facts.adds_while_saving:
        return "on one thread, one loop can save its values and add them"
    if strategy is Strategy.IN_PLACE:
        return f"it {'may update' if facts.may_update_few else 'updates'} few rows of a large tensor"
    atomics = "stock's atomics, checked and summed in a wide type"
    return atomics if strategy is Strategy.ATOMICS else f"C++ streamed {facts.reduce}"
