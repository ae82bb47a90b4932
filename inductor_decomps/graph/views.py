"""What a view or a copy keeps of its operand: its axes, the order of its elements, or a constant value."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx import Node

from .nodes import CAST, RESHAPES, arguments, base_of, is_pointwise, is_tensor, is_view, operand, same, value
from .safety import has_one_dtype, is_overwritten
from .slices import assigned

aten = torch.ops.aten

# These keep all of their operand's elements, in the same order.
REGROUPING: tuple[Any, ...] = (*RESHAPES, aten.alias.default, aten.unsqueeze.default)
REGROUPING += (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)

# Some axes of an operand, and the axes of the result that hold the same elements in the same order.
AxisGroup = tuple[list[int], list[int]]


def regroups(node: Node) -> bool:
    """Whether it keeps all of its operand's elements in their order, as `[0]` does of a batch of one."""
    if node.target in (aten.select.int, aten.slice.Tensor):
        return same(value(operand(node)).numel(), value(node).numel())
    return node.target in REGROUPING


def long_axes(shape: Sequence[Any]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if not same(size, 1)]


def _reshaped_groups(old: Sequence[Any], new: Sequence[Any]) -> list[AxisGroup]:
    groups, before, after = [], long_axes(old), long_axes(new)
    size = lambda shape, axes: math.prod(shape[axis] for axis in axes)
    while before and after:
        counts = itertools.product(range(1, len(before) + 1), range(1, len(after) + 1))
        fitting = ((m, n) for m, n in counts if same(size(old, before[:m]), size(new, after[:n])))
        m, n = next(fitting, (len(before), len(after)))
        groups.append((before[:m], after[:n]))
        before, after = before[m:], after[n:]
    return groups


def axis_groups(node: Node, source: Node) -> list[AxisGroup]:
    """How a view or a pointwise op maps the axes of its operand `source`.

    Axes of size 1 are in no group, and nor are those that it cuts or broadcasts.
    """
    if not is_tensor(node):
        return []
    old, new = value(source).shape, value(node).shape
    if node.target in REGROUPING:
        return _reshaped_groups(old, new)
    if node.target is aten.permute.default:
        pairs = [(dim % len(old), axis) for axis, dim in enumerate(arguments(node).dims)]
    elif node.target is aten.select.int:
        pairs = [(axis + (axis >= arguments(node).dim % len(old)), axis) for axis in range(len(new))]
    elif node.target in (aten.expand.default, aten.slice.Tensor, aten.cat.default) or is_pointwise(node):
        pairs = [(axis, axis + len(new) - len(old)) for axis in range(len(old))]
    else:
        pairs = []
    return [([a], [b]) for a, b in pairs if same(old[a], new[b]) and not same(old[a], 1)]


def axes_before(node: Node, axes: Collection[int], source: Node | None = None) -> set[int] | None:
    """The axes of an operand that `axes` of `node` consist of, if they consist of whole ones."""
    wanted = set(axes).intersection(long_axes(value(node).shape))
    groups = [group for group in axis_groups(node, source or operand(node)) if wanted.intersection(group[1])]
    is_whole = wanted == {axis for _, after in groups for axis in after}
    return {axis for before, _ in groups for axis in before} if is_whole else None


def axis_before(node: Node, axis: int, source: Node | None = None) -> int | None:
    found = axes_before(node, [axis], source)
    return min(found) if found and len(found) == 1 else None


def axis_after(node: Node, axis: int, source: Node) -> int | None:
    """Which axis of `node` is `axis` of its operand `source`."""
    return next((after[0] for before, after in axis_groups(node, source) if before == [axis] and len(after) == 1), None)


def is_copy(node: Node) -> bool:
    """Whether `node`'s operand can stand in for it, anywhere in the graph."""
    widens = node.target is CAST and (value(operand(node)).dtype, value(node).dtype) == (torch.int32, torch.int64)
    return (widens or node.target in (aten.clone.default, aten.alias.default)) and not is_overwritten(operand(node))


def geometry(node: Node) -> tuple[Any, ...]:
    return *value(node).shape, *value(node).stride(), value(node).storage_offset()


def without_copies(node: Node) -> Node:
    """Looks through copies, and through views that undo each other."""
    base, kind = base_of(node), lambda each: (value(each).dtype, value(each).is_neg())
    if base is not node and kind(base) == kind(node) and same(geometry(base), geometry(node)):
        return without_copies(base)
    return without_copies(operand(node)) if is_copy(node) else node


def without_reshapes(node: Node) -> Node:
    """The earliest tensor that has `node`'s elements in the same order."""
    while True:
        if node.target is aten.permute.default:
            moved = [before for before, _ in axis_groups(node, operand(node))]
            keeps_order = moved == sorted(moved)
        elif node.target in (*REGROUPING, aten.select.int, aten.slice.Tensor, aten.expand.default, aten.repeat.default):
            keeps_order = same(value(operand(node)).numel(), value(node).numel())
        else:
            keeps_order = node.target is aten.clone.default and is_copy(node)
        if not keeps_order:
            return node
        node = operand(node)


def with_the_same_columns(node: Node) -> Node:
    """The earliest tensor that is the same matrix as `node`, taking its last dimension as the columns."""
    origin = without_reshapes(node)
    if (span := assigned(origin)) and same(value(span.part).numel(), value(origin).numel()):
        origin = with_the_same_columns(span.part) if has_one_dtype(origin, span.part) else origin
    return origin if same(value(origin).shape[-1:], value(node).shape[-1:]) else node


def without_repeats(tensor: torch.Tensor) -> torch.Tensor:
    """With size 1 wherever it is broadcast."""
    return tensor[tuple(slice(1 if same(stride, 0) else None) for stride in tensor.stride())]


def is_constant_along(node: Node, dim: int) -> bool:
    tensor = value(node)
    if same(tensor.shape[dim], 1) or same(tensor.stride(dim), 0) or node.target is aten.full.default:
        return True
    if node.target is aten.repeat.default:
        own = dim - tensor.dim() + value(operand(node)).dim()
        return own < 0 or is_constant_along(operand(node), own)
    return is_copy(node) and is_constant_along(operand(node), dim)


def fill_value(node: Node) -> float | None:
    """The finite number that `node` holds everywhere."""
    if is_view(node) or node.target is aten.clone.default:
        return fill_value(operand(node))
    if node.target is CAST:  # other numbers may round
        return fill if (fill := fill_value(operand(node))) in (0, 1) else None
    fill = arguments(node).fill_value if node.target is aten.full.default else None
    return fill if isinstance(fill, int | float) and math.isfinite(fill) and not is_overwritten(node) else None
