"""Finishes a gradient inside the kernel that reads the image, so that the image is read once and less is stored."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ...codegen.devices import compute_dtype
from ...graph.builder import Builder, evaluate
from ...graph.nodes import RESHAPES, arguments, base_of, calls, is_view, operand, producers, same, tensor_inputs, value
from ...graph.rewrite import Outcome, Replacement, required, rewrite
from ...graph.safety import can_move, has_one_dtype, is_float_cast, only_feed
from ...hooks.internals import storage
from ...hooks.partitioner import is_backward
from .. import ops, reference

aten = torch.ops.aten


@required  # `ThetaGradient` has no lowering
@rewrite(ops.ThetaGradient)
def fuse_theta_gradient(node: Node) -> Outcome:
    """ThetaGradient(SampleGridGradient(...))  ->  SampleThetaGradient(...), which never stores the grid's gradient.

    That must have no other reader, and theta the dtype of the samples. Otherwise plain ATen reduces it.
    """
    theta: ops.ThetaGradient[Node] = ops.ThetaGradient.read(node)
    gradient = _grid_gradient_behind(node)

    def build(builder: Builder) -> Node:
        builder.origin["original_aten"] = aten.affine_grid_generator_backward.default
        if gradient:
            return builder.trace(_theta_gradient, gradient, theta.align_corners)
        return builder.trace(reference.theta_gradient, theta)

    return Replacement(node, build)


def _grid_gradient_behind(theta: Node) -> ops.SampleGridGradient[Node] | None:
    """The one that theta's operand merely rearranges."""
    path, orders = [operand(theta)], []
    while (node := path[-1]).target in (aten.permute.default, aten.clone.default) or is_float_cast(node):
        orders += [list(arguments(node).dims)] if node.target is aten.permute.default else []
        path.append(operand(node))
    if node.target is not ops.SampleGridGradient.op or orders != [[0, *range(2, value(node).dim()), 1]]:
        return None
    gradient: ops.SampleGridGradient[Node] = ops.SampleGridGradient.read(node)
    keeps_dtype = has_one_dtype(gradient.weight, theta, *filter(is_float_cast, path))
    return gradient if keeps_dtype and only_feed(path, [theta]) and can_move([node], theta) else None


def _theta_gradient(gradient: ops.SampleGridGradient[Tensor], align_corners: bool) -> Tensor:
    weight, points = gradient.weight, gradient.weight.shape[2:]
    centres = [centre.expand(points) for centre in reference.pixel_centres(points, align_corners, weight)]
    return ops.SampleThetaGradient(*gradient.where, gradient.image, weight, centres).run().to(weight.dtype)


class _Factor(NamedTuple):
    """`source` under some views, each an op and its further arguments. The strides of `fake` say what they pick."""

    source: Node
    fake: Tensor
    views: tuple[tuple[Any, ...], ...] = ()

    def under(self, op: Any, *args: Any) -> "_Factor":
        return _Factor(self.source, evaluate(op, self.fake, *args), (*self.views, (op, *args)))

    def built(self, builder: Builder) -> Node:
        return functools.reduce(lambda node, view: builder.call(view[0], node, *view[1:]), self.views, self.source)

    def picks_the_same(self, other: "_Factor") -> bool:
        a, b = self.fake, other.fake
        steps = (same(size, 1) or same(p, q) for size, p, q in zip(a.shape, a.stride(), b.stride()))
        # A reshape may copy.
        has_one_source = base_of(self.source) is base_of(other.source) and storage(a) == storage(b)
        return has_one_source and same(a.storage_offset(), b.storage_offset()) and all(steps)


class _Factors(dict[Node, list[_Factor]]):
    """For a tensor of the backward, one or two tensors of its shape whose product it is."""

    def __missing__(self, node: Node) -> list[_Factor]:
        sources = tensor_inputs(node) if is_backward(node) else []
        widens = is_float_cast(node) and value(node).dtype == compute_dtype(value(operand(node)).dtype)
        self[node] = [_Factor(node, value(node))]
        if sources and (widens or node.target is aten.clone.default):
            self[node] = self[sources[0]]
        elif sources and is_view(node) and not node.kwargs:
            view = aten.reshape.default if node.target in RESHAPES else node.target
            self[node] = [factor.under(view, *node.args[1:]) for factor in self[sources[0]]]
        elif node.target is aten.mul.Tensor and [value(each).device for each in sources] == [value(node).device] * 2:
            operands = [self[each][0] if len(self[each]) == 1 else _Factor(each, value(each)) for each in sources]
            self[node] = [each.under(aten.expand.default, list(value(node).shape)) for each in operands]
        return self[node]


@rewrite(ops.SampleGridGradient, needs=[ops.SampleDot])
def share_weighted_sum_gradients(to_points: Node) -> Outcome:
    """SampleGridGradient(g * w), SampleDot(g)  ->  both = SampleGridGradientAndDot(g); both[:, :-1] * w, both[:, -1:]

    These are the gradients of a weighted sum's points and of its weights. `w` must be the same for every channel, and
    both must sample one image at the same points.
    """
    gradient: ops.SampleGridGradient[Node] = ops.SampleGridGradient.read(to_points)
    known, rank = _Factors(), len(gradient.points)
    factors = known[gradient.weight]
    for to_weights in calls(to_points.graph, ops.SampleDot) if len(factors) == 2 else ():
        dot: ops.SampleDot[Node] = ops.SampleDot.read(to_weights)
        if (gradient.image, gradient.grid, gradient.where[2:]) != (dot.image, dot.grid, dot.where[2:]):
            continue
        shared, *others = known[dot.weight]
        grad, weight = factors if factors[0].picks_the_same(shared) else factors[::-1]
        if is_backward(dot.weight) and not others and grad.picks_the_same(shared) and same(weight.fake.stride(1), 0):
            break
    else:
        return None

    def build(builder: Builder) -> list[Node]:
        wide = builder.cast(grad.built(builder), value(to_points).dtype)
        both = builder.primitive(ops.SampleGridGradientAndDot(*gradient.where, dot.image, wide), like=to_points)
        weighted = lambda both, weight: both[:, :rank] * weight[:, :1].to(both.dtype)
        last = builder.call(aten.slice.Tensor, both, 1, rank, rank + 1)
        return [builder.trace(weighted, both, weight.built(builder)), last]

    first, last = sorted([to_points, to_weights])
    are_independent = first not in producers([last], lambda node: node > first)
    return Replacement([to_points, to_weights], build) if are_independent else None
