"""Fuses weighted sums of samples, such as deformable attention and its weights' gradient.

The sum is pushed down through the views, stacks and products between it and the samples, and the weights
go down with it, rearranged to match. What reaches a `sample` becomes a `sample_sum` or a `sample_dot`.
"""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..codegen.devices import FLOATS, compute_dtype
from ..graph.editing import CAST, RESHAPES, Builder, argument, calls, reached, same, users, value
from . import primitives

aten = torch.ops.aten

# Sums over a longer last axis than this are image reductions, not a few sampling points.
MOST_POINTS = 64

_SAME_ELEMENTS = (CAST, aten.clone.default, aten.alias.default)
_SAME_ORDER = (*RESHAPES, aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.expand.default)
_PASSES_SAMPLES_ON = (*_SAME_ELEMENTS, *_SAME_ORDER, aten.permute.default, aten.cat.default, aten.mul.Tensor)

# Builds a node's weighted sum, with the summed dimensions kept, from weights of the node's shape.
Plan = Callable[[Builder, Node | None], Node]


def fuse_weighted_sums(graph: Graph) -> None:
    samples = calls(graph, primitives.sample)
    if not samples:
        return
    _products_to_sums(graph, _downstream(samples))
    carriers = _downstream(samples)
    plans: dict[Node, tuple[Plan, set[Node]]] = {}
    for total in calls(graph, aten.sum.dim_IntList):
        if total.args[0] in carriers and total.args[1] and value(total).dtype in FLOATS:
            dims, visited = {d % value(total.args[0]).dim() for d in total.args[1]}, {total}
            if plan := _plan(total.args[0], dims, False, carriers, visited):
                plans[total] = plan, visited
    # Samples that must be stored anyway are cheaper to read than to take again.
    while True:
        fused = set().union(*(visited for _, visited in plans.values()))
        needed = [t for t, (_, visited) in plans.items() if any(users(n) - fused for n in visited - {t})]
        if not needed:
            break
        for total in needed:
            del plans[total]
    for total, (plan, _) in plans.items():
        builder = Builder(total)
        result = builder.reshape(plan(builder, None), value(total).shape)
        builder.replace(builder.call(CAST, result, value(total).dtype))
    graph.eliminate_dead_code()


def _downstream(samples: Sequence[Node]) -> set[Node]:
    return reached(samples, lambda node: (user for user in node.users if user.target in _PASSES_SAMPLES_ON))


def _products_to_sums(graph: Graph, carriers: set[Node]) -> None:
    """Spells out the matrix-vector products that `einsum` and `matmul` make of a weighted sum."""
    for node in calls(graph, aten.bmm.default):
        _, rows, columns = value(node).shape
        if same(value(node.args[0]).shape[2], 1):  # such a sum's gradient, which torch 2.11 would store
            builder = Builder(node)
            builder.replace(
                builder.call(
                    aten.clone.default, builder.call(aten.mul.Tensor, *node.args), memory_format=torch.contiguous_format
                )
            )
        elif any(operand in carriers for operand in node.args) and (same(rows, 1) or same(columns, 1)):
            wide = compute_dtype(dtype := value(node).dtype)

            def summed(a: torch.Tensor, b: torch.Tensor, wide: torch.dtype = wide) -> torch.Tensor:
                return (a.to(wide)[..., None] * b.to(wide)[:, None]).sum(2)

            builder = Builder(node)
            builder.replace(builder.call(CAST, builder.trace(summed, *node.args), dtype))


def _kept(shape: Sequence[int], dims: set[int]) -> list[int]:
    return [1 if d in dims else size for d, size in enumerate(shape)]


def _plan(node: Node, dims: set[int], weighted: bool, carriers: set[Node], visited: set[Node]) -> Plan | None:
    """How to sum `node` over `dims` without storing samples, or None if that cannot be done."""
    if node not in carriers:
        return None
    visited.add(node)
    shape, source = value(node).shape, node.args[0]
    dims = {d for d in dims if not same(shape[d], 1)}

    def below(child: Node, child_dims: set[int], now_weighted: bool = weighted) -> Plan | None:
        return _plan(child, child_dims, now_weighted, carriers, visited)

    if node.target is primitives.sample:
        over_points = dims == {len(shape) - 1} and weighted and guard_or_false(shape[-1] <= MOST_POINTS)
        target = primitives.sample_dot if dims == {1} else primitives.sample_sum if over_points else None
        return (lambda b, weight: b.call(target, *node.args, weight, like=node)) if target and weighted else None

    if node.target in _SAME_ELEMENTS:
        return below(source, dims) if value(node).dtype in FLOATS else None

    if node.target is aten.mul.Tensor:
        for samples, factor in (node.args, node.args[::-1]):
            fits = samples in carriers and same(value(samples).shape, shape) and factor not in carriers
            if fits and isinstance(value(factor), torch.Tensor) and (inner := below(samples, dims, True)):
                return functools.partial(_times, inner, factor, shape)
        return None

    if node.target is aten.cat.default:
        return _plan_cat(node, dims, below)

    old = value(source).shape
    if node.target is aten.permute.default:
        order = [d % len(shape) for d in node.args[1]]
        inverse = sorted(range(len(order)), key=order.__getitem__)
        permute = lambda order: lambda builder, tensor: builder.call(aten.permute.default, tensor, order)
        return _through(below(source, {order[d] for d in dims}), permute(inverse), permute(order))

    old_dims = _dims_before_reshape(old, shape, dims)
    reshape = lambda shape: lambda builder, tensor: builder.reshape(tensor, shape)
    return None if old_dims is None else _through(below(source, old_dims), reshape(old), reshape(_kept(shape, dims)))


def _times(inner: Plan, factor: Node, shape: Sequence[int], builder: Builder, weight: Node | None) -> Node:
    product = builder.expand(factor, shape) if weight is None else builder.call(aten.mul.Tensor, weight, factor)
    return inner(builder, product)


def _through(inner: Plan | None, undo: Plan, redo: Plan) -> Plan | None:
    """The plan of a view: the weights go down by `undo`, and the sum comes up by `redo`."""
    if inner is None:
        return None
    return lambda builder, weight: redo(builder, inner(builder, weight and undo(builder, weight)))


def _plan_cat(node: Node, dims: set[int], below: Callable[[Node, set[int]], Plan | None]) -> Plan | None:
    parts, axis = node.args[0], argument(node, 1, "dim", 0) % value(node).dim()
    plans = [below(part, dims) for part in parts]
    if not all(plans):
        return None

    def build(builder: Builder, weight: Node | None) -> Node:
        sums, start = [], 0
        for part, plan in zip(parts, plans):
            end = builder.add(start, builder.size(value(part).shape[axis]))
            sums.append(plan(builder, weight and builder.call(aten.slice.Tensor, weight, axis, start, end)))  # type: ignore[misc]
            start = end
        if axis not in dims:
            return builder.call(aten.cat.default, sums, axis)
        while len(sums) > 1:
            sums[:2] = [builder.call(aten.add.Tensor, *sums[:2])]
        return sums[0]

    return build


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
