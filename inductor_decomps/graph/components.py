"""Takes one slice of a tensor straight from what it was assembled of: a stack, a padding or a small matrix product."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from ..hooks.internals import real_tensors
from .builder import Builder
from .nodes import RESHAPES, arguments, is_pointwise, is_view, operand, same, tensor_inputs, value
from .slices import assigned, pieces, sliced
from .views import REGROUPING, axis_before

aten = torch.ops.aten

# A product with an inner size up to this is cheaper as multiply-adds than stored: 3-D homogeneous coordinates.
LARGEST_INNER_SIZE = 4
# Longer chains of steps are not looked into.
DEEPEST = 60


class _Route(NamedTuple):
    """How to get slice k of a node from slices of `sources`, each a (node, dim)."""

    sources: list[tuple[Node, int]]
    build: Callable[[int], Node]
    joins: bool = False  # whether Inductor would store the node


class Components:
    """Slices keep their dimension, with size 1. Broadcast dimensions may come back unexpanded."""

    def __init__(self, builder: Builder) -> None:
        self.builder, self._depth = builder, 0
        self._joined: dict[tuple[Node, int], bool] = {}
        self._taken: dict[tuple[Node, int, int], Node] = {}
        self._wholes: dict[Node, Node] = {}
        self._reshapes: dict[tuple[Node, str], Node] = {}

    def split(self, node: Node, dim: int) -> list[Node]:
        """The slices of `node` if that avoids a stored tensor, and otherwise one node with all its values."""
        if not self.is_joined(node, dim):
            return [self.whole(node)]
        return [self.take(node, dim, k) for k in range(value(node).shape[dim])]

    def _deeper(self, step: Callable[[], Any], otherwise: Any) -> Any:
        self._depth += 1
        result = step() if self._depth <= DEEPEST else otherwise
        self._depth -= 1
        return result

    def is_joined(self, node: Node, dim: int) -> bool:
        """Whether `take` would avoid a stored tensor."""
        if (node, dim) not in self._joined:
            route = self._route(node, dim)
            found = route and (route.joins or self._deeper(lambda: any(self.is_joined(*s) for s in route.sources), 0))
            self._joined[node, dim] = bool(found)
        return self._joined[node, dim]

    def take(self, node: Node, dim: int, k: int) -> Node:
        if (node, dim, k) not in self._taken:
            route = self._route(node, dim) if self.is_joined(node, dim) else None
            built = route and self._deeper(lambda: self.builder.cast(route.build(k), value(node).dtype), None)
            self._taken[node, dim, k] = built or self._slice(self.whole(node), dim, k)
        return self._taken[node, dim, k]

    def whole(self, node: Node) -> Node:
        """The values of `node`, with the slices that they are computed from taken at their sources."""
        if node not in self._wholes:
            self._wholes[node] = self._deeper(lambda: self._rebuilt(node), node)
        return self._wholes[node]

    def _rebuilt(self, node: Node) -> Node:
        builder, span, shape = self.builder, sliced(node), value(node).shape
        positions = (span and span.positions) or ()
        if span and len(positions) == 1 and (self.is_joined(span.whole, span.dim) or node.target is operator.getitem):
            part, drops_dim = self.take(span.whole, span.dim, positions[0]), node.target is aten.select.int
            return builder.expand(builder.call(aten.select.int, part, span.dim, 0) if drops_dim else part, shape)
        if node.target is aten.copy.default and value(arguments(node).src).device == value(node).device:
            return builder.expand(builder.cast(self.whole(arguments(node).src), value(node).dtype), shape)
        operands = {each: self.whole(each) for each in tensor_inputs(node) if is_pointwise(node) or is_view(node)}
        if all(new is old for old, new in operands.items()):
            return node
        if node.target in RESHAPES:
            return self._reshaped(operands[operand(node)], shape)
        return builder.again(node, operands)

    def _reshaped(self, node: Node, shape: Sequence[Any]) -> Node:
        """Reshapes the operands of pointwise steps instead, where that cancels a reshape before them.

        Points are often flattened for a matrix product. Each would otherwise be loaded by a division and a remainder.
        """
        key, own = (node, str(list(shape))), value(node).shape
        if same(own, shape) or key in self._reshapes:
            return self._reshapes.get(key, node)
        kept = next((dim for dim, sizes in enumerate(zip(own, shape)) if not same(*sizes)), min(len(own), len(shape)))

        def like_node(each: Node) -> Node:
            sizes = [1] * (len(own) - value(each).dim()) + list(value(each).shape)
            if all(same(size, 1) for size in sizes[kept:]):
                return self.builder.reshape(each, [*sizes[:kept], *[1] * (len(shape) - kept)])
            spread = self.builder.expand(each, [*sizes[:kept], *own[kept:]])
            return self._reshaped(spread, [*sizes[:kept], *shape[kept:]])

        def moved() -> Node | None:
            if node.target in (*REGROUPING, aten.clone.default):
                return self._reshaped(operand(node), shape)
            if not is_pointwise(node):
                return None
            return self.builder.again(
                node, {each: like_node(each) for each in tensor_inputs(node) if value(each).dim()}
            )

        self._reshapes[key] = self._deeper(moved, None) or self.builder.reshape(node, shape)
        return self._reshapes[key]

    def _slice(self, node: Node, dim: int, k: int) -> Node:
        return node if same(value(node).shape[dim], 1) else self.builder.call(aten.slice.Tensor, node, dim, k, k + 1)

    def _route(self, node: Node, dim: int) -> _Route | None:
        if not hasattr(node.target, "overloadpacket") or not isinstance(value(node).shape[dim], int):
            return None
        if is_pointwise(node):
            dims = {each: own for each in tensor_inputs(node) if (own := axis_before(node, dim, each)) is not None}
            part = lambda each, k: self.take(each, dims[each], k) if each in dims else self.whole(each)
            build = lambda k: self.builder.again(node, {each: part(each, k) for each in tensor_inputs(node)})
            return _Route(list(dims.items()), build)
        if not tensor_inputs(node):
            return None
        return self._assembled(node, dim) or self._product(node, dim) or self._view(node, dim)

    def _assembled(self, node: Node, dim: int) -> _Route | None:
        rank, call = value(node).dim(), arguments(node)
        if parts := pieces(node, dim):
            slices = [(each.part, dim, k) for each in parts for k in range(len(each.positions or ()))]
            return _Route([], lambda k: self.take(*slices[k]), True) if len(slices) == value(node).shape[dim] else None
        is_copy = node.target in (aten.copy.default, aten.slice_scatter.default)
        if is_copy and same(value(call.src).shape, value(node).shape) and value(call.src).device == value(node).device:
            return _Route([(call.src, dim)], lambda k: self.take(call.src, dim, k))
        if (span := assigned(node)) and span.dim == dim and (positions := span.positions) is not None:
            if node.target is aten.select_scatter.default:
                new = lambda k: self.builder.call(aten.unsqueeze.default, self.whole(span.part), dim)
            else:
                new = lambda k: self.take(span.part, dim, positions.index(k))
            return _Route([], lambda k: new(k) if k in positions else self.take(span.whole, dim, k), joins=True)
        if node.target is aten.constant_pad_nd.default and dim == rank - 1 and len(call.pad) == 2:
            before, count = call.pad[0], value(call.input).shape[dim]
            if isinstance(before, int) and isinstance(count, int):
                where: Any = {"dtype": value(node).dtype, "device": value(node).device}
                filled = lambda: self.builder.call(aten.full.default, [1] * rank, call.value, **where)
                build = lambda k: self.take(call.input, dim, k - before) if 0 <= k - before < count else filled()
                return _Route([(call.input, dim)], build)
        return None

    def _product(self, node: Node, dim: int) -> _Route | None:
        if node.target not in (aten.bmm.default, aten.mm.default) or not value(node).is_floating_point():
            return None
        left, right, columns = arguments(node).input, arguments(node).mat2, value(node).dim() - 1
        rows, inner = columns - 1, value(left).shape[-1]
        if dim < rows or not isinstance(inner, int) or not 0 < inner <= LARGEST_INNER_SIZE:
            return None

        def term(k: int, j: int) -> Node:
            if dim == columns:
                factors = self.take(left, columns, j), self._slice(self._slice(right, rows, j), columns, k)
            else:
                factors = self._slice(self._slice(left, columns, j), rows, k), self.take(right, rows, j)
            return self.builder.call(aten.mul.Tensor, *factors)

        return _Route([], lambda k: self.builder.sum(term(k, j) for j in range(inner)), joins=True)

    def _view(self, node: Node, dim: int) -> _Route | None:
        source, size = operand(node), value(node).shape[dim]
        if order := _picked_positions(node, dim):
            joins = node.target is aten.index.Tensor
            return _Route([(source, dim)], lambda k: self.take(source, dim, order[k]), joins)
        if (own := axis_before(node, dim)) is not None and node.target not in (aten.select.int, aten.cat.default):
            is_cut = node.target is aten.slice.Tensor and not same(value(source).shape, value(node).shape)
            return None if is_cut else _Route([(source, own)], lambda k: self._viewed(node, own, dim, k))
        # `stack` along any dimension but the last arrives as a view of a `cat`.
        parts, others = [each.part for each in pieces(source, dim)], list(value(node).shape)
        del others[dim]
        if node.target in RESHAPES and len(parts) == size and all(same(value(part).shape, others) for part in parts):
            return _Route([], lambda k: self.builder.call(aten.unsqueeze.default, self.whole(parts[k]), dim), True)
        return None

    def _viewed(self, view: Node, own: int, dim: int, k: int) -> Node:
        """Slice k of a view whose dimension `dim` is dimension `own` of its operand."""
        part = self.take(operand(view), own, k)
        if view.target is aten.permute.default:
            return self.builder.again(view, {operand(view): part})
        if view.target not in REGROUPING:  # it broadcasts, or does nothing
            return self.builder.reshape(part, [*[1] * (dim - own), *value(part).shape])
        old, new = list(value(operand(view)).shape), list(value(view).shape)
        old[own] = new[dim] = 1
        if same(old[0], new[0]) and same(value(part).shape[0], 1):
            old[0] = new[0] = 1  # a grid shared by the batch stays so
        return self._reshaped(self.builder.expand(part, old), new)


def _picked_positions(node: Node, dim: int) -> range | list[int] | None:
    """The positions that a slice, a flip or `x[..., [2, 1, 0]]` picks along `dim`."""
    if node.target is aten.slice.Tensor:
        return span.positions if (span := sliced(node)) and span.dim == dim else None
    if node.target is aten.flip.default and [d % value(node).dim() for d in arguments(node).dims] == [dim]:
        return range(value(node).shape[dim])[::-1]
    if node.target is not aten.index.Tensor:
        return None
    *skipped, index = arguments(node).indices
    if len(skipped) != dim or any(skipped) or not index or value(index).dim() != 1 or value(index).dtype != torch.int64:
        return None
    index, size = (
        operand(index) if index.target is aten.lift_fresh_copy.default else index,
        value(operand(node)).shape[dim],
    )
    with real_tensors():
        constant = getattr(node.graph.owning_module, str(index.target)) if index.op == "get_attr" else None
        order = constant.tolist() if type(constant) is torch.Tensor and isinstance(size, int) else []
    return [k % size for k in order] if all(-size <= k < size for k in order) else None
