"""Turns gathers of whole rows into checked `take`s: a bad index in one of stock's parallel loops ends the process."""

import torch
from torch.fx import Graph, Node

from ..graph.editing import Builder, calls, example, is_fresh, same, value
from . import indices, primitives
from .signatures import INDEX_TYPES

aten = torch.ops.aten

# A gather of this many elements for each index hides the cost of checking the index first.
CHECK_IS_FREE = 16


def check_gathers(graph: Graph) -> None:
    has_scatters = bool(calls(graph, primitives.scatter))
    for node in calls(graph, aten.index.Tensor, aten.gather.default):
        source, builder, wraps = node.args[0], Builder(node), node.target is aten.index.Tensor
        if not (found := _sole_index(node)):
            continue
        dim, index = found
        if not (rows := index if wraps else indices.as_vector(builder, index, dim)):
            continue
        if has_scatters or example(value(node).numel()) >= CHECK_IS_FREE * example(value(rows).numel()):
            checked = builder.call(primitives.checked_index, rows, builder.size(value(source).shape[dim]), wraps)
            builder.replace(builder.call(primitives.take, source, dim, checked))


def _sole_index(node: Node) -> tuple[int, Node] | None:
    """The one dimension that `node` indexes, and its index, if that is an ordinary tensor which could be wrong."""
    source, result = value(node.args[0]), value(node)
    if node.target is aten.gather.default:
        dim, shape, whole = node.args[1] % max(source.dim(), 1), list(result.shape), list(source.shape)
        fits = shape and whole and same([*shape[:dim], whole[dim], *shape[dim + 1 :]], whole)
        given = [(dim, node.args[2])] if fits else []
    else:
        given = [(dim, index) for dim, index in enumerate(node.args[1]) if index is not None]
    if len(given) != 1 or same(result.numel(), 0) or same(source.numel(), 0) or source.is_complex():
        return None
    index = given[0][1]
    if value(index).dtype not in INDEX_TYPES or value(index).device != source.device:
        return None
    is_constant = is_fresh(index) or indices.source_of(index).target is aten.lift_fresh_copy.default
    return None if is_constant else given[0]
