"""Gathers and scatters only the edges and the features that a slice keeps. The whole index is still checked."""

import functools

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ...graph.builder import Builder
from ...graph.nodes import arguments, value
from ...graph.parts import computing_only_parts, cut
from ...graph.rewrite import Outcome, Replacement, rewrite
from ...graph.slices import Span, assigned
from ...graph.views import fill_value
from ...hooks.partitioner import is_backward
from ..ops import Gather, Scatter


def _cut_index(builder: Builder, index: Node, dim: int, axis: int, span: Span) -> Node:
    """`index` names rows along `dim`. It is 1-D, or else it has every axis."""
    if value(index).dim() > 1:
        return cut(builder, index, axis, span)
    return cut(builder, index, 0, span) if axis == dim else index


def _gathering_less(builder: Builder, gather: Gather[Node], axis: int, span: Span) -> Gather[Node]:
    source = gather.source if axis == gather.dim else cut(builder, gather.source, axis, span)
    return Gather(source, gather.dim, _cut_index(builder, gather.index, gather.dim, axis, span))


of_gathers = computing_only_parts(Gather, lambda *_: True, _gathering_less)


@rewrite(Scatter)
def skip_zero_edges(node: Node) -> Outcome:
    """Scatter(base, i, slice_scatter(zeros, v, a:b))  ->  Scatter(base, i[a:b], v), the gradient of `x[i][a:b]`.

    It must be a sum into a constant base, and in the backward, where the forward has already checked all of `i`.
    """
    scatter: Scatter[Node] = Scatter.read(node)
    span = assigned(scatter.values)
    if (
        not span
        or not is_backward(node)
        or span.dim != scatter.dim
        or value(span.part).dim() != value(span.whole).dim()
    ):
        return None
    is_plain = scatter.reduce == "sum" and scatter.include_self and fill_value(scatter.base) is not None
    if not is_plain or fill_value(arguments(scatter.values).input) != 0 or not guard_or_false(span.length > 0):
        return None
    return Replacement(node, functools.partial(_of_some_edges, scatter, span))


def _of_some_edges(scatter: Scatter[Node], span: Span, builder: Builder) -> Node:
    index = _cut_index(builder, scatter.index, scatter.dim, scatter.dim, span)
    return builder.primitive(scatter.replace(index=index, values=span.part))
