"""Has a kernel write its samples where, and in the order that, their readers want them."""

import math

import torch
from torch.fx import Node

from ...graph.nodes import RESHAPES, arguments, operand, reduced_dims, same, users, value
from ...graph.rewrite import Outcome, Replacement, rewrite
from ...graph.safety import has_one_dtype, only_feed
from ...graph.slices import pieces
from ...graph.views import axis_after
from .. import ops

aten = torch.ops.aten

_REDUCTIONS = (aten.sum.dim_IntList, aten.mean.dim, aten.amax.default, aten.amin.default)


@rewrite(ops.Sample)
def prefer_channels_last(node: Node) -> Outcome:
    """Sample(x).movedim(1, -1).contiguous()  ->  Sample(x, channels_last=True).movedim(1, -1). Either is right."""
    wants_it = not same(value(node).shape[1], 1) and _ends_innermost(node)
    return Replacement(node, ops.Sample.read(node).replace(channels_last=True)) if wants_it else None


def _ends_innermost(sample: Node) -> bool:
    """Whether every chain of views and elementwise ops from `sample` ends with its channels adjacent."""
    dims, pending, ends = {sample: 1}, [sample], []
    while pending:
        node = pending.pop()
        for reader in users(node) - dims.keys():
            if (dim := _dim_in(reader, node, dims[node])) is None:
                ends.append(same(value(node).stride(dims[node]), 1))
            elif reader.target in (*_REDUCTIONS, aten.clone.default, aten.cat.default):
                ends.append(same(value(reader).stride(dim), 1))
            else:
                dims[reader] = dim
                pending.append(reader)
    return bool(ends) and all(ends)


def _dim_in(reader: Node, node: Node, dim: int) -> int | None:
    """Which dimension of `reader` is dimension `dim` of its operand `node`."""
    if reader.target not in _REDUCTIONS:
        return dim if reader.target is aten.cat.default else axis_after(reader, dim, node)
    dropped = 0 if arguments(reader).keepdim else sum(each < dim for each in reduced_dims(reader))
    return None if dim in reduced_dims(reader) else dim - dropped


@rewrite(aten.cat.default, needs=[ops.Sample])
def join_before_reshaping(cat: Node) -> Outcome:
    """cat([Sample(x).view(s), Sample(y).view(s)], -1)  ->  cat([Sample(x), Sample(y)], 1).view(...)

    A correlation pyramid does this. Each view must only regroup the batch, and flatten the rest of samples that have
    the same points.
    """
    views = [span.part for span in pieces(cat)]
    if not views or not all(view.target in RESHAPES and operand(view).target is ops.Sample.op for view in views):
        return None
    samples, items = [*map(operand, views)], math.prod(value(cat).shape[: pieces(cat)[0].dim])
    shape = [items, *value(samples[0]).shape[2:]]
    fits = lambda n: same([value(n).shape[0], *value(n).shape[2:]], shape) and not ops.Sample.read(n).channels_last
    if not (all(map(fits, samples)) and has_one_dtype(cat, *samples) and only_feed([*samples, *views], [cat])):
        return None
    return Replacement(cat, lambda b: b.call(aten.reshape.default, b.call(cat.target, samples, 1), value(cat).shape))
