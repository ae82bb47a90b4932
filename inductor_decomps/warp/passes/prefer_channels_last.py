"""Has a kernel write its samples channels last where its readers would rearrange them so. Either layout is right."""

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...graph.nodes import arguments, calls, is_pointwise, is_view, same, users, value
from .. import ops

aten = torch.ops.aten

_REDUCTIONS = (aten.sum.dim_IntList, aten.mean.dim, aten.amax.default, aten.amin.default)


def prefer_channels_last(graph: Graph) -> None:
    for node in calls(graph, ops.Sample):
        if not same(value(node).shape[1], 1) and _ends_innermost(node):
            node.args = ops.Sample.read(node).replace(channels_last=True).args


def _ends_innermost(sample: Node) -> bool:
    """Whether every chain of views and elementwise ops from `sample` ends with its channels adjacent."""
    dims, pending, ends = {sample: 1}, [sample], []
    while pending:
        node = pending.pop()
        for reader in users(node) - dims.keys():
            if (dim := _dim_in(reader, node, dims[node])) is None:
                ends.append(statically_known_true(value(node).stride(dims[node]) == 1))
            elif reader.target in (*_REDUCTIONS, aten.clone.default, aten.cat.default):
                ends.append(statically_known_true(value(reader).stride(dim) == 1))
            else:
                dims[reader] = dim
                pending.append(reader)
    return bool(ends) and all(ends)


def _dim_in(reader: Node, node: Node, dim: int) -> int | None:
    """Which dimension of `reader` is dimension `dim` of its operand `node`."""
    old = value(node)
    if is_pointwise(reader) or reader.target is aten.cat.default:
        return dim + value(reader).dim() - old.dim()
    if reader.target in _REDUCTIONS:
        reduced = {d % old.dim() for d in arguments(reader).dim or range(old.dim())}
        return None if dim in reduced else dim - (not arguments(reader).keepdim) * sum(d < dim for d in reduced)
    if not is_view(reader):
        return None
    axes = enumerate(zip(value(reader).shape, value(reader).stride()))
    return next((d for d, axis in axes if same(axis, (old.shape[dim], old.stride(dim)))), None)
