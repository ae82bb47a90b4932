"""What the graph says about an index: along which dimensions it varies, what it equals, and whether it is sorted."""

import math
import operator
from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...graph.builder import Builder
from ...graph.nodes import CAST, RESHAPES, arguments, is_cheap, is_view, reached, same, value
from ...graph.safety import is_overwritten
from ...hooks.internals import storage
from ..ops import INDEX_TYPES, CheckedIndex, Gather, JoinedIndex

aten = torch.ops.aten
IOTA = torch.ops.prims.iota.default
GATHERS = (aten.index.Tensor, aten.gather.default, aten.embedding.default)
# These keep the order of their operand's elements, if they keep their number.
_RESHAPING: tuple[Any, ...] = (
    *RESHAPES,
    aten.clone.default,
    aten.alias.default,
    aten.expand.default,
    aten.select.int,
    aten.slice.Tensor,
)
_RESHAPING += (aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.repeat.default)


def operand(node: Node) -> Node:
    """What a view, a copy or a `getitem` is taken of."""
    return node.all_input_nodes[0]


def is_copy(node: Node) -> bool:
    """Whether `node`'s operand can stand in for it, anywhere in the graph."""
    widens = node.target is CAST and value(node).dtype == torch.int64 and value(operand(node)).dtype in INDEX_TYPES
    return (widens or node.target in (aten.clone.default, aten.alias.default)) and not is_overwritten(operand(node))


def is_constant_along(node: Node, dim: int) -> bool:
    tensor = value(node)
    if same(tensor.shape[dim], 1) or same(tensor.stride(dim), 0) or node.target is aten.full.default:
        return True
    if node.target is aten.repeat.default:
        own = dim - tensor.dim() + value(operand(node)).dim()
        return own < 0 or is_constant_along(operand(node), own)
    return is_copy(node) and is_constant_along(operand(node), dim)


def compact(builder: Builder, index: Node, dim: int) -> Node:
    """`index` with size 1 wherever it is constant, apart from `dim`; 1-D if it varies along nothing else."""
    shape = value(index).shape
    constant = [d for d in range(len(shape)) if d != dim and is_constant_along(index, d)]
    while constant and is_copy(index):
        index = operand(index)
    if constant and index.target is aten.repeat.default and not is_overwritten(source := operand(index)):
        own = value(source).shape
        if len(own) == len(shape) and all(d in constant or same(own[d], shape[d]) for d in range(len(shape))):
            return compact(builder, source, dim)
    for d in reversed(constant):
        if len(constant) == len(shape) - 1:
            index = builder.call(aten.select.int, index, d, 0)
        elif not same(shape[d], 1):
            index = builder.call(aten.slice.Tensor, index, d, 0, 1)
    return index


def _expression(size: Any) -> Hashable:
    return size.node.expr if isinstance(size, torch.SymInt) else size


def _root(index: Node) -> Node:
    """The tensor whose memory `index` is a view of."""
    while True:
        piece = index.target is operator.getitem and getattr(operand(index).target, "is_view", False)
        parent = operand(operand(index)) if piece else operand(index) if is_view(index) else None
        if parent is None or storage(value(parent)) != storage(value(index)):
            return index
        index = parent


def identity(index: Node, *sizes: Any) -> Hashable:
    """Equal for indices that are the same view of one tensor, however often and in whatever steps it was taken."""
    while is_copy(index):
        index = operand(index)
    tensor = value(index)
    geometry = (*tensor.shape, *tensor.stride(), tensor.storage_offset(), *sizes)
    return _root(index), tensor.is_neg(), *map(_expression, geometry)


def source_of(index: Node) -> Node:
    """Looks through copies, and through views that only add, broadcast and drop dimensions."""
    while True:
        tensor, root = value(index), _root(index)
        whole = value(root)
        if root is not index and same(
            (*tensor.shape, *tensor.stride(), tensor.storage_offset()),
            (*whole.shape, *whole.stride(), whole.storage_offset()),
        ):
            index = root
        elif is_copy(index):
            index = operand(index)
        else:
            return index


def without_reshapes(node: Node) -> Node:
    """The earliest tensor that has `node`'s elements in the same order."""
    while isinstance(source := value(operand(node)) if node.all_input_nodes else None, torch.Tensor):
        if node.target is aten.permute.default:
            moved = [dim % source.dim() for dim in arguments(node).dims if not same(source.shape[dim], 1)]
            keeps_order = moved == sorted(moved)
        else:
            keeps_order = node.target in _RESHAPING and same(source.numel(), value(node).numel())
        if not keeps_order or (node.target is aten.clone.default and not is_copy(node)):
            break
        node = operand(node)
    return node


def is_row_gather(node: Node) -> bool:
    return node.target is Gather.op and Gather.read(node).dim == 0 and value(Gather.read(node).index).dim() == 1


def gathers_behind(values: Node) -> list[Node]:
    """The gathers that `values` is a pointwise function of."""
    producers = reached(
        [values], lambda node: node.all_input_nodes if is_cheap(node) and node.target is not Gather.op else ()
    )
    return [node for node in producers if node.target in (Gather.op, *GATHERS)]


def is_in_range(index: Node, size: Any) -> bool:
    index = _root(source_of(index))
    if index.target is JoinedIndex.op:
        return same(math.prod(map(value, JoinedIndex.read(index).sizes)), size)
    if index.target is not IOTA:
        return False
    given = arguments(index)
    start, step, length = value(given.start), value(given.step), value(given.length)
    return all(
        statically_known_true(end >= 0) and statically_known_true(end < size)
        for end in (start, start + step * (length - 1))
    )


def is_sorted(index: Node, wraps: bool) -> bool:
    """Whether a 1-D index never decreases, once checked. If negative ones wrap, it must also have none."""
    index = source_of(index)
    if index.target is IOTA:
        return all(statically_known_true(value(index.kwargs[name]) >= 0) for name in ("start", "step"))
    if index.target is aten.repeat_interleave.Tensor or _is_decomposed_repeat(index):
        return True
    if index.target is CheckedIndex.op:
        return is_sorted(operand(index), CheckedIndex.read(index).wraps)
    if index.target in (Gather.op, aten.index.Tensor) and value(operand(index)).dim() == 1:
        picks = index.all_input_nodes[-1]
        return value(picks).dtype in INDEX_TYPES and is_sorted(operand(index), wraps) and is_sorted(picks, True)
    if index.target is operator.getitem and not wraps and value(index).dim() == 1:
        sort, position = operand(index), index.args[-1]
        is_sort = sort.target in (aten.sort.default, aten.sort.stable)
        return is_sort and position == 0 and not arguments(sort).descending
    # What is left is `repeat_interleave` by a number: a column, broadcast and flattened.
    root = _root(index)
    if root.target is aten.clone.default and value(root).dim() == 2 and value(root).is_contiguous():
        expanded = operand(root)
        column = operand(expanded) if expanded.target is aten.expand.default else expanded
        whole = value(index).dim() == 1 and same(value(index).stride(0), 1)
        if whole and column.target is aten.unsqueeze.default and arguments(column).dim in (1, -1):
            return is_sorted(operand(column), wraps)
    return False


def _is_decomposed_repeat(index: Node) -> bool:
    """Stock rewrites `repeat_interleave` as a clamped search for each position, and a search is monotone."""
    search = operand(index) if index.target is aten.clamp_max.default else None
    if search is None or search.target is not aten.searchsorted.Tensor or value(search).dim() != 1:
        return False
    return statically_known_true(value(arguments(index).max) >= 0) and is_sorted(arguments(search).input, False)
