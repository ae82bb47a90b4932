"""Brings indices to their simplest form, so that later rewrites know equal ones when they see them."""

import functools
import operator
from collections.abc import Hashable, Iterator

import torch
from torch.fx import Graph, Node

from ...graph.builder import Builder
from ...graph.nodes import (
    IOTA,
    arguments,
    base_of,
    calls,
    consumers,
    is_cheap,
    is_fresh,
    is_pointwise,
    is_view,
    operand,
    same,
    value,
    value_of,
    view_chain,
)
from ...graph.rewrite import Outcome, Replacement, graph_rewrite, rewrite, traced
from ...graph.safety import is_overwritten, memory_read, writes
from ...graph.views import is_constant_along, is_copy
from ...hooks.internals import fixed_constant, real_tensors, tree_leaves
from ...segments import SegmentPlan, held_index
from ..ops import INDEX_TYPES, CheckedIndex, JoinedIndex, Scatter, SplitEdges
from .queries import rows_of

aten = torch.ops.aten

_PURE = {CheckedIndex.op, JoinedIndex.op, SplitEdges.op, held_index, IOTA, operator.getitem, aten.cumsum.default}
_PURE |= {aten.cat.default, aten.full.default, aten.constant_pad_nd.default}


def repeated_dims(index: Node, dim: int) -> list[int]:
    return [d for d in range(value(index).dim()) if d != dim and is_constant_along(index, d)]


def compact(index: Node, dim: int, builder: Builder) -> Node:
    """`index` with size 1 wherever it is constant, apart from `dim`; 1-D if it varies along nothing else."""
    shape, constant = value(index).shape, repeated_dims(index, dim)
    while constant and is_copy(index):
        index = operand(index)
    if constant and index.target is aten.repeat.default and not is_overwritten(source := operand(index)):
        own = value(source).shape
        if len(own) == len(shape) and all(d in constant or same(own[d], shape[d]) for d in range(len(shape))):
            return compact(source, dim, builder)
    for d in reversed(constant):
        if len(constant) == len(shape) - 1:
            index = builder.call(aten.select.int, index, d, 0)
        elif not same(shape[d], 1):
            index = builder.call(aten.slice.Tensor, index, d, 0, 1)
    return index


@rewrite(Scatter)
def compact_index(node: Node) -> Outcome:
    """Scatter(index[:, None].expand_as(values), values)  ->  Scatter(index, values)"""
    scatter: Scatter[Node] = Scatter.read(node)
    if not repeated_dims(scatter.index, scatter.dim):
        return None
    return Replacement(node, lambda b: b.primitive(scatter.replace(index=compact(scatter.index, scatter.dim, b))))


@rewrite(aten.remainder.Scalar, needs=[CheckedIndex])
def mask_hashes(node: Node) -> Outcome:
    """table[h % 1024]  ->  table[h & 1023], since integers are divided a lane at a time.

    The divisor must be a fixed power of two that the dtype holds. The two then agree for a negative `h` too.
    """
    call, dtype = arguments(node), value(node).dtype
    if dtype not in INDEX_TYPES or value(call.input).dtype != dtype or type(call.other) is not int:
        return None
    is_power_of_two = 0 < call.other <= torch.iinfo(dtype).max and call.other.bit_count() == 1
    is_an_index = any(user.target is CheckedIndex.op for step in consumers([node], is_cheap) for user in step.users)
    if not (is_power_of_two and is_an_index) or is_fresh(node):  # Inductor folds that into its addresses
        return None
    return Replacement(node, traced(torch.bitwise_and, call.input, call.other - 1), "a hash masked, not divided")


def _contents(index: Node) -> torch.Tensor | None:
    *views, root = view_chain(index)
    tensor = fixed_constant(root)
    if tensor is None or is_overwritten(root) or not all(is_view(v) and len(v.all_input_nodes) == 1 for v in views):
        return None
    for view in reversed(views):
        tensor = view.target(tensor, *view.args[1:], **view.kwargs)  # type: ignore[operator]
    return tensor


@graph_rewrite(Scatter)
def sort_constant_indices(graph: Graph) -> Iterator[Outcome]:
    """Scatter(constant, values)  ->  Scatter(held_index(constant, offsets, order), values), sorted while compiling.

    A package's held plans arrive as such constants. The index must be in range, and must not be one that a package's
    user can replace, as a buffer is.
    """
    held: dict[Hashable, Node] = {}

    def with_plan(scatter: Scatter[Node], index: torch.Tensor, builder: Builder) -> Node:
        if (key := (index.data_ptr(), index.stride(), index.shape, rows_of(scatter))) not in held:
            with real_tensors():
                tensors = SegmentPlan(index, rows_of(scatter)).__getstate__().values()
            held[key] = builder.call(held_index, *(t if t is None else builder.constant(t) for t in tensors))
        return builder.primitive(scatter.replace(index=held[key]))

    for node in calls(graph, Scatter):
        scatter: Scatter[Node] = Scatter.read(node)
        with real_tensors():
            index, rows = _contents(scatter.index), rows_of(scatter)
            if index is None or index.dim() != 1 or not isinstance(rows, int):
                continue
            if not torch.all((index >= 0) & (index < rows)):  # it wraps, or is for the kernel to refuse
                continue
        yield Replacement(node, functools.partial(with_plan, scatter, index))


@graph_rewrite(CheckedIndex, Scatter, holds_nodes=True)
def merge_equal_indices(graph: Graph) -> Iterator[Outcome]:
    """x[edges[0]] + y[edges[0]]  ->  i = edges[0]; x[i] + y[i], for any step of integer arithmetic.

    No operand may be overwritten in the graph, and no result may be returned.
    """
    overwritten, returned = {*writes(graph).values()}, {*map(base_of, graph.output_node().all_input_nodes)}
    first: dict[Hashable, Node] = {}
    for node in [node for node in graph.nodes if node.op == "call_function" and not node.meta.get("unbacked_bindings")]:
        key: Hashable
        if isinstance(result := value_of(node), torch.SymInt) and result.node.hint is not None:
            key = result.node.expr
        elif (
            (node.target in _PURE or is_pointwise(node) or is_view(node))
            and all(getattr(each, "dtype", None) in INDEX_TYPES for each in tree_leaves(result))
            and base_of(node) not in returned
            and not overwritten & memory_read([node])
        ):
            key = node.target, repr((node.args, node.kwargs))  # a node prints its name
        else:
            continue
        if first.setdefault(key, node) is not node:
            yield Replacement(node, first[key])
