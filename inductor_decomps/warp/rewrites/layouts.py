"""Has a kernel write its samples in the order in which their readers want them."""

import torch
from torch.fx import Node

from ...graph.nodes import arguments, reduced_dims, same, users, value
from ...graph.rewrite import Outcome, Replacement, rewrite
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
