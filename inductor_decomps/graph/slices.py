"""Which part of a tensor a slice covers, and which piece of a `cat` that is."""

import itertools
import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .cost import static_size
from .nodes import arguments, operand, same, value, value_of

aten = torch.ops.aten

SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)
ASSIGNMENTS = (aten.slice_scatter.default, aten.select_scatter.default)


class Span(NamedTuple):
    """Some positions of `whole` along `dim`, whose values `part` holds. A `select` drops the dimension."""

    whole: Node
    dim: int
    start: Any
    length: Any
    step: Any
    part: Node

    @property
    def positions(self) -> range | None:
        """None if they are dynamic."""
        start, length, step = map(static_size, (self.start, self.length, self.step))
        return None if start is None or length is None or step is None else range(start, start + length * step, step)

    def covers_the_same(self, other: "Span") -> bool:
        return same(self[1:5], other[1:5])


def _span(whole: Node, dim: int, start: Any, step: Any, part: Node) -> Span | None:
    dim, start = dim % value(whole).dim(), value_of(0 if start is None else start)
    start = start + value(whole).shape[dim] if statically_known_true(start < 0) else start
    length = value(part).shape[dim] if value(part).dim() == value(whole).dim() else 1
    return Span(whole, dim, start, length, value_of(step), part) if statically_known_true(start >= 0) else None


def sliced(node: Node) -> Span | None:
    """What a slice, a `select` or one piece of a `split` reads."""
    if node.target is operator.getitem and operand(node).target in SPLITS:
        call, earlier = arguments(operand(node)), value_of(operand(node))[: node.args[1]]
        return _span(call.input, call.dim, sum(piece.shape[call.dim] for piece in earlier), 1, node)
    return _bounds(node, node) if node.target in (aten.slice.Tensor, aten.select.int) else None


def assigned(node: Node) -> Span | None:
    """What an assignment to a slice overwrites."""
    return _bounds(node, arguments(node).src) if node.target in ASSIGNMENTS else None


def _bounds(node: Node, part: Node) -> Span | None:
    call = arguments(node)
    start, step = (call.index, 1) if hasattr(call, "index") else (call.start, call.step)
    return _span(call.input, call.dim, start, step, part)


def pieces(node: Node, dim: int | None = None) -> list[Span]:
    """The operands of a `cat`, if `node` is one and joins them along `dim`."""
    if node.target is not aten.cat.default:
        return []
    rank = value(node).dim()
    own, parts = arguments(node).dim % rank, [part for part in arguments(node).tensors if value(part).dim() == rank]
    lengths = [value(part).shape[own] for part in parts]
    spans = zip(itertools.accumulate(lengths, initial=0), lengths, parts)
    return [Span(node, own, start, length, 1, part) for start, length, part in spans if dim in (None, own, own - rank)]
