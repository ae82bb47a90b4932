"""Computes only the pixels of a resize that a slice keeps."""

import itertools

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ...graph.builder import Builder
from ...graph.nodes import (
    RESHAPES,
    arguments,
    is_pointwise,
    is_view,
    same,
    tensor_inputs,
    users,
    value,
    value_of,
    view_chain,
)
from ...graph.rewrite import Miss, Outcome, Replacement, rewrite
from ...graph.views import axis_before
from ...hooks.partitioner import is_backward
from ..ops import Resample


def _chain(node: Node, dim: int) -> list[Node]:
    """From a resize to `node`, by steps that keep the axis `dim`, which counts from the end. Empty if there is none."""
    if node.target is Resample.op:
        return [node] if -dim <= value(node).dim() - 2 else []
    if not (is_pointwise(node) or is_view(node)) or node.target is torch.ops.aten.expand.default:
        return []
    varying = [n for n in tensor_inputs(node) if value(n).dim() >= -dim and not same(value(n).shape[dim], 1)]
    if len(varying) != 1 or axis_before(node, value(node).dim() + dim, varying[0]) != value(varying[0]).dim() + dim:
        return []
    return (chain := _chain(varying[0], dim)) and [*chain, node]


@rewrite(torch.ops.aten.slice.Tensor, needs=[Resample])
def fold_crop(node: Node) -> Outcome:
    """Resample(x).relu()[..., a:b]  ->  Resample(x, crop_start=a, crop_size=b - a).relu()

    Between the two there may be pointwise ops and views. Nothing else may read those, and no other operand may vary
    along the sliced axis. No view of the slice may be returned, since a caller could ask where it lies in its memory.
    """
    call, shape = arguments(node), value(node).shape
    dim, start = call.dim % len(shape) - len(shape), value_of(call.start or 0)
    if not same(value_of(call.step), 1) or not (chain := _chain(call.input, dim)):
        return None
    returned = (each for each in node.graph.output_node().all_input_nodes if not is_backward(each))
    if any(len(users(each)) > 1 for each in chain) or any(node in view_chain(each) for each in returned):
        return Miss("a resize is computed whole, since more than its crop is read or a view of it is returned")
    # Slicing has itself asked these questions, unless the answers depend on data.
    from_end = guard_or_false(start < 0)
    if not ((from_end or guard_or_false(start >= 0)) and guard_or_false(shape[dim] > 0)):
        return None

    def build(builder: Builder) -> Node:
        resize: Resample[Node] = Resample.read(chain[0])
        starts, lengths = [*map(value_of, resize.crop_start)], list(resize.crop_size)
        starts[dim] += torch.sym_max(start + value_of(lengths[dim]), 0) if from_end else start
        lengths[dim] = shape[dim]
        result = builder.primitive(resize.replace(crop_start=starts, crop_size=lengths), like=chain[0])
        for before, step in itertools.pairwise(chain):
            if step.target in RESHAPES:
                size = list(value(step).shape)
                size[dim] = shape[dim]
                result = builder.reshape(result, size)
            else:
                result = builder.again(step, {before: result}, like=step)
        return result

    return Replacement(node, build)
