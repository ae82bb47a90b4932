"""Keeps the wider axis of each edge's matrix innermost, as in the outer products of a force field."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ...codegen.copies import Stored
from ...codegen.devices import uses_triton
from ...graph.builder import Builder
from ...graph.cost import WIDE_ROW, at_most, estimate, is_wide
from ...graph.nodes import (
    arguments,
    consumers,
    is_pointwise,
    is_tensor,
    is_view,
    operand,
    same,
    tensor_inputs,
    users,
    value,
)
from ...graph.rewrite import Outcome, Replacement, rewrite, traced
from ...graph.views import is_constant_along, long_axes, without_reshapes
from ..ops import Gather, Scatter
from .queries import is_by_rows, is_row_gather

aten = torch.ops.aten


def _is_wide_then_narrow(shape: Sequence[Any]) -> bool:
    """Whether the rows of an (edges, a, b) tensor would fill vectors better as (b, a)."""
    return len(shape) == 3 and is_wide(shape[1]) and estimate(shape[2]) < min(estimate(shape[1]), 2 * WIDE_ROW)


def _is_outer_product(node: Node) -> bool:
    """Whether no operand of a pointwise (edges, a, b) tensor is stored in that shape."""
    is_thin = lambda each: value(each).dim() < 3 or any(is_constant_along(each, dim) for dim in (1, 2))
    return is_pointwise(node) and all(is_thin(each) or _is_outer_product(each) for each in tensor_inputs(node))


@rewrite(Scatter)
def unflatten_outer_product(node: Node) -> Outcome:
    """Scatter((a[..., None] * b[:, None]).flatten(1))  ->  Scatter(a[..., None] * b[:, None]).flatten(1)

    In C++ the wider axis goes innermost.
    """
    scatter: Scatter[Node] = Scatter.read(node)
    origin, flat = without_reshapes(scatter.values), value(scatter.values).shape
    shape = value(origin).shape
    if not (is_by_rows(scatter) and len(shape) == 3 and same(shape[0], flat[0]) and _is_outer_product(origin)):
        return None
    swaps = _is_wide_then_narrow(shape) and not uses_triton(value(node).device)
    return Replacement(node, traced(_unflattened, scatter, origin, swaps)) if swaps or not same(shape, flat) else None


def _unflattened(scatter: Scatter[Tensor], values: Tensor, swaps: bool) -> Tensor:
    ordered = lambda tensor: tensor.mT if swaps else tensor
    base = scatter.base.reshape(scatter.base.shape[0], *values.shape[1:])
    return ordered(scatter.replace(base=ordered(base), values=ordered(values)).run()).reshape(scatter.base.shape)


@rewrite(where=lambda node: is_tensor(node) and _is_wide_then_narrow(value(node).shape), needs=[Gather])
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
