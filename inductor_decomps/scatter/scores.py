"""Gives C++ kernels the few numbers per edge, such as attention scores, that stock's loops compute slowly."""

import math

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..codegen.devices import FLOATS, compute_dtype, uses_triton
from ..graph.editing import Builder, calls, example, is_pointwise, is_view, users, value
from . import indices, primitives
from .strategy import CPU_SORTED_FEATURES

aten = torch.ops.aten

# One edge's terms should stay in the first-level cache.
MOST_TERMS = 4096
# Scores are cheaper to store than to compute for each user if they end in one of these ops, or take more gathers.
COSTLY, MOST_REPEATED_GATHERS = (aten.exp.default, aten.sigmoid.default, aten.tanh.default), 3


def _row_gathers(node: Node) -> int:
    """How many gathers a float tensor in a C++ graph is computed from, if all take rows along its first dimension."""
    if value(node).dtype not in FLOATS or uses_triton(value(node).device):
        return 0
    gathers = indices.gathers_behind(node)
    return len(gathers) if all(map(indices.is_row_gather, gathers)) else 0


def _count_readers(node: Node) -> int:
    return sum(_count_readers(user) if is_view(user) else 1 for user in users(node))


def stage_narrow_scores(graph: Graph) -> None:
    """Stores costly scores that have several users. On narrow rows, stock's loop leaves its vectors part empty."""
    if not calls(graph, primitives.take):
        return
    for node in filter(is_pointwise, list(graph.nodes)):
        scores = value(node)
        width = scores.shape[1] if scores.dim() == 2 else None
        is_narrow = isinstance(width, int) and 1 < width < CPU_SORTED_FEATURES and scores.is_contiguous()
        if not is_narrow or scores.dtype != compute_dtype(scores.dtype) or not (gathers := _row_gathers(node)):
            continue
        is_costly = node.target in COSTLY or gathers > MOST_REPEATED_GATHERS
        if is_costly and _count_readers(node) > 1:
            stored = Builder(node.next).call(primitives.staged, node, like=node)
            node.replace_all_uses_with(stored, lambda user, stored=stored: user is not stored)


def sum_features(graph: Graph) -> None:
    """Stock's reduction does not prefetch its gathers, and waits on them once the nodes outgrow the cache."""
    for node in calls(graph, aten.sum.dim_IntList):
        terms, dims = node.args[:2]
        shape, dtype = value(terms).shape, value(node).dtype
        if len(shape) not in (2, 3) or [d % len(shape) for d in dims or ()] != [len(shape) - 1]:
            continue
        fits = example(shape[-1]) >= CPU_SORTED_FEATURES and 0 < example(math.prod(shape[1:])) <= MOST_TERMS
        if fits and example(shape[0]) > 0 and dtype == value(terms).dtype and _row_gathers(terms):

            def summed(terms: Tensor, keeps_dim: bool) -> Tensor:
                sums = primitives.edge_sums(terms if terms.dim() == 3 else terms[:, None]).to(terms.dtype)
                sums = sums if terms.dim() == 3 else sums[:, 0]
                return sums[..., None] if keeps_dim else sums

            builder = Builder(node)
            builder.replace(builder.trace(summed, terms, value(node).dim() == len(shape)))
