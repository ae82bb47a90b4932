"""What the graph says about an index: along which dimensions it varies, what it equals, and whether it is sorted."""

import operator
from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..graph.editing import CAST, Builder, argument, is_pointwise, is_view, reached, same, value
from . import primitives
from .signatures import INDEX_TYPES

aten = torch.ops.aten
IOTA = torch.ops.prims.iota.default


def _is_copy(node: Node) -> bool:
    """Whether `node` has the values of its first argument."""
    if node.target is CAST:
        return value(node).dtype == torch.int64 and value(node.args[0]).dtype in INDEX_TYPES
    return node.target in (aten.clone.default, aten.alias.default)


def _is_constant_along(node: Node, dim: int) -> bool:
    tensor = value(node)
    if same(tensor.shape[dim], 1) or same(tensor.stride(dim), 0):
        return True
    if node.target is aten.repeat.default:
        own = dim - tensor.dim() + value(node.args[0]).dim()
        return own < 0 or _is_constant_along(node.args[0], own)
    return _is_copy(node) and _is_constant_along(node.args[0], dim)


def as_vector(builder: Builder, index: Node, dim: int) -> Node | None:
    """`index` as a 1-D tensor, if it varies only along `dim`."""
    others = [d for d in range(value(index).dim()) if d != dim]
    if not others:
        return index
    if not all(_is_constant_along(index, d) for d in others):
        return None
    while _is_copy(index):
        index = index.args[0]
    source = index.args[0] if index.target is aten.repeat.default else None
    if source and value(source).dim() == value(index).dim() and same(value(source).shape[dim], value(index).shape[dim]):
        return as_vector(builder, source, dim)
    for d in reversed(others):
        index = builder.call(aten.select.int, index, d, 0)
    return index


def _expression(size: Any) -> Hashable:
    return size.node.expr if isinstance(size, torch.SymInt) else size


def _root(index: Node) -> Node:
    """The tensor whose memory `index` is a view of."""
    storage = value(index).untyped_storage()
    while True:
        piece = index.target is operator.getitem and getattr(index.args[0].target, "is_view", False)
        parent = index.args[0].args[0] if piece else index.args[0] if is_view(index) else None
        if parent is None or value(parent).untyped_storage()._cdata != storage._cdata:
            return index
        index = parent


def identity(index: Node, *sizes: Any) -> Hashable:
    """Equal for indices that are the same view of one tensor, however often and in whatever steps it was taken."""
    while _is_copy(index):
        index = index.args[0]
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
        elif _is_copy(index):
            index = index.args[0]
        else:
            return index


def is_row_gather(node: Node) -> bool:
    return node.target is primitives.take and node.args[1] == 0 and value(node.args[2]).dim() == 1


def gathers_behind(values: Node) -> list[Node]:
    """The gathers that `values` is a pointwise function of."""
    producers = reached([values], lambda node: node.all_input_nodes if is_pointwise(node) or is_view(node) else ())
    return [node for node in producers if node.target in (primitives.take, aten.index.Tensor, aten.gather.default)]


def is_in_range(index: Node, size: Any) -> bool:
    index = source_of(index)
    if index.target is not IOTA:
        return False
    start, step, length = (value(n) for n in (index.kwargs["start"], index.kwargs["step"], index.args[0]))
    return all(
        statically_known_true(end >= 0) and statically_known_true(end < size)
        for end in (start, start + step * (length - 1))
    )


def is_sorted(index: Node, wraps: bool) -> bool:
    """Whether a 1-D index never decreases, once checked. If negative ones wrap, it must also have none."""
    index = source_of(index)
    source: Any = index.args[0] if index.args else None
    if index.target is IOTA:
        return all(statically_known_true(value(index.kwargs[name]) >= 0) for name in ("start", "step"))
    if index.target is aten.repeat_interleave.Tensor or _is_decomposed_repeat(index):
        return True
    if index.target is primitives.checked_index:
        return is_sorted(source, index.args[2])
    if index.target in (primitives.take, aten.index.Tensor) and value(source).dim() == 1:
        picks = index.args[2] if index.target is primitives.take else index.args[1][0]
        return value(picks).dtype in INDEX_TYPES and is_sorted(source, wraps) and is_sorted(picks, True)
    if index.target is operator.getitem and index.args[1] == 0 and not wraps and value(index).dim() == 1:
        if source.target is aten.sort.default:
            return not argument(source, 2, "descending", False)
        return source.target is aten.sort.stable and not source.kwargs.get("descending", False)
    # What is left is `repeat_interleave` by a number: a column, broadcast and flattened.
    root = _root(index)
    if root.target is aten.clone.default and value(root).dim() == 2 and value(root).is_contiguous():
        expanded = root.args[0]
        column = expanded.args[0] if expanded.target is aten.expand.default else expanded
        whole = value(index).dim() == 1 and same(value(index).stride(0), 1)
        if whole and column.target is aten.unsqueeze.default and column.args[1] in (1, -1):
            return is_sorted(column.args[0], wraps)
    return False


def _is_decomposed_repeat(index: Node) -> bool:
    """Stock rewrites `repeat_interleave` as a clamped search for each position, and a search is monotone."""
    search = index.args[0] if index.target is aten.clamp_max.default else None
    if search is None or search.target is not aten.searchsorted.Tensor or value(search).dim() != 1:
        return False
    return statically_known_true(value(index.args[1]) >= 0) and is_sorted(search.args[1], False)
