"""Takes one slice of a tensor straight from what it was assembled of: a stack, a padding or a small matrix product."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from ..hooks.internals import real_tensors
from .builder import Builder
from .nodes import CAST, RESHAPES, arguments, is_pointwise, is_view, reached, same, tensor_inputs, value
from .safety import can_move, has_one_dtype

aten = torch.ops.aten

# A product with an inner size up to this is cheaper as multiply-adds than stored: 3-D homogeneous coordinates.
LARGEST_INNER_SIZE = 4
# Longer chains of steps are not looked into.
DEEPEST = 60

_SAME_ORDER = (*RESHAPES, aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims)


class _Route(NamedTuple):
    """How to get slice k of a node from slices of `sources`, each a (node, dim)."""

    sources: list[tuple[Node, int]]
    build: Callable[[int], Node]
    joins: bool = False  # whether Inductor would store the node


class _Pick(NamedTuple):
    """A node that is slice `k` of `source`, with or without that dimension."""

    source: Node
    dim: int
    k: int


class Components:
    """Slices keep their dimension, with size 1. Broadcast dimensions may come back unexpanded.

    New nodes go before the builder's anchor, and those in the graph stay as they are.
    """

    def __init__(self, builder: Builder) -> None:
        self.builder, self._depth = builder, 0
        self._joined: dict[tuple[Node, int], bool] = {}
        self._taken: dict[tuple[Node, int, int], Node] = {}
        self._wholes: dict[Node, Node] = {}

    def split(self, node: Node, dim: int) -> list[Node]:
        """The slices of `node` if that avoids a stored tensor, and otherwise one node with all its values."""
        if not can_move(reached([node], tensor_inputs), self.builder.anchor):
            return [node]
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
            built = route and self._deeper(lambda: route.build(k), None)
            self._taken[node, dim, k] = built or self._slice(self.whole(node), dim, k)
        return self._taken[node, dim, k]

    def whole(self, node: Node) -> Node:
        """The values of `node`, with the slices that they are computed from taken at their sources."""
        if node not in self._wholes:
            self._wholes[node] = self._deeper(lambda: self._rebuilt(node), node)
        return self._wholes[node]

    def _rebuilt(self, node: Node) -> Node:
        builder, pick = self.builder, _pick(node)
        if pick and (self.is_joined(pick.source, pick.dim) or node.target is operator.getitem):
            part, keeps_dim = self.take(*pick), value(node).dim() == value(pick.source).dim()
            part = part if keeps_dim else builder.call(aten.select.int, part, pick.dim, 0)
            return builder.expand(part, value(node).shape)
        if node.target is aten.copy.default and value(arguments(node).src).device == value(node).device:
            return builder.expand(self._as(self.whole(arguments(node).src), node), value(node).shape)
        if not (is_pointwise(node) or is_view(node)):
            return node
        operands = {operand: self.whole(operand) for operand in tensor_inputs(node)}
        if all(new is old for old, new in operands.items()):
            return node
        if node.target in RESHAPES:
            return builder.reshape(operands[tensor_inputs(node)[0]], value(node).shape)
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda operand: operands.get(operand, operand))
        return builder.call(node.target, *args, **kwargs)

    def _as(self, part: Node, node: Node) -> Node:
        return part if has_one_dtype(part, node) else self.builder.call(CAST, part, value(node).dtype)

    def _slice(self, node: Node, dim: int, k: int) -> Node:
        return node if same(value(node).shape[dim], 1) else self.builder.call(aten.slice.Tensor, node, dim, k, k + 1)

    def _route(self, node: Node, dim: int) -> _Route | None:
        if node.op != "call_function" or not isinstance(value(node).shape[dim], int):
            return None
        if is_pointwise(node):
            return self._pointwise(node, dim)
        if not hasattr(node.target, "overloadpacket") or not tensor_inputs(node):
            return None
        return self._assembled(node, dim) or self._product(node, dim) or self._view(node, dim)

    def _pointwise(self, node: Node, dim: int) -> _Route:
        owns = {operand: dim - value(node).dim() + value(operand).dim() for operand in tensor_inputs(node)}
        dims = {operand: own for operand, own in owns.items() if own >= 0 and not same(value(operand).shape[own], 1)}

        def build(k: int) -> Node:
            parts = {n: self.take(n, dims[n], k) if n in dims else self.whole(n) for n in owns}
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda operand: parts.get(operand, operand))
            return self.builder.call(node.target, *args, **kwargs)

        return _Route(list(dims.items()), build)

    def _assembled(self, node: Node, dim: int) -> _Route | None:
        rank, size, call = value(node).dim(), value(node).shape[dim], arguments(node)
        if node.target is aten.cat.default and call.dim % rank == dim:
            parts = [part for part in call.tensors if value(part).dim() == rank]
            if all(isinstance(value(part).shape[dim], int) for part in parts):
                slices = [(part, dim, k) for part in parts for k in range(value(part).shape[dim])]
                return _Route([], lambda k: self._as(self.take(*slices[k]), node), joins=True)
        elif node.target is aten.select_scatter.default and call.dim % rank == dim and isinstance(call.index, int):
            new = lambda: self._as(self.builder.call(aten.unsqueeze.default, self.whole(call.src), dim), node)
            return _Route([], lambda k: new() if k == call.index % size else self.take(call.input, dim, k), joins=True)
        elif node.target is aten.slice_scatter.default:
            given = lambda k: self._as(self.take(call.src, dim, k), node)
            if same(value(call.src).shape, value(node).shape):
                return _Route([(call.src, dim)], given)
            if call.dim % rank == dim and (span := _span(call, size)) is not None:
                return _Route([], lambda k: given(span.index(k)) if k in span else self.take(call.input, dim, k), True)
        elif node.target is aten.copy.default and same(value(call.src).shape, value(node).shape):
            if value(call.src).device == value(node).device:
                return _Route([(call.src, dim)], lambda k: self._as(self.take(call.src, dim, k), node))
        elif node.target is aten.constant_pad_nd.default and dim == rank - 1 and len(call.pad) == 2:
            before, count = call.pad[0], value(call.input).shape[dim]
            if isinstance(before, int) and isinstance(count, int):
                where = {"dtype": value(node).dtype, "device": value(node).device}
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

        add = functools.partial(self.builder.call, aten.add.Tensor)
        return _Route([], lambda k: functools.reduce(add, (term(k, j) for j in range(inner))), joins=True)

    def _view(self, node: Node, dim: int) -> _Route | None:
        source, shape, call = tensor_inputs(node)[0], value(node).shape, arguments(node)
        old = value(source).shape

        def through(own: int, rebuild: Callable[[Node], Node] = lambda part: part, pick: Any = operator.pos) -> _Route:
            return _Route([(source, own)], lambda k: rebuild(self.take(source, own, pick(k))))

        if node.target is aten.permute.default:
            return through(call.dims[dim] % len(old), lambda part: self.builder.call(node.target, part, call.dims))
        if node.target in (aten.alias.default, aten.slice.Tensor) and same(old, shape):
            return through(dim)
        if node.target is aten.expand.default and (own := dim - len(shape) + len(old)) >= 0:
            padded = lambda part: self.builder.reshape(part, [*[1] * (dim - own), *value(part).shape])
            return through(own, padded) if same(old[own], shape[dim]) else None
        if node.target is aten.flip.default and [d % len(old) for d in call.dims] == [dim]:
            return through(dim, pick=lambda k: shape[dim] - 1 - k)
        if node.target is aten.slice.Tensor and call.dim % len(old) == dim and (span := _span(call, old[dim])):
            return through(dim, pick=span.__getitem__)
        order = _constant_index(node, dim) if node.target is aten.index.Tensor and isinstance(old[dim], int) else None
        if order and all(-old[dim] <= k < old[dim] for k in order):
            return through(dim, pick=lambda k: order[k] % old[dim])._replace(joins=True)
        if node.target not in _SAME_ORDER:
            return None
        for own in range(len(old)):
            if same(old[own], shape[dim]) and same(math.prod(old[own + 1 :]), math.prod(shape[dim + 1 :])):
                return through(own, functools.partial(self._reshaped, old=old, new=shape, own=own, dim=dim))
        return self._stacked(source, shape, dim)

    def _reshaped(self, part: Node, old: Any, new: Any, own: int, dim: int) -> Node:
        old, new = list(old), list(new)
        old[own] = new[dim] = 1
        if same(old[0], new[0]) and same(value(part).shape[0], 1):
            old[0] = new[0] = 1  # a grid shared by the batch stays so
        return self.builder.reshape(self.builder.expand(part, old), new)

    def _stacked(self, source: Node, shape: Any, dim: int) -> _Route | None:
        """`stack` along any dimension but the last arrives as a view of a `cat`."""
        if source.target is not aten.cat.default or arguments(source).dim % value(source).dim() != dim:
            return None
        parts, others = arguments(source).tensors, [*shape[:dim], *shape[dim + 1 :]]
        if len(parts) != shape[dim] or not all(same(value(part).shape, others) for part in parts):
            return None
        build = lambda k: self._as(self.builder.call(aten.unsqueeze.default, self.whole(parts[k]), dim), source)
        return _Route([], build, joins=True)


def _span(call: Any, size: Any) -> range | None:
    """The positions that a slice takes, if they are known."""
    bounds = call.start, call.end, call.step
    return range(size)[slice(*bounds)] if all(isinstance(n, int | None) for n in (*bounds, size)) else None


def _pick(node: Node) -> _Pick | None:
    if node.target is operator.getitem:
        pieces, number = node.args
        if pieces.target not in (aten.split.Tensor, aten.split_with_sizes.default):
            return None
        call, dim = arguments(pieces), arguments(pieces).dim % value(node).dim()
        lengths = [piece.shape[dim] for piece in value(pieces)[: number + 1]]
        is_known = all(isinstance(length, int) for length in lengths)
        return _Pick(call.input, dim, sum(lengths[:-1])) if is_known and lengths[-1] == 1 else None
    if node.target not in (aten.select.int, aten.slice.Tensor):
        return None
    call = arguments(node)
    dim = call.dim % value(call.input).dim()
    size = value(call.input).shape[dim]
    if node.target is aten.select.int:
        return (
            _Pick(call.input, dim, call.index % size) if isinstance(call.index, int) and isinstance(size, int) else None
        )
    span = _span(call, size)
    return _Pick(call.input, dim, span[0]) if span and len(span) == 1 else None


def _constant_index(node: Node, dim: int) -> list[int] | None:
    """The positions that `x[..., [2, 1, 0]]` picks along `dim`."""
    *skipped, index = arguments(node).indices
    if len(skipped) != dim or any(skipped) or not index or value(index).dim() != 1 or value(index).dtype != torch.int64:
        return None
    if index.target is aten.lift_fresh_copy.default:
        index = arguments(index).input
    if index.op != "get_attr":
        return None
    with real_tensors():
        constant = getattr(node.graph.owning_module, index.target)
        return constant.tolist() if type(constant) is torch.Tensor else None
