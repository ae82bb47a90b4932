"""Computes only the images, the channels and the pooled windows that a slice keeps, or that a reduction leaves."""

from typing import Any

from torch.fx import Node

from ...codegen.declining import AtenExtremes, unpacked
from ...codegen.padding import Pad
from ...graph.builder import Builder
from ...graph.cost import estimate, static_size
from ...graph.nodes import value, value_of
from ...graph.parts import computing_only_parts, cut
from ...graph.planes import reducing_first
from ...graph.slices import Span
from ..claims import LONGEST_STRIDE
from ..images import pooled_rank
from ..ops import AdaptiveMaxPool, MaxPool, Unfold


def _is_of_whole_planes(pool: object, axis: int, span: Span) -> bool:
    return axis < 2


def _with_fewer_planes(builder: Builder, pool: Any, axis: int, span: Span) -> Any:
    return pool.replace(image=cut(builder, pool.image, axis, span))


def _can_narrow(pool: MaxPool[Node], axis: int, span: Span) -> bool:
    if axis < 2:
        return True
    step = static_size(span.step)
    return step is not None and step * pool.stride[axis - 2] <= LONGEST_STRIDE and static_size(span.start) is not None


def _narrowed(builder: Builder, pool: MaxPool[Node], axis: int, span: Span) -> MaxPool[Node]:
    """Its positions would change, and are not read."""
    if axis < 2:
        return _with_fewer_planes(builder, pool, axis, span)
    own, first = pool.axes[axis - 2], estimate(span.start)
    start, stride = first * own.stride - own.padding, list(pool.stride)
    stride[axis - 2] *= estimate(span.step)
    reach = start + (span.length - 1) * stride[axis - 2] + own.span
    image = cut(builder, pool.image, axis, span._replace(start=max(start, 0), length=reach - max(start, 0), step=1))
    size, windows, padding = [*map(value_of, pool.size)], list(pool.windows), list(pool.padding)
    size[axis - 2], windows[axis - 2], padding[axis - 2] = value(image).shape[axis], span.length, max(-start, 0)
    return pool.replace(image=image, size=size, windows=windows, stride=stride, padding=padding)


def _is_of_declined_planes(call: AtenExtremes[Node], axis: int, span: Span) -> bool:
    return axis < len(call.shape) - pooled_rank(unpacked(call)[0])


def _declined_with_fewer_planes(builder: Builder, call: AtenExtremes[Node], axis: int, span: Span) -> Any:
    shape = [*call.shape[:axis], span.length, *call.shape[axis + 1 :]]
    return call.replace(tensors=[cut(builder, call.tensors[0], axis, span)], shape=shape)


of_declined_pools = computing_only_parts(AtenExtremes, _is_of_declined_planes, _declined_with_fewer_planes, axes=2)
of_pools = computing_only_parts(MaxPool, _can_narrow, _narrowed)
of_adaptive_pools = computing_only_parts(AdaptiveMaxPool, _is_of_whole_planes, _with_fewer_planes)
of_paddings = computing_only_parts(Pad, _is_of_whole_planes, _with_fewer_planes, axes=2)
of_unfolds = computing_only_parts(Unfold, _is_of_whole_planes, _with_fewer_planes, axes=2)
reduce_before_padding = reducing_first(Pad, lambda pad: True)
