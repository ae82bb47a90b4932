"""Takes the gradients of a weighted sum's points and of its weights from one pass over the taps.

The weights' gradient is `SampleDot` of the sum's gradient g, and the points' is `SampleSlopes` of g times the weights.
A weight that is the same for every channel can leave the sum over channels, and the two then share their dot products.

Both must sample one image at the same points, and read the same elements of g with no write between them.
"""

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ...codegen.devices import compute_dtype
from ...graph.builder import Builder
from ...graph.nodes import CAST, RESHAPES, calls, is_backward, is_view, reached, same, tensor_inputs, value, view_chain
from ...graph.safety import can_move, is_float_cast
from ...hooks.internals import storage
from .. import ops

aten = torch.ops.aten


def share_dots(graph: Graph) -> None:
    dots = [node for node in calls(graph, ops.SampleDot) if is_backward(ops.SampleDot.read(node).weight)]
    if not dots:
        return
    factors = _Factors()
    for node in calls(graph, ops.SampleSlopes):
        for dot in dots:
            if _share(node, dot, factors):
                dots.remove(dot)
                break
    graph.eliminate_dead_code()


class _Factors(dict[Node, list[Node]]):
    """For a tensor of the backward, views of its shape whose product it is. Their strides say what they pick."""

    def __missing__(self, node: Node) -> list[Node]:
        self[node] = self._of(node) if node.op == "call_function" and is_backward(node) else [node]
        return self[node]

    def _of(self, node: Node) -> list[Node]:
        builder, sources = Builder(node), tensor_inputs(node)
        widens = is_float_cast(node) and value(node).dtype == compute_dtype(value(sources[0]).dtype)
        if widens or node.target is aten.clone.default:
            return self[sources[0]]
        if is_view(node):
            view = aten.reshape.default if node.target in RESHAPES else node.target
            return [builder.call(view, factor, *node.args[1:], **node.kwargs) for factor in self[sources[0]]]
        if node.target is aten.mul.Tensor and [value(each).device for each in sources] == [value(node).device] * 2:
            operands = [self[each] if len(self[each]) == 1 else [each] for each in sources]
            return [builder.expand(operand, value(node).shape) for (operand,) in operands]
        return [node]


def _picks_the_same(a: Node, b: Node) -> bool:
    x, y = value(a), value(b)
    steps = (same(size, 1) or same(p, q) for size, p, q in zip(x.shape, x.stride(), y.stride()))
    has_one_source = view_chain(a)[-1] is view_chain(b)[-1] and storage(x) == storage(y)  # a reshape may copy
    return has_one_source and same(x.storage_offset(), y.storage_offset()) and all(steps)


def _share(to_points: Node, to_weights: Node, factors: _Factors) -> bool:
    slopes: ops.SampleSlopes[Node] = ops.SampleSlopes.read(to_points)
    dot: ops.SampleDot[Node] = ops.SampleDot.read(to_weights)
    if (slopes.image, slopes.grid, slopes.where[2:]) != (dot.image, dot.grid, dot.where[2:]):
        return False
    if len(factors[slopes.weight]) != 2 or len(factors[dot.weight]) != 1:
        return False
    (shared,), (grad, weight) = factors[dot.weight], factors[slopes.weight]
    if not _picks_the_same(grad, shared):
        grad, weight = weight, grad
    first, last = sorted([to_points, to_weights])
    if not (_picks_the_same(grad, shared) and same(value(weight).stride(1), 0)):
        return False
    readers = reached([to_points, to_weights], lambda node: filter(is_backward, tensor_inputs(node)))
    if not can_move(readers, last):
        return False

    rank, builder = len(slopes.points), Builder(first)
    grad = builder.call(CAST, grad if first is to_points else shared, value(first).dtype)
    both = builder.primitive(ops.SampleSlopesAndDot(*ops.Warp.read(first).where, dot.image, grad), like=to_points)

    def weighted_slopes(both: Tensor, weight: Tensor) -> Tensor:
        return both[:, :rank] * weight[:, :1].to(both.dtype)

    builder = Builder(to_points)
    builder.replace(builder.trace(weighted_slopes, both, weight))
    builder = Builder(to_weights)
    builder.replace(builder.call(aten.slice.Tensor, both, 1, rank, rank + 1))
    return True
