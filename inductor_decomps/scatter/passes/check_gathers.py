"""Turns gathers of whole rows into checked `Gather`s: a bad index in one of stock's parallel loops ends the process.

The index must be an ordinary integer tensor on the source's device, and vary along one dimension.
"""

import torch
from torch.fx import Graph, Node

from ...graph.builder import Builder
from ...graph.nodes import arguments, calls, example, is_fresh, same, value
from ..ops import INDEX_TYPES, CheckedIndex, Gather, Scatter
from . import indices

aten = torch.ops.aten

# A gather of this many elements for each index hides the cost of checking the index first.
CHECK_IS_FREE = 16


def check_gathers(graph: Graph) -> None:
    has_scatters = bool(calls(graph, Scatter))
    for node in calls(graph, aten.index.Tensor, aten.gather.default):
        if not (gather := _read(node)):
            continue
        builder, wraps = Builder(node), node.target is aten.index.Tensor
        rows = gather.index if wraps else indices.compact(builder, gather.index, gather.dim)
        is_free = example(value(node).numel()) >= CHECK_IS_FREE * example(value(rows).numel())
        if (wraps or value(rows).dim() == 1) and (has_scatters or is_free):
            check = CheckedIndex(rows, builder.size(value(gather.source).shape[gather.dim]), wraps)
            builder.replace(builder.primitive(gather.replace(index=builder.primitive(check))))


def _read(node: Node) -> Gather[Node] | None:
    """The one dimension that `node` indexes, and its index, if that is a tensor which could be wrong."""
    call = arguments(node)
    source, result = value(call.input), value(node)
    if node.target is aten.gather.default:
        dim, shape, whole = call.dim % max(source.dim(), 1), list(result.shape), list(source.shape)
        fits = shape and whole and same([*shape[:dim], whole[dim], *shape[dim + 1 :]], whole)
        given = [(dim, call.index)] if fits else []
    else:
        given = [(dim, index) for dim, index in enumerate(call.indices) if index is not None]
    if len(given) != 1 or same(result.numel(), 0) or same(source.numel(), 0) or source.is_complex():
        return None
    dim, index = given[0]
    if value(index).dtype not in INDEX_TYPES or value(index).device != source.device:
        return None
    is_constant = is_fresh(index) or indices.source_of(index).target is aten.lift_fresh_copy.default
    return None if is_constant else Gather(call.input, dim, index)
