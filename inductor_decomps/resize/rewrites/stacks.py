"""Spells a sum over stacked resizes as additions, which can go into the reductions that follow."""

import torch
from torch.fx import Node

from ...graph.builder import Builder
from ...graph.nodes import RESHAPES, arguments, is_cheap, operand, producers, reduced_dims, same, users, value
from ...graph.rewrite import Outcome, Replacement, rewrite
from ..ops import Resample
from .reductions import MOST_IMAGES

aten = torch.ops.aten


def _stacked(stack: Node, dim: int) -> list[Node]:
    """The tensors that `stack` has one after another along `dim`, if nothing else reads that copy of them."""
    cat = operand(stack) if stack.target in RESHAPES else stack
    if cat.target is not aten.cat.default or len(users(cat)) > 1 or len(users(stack)) > 1:
        return []
    parts, shape = arguments(cat).tensors, value(stack).shape
    wanted = [*shape[:dim], *[1] * (cat is stack), *shape[dim + 1 :]]
    are_alike = all(same(value(part).shape, wanted) and value(part).dtype == value(cat).dtype for part in parts)
    return parts if are_alike and arguments(cat).dim % value(cat).dim() == dim else []


def _is_resized(part: Node) -> bool:
    is_as_large = lambda node: same(value(node).numel(), value(part).numel())
    return any(node.target is Resample.op and is_as_large(node) for node in producers([part], is_cheap))


@rewrite(aten.sum.dim_IntList, aten.mean.dim, needs=[Resample])
def add_stacked_resizes(node: Node) -> Outcome:
    """stack([Resample(a), Resample(b)]).mean(0)  ->  (Resample(a) + Resample(b)) / 2

    Not for a half type, whose partial sums eager does not round.
    """
    stack, dims = operand(node), reduced_dims(node)
    parts = _stacked(stack, dims[0]) if len(dims) == 1 else []
    is_exact = value(node).dtype == value(stack).dtype and value(node).dtype in (torch.float32, torch.float64)
    if not (is_exact and 1 < len(parts) <= MOST_IMAGES and all(map(_is_resized, parts))):
        return None

    def added(builder: Builder) -> Node:
        total = builder.sum(parts)
        total = builder.call(aten.div.Tensor, total, len(parts)) if node.target is aten.mean.dim else total
        return builder.reshape(total, value(node).shape)

    return Replacement(node, added)
