"""Reads a tensor, as a matrix whose columns are its last dimension, into a sum of blocks of other tensors' columns."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...graph.nodes import arguments, same, value
from ...graph.safety import has_one_dtype
from . import indices

aten = torch.ops.aten

# A longer sum would take longer to compile than it is likely to save.
MOST_TERMS = 16


class Term(NamedTuple):
    """`scale * leaf[:, start : start + width]`, in the columns from `offset` on."""

    leaf: Node
    scale: float
    start: Any
    width: Any
    offset: Any


def columns(node: Node) -> Any:
    return value(node).shape[-1]


class Reader:
    """Takes a tensor apart only where that leads to a leaf that `is_wanted`. Every step keeps one dtype."""

    def __init__(self, is_wanted: Callable[[Node], bool]) -> None:
        self.is_wanted = is_wanted
        self.found: dict[Node, list[Term]] = {}

    def terms(self, node: Node) -> list[Term]:
        if node not in self.found:
            parts = None if self.is_wanted(node) else self._parts(node)
            helps = parts and len(parts) <= MOST_TERMS and any(self.is_wanted(term.leaf) for term in parts)
            self.found[node] = parts if parts and helps else [Term(node, 1, 0, columns(node), 0)]
        return self.found[node]

    def _scaled(self, node: Node, factor: float) -> list[Term]:
        return [term._replace(scale=term.scale * factor) for term in self.terms(node)]

    def _parts(self, node: Node) -> list[Term] | None:
        shape, origin = value(node).shape, indices.without_reshapes(node)
        if origin is not node:
            return self.terms(origin) if value(origin).dim() and same(columns(origin), shape[-1]) else None
        if node.target is operator.getitem and indices.operand(node).target is aten.split_with_sizes.default:
            split = arguments(indices.operand(node))
            start = sum(map(value, split.split_sizes[: node.args[-1]]))
            return self._window(split.input, start, shape[-1]) if split.dim % len(shape) == len(shape) - 1 else None
        if node.target not in LINEAR:
            return None
        call = arguments(node)
        is_alike = lambda each: (
            isinstance(each, Node)
            and isinstance(value(each), torch.Tensor)
            and has_one_dtype(node, each)
            and value(each).dim() == len(shape)
        )
        is_same = lambda each: is_alike(each) and same(value(each).shape, shape)
        if node.target is aten.cat.default:
            if call.dim % len(shape) != len(shape) - 1 or not all(map(is_alike, call.tensors)):
                return None
            starts = [sum(map(columns, call.tensors[:n])) for n in range(len(call.tensors))]
            return [
                t._replace(offset=t.offset + at) for each, at in zip(call.tensors, starts) for t in self.terms(each)
            ]
        if node.target is aten.slice.Tensor:
            start = value(call.start) or 0
            is_block = call.dim % len(shape) == len(shape) - 1 and call.step == 1 and statically_known_true(start >= 0)
            return self._window(call.input, start, shape[-1]) if is_block else None
        if node.target is aten.select_scatter.default:  # into a dimension of size 1, it replaces everything
            is_whole = len(shape) > 1 and call.dim % len(shape) < len(shape) - 1 and same(shape[call.dim], 1)
            return self.terms(call.src) if is_whole and has_one_dtype(node, call.src) else None
        if not is_same(call.input):
            return None
        if node.target is aten.neg.default:
            return self._scaled(call.input, -1)
        if node.target is aten.mul.Tensor:
            return self._scaled(call.input, call.other) if isinstance(call.other, int | float) else None
        if not is_same(call.other) or not isinstance(call.alpha, int | float):
            return None
        return self.terms(call.input) + self._scaled(
            call.other, call.alpha * (-1 if node.target is aten.sub.Tensor else 1)
        )

    def _window(self, node: Node, low: Any, width: Any) -> list[Term] | None:
        """None if sizes do not prove where a term lies."""
        known, high, kept = statically_known_true, low + width, []
        for term in self.terms(node):
            first, end = term.offset, term.offset + term.width
            if known(end <= low) or known(first >= high):
                continue
            if not ((known(first >= low) or known(first <= low)) and (known(end <= high) or known(end >= high))):
                return None
            begin, stop = first if known(first >= low) else low, end if known(end <= high) else high
            kept.append(term._replace(start=term.start + begin - first, width=stop - begin, offset=begin - low))
        return kept


_ARITHMETIC = (aten.neg.default, aten.mul.Tensor, aten.add.Tensor, aten.sub.Tensor)
LINEAR = (aten.cat.default, aten.slice.Tensor, aten.select_scatter.default, *_ARITHMETIC)
