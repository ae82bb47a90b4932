"""Brings every way of gathering to one form: a flat, checked index.

A bad index in one of stock's parallel loops would end the process.
The indices must be integer tensors on the source's device. A `gather` must cover its source in every other dimension.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ... import decisions
from ...codegen.devices import uses_triton
from ...graph.builder import Builder
from ...graph.nodes import arguments, calls, example, is_fresh, same, value
from ..decompose import checked, joined
from ..ops import INDEX_TYPES, CheckedIndex, Gather, GatherElements, Scatter
from ..signatures import side_by_side
from . import indices
from .expansions import three_dimensional
from .flatten_batches import FLATTENED, has_batches_of_rows, rows_of_batches

aten = torch.ops.aten

# A gather of this many elements for each index hides the cost of checking the index first.
CHECK_IS_FREE = 16
# An index that this many channels share repays a C++ kernel that checks and narrows it once.
SHARING_CHANNELS = 4


class _Indexing(NamedTuple):
    source: Node
    dims: list[int]
    parts: list[Node]


def check_gathers(graph: Graph) -> None:
    has_scatters = bool(calls(graph, Scatter))
    for node in calls(graph, *indices.GATHERS):
        if not (found := _read(node)):
            continue
        builder, (source, dims, parts) = Builder(node), found
        if node.target is aten.gather.default:
            parts = [indices.compact(builder, parts[0], dims[0])]
        index = value(parts[0])
        picks = math.prod(torch.broadcast_shapes(*(value(part).shape for part in parts)))
        width = example(value(node).numel()) // max(example(picks), 1)
        if len(parts) > 1:
            if width >= CHECK_IS_FREE:
                decisions.applied("scatter", FLATTENED, node)
                builder.replace(builder.trace(_by_several, source, dims, parts))
        elif node.target is not aten.gather.default or index.dim() == 1:
            if has_scatters or width >= CHECK_IS_FREE:
                builder.replace(builder.trace(_by_one, source, *dims, *parts, node.target is aten.index.Tensor))
        elif has_batches_of_rows(index, value(node), dims[0]):
            decisions.applied("scatter", FLATTENED, node)
            builder.replace(builder.trace(_by_batches, source, *dims, *parts))
        elif width >= SHARING_CHANNELS and not uses_triton(index.device):
            decisions.applied("scatter", "C++ gather, with one index for many channels", node)
            builder.replace(builder.trace(_by_elements, source, *dims, *parts))
    graph.eliminate_dead_code()


def _read(node: Node) -> _Indexing | None:
    """The dimensions that `node` indexes, and their indices, if those are tensors which could be wrong."""
    call, result = arguments(node), value(node)
    if node.target is aten.embedding.default:
        source, given = call.weight, {0: call.indices}
    elif node.target is aten.gather.default:
        source, shape, whole = call.input, list(result.shape), list(value(call.input).shape)
        dim = call.dim % max(len(whole), 1)
        fits = shape and whole and same([*shape[:dim], whole[dim], *shape[dim + 1 :]], whole)
        given = {dim: call.index} if fits else {}
    else:
        source, given = call.input, {dim: index for dim, index in enumerate(call.indices) if index is not None}
    if same(result.numel(), 0) or same(value(source).numel(), 0) or result.is_complex():
        return None
    parts = list(given.values())
    if any(value(part).dtype not in INDEX_TYPES or value(part).device != result.device for part in parts):
        return None
    is_constant = lambda part: is_fresh(part) or indices.source_of(part).target is aten.lift_fresh_copy.default
    return None if all(map(is_constant, parts)) else _Indexing(source, list(given), parts)


def _gathered(source: Tensor, dim: int, flat: Tensor, shape: Sequence[int]) -> Tensor:
    rows = Gather(source, dim, flat).run()
    return rows if len(shape) == 1 else rows.view((*source.shape[:dim], *shape, *source.shape[dim + 1 :]))


def _by_one(source: Tensor, dim: int, index: Tensor, wraps: bool) -> Tensor:
    return _gathered(source, dim, CheckedIndex(index.flatten(), source.shape[dim], wraps).run(), index.shape)


def _by_several(source: Tensor, dims: list[int], parts: list[Tensor]) -> Tensor:
    (moved, first), index = side_by_side(source, dims), joined(parts, [source.shape[dim] for dim in dims])
    return _gathered(moved.flatten(first, first + len(dims) - 1), first, index.flatten(), index.shape)


def _by_batches(source: Tensor, dim: int, index: Tensor) -> Tensor:
    rows = rows_of_batches(index, source, dim)
    return _gathered(source.flatten(0, dim), 0, rows.flatten(), rows.shape)


def _by_elements(source: Tensor, dim: int, index: Tensor) -> Tensor:
    shape = (*source.shape[:dim], index.shape[dim], *source.shape[dim + 1 :])
    spread = checked(index, source.shape[dim], False).expand(shape)
    return GatherElements(three_dimensional(source, dim), three_dimensional(spread, dim)).run().view(shape)
