"""Fuses weighted sums of samples, such as deformable attention and its weights' gradient.

The sum is pushed down through the views, stacks and products between it and the samples, and the weights
go down with it, rearranged to match. What reaches a `Sample` becomes a `SampleSum` or a `SampleDot`.

Every step must hold the one before exactly, in a real type no wider than the one that the kernel sums in,
and nothing but fused sums may read it.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ...codegen.devices import FLOATS, compute_dtype
from ...graph.builder import Builder
from ...graph.nodes import CAST, RESHAPES, arguments, calls, example, reached, same, users, value
from ...graph.safety import can_move
from .. import ops

aten = torch.ops.aten

# Sums over a longer last axis than this are image reductions, not a few sampling points. Either way is right.
MOST_POINTS = 64

_SAME_ELEMENTS = (CAST, aten.clone.default, aten.alias.default)
_SAME_ORDER = (*RESHAPES, aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.expand.default)
_PASSES_SAMPLES_ON = (*_SAME_ELEMENTS, *_SAME_ORDER, aten.permute.default, aten.cat.default, aten.mul.Tensor)


@dataclass(frozen=True)
class Summed:
    """`node` summed over `dims`, in terms of the sums of its operands that hold samples."""

    node: Node
    dims: set[int]
    parts: Sequence["Summed"] = ()
    factor: Node | None = None  # of a product

    def nodes(self) -> Iterator[Node]:
        yield self.node
        for part in self.parts:
            yield from part.nodes()


def fuse_weighted_sums(graph: Graph) -> None:
    if not calls(graph, ops.Sample):
        return
    _spell_out_products(graph, _holding_samples(graph))
    holders = _holding_samples(graph)
    found = {total: _read_sum(total, holders) for total in calls(graph, aten.sum.dim_IntList)}
    sums = _worth_fusing({total: summed for total, summed in found.items() if summed})
    for total in sorted(sums, reverse=True):  # an earlier sum may be a later one's weight
        builder = Builder(total)
        result = builder.reshape(_build(builder, sums[total], None), value(total).shape)
        builder.replace(builder.call(CAST, result, value(total).dtype))
    graph.eliminate_dead_code()


def _holding_samples(graph: Graph) -> set[Node]:
    return reached(calls(graph, ops.Sample), lambda node: (u for u in node.users if u.target in _PASSES_SAMPLES_ON))


def _spell_out_products(graph: Graph, holders: set[Node]) -> None:
    """`einsum` and `matmul` make a matrix-vector product of a weighted sum, and an outer product of its gradient."""

    def summed(a: Tensor, b: Tensor) -> Tensor:
        wide = compute_dtype(a.dtype)
        return (a.to(wide)[..., None] * b.to(wide)[:, None]).sum(2).to(a.dtype)

    products = [node for node in calls(graph, aten.bmm.default) if value(node).dtype in FLOATS]
    sums = [n for n in products if holders & {*n.all_input_nodes} and any(same(k, 1) for k in value(n).shape[1:])]
    for node in products if sums else ():
        builder, (left, right) = Builder(node), vars(arguments(node)).values()
        if same(value(left).shape[2], 1):  # torch 2.11 would store it
            builder.replace(builder.trace(torch.mul, left, right))
        elif node in sums:
            builder.replace(builder.trace(summed, left, right))


def _holds_exactly(node: Node, operand: Node) -> bool:
    new, old = value(node).dtype, value(operand).dtype
    return new in FLOATS and new in (old, compute_dtype(old))


def _read_sum(total: Node, holders: set[Node]) -> Summed | None:
    call = arguments(total)
    if call.input not in holders or not call.dim or not _holds_exactly(total, call.input):
        return None
    summed = _read(call.input, {d % value(call.input).dim() for d in call.dim}, False, holders)
    return summed if summed and can_move(summed.nodes(), total) else None


def _read(node: Node, dims: set[int], weighted: bool, holders: set[Node]) -> Summed | None:
    """How to sum `node` over `dims` without storing samples, or None if that cannot be done."""
    shape = value(node).shape
    dims = {d for d in dims if not same(shape[d], 1)}

    def of(parts: Sequence[Node], own: set[int] | None, factor: Node | None = None) -> Summed | None:
        if own is None or not all(part in holders and _holds_exactly(node, part) for part in parts):
            return None
        found = [summed for part in parts if (summed := _read(part, own, weighted or factor is not None, holders))]
        return Summed(node, dims, found, factor) if len(found) == len(parts) else None

    if node.target is ops.Sample.op:
        over_points = dims == {len(shape) - 1} and example(shape[-1]) <= MOST_POINTS
        return Summed(node, dims) if weighted and (dims == {1} or over_points) else None
    call, source = arguments(node), node.all_input_nodes[0]
    if node.target is aten.mul.Tensor:
        samples, factor = (call.input, call.other) if call.input in holders else (call.other, call.input)
        is_weight = isinstance(value(factor), Tensor) and value(factor).device == value(node).device
        fits = is_weight and factor not in holders and same(value(samples).shape, shape)
        return of([samples], dims, factor) if fits else None
    if node.target is aten.cat.default:
        return of(call.tensors, dims)
    if node.target is aten.permute.default:
        return of([source], {call.dims[d] % len(shape) for d in dims})
    return of([source], _dims_before_reshape(value(source).shape, shape, dims))


def _worth_fusing(sums: dict[Node, Summed]) -> dict[Node, Summed]:
    """Samples that must be stored anyway are cheaper to read than to take again."""
    fused = {*sums, *(node for summed in sums.values() for node in summed.nodes())}
    kept = {total: summed for total, summed in sums.items() if all(users(node) <= fused for node in summed.nodes())}
    return sums if len(kept) == len(sums) else _worth_fusing(kept)


def _build(builder: Builder, summed: Summed, weight: Node | None) -> Node:
    """The sum, with its dimensions kept, of `summed.node` times `weight`, which has the node's shape."""
    node, shape = summed.node, value(summed.node).shape
    if node.target is ops.Sample.op:
        sample: ops.Sample[Node] = ops.Sample.read(node)
        kind = ops.SampleDot if summed.dims == {1} else ops.SampleSum
        return builder.primitive(kind(*sample.where, sample.image, weight), like=node)
    if node.target is aten.cat.default:
        return _build_cat(builder, summed, weight)
    (part,) = summed.parts
    if factor := summed.factor:
        for dtype in (value(node).dtype, compute_dtype(value(node).dtype)):  # as the product promotes it, then wide
            factor = factor if value(factor).dtype == dtype else builder.call(CAST, factor, dtype)
        product = builder.call(aten.mul.Tensor, weight, factor) if weight else builder.expand(factor, shape)
        return _build(builder, part, product)
    if node.target is aten.permute.default:
        order = [d % len(shape) for d in arguments(node).dims]
        inverse = sorted(range(len(order)), key=order.__getitem__)
        total = _build(builder, part, weight and builder.call(aten.permute.default, weight, inverse))
        return builder.call(aten.permute.default, total, order)
    total = _build(builder, part, weight and builder.reshape(weight, value(part.node).shape))
    return builder.reshape(total, [1 if d in summed.dims else size for d, size in enumerate(shape)])


def _build_cat(builder: Builder, summed: Summed, weight: Node | None) -> Node:
    axis, sums, start = arguments(summed.node).dim % value(summed.node).dim(), [], 0
    for part in summed.parts:
        end = builder.add(start, builder.size(value(part.node).shape[axis]))
        sums.append(_build(builder, part, weight and builder.call(aten.slice.Tensor, weight, axis, start, end)))
        start = end
    if axis not in summed.dims:
        return builder.call(aten.cat.default, sums, axis)
    return functools.reduce(functools.partial(builder.call, aten.add.Tensor), sums)


def _dims_before_reshape(old: Sequence[int], new: Sequence[int], dims: set[int]) -> set[int] | None:
    """The dimensions of `old` that `dims` of `new` consist of, if they consist of whole ones."""
    if not same(math.prod(old), math.prod(new)):
        return None
    found: set[int] = set()
    for dim in dims:
        if dim - 1 in dims:
            continue
        end = next(d for d in range(dim, len(new) + 1) if d not in dims)
        edges = [
            next((d for d in range(len(old) + 1) if same(math.prod(old[:d]), math.prod(new[:edge]))), None)
            for edge in (dim, end)
        ]
        if None in edges:
            return None
        found.update(range(*edges))  # type: ignore[arg-type]
    return found
