"""Keeps large tensors from staying alive for their shapes alone."""

import functools

import torch
from torch.fx import Node

from ..codegen.primitives import PRIMITIVES
from .builder import Builder, MissingSize
from .nodes import value_of
from .rewrite import Outcome, Replacement, rewrite


@rewrite(torch.ops.aten.sym_size.int, needs=PRIMITIVES)
def reuse_size(size: Node) -> Outcome:
    """x[i].size(0)  ->  i.size(0), or wherever the graph first has that size."""
    length = value_of(size)
    if not isinstance(length, torch.SymInt) or not length.node.expr.free_symbols:
        return None
    return Replacement(size, functools.partial(_earlier, size))


def _earlier(size: Node, builder: Builder) -> Node:
    try:
        return builder.size(value_of(size))
    except MissingSize:
        return size
