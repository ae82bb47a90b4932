"""Reads rows from a transposed copy, where C++ would otherwise load them a lane at a time. Only layouts change.

A bird's-eye-view splat multiplies each pixel's features by a weight for every depth, and scatters the products as rows.
A point network gathers rows of a (batch, channels, points) tensor. Each has the other in its backward.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ...codegen.copies import Stored
from ...codegen.devices import FLOATS, uses_triton
from ...graph.builder import Builder
from ...graph.cost import WIDE_ROW, at_most, distinct_elements, estimate, is_wide, repays
from ...graph.nodes import (
    RESHAPES,
    arguments,
    base_of,
    consumers,
    is_tensor,
    is_view,
    operand,
    reduced_dims,
    same,
    tensor_inputs,
    users,
    value,
)
from ...graph.rewrite import Outcome, Recipe, Replacement, rewrite, traced
from ...graph.safety import only_feed
from ...graph.views import axis_before, is_constant_along, long_axes, without_reshapes
from ..ops import Gather, Scatter
from .planning.plan import reads_out_of_order
from .queries import gathers_behind, is_by_rows, is_row_gather

aten = torch.ops.aten

CHANNELS_LAST = "planes read with their channels innermost"


def _is_wide_on_cpu(tensor: Tensor, dim: int) -> bool:
    return is_wide(tensor.shape[dim]) and tensor.dtype in FLOATS and not uses_triton(tensor.device)


def _is_planar(tensor: Tensor, dim: int) -> bool:
    """Whether `tensor` varies along `dim`, which counts from the end, and its elements lie apart there."""
    return tensor.dim() >= -dim and not same(tensor.shape[dim], 1) and estimate(tensor.stride(dim)) > 1


def _is_broadcast(factor: Node, product: Node) -> bool:
    return 2 * estimate(distinct_elements(value(factor))) <= estimate(value(product).numel())


def _channels_last(planes: Tensor, dim: int) -> Tensor:
    distinct = planes[tuple(slice(1 if same(stride, 0) else None) for stride in planes.stride())]
    return Stored(distinct.movedim(dim, -1)).run().movedim(-1, dim).expand(planes.shape)


@rewrite(Scatter, Gather)
def transpose_planar_rows(node: Node) -> Outcome:
    """Gather(planes.T, i)  ->  Gather(Stored(planes.T), i), and likewise for the factors of a scatter's values."""
    if node.target is Gather.op:
        field, fits = "source", is_row_gather(node)
    else:
        field, fits = "values", is_by_rows(Scatter.read(node))
    record = Gather.read(node)
    rows = getattr(record, field)
    recipe = fits and value(rows).dim() == 2 and _is_wide_on_cpu(value(rows), 1) and _from_copies(rows, 1, node)
    if not recipe or (field == "source" and not repays(distinct_elements(value(rows)), value(node).numel())):
        return None
    return Replacement(node, lambda b: b.primitive(record.replace(**{field: recipe(b)})), CHANNELS_LAST)


def _from_copies(node: Node, dim: int, reader: Node) -> Recipe | None:
    """Computes `node` from copies of the planes that its channels come from. They are its dimension `dim`."""
    tensor = value(node)
    if reader.target is Gather.op and node.target is aten.clone.default and len(users(node)) > 1:
        return None  # the gather has this copy made, and its other readers gain by that
    is_move = node.target in (*RESHAPES, aten.clone.default, aten.permute.default)
    if is_move and (own := axis_before(node, dim)) is not None:
        if not (inner := _from_copies(operand(node), own, reader)):
            return None
        if node.target is aten.permute.default:
            return lambda builder: builder.again(node, {operand(node): inner(builder)})
        return lambda builder: builder.reshape(inner(builder), tensor.shape)
    dim -= tensor.dim()
    if node.target is aten.mul.Tensor and all(_is_broadcast(each, node) for each in tensor_inputs(node)):
        planes = [each for each in tensor_inputs(node) if _is_planar(value(each), dim)]
        build = lambda builder: builder.again(node, {each: builder.trace(_channels_last, each, dim) for each in planes})
        return build if planes else None
    if not _is_planar(tensor, dim) or gathers_behind(node):
        return None
    # A copy of every edge pays only if each would otherwise miss the cache in every plane.
    return traced(_channels_last, node, dim) if reader.target is Gather.op or reads_out_of_order(reader) else None


@rewrite(aten.sum.dim_IntList, needs=[Gather])
def sum_with_channels_innermost(total: Node) -> Outcome:
    """(x[i].T * w).sum(d)  ->  Stored((x[i] * w.T).sum(d)).T, if `w` is broadcast and only the sum reads it."""
    product, terms = operand(total), value(operand(total))
    if product.target is not aten.mul.Tensor or len(factors := tensor_inputs(product)) != 2:
        return None
    for rows, factor in (factors, factors[::-1]) if value(total).dtype == terms.dtype else ():
        dim = _moved_channels(rows) if same(value(rows).shape, terms.shape) else None
        if dim is not None and _is_wide_on_cpu(terms, dim) and _is_broadcast(factor, product):
            recipe = traced(_summed, rows, factor, dim, reduced_dims(total), arguments(total).keepdim)
            return Replacement(total, recipe, CHANNELS_LAST) if only_feed([product], [total]) else None
    return None


def _moved_channels(rows: Node) -> int | None:
    """Where a view of gathered rows has their channels, unless they are still innermost."""
    gathered, view = base_of(rows), value(rows)
    if not is_row_gather(gathered) or value(gathered).dim() != 2:
        return None
    is_channels = lambda dim: same((view.shape[dim], view.stride(dim)), (value(gathered).shape[1], 1))
    return next(filter(is_channels, long_axes(view.shape)[:-1]), None)


def _summed(rows: Tensor, factor: Tensor, dim: int, dims: list[int], keeps_dims: bool) -> Tensor:
    factor = _channels_last(factor, dim - rows.dim()) if _is_planar(factor, dim - rows.dim()) else factor
    order = [*(d for d in range(rows.dim()) if d != dim), dim]
    sums = (rows * factor).permute(order).sum([order.index(d) for d in dims], keepdim=True)
    sums = Stored(sums).run().movedim(-1, dim)
    return sums if keeps_dims else sums.squeeze(dims)


def is_wide_then_narrow(shape: Sequence[Any]) -> bool:
    """Whether the rows of an (edges, a, b) tensor would fill vectors better as (b, a)."""
    return len(shape) == 3 and is_wide(shape[1]) and estimate(shape[2]) < min(estimate(shape[1]), 2 * WIDE_ROW)


@rewrite(where=lambda node: is_tensor(node) and is_wide_then_narrow(value(node).shape), needs=[Gather])
def transpose_gathered_matrices(node: Node) -> Outcome:
    """x[i].view(E, wide, narrow)  ->  Stored(x.view(N, wide, narrow).mT)[i].mT, in an outer product's gradient."""
    shape, block = value(node).shape, without_reshapes(node)
    is_slice = block.target is aten.slice.Tensor and arguments(block).dim == 1
    gathered = without_reshapes(operand(block)) if is_slice else block
    if not is_row_gather(gathered) or uses_triton(value(node).device) or same(shape[2], 1):
        return None
    gather: Gather[Node] = Gather.read(gathered)
    is_whole = not is_slice or same(value(operand(block)).shape, value(gathered).shape)
    fits = is_whole and same(shape[0], value(gathered).shape[0]) and _is_only_contracted(node)
    if not fits or not at_most(value(gather.source).shape[0], shape[0]):
        return None
    return Replacement(node, functools.partial(_from_transposed, gather, block if is_slice else None, shape))


def _from_transposed(gather: Gather[Node], block: Node | None, shape: Sequence[Any], builder: Builder) -> Node:
    source = builder.again(block, {operand(block): gather.source}) if block else gather.source
    rows = builder.permute(builder.reshape(source, [value(source).shape[0], *shape[1:]]), [0, 2, 1])
    return builder.permute(builder.primitive(gather.replace(source=builder.primitive(Stored(rows)))), [0, 2, 1])


def _is_only_contracted(node: Node) -> bool:
    """Whether `node` is only multiplied by thinner tensors and summed, so that no other layout is at stake."""
    size, views = estimate(value(node).numel()), consumers([node], is_view)
    is_thinner = lambda each: estimate(value(each).numel()) < size
    repeats = lambda each: any(is_constant_along(each, dim) for dim in long_axes(value(each).shape))

    def contracts(user: Node) -> bool:
        others = [each for each in tensor_inputs(user) if each not in views]
        if user.target is not aten.mul.Tensor or not all(is_thinner(each) or repeats(each) for each in others):
            return False
        return all(map(is_thinner, tensor_inputs(user))) or all(n.target is aten.sum.dim_IntList for n in users(user))

    return all(contracts(user) for view in views for user in users(view) - views)
