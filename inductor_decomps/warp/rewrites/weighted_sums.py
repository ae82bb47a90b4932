"""Fuses weighted sums of samples, such as deformable attention and its weights' gradient.

The sum is pushed down through the views, stacks and products between it and the samples, and the weights
go down with it, rearranged to match. What reaches a `Sample` becomes a `SampleSum` or a `SampleDot`.

Every step must hold the one before exactly, in a real type no wider than the one that the kernel sums in,
and nothing but fused sums may read it.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ...codegen.devices import FLOATS, compute_dtype
from ...graph.builder import Builder, inverse
from ...graph.cost import estimate
from ...graph.nodes import CAST, arguments, calls, consumers, is_tensor, operand, reduced_dims, same, users, value
from ...graph.rewrite import Miss, Outcome, Replacement, graph_rewrite, traced
from ...graph.slices import pieces
from ...graph.views import REGROUPING, axes_before, long_axes
from .. import ops

aten = torch.ops.aten

# Sums over a longer last axis than this are image reductions, not a few sampling points. Either way is right.
MOST_POINTS = 64

_PASSES_SAMPLES_ON = (*REGROUPING, CAST, aten.clone.default, aten.expand.default, aten.permute.default)
_PASSES_SAMPLES_ON += (aten.cat.default, aten.mul.Tensor)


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


def _holding_samples(graph: Graph) -> set[Node]:
    return consumers(calls(graph, ops.Sample), lambda node: node.target in _PASSES_SAMPLES_ON)


@graph_rewrite(ops.Sample)
def spell_out_products(graph: Graph) -> Iterator[Outcome]:
    """bmm(samples, w)  ->  (samples * w).sum(), since `einsum` and `matmul` make a matrix-vector product of such a sum.

    Its gradient is an outer product, which torch 2.11 would store.
    """

    def summed(a: Tensor, b: Tensor) -> Tensor:
        wide = compute_dtype(a.dtype)
        return (a.to(wide)[..., None] * b.to(wide)[:, None]).sum(2).to(a.dtype)

    holders = _holding_samples(graph)
    products = [node for node in calls(graph, aten.bmm.default) if value(node).dtype in FLOATS]
    sums = [n for n in products if holders & {*n.all_input_nodes} and any(same(k, 1) for k in value(n).shape[1:])]
    for node in products if sums else ():
        if (is_outer := same(value(operand(node)).shape[2], 1)) or node in sums:
            yield Replacement(node, traced(torch.mul if is_outer else summed, *node.args))


@graph_rewrite(ops.Sample)
def fuse_weighted_sums(graph: Graph) -> Iterator[Outcome]:
    """(stack([Sample(x), Sample(y)]) * w).sum(-1)  ->  SampleSum(x, w[0]) + SampleSum(y, w[1])"""
    holders = _holding_samples(graph)
    totals = [node for node in calls(graph, aten.sum.dim_IntList) if operand(node) in holders]
    read = lambda total: (
        _holds_exactly(total, operand(total)) and _read(operand(total), {*reduced_dims(total)}, holders)
    )
    found = {total: summed for total in totals if (summed := read(total))}
    fused = _worth_fusing(found)
    for total in sorted(found, reverse=True):  # an earlier sum may be a later one's weight
        if total in fused:
            yield Replacement(total, functools.partial(_build_total, total, fused[total]))
        else:
            yield Miss("its samples have another reader, so they are stored and then summed", total)


def _holds_exactly(node: Node, source: Node) -> bool:
    new, old = value(node).dtype, value(source).dtype
    return new in FLOATS and new in (old, compute_dtype(old))


def _read(node: Node, dims: set[int], holders: set[Node], weighted: bool = False) -> Summed | None:
    """How to sum `node` over `dims` without storing samples, or None if that cannot be done."""
    shape = value(node).shape
    dims = dims.intersection(long_axes(shape))

    def of(parts: Sequence[Node], own: set[int] | None, factor: Node | None = None) -> Summed | None:
        if own is None or not all(part in holders and _holds_exactly(node, part) for part in parts):
            return None
        found = [summed for part in parts if (summed := _read(part, own, holders, weighted or factor is not None))]
        return Summed(node, dims, found, factor) if len(found) == len(parts) else None

    if node.target is ops.Sample.op:
        over_points = dims == {len(shape) - 1} and estimate(shape[-1]) <= MOST_POINTS
        return Summed(node, dims) if weighted and (dims == {1} or over_points) else None
    call, source = arguments(node), operand(node)
    if node.target is aten.mul.Tensor:
        samples, factor = (call.input, call.other) if call.input in holders else (call.other, call.input)
        is_weight = is_tensor(factor) and value(factor).device == value(node).device
        fits = is_weight and factor not in holders and same(value(samples).shape, shape)
        return of([samples], dims, factor) if fits else None
    if node.target is aten.cat.default:
        return of(call.tensors, dims)
    return of([source], axes_before(node, dims)) if same(value(source).numel(), value(node).numel()) else None


def _worth_fusing(sums: dict[Node, Summed]) -> dict[Node, Summed]:
    """Samples that must be stored anyway are cheaper to read than to take again."""
    fused = {*sums, *(node for summed in sums.values() for node in summed.nodes())}
    kept = {total: summed for total, summed in sums.items() if all(users(node) <= fused for node in summed.nodes())}
    return sums if len(kept) == len(sums) else _worth_fusing(kept)


def _build_total(total: Node, summed: Summed, builder: Builder) -> Node:
    return builder.cast(builder.reshape(_build(builder, summed, None), value(total).shape), value(total).dtype)


def _build(builder: Builder, summed: Summed, weight: Node | None) -> Node:
    """The sum, with its dimensions kept, of `summed.node` times `weight`, which has the node's shape."""
    node, shape = summed.node, value(summed.node).shape
    if node.target is ops.Sample.op and weight:
        sample: ops.Sample[Node] = ops.Sample.read(node)
        kind = ops.SampleDot if summed.dims == {1} else ops.SampleSum
        return builder.primitive(kind(*sample.where, sample.image, weight), like=node)
    if spans := pieces(node):
        cut = lambda span: (
            weight and builder.call(aten.slice.Tensor, weight, span.dim, span.start, span.start + span.length)
        )
        sums = [_build(builder, part, cut(span)) for part, span in zip(summed.parts, spans, strict=True)]
        return builder.sum(sums) if spans[0].dim in summed.dims else builder.call(aten.cat.default, sums, spans[0].dim)
    (part,) = summed.parts
    if summed.factor:  # as the product promotes it, and then wide
        factor = builder.cast(builder.cast(summed.factor, value(node).dtype), compute_dtype(value(node).dtype))
        product = builder.call(aten.mul.Tensor, weight, factor) if weight else builder.expand(factor, shape)
        return _build(builder, part, product)
    if node.target is aten.permute.default:
        order = [d % len(shape) for d in arguments(node).dims]
        return builder.permute(_build(builder, part, weight and builder.permute(weight, inverse(order))), order)
    total = _build(builder, part, weight and builder.reshape(weight, value(part.node).shape))
    return builder.reshape(total, [1 if d in summed.dims else size for d, size in enumerate(shape)])
