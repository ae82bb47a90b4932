"""Takes one slice of a tensor straight from what it was assembled of: a stack, a padding or a small matrix product."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .editing import RESHAPES, Builder, argument, is_pointwise, same, value

aten = torch.ops.aten

# A product with an inner size up to this is cheaper as multiply-adds than stored: 3-D homogeneous coordinates.
LARGEST_INNER_SIZE = 4


class _Route(NamedTuple):
    """How to get slice k of a node from slices of `sources`, each a (node, dim)."""

    sources: list[tuple[Node, int]]
    build: Callable[[int], Node]
    joins: bool = False  # whether Inductor would store the node


class Components:
    """Slices keep their dimension, with size 1. Broadcast dimensions may come back unexpanded."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._joined: dict[tuple[Node, int], bool] = {}
        self._taken: dict[tuple[Node, int, int], Node] = {}

    def is_joined(self, node: Node, dim: int) -> bool:
        """Whether `take` would avoid a stored tensor."""
        if (node, dim) not in self._joined:
            route = self._route(node, dim)
            found = route is not None and (route.joins or any(self.is_joined(*source) for source in route.sources))
            self._joined[node, dim] = found
        return self._joined[node, dim]

    def take(self, node: Node, dim: int, k: int) -> Node:
        if (node, dim, k) not in self._taken:
            route = self._route(node, dim) if self.is_joined(node, dim) else None
            self._taken[node, dim, k] = route.build(k) if route else self._slice(node, dim, k)
        return self._taken[node, dim, k]

    def _slice(self, node: Node, dim: int, k: int) -> Node:
        return node if same(value(node).shape[dim], 1) else self.builder.call(aten.slice.Tensor, node, dim, k, k + 1)

    def _route(self, node: Node, dim: int) -> _Route | None:
        if node.op != "call_function" or not isinstance(value(node).shape[dim], int):
            return None
        if is_pointwise(node):
            return self._pointwise(node, dim)
        return self._assembled(node, dim) or self._product(node, dim) or self._view(node, dim)

    def _pointwise(self, node: Node, dim: int) -> _Route:
        dims = {}
        for operand in node.all_input_nodes:
            if isinstance(tensor := value(operand), torch.Tensor):
                own = dim - value(node).dim() + tensor.dim()
                if own >= 0 and not same(tensor.shape[own], 1):
                    dims[operand] = own

        def build(k: int) -> Node:
            pick = lambda operand: self.take(operand, dims[operand], k) if operand in dims else operand
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), pick)
            return self.builder.call(node.target, *args, **kwargs)

        return _Route(list(dims.items()), build)

    def _assembled(self, node: Node, dim: int) -> _Route | None:
        rank, size, source = value(node).dim(), value(node).shape[dim], node.args[0] if node.args else None
        if node.target is aten.cat.default and argument(node, 1, "dim", 0) % rank == dim:
            parts = [part for part in node.args[0] if value(part).dim() == rank]
            if all(
                value(part).dtype == value(node).dtype and isinstance(value(part).shape[dim], int) for part in parts
            ):
                slices = [(part, dim, k) for part in parts for k in range(value(part).shape[dim])]
                return _Route([], lambda k: self.take(*slices[k]), joins=True)
        elif node.target is aten.select_scatter.default and node.args[2] % rank == dim:
            if isinstance(at := node.args[3], int) and value(node.args[1]).dtype == value(node).dtype:
                new = lambda: self.builder.call(aten.unsqueeze.default, node.args[1], dim)
                return _Route([], lambda k: new() if k == at % size else self.take(source, dim, k), joins=True)
        elif node.target is aten.constant_pad_nd.default and dim == rank - 1 and len(node.args[1]) == 2:
            before, fill = node.args[1][0], argument(node, 2, "value", 0)
            if isinstance(before, int) and isinstance(count := value(source).shape[dim], int):
                where = {"dtype": value(node).dtype, "device": value(node).device}
                filled = lambda: self.builder.call(aten.full.default, [1] * rank, fill, **where)
                return _Route(
                    [(source, dim)],
                    lambda k: self.take(source, dim, k - before) if 0 <= k - before < count else filled(),
                )
        return None

    def _product(self, node: Node, dim: int) -> _Route | None:
        if node.target not in (aten.bmm.default, aten.mm.default) or not value(node).is_floating_point():
            return None
        (left, right), columns = node.args, value(node).dim() - 1
        rows, inner = columns - 1, value(left).shape[-1]
        if dim < rows or not isinstance(inner, int) or not 0 < inner <= LARGEST_INNER_SIZE:
            return None

        def build(k: int) -> Node:
            total = None
            for j in range(inner):
                if dim == columns:
                    factors = self.take(left, columns, j), self._slice(self._slice(right, rows, j), columns, k)
                else:
                    factors = self._slice(self._slice(left, columns, j), rows, k), self.take(right, rows, j)
                term = self.builder.call(aten.mul.Tensor, *factors)
                total = term if total is None else self.builder.call(aten.add.Tensor, total, term)
            return total

        return _Route([], build, joins=True)

    def _view(self, node: Node, dim: int) -> _Route | None:
        source, shape = node.args[0] if node.args else None, value(node).shape
        if not isinstance(value(source), torch.Tensor):
            return None
        old, call = value(source).shape, self.builder.call

        def through(own: int, rebuild: Callable[[Node], Node] = lambda part: part, pick: Any = operator.pos) -> _Route:
            return _Route([(source, own)], lambda k: rebuild(self.take(source, own, pick(k))))

        if node.target is aten.permute.default:
            return through(node.args[1][dim] % len(old), lambda part: call(node.target, part, node.args[1]))
        if node.target is aten.alias.default:
            return through(dim)
        if node.target is aten.expand.default and len(old) == len(shape) and same(old[dim], shape[dim]):
            return through(dim)
        if node.target is aten.flip.default and [d % len(old) for d in node.args[1]] == [dim]:
            return through(dim, pick=lambda k: shape[dim] - 1 - k)
        if node.target is aten.slice.Tensor and argument(node, 1, "dim", 0) % len(old) == dim:
            bounds = [argument(node, position, name) for position, name in enumerate(("start", "end", "step"), 2)]
            if all(isinstance(n, int | None) for n in (*bounds, old[dim])):
                return through(dim, pick=range(old[dim])[slice(*bounds)].__getitem__)
        order = _constant_index(node, dim) if node.target is aten.index.Tensor and isinstance(old[dim], int) else None
        if order and all(-old[dim] <= k < old[dim] for k in order):
            return through(dim, pick=lambda k: order[k] % old[dim])._replace(joins=True)
        if node.target in (*RESHAPES, aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims):
            for own in range(len(old)):
                if same(old[own], shape[dim]) and same(math.prod(old[own + 1 :]), math.prod(shape[dim + 1 :])):
                    return through(own, functools.partial(self._reshaped, node=node, own=own, dim=dim))
        return None

    def _reshaped(self, part: Node, node: Node, own: int, dim: int) -> Node:
        old, new = list(value(node.args[0]).shape), list(value(node).shape)
        old[own] = new[dim] = 1
        if same(old[0], new[0]) and same(value(part).shape[0], 1):
            old[0] = new[0] = 1  # a grid shared by the batch stays so
        return self.builder.reshape(self.builder.expand(part, old), new)


def _constant_index(node: Node, dim: int) -> list[int] | None:
    """The positions that `x[..., [2, 1, 0]]` picks along `dim`."""
    *skipped, index = node.args[1]
    if len(skipped) != dim or any(skipped) or value(index).dim() != 1 or value(index).dtype != torch.int64:
        return None
    if index.target is aten.lift_fresh_copy.default:
        index = index.args[0]
    if index.op != "get_attr":
        return None
    with torch.utils._python_dispatch._disable_current_modes():
        constant = getattr(node.graph.owning_module, index.target)
        return constant.tolist() if type(constant) is torch.Tensor else None
