"""Gives a plain gather of rows back to stock's loop, which checks each index as it loads it."""

import math

import torch
from torch import Tensor
from torch.fx import Node

from ...graph.builder import Builder
from ...graph.cost import estimate
from ...graph.crops import readers_of_all
from ...graph.nodes import REDUCTIONS, is_computed, is_pointwise, is_view, users, value
from ...graph.rewrite import Outcome, Replacement, rewrite
from ..ops import CheckedIndex, Gather
from ..reference import along
from .gathers import stock_gathers_fast

aten = torch.ops.aten

# Beside rows longer than this, a pass that checks their index does not show.
LONGEST_ROW = 64


def _is_read_whole(node: Node) -> bool:
    """By Inductor's own loops. These check only the indices whose rows they read."""

    def reads_all(user: Node) -> bool:
        if is_view(user):
            return estimate(value(user).numel()) >= estimate(value(node).numel())
        return is_pointwise(user) or user.target in REDUCTIONS or user.op == "output"

    return all(map(reads_all, readers_of_all(node)))


@rewrite(Gather)
def check_while_gathering(node: Node) -> Outcome:
    """Gather(x, CheckedIndex(i))  ->  x[i], for rows of floats, where stock's loop is fast.

    Nothing else may use the checked index, and every row must be read, or a bad index could go unnoticed.
    """
    gather: Gather[Node] = Gather.read(node)
    source, index = value(gather.source), value(gather.index)
    if not source.is_floating_point() or not stock_gathers_fast([node], index.numel()):
        return None
    if gather.index.target is not CheckedIndex.op or users(gather.index) != {node} or index.dim() != 1:
        return None
    planes, width = (estimate(math.prod(part)) for part in (source.shape[: gather.dim], source.shape[gather.dim + 1 :]))
    is_reread = estimate(index.numel()) > estimate(source.shape[gather.dim])  # so a computed table is stored anyway
    if planes > 1 or width > LONGEST_ROW or (is_computed(gather.source) and not is_reread) or not _is_read_whole(node):
        return None

    def build(builder: Builder) -> Node:
        table = builder.stored(gather.source) if is_computed(gather.source) else gather.source
        return builder.trace(_indexed, table, gather.dim, CheckedIndex.read(gather.index))

    return Replacement(node, build, "C++ gather that checks its index in the same pass")


def _indexed(source: Tensor, dim: int, check: CheckedIndex[Tensor]) -> Tensor:
    """Stock's indexing counts a negative index from the end, and its `gather` refuses one."""
    if check.wraps:
        return aten.index(source, [*[None] * dim, check.index])
    shape = *source.shape[:dim], check.index.shape[0], *source.shape[dim + 1 :]
    return source.gather(dim, along(check.index.long(), dim, source.dim()).expand(shape))
