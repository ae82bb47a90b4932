"""Computes a validity mask, which is a warp of ones, from the coordinates alone and for one channel."""

import operator

import torch
from torch import Tensor
from torch.fx import Node

from ...graph.builder import Builder
from ...graph.nodes import arguments, base_of, is_pointwise, operand, same, tensor_inputs, value
from ...graph.rewrite import Outcome, Replacement, rewrite
from ...graph.safety import has_one_dtype
from ...graph.slices import Span, assigned, pieces, sliced
from ...graph.views import fill_value
from .. import ops

aten = torch.ops.aten


@rewrite(ops.Sample)
def sample_constant_image(node: Node) -> Outcome:
    """Sample(cat([x, ones], 1))  ->  cat([Sample(x), Coverage().expand(...)], 1)

    The image, or a part of its channels, must be one finite number everywhere.
    """
    sample: ops.Sample[Node] = ops.Sample.read(node)
    parts = [span.part for span in pieces(sample.image, 1) if not same(span.length, 0)]
    parts = parts if parts and has_one_dtype(sample.image, *parts) else [sample.image]
    if all(fill_value(part) is None for part in parts):
        return None

    def build(builder: Builder) -> Node:
        sampled = [builder.trace(_sampled, sample.replace(image=part), fill_value(part)) for part in parts]
        return builder.call(aten.cat.default, sampled, 1) if len(sampled) > 1 else sampled[0]

    return Replacement(node, build, "a constant image's samples are computed from the coordinates")


def _sampled(sample: ops.Sample[Tensor], fill: float | None) -> Tensor:
    if fill is None:
        return sample.run()
    batch, channels, *size = sample.image.shape
    if sample.padding == ops.ZEROS and sample.mode in (ops.BILINEAR, ops.NEAREST):
        mask = ops.Coverage(*sample.where, [batch, 1, *size], sample.image.dtype).run()
    else:
        mask = sample.replace(image=sample.image.new_ones(batch, 1, *size)).run()
    return (mask if fill == 1 else mask * fill).expand(batch, channels, *sample.points)


def _channel_pieces(node: Node) -> list[Span]:
    """The pieces of a `cat` of samples, after any assignments to whole ones."""
    if node.target is aten.slice_scatter.default and (span := assigned(node)) and has_one_dtype(node, span.part):
        found = _channel_pieces(span.whole)
        return [span if span.covers_the_same(each) else each for each in found] * any(map(span.covers_the_same, found))
    found = pieces(node, 1)
    return found if any(base_of(each.part).target in (ops.Sample.op, ops.Coverage.op) for each in found) else []


@rewrite(aten.slice.Tensor, operator.getitem, needs=[ops.Sample])
def read_piece_of_samples(node: Node) -> Outcome:
    """cat([samples, mask], 1)[:, :-1]  ->  samples"""
    span = sliced(node)
    part = span and next((each.part for each in _channel_pieces(span.whole) if span.covers_the_same(each)), None)
    return Replacement(node, part) if part else None


def _one_channel(node: Node) -> Node | None:
    """If `node` is a copy of a tensor that is broadcast along the channels, that tensor."""
    while node.target is aten.clone.default:
        node = operand(node)
    shape = value(node).shape
    is_it = node.target is aten.expand.default and same(value(operand(node)).shape, [*shape[:1], 1, *shape[2:]])
    return operand(node) if is_it else None


def _is_elementwise(node: Node) -> bool:
    if node.target is aten.index_put.default:  # as in `mask[mask < 1] = 0`
        first, *others = (call := arguments(node)).indices
        is_masked = first is not None and not others and value(first).dtype == torch.bool
        return is_masked and same(value(first).shape, value(node).shape) and value(call.values).dim() == 0
    return is_pointwise(node) and node.target is not aten.clone.default


@rewrite(where=_is_elementwise, needs=(ops.Sample, ops.Coverage))
def compute_one_channel(node: Node) -> Outcome:
    """mask.expand(...) >= 0.999  ->  (mask >= 0.999).expand(...)"""
    wide = [each for each in tensor_inputs(node) if value(each).dim()]
    narrow = {each: one for each in wide if same(value(each).shape, value(node).shape) and (one := _one_channel(each))}
    if not wide or len(narrow) < len(wide):
        return None
    return Replacement(node, lambda builder: builder.expand(builder.again(node, narrow), value(node).shape))
