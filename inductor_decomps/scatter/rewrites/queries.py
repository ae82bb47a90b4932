"""What the graph says about an index or a gather: what it equals, whether it is in range, and whether it is sorted."""

import math
import operator
from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...graph.nodes import (
    CAST,
    IOTA,
    arguments,
    base_of,
    is_cheap,
    operand,
    producers,
    same,
    value,
    value_of,
    view_chain,
)
from ...graph.views import geometry, is_copy, without_copies
from ...hooks.internals import storage
from ..ops import INDEX_TYPES, AddRows, CheckedIndex, Gather, JoinedIndex, Scatter

aten = torch.ops.aten
ATEN_GATHERS = (aten.index.Tensor, aten.gather.default, aten.embedding.default)


def rows_of(scatter: Scatter[Node]) -> Any:
    return value(scatter.base).shape[scatter.dim]


def is_by_rows(scatter: Scatter[Node]) -> bool:
    """Whether edge e is `values[e]`, and goes to `base[index[e]]`."""
    return scatter.dim == 0 and value(scatter.index).dim() == 1


def is_plain_sum(scatter: Scatter[Node]) -> bool:
    """Whether it is an `index_add`."""
    return scatter.reduce == "sum" and scatter.include_self and value(scatter.index).dim() == 1


def is_row_gather(node: Node) -> bool:
    return node.target is Gather.op and Gather.read(node).dim == 0 and value(Gather.read(node).index).dim() == 1


def gathers_behind(values: Node) -> list[Node]:
    """The gathers that `values` is a pointwise function of."""
    steps = producers([values], lambda node: is_cheap(node) and node.target is not Gather.op)
    return [node for node in steps if node.target in (Gather.op, *ATEN_GATHERS)]


def values_of(kernel: Node) -> list[Node]:
    """The per-edge tensors that a kernel such as `SegmentReduce` or `AddRows` computes in place."""
    return AddRows.read(kernel).values if kernel.target is AddRows.op else [operand(kernel)]


def _is_widened(index: Node) -> bool:
    return index.target is CAST and (value(operand(index)).dtype, value(index).dtype) == INDEX_TYPES


def view_key(index: Node, *sizes: Any) -> Hashable:
    """Equal for indices that are the same view of one tensor, however often and in whatever steps it was taken."""
    while is_copy(index):
        index = operand(index)
    owner = [view for view in view_chain(index) if storage(value(view)) == storage(value(index))][-1]
    if _is_widened(owner) and same(geometry(index), geometry(owner)):
        return view_key(operand(owner), *sizes)
    numbers = (size.node.expr if isinstance(size, torch.SymInt) else size for size in (*geometry(index), *sizes))
    return owner, value(index).is_neg(), value(index).dtype, *numbers


def is_in_range(index: Node, size: Any) -> bool:
    index = base_of(without_copies(index))
    if index.target is JoinedIndex.op:
        return same(math.prod(map(value_of, JoinedIndex.read(index).sizes)), size)
    if index.target is not IOTA:
        return False
    given = arguments(index)
    start, step, length = map(value_of, (given.start, given.step, given.length))
    ends = start, start + step * (length - 1)
    return all(statically_known_true(end >= 0) and statically_known_true(end < size) for end in ends)


def is_sorted(index: Node, wraps: bool) -> bool:
    """Whether a 1-D index never decreases, once checked. If negative ones wrap, it must also have none."""
    index = without_copies(index)
    if index.target is IOTA:
        return all(statically_known_true(value_of(index.kwargs[name]) >= 0) for name in ("start", "step"))
    if index.target is aten.repeat_interleave.Tensor or _is_decomposed_repeat(index):
        return True
    if index.target is CheckedIndex.op:
        return is_sorted(operand(index), CheckedIndex.read(index).wraps)
    if index.target in (Gather.op, aten.index.Tensor) and value(operand(index)).dim() == 1:
        picks = index.all_input_nodes[-1]
        return value(picks).dtype in INDEX_TYPES and is_sorted(operand(index), wraps) and is_sorted(picks, True)
    if index.target is operator.getitem and not wraps and value(index).dim() == 1:
        is_sort = operand(index).target in (aten.sort.default, aten.sort.stable)
        return is_sort and not index.args[-1] and not arguments(operand(index)).descending
    # What is left is `repeat_interleave` by a number: a column, broadcast and flattened.
    copy = base_of(index)
    if copy.target is aten.clone.default and value(copy).dim() == 2 and value(copy).is_contiguous():
        expanded = operand(copy)
        column = operand(expanded) if expanded.target is aten.expand.default else expanded
        is_run = value(index).dim() == 1 and same(value(index).stride(0), 1)
        if is_run and column.target is aten.unsqueeze.default and arguments(column).dim in (1, -1):
            return is_sorted(operand(column), wraps)
    return False


def _is_decomposed_repeat(index: Node) -> bool:
    """Stock rewrites `repeat_interleave` as a clamped search for each position, and a search is monotone."""
    search = operand(index) if index.target is aten.clamp_max.default else None
    if search is None or search.target is not aten.searchsorted.Tensor or value(search).dim() != 1:
        return False
    return statically_known_true(value_of(arguments(index).max) >= 0) and is_sorted(arguments(search).input, False)
