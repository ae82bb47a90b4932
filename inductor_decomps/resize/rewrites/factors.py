"""Shows that a convolution's kernel is a product of one vector for each axis, and builds those vectors.

The proof comes from the ops that make the kernel, or from its values if it is a constant. Those of an input, a
parameter or a buffer are never looked at.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ...codegen.devices import compute_dtype
from ...graph.builder import Builder
from ...graph.constants import constant_value
from ...graph.nodes import arguments, is_tensor, operand, reduced_dims, same, value
from ...graph.rewrite import Recipe
from ...graph.safety import is_float_cast, is_overwritten
from ...graph.views import REGROUPING, axis_groups, fill_value, is_constant_along, long_axes
from ...hooks.internals import real_tensors

aten = torch.ops.aten

# A constant counts as a product if it differs from one by no more than this many of its own roundings.
MOST_ROUNDINGS = 4
_KEEPING_AXES = (aten.clone.default, aten.flip.default, torch.ops.prims.rev.default, aten.repeat.default)
_VIEWS = (*REGROUPING, aten.permute.default, aten.expand.default)


class Factor(NamedTuple):
    """A tensor is the product of its factors. Each has the tensor's shape."""

    build: Recipe
    varies: frozenset[int]  # along these axes, at most

    def then(self, step: Callable[[Builder, Node], Node], varies: Any) -> "Factor":
        return Factor(lambda builder: step(builder, self.build(builder)), frozenset(varies))


class Taps(NamedTuple):
    """Those of one axis."""

    build: Recipe
    shape: Sequence[Any]  # (1 or channels, kernel)


def _broadcast(factors: list[Factor], source: Node, node: Node) -> list[Factor]:
    shape = value(node).shape
    added = len(shape) - value(source).dim()
    expand = functools.partial(Builder.expand, shape=shape)
    return [each.then(expand, (axis + added for axis in each.varies)) for each in factors]


def _moved(factors: list[Factor], node: Node) -> list[Factor]:
    """Through a view or a copy."""
    source, shape = operand(node), value(node).shape
    if node.target in _KEEPING_AXES:
        groups = [([axis], [axis + len(shape) - value(source).dim()]) for axis in range(value(source).dim())]
    else:
        groups = axis_groups(node, source)

    def step(builder: Builder, factor: Node) -> Node:
        return builder.reshape(factor, shape) if node.target in REGROUPING else builder.again(node, {source: factor})

    return [
        each.then(step, (a for old, new in groups if each.varies.intersection(old) for a in new)) for each in factors
    ]


def _scaled(factors: list[Factor], node: Node, number: Any) -> list[Factor]:
    return [factors[0].then(lambda builder, x: builder.call(node.target, x, number), factors[0].varies), *factors[1:]]


def _factors(node: Node, dtype: torch.dtype) -> list[Factor]:
    """In `dtype`. A rounding to half precision between the factors and their product is left out."""
    parts = _parts(node, dtype) if value(node).is_floating_point() and not is_overwritten(node) else None
    if parts is not None:
        return parts
    axes = long_axes(value(node).shape) if fill_value(node) is None else []
    varies = frozenset(axis for axis in axes if not is_constant_along(node, axis))
    return [Factor(lambda builder: builder.cast(node, dtype), varies)]


def _parts(node: Node, dtype: torch.dtype) -> list[Factor] | None:
    def of(source: Any) -> list[Factor]:
        return _broadcast(_factors(source, dtype), source, node)

    if is_float_cast(node):
        return _factors(operand(node), dtype)
    if node.target in (*_VIEWS, *_KEEPING_AXES):
        return _moved(_factors(operand(node), dtype), node)
    if node.target in (aten.mul.Tensor, aten.div.Tensor):
        left, right = node.args
        if not is_tensor(left):
            return None
        if not is_tensor(right):
            return _scaled(of(left), node, right)
        if node.target is aten.mul.Tensor:
            return of(left) + of(right)
        return of(left) + [each.then(_reciprocal, each.varies) for each in of(right)]
    if node.target in (aten.mm.default, aten.bmm.default) and same(value(operand(node)).shape[-1], 1):
        return of(node.args[0]) + of(node.args[1])
    if node.target is aten.sum.dim_IntList and same(value(operand(node)).numel(), value(node).numel()):
        return _without_axes(_factors(operand(node), dtype), node)  # what Inductor makes of a small `mm`
    return None


def _reciprocal(builder: Builder, node: Node) -> Node:
    return builder.call(aten.reciprocal.default, node)


def _without_axes(factors: list[Factor], node: Node) -> list[Factor]:
    dropped = [] if arguments(node).keepdim else reduced_dims(node)
    reshape = functools.partial(Builder.reshape, shape=value(node).shape)
    return [each.then(reshape, (a - sum(d < a for d in dropped) for a in each.varies)) for each in factors]


def _taps(factors: Sequence[Factor], dim: int, shape: Sequence[Any]) -> Taps:
    """The product of factors that vary only along `dim` and the channels."""
    by_channel = any(0 in factor.varies for factor in factors)
    size = [shape[0] if by_channel else 1, shape[dim]]

    def build(builder: Builder) -> Node:
        product = functools.reduce(
            functools.partial(builder.call, aten.mul.Tensor), (f.build(builder) for f in factors)
        )
        for axis in long_axes(shape):
            if axis != dim and not (axis == 0 and by_channel):
                product = builder.call(aten.slice.Tensor, product, axis, 0, 1)
        return builder.reshape(product, size)

    return Taps(build, size)


def _by_ops(weight: Node, dims: Sequence[int]) -> list[Taps] | None:
    dtype, shape = compute_dtype(value(weight).dtype), value(weight).shape
    options: Any = {"dtype": dtype, "device": value(weight).device}
    ones = Factor(lambda builder: builder.call(aten.full.default, shape, 1, **options), frozenset())
    by_dim: dict[int, list[Factor]] = {dim: [] for dim in dims}
    for factor in _factors(weight, dtype):
        along, *others = sorted(factor.varies.intersection(dims)) or dims[:1]
        if others:
            return None
        by_dim[along].append(factor)
    return [_taps(factors or [ones], dim, shape) for dim, factors in by_dim.items()]


def _vectors(kernel: Tensor) -> list[Tensor] | None:
    """Those whose outer product `kernel` is, to within its rounding. They are the lines through its largest entry."""
    exact, dims = kernel.double(), range(kernel.dim())
    at: Any = torch.unravel_index(exact.abs().argmax(), exact.shape)
    first, *others = (exact[(*at[:dim], slice(None), *at[dim + 1 :])] for dim in dims)
    vectors = [first, *(line / exact[at] for line in others)]
    product = torch.stack(torch.meshgrid(vectors, indexing="ij")).prod(0)
    allowed = MOST_ROUNDINGS * torch.finfo(compute_dtype(kernel.dtype)).eps * exact.abs().sum()
    return vectors if (exact - product).abs().sum() <= allowed and torch.equal(exact == 0, product == 0) else None


def _literal(tensor: Tensor, builder: Builder) -> Node:
    return builder.call(aten.lift_fresh_copy.default, builder.constant(tensor))


def _by_values(weight: Node, dims: Sequence[int]) -> list[Taps] | None:
    if (kernels := constant_value(weight)) is None:
        return None
    with real_tensors():
        kernels = kernels[:1] if (kernels == kernels[:1]).all() else kernels
        found = [_vectors(kernel.reshape([kernels.shape[dim] for dim in dims])) for kernel in kernels]
        if None in found:
            return None
        options: Any = {"dtype": compute_dtype(kernels.dtype), "device": value(weight).device}
        tensors = [torch.stack(each).to(**options) for each in zip(*found)]
    return [Taps(functools.partial(_literal, tensor), tensor.shape) for tensor in tensors]


def taps_of(weight: Node, dims: Sequence[int]) -> list[Taps] | None:
    """For each of `dims` of a (channels, 1, *kernel) weight. They must include all its long ones."""
    return _by_ops(weight, dims) or _by_values(weight, dims)
