"""Gives C++ kernels the few numbers for each edge, such as attention scores, that stock's loops compute slowly.

They must be floats, computed from gathers that all take rows along the first dimension.
"""

import math

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ... import decisions
from ...codegen.devices import FLOATS, compute_dtype, uses_triton
from ...graph.builder import Builder
from ...graph.nodes import arguments, calls, example, fixed, is_pointwise, is_view, users, value
from ..ops import EdgeSums, Gather, Stored
from ..strategy import WIDE_ROW
from . import indices

aten = torch.ops.aten

# One edge's terms should stay in the first-level cache.
MOST_TERMS = 4096
# Narrow rows are cheaper to store than to compute for each user if they end in one of these ops, or take more gathers.
COSTLY, MOST_REPEATED_GATHERS = (aten.exp.default, aten.sigmoid.default, aten.tanh.default), 3


def _row_gathers(node: Node) -> int:
    if value(node).dtype not in FLOATS or uses_triton(value(node).device):
        return 0
    gathers = indices.gathers_behind(node)
    return len(gathers) if all(map(indices.is_row_gather, gathers)) else 0


def _count_readers(node: Node) -> int:
    return sum(_count_readers(user) if is_view(user) else 1 for user in users(node))


def store_narrow_rows(graph: Graph) -> None:
    """Stores costly narrow rows that have several users. Stock's loop would leave its vectors part empty."""
    if not calls(graph, Gather):
        return
    for node in filter(is_pointwise, list(graph.nodes)):
        rows = value(node)
        width = rows.shape[1] if rows.dim() == 2 else None
        is_narrow = 1 < (fixed(width) or 0) < WIDE_ROW and rows.is_contiguous()
        if not is_narrow or rows.dtype != compute_dtype(rows.dtype) or not (gathers := _row_gathers(node)):
            continue
        if (node.target in COSTLY or gathers > MOST_REPEATED_GATHERS) and _count_readers(node) > 1:
            decisions.applied("scatter", "C++ narrow rows, vectorised across edges", node)
            stored = Builder(node.next).primitive(Stored(node, True), like=node)
            node.replace_all_uses_with(stored, lambda user, stored=stored: user is not stored)


def sum_features(graph: Graph) -> None:
    """Stock's reduction does not prefetch its gathers, and waits on them once the nodes outgrow the cache."""
    for node in calls(graph, aten.sum.dim_IntList):
        call = arguments(node)
        shape, dtype = value(call.input).shape, value(node).dtype
        dims = [d % len(shape) for d in call.dim or ()] if len(shape) in (2, 3) else []
        if len(dims) != 1 or (dim := dims[0]) == 0:
            continue
        # Over the middle axis, stock would put a narrow last one across its lanes, and leave most of them empty.
        fits = example(shape[dim]) >= WIDE_ROW and (dim == len(shape) - 1 or example(shape[-1]) < WIDE_ROW)
        fits = fits and 0 < example(math.prod(shape[1:])) <= MOST_TERMS and example(shape[0]) > 0
        if fits and dtype == value(call.input).dtype and _row_gathers(call.input):
            decisions.applied("scatter", "C++ sum of each edge's features", node)
            builder = Builder(node)
            builder.replace(builder.trace(_summed, call.input, dim, call.keepdim))


def _summed(terms: Tensor, dim: int, keeps_dim: bool) -> Tensor:
    sums = EdgeSums(terms.movedim(dim, 2) if terms.dim() == 3 else terms[:, None]).run().to(terms.dtype)
    sums = sums if terms.dim() == 3 else sums[:, 0]
    return sums.unsqueeze(dim) if keeps_dim else sums
