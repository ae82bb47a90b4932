"""Has a primitive compute only the parts of its result that slices keep.

Stock computes most ops inside their readers, so a slice of one costs only the slice. A primitive is computed whole
unless the slice moves before it, and a slice after it hides it from the rewrites that fuse it with its readers.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..codegen.primitives import Primitive
from ..hooks.partitioner import is_backward
from .builder import Builder
from .cost import at_most, estimate, has_a_costly_step
from .nodes import (
    REDUCTIONS,
    arguments,
    is_pointwise,
    is_tensor,
    old_and_new_calls,
    only_result,
    operand,
    reduced_dims,
    same,
    tensor_inputs,
    users,
    value,
    value_of,
    view_chain,
)
from .rewrite import Miss, Outcome, Replacement, Rewrite
from .slices import SPLITS, Span, sliced
from .views import REGROUPING, axis_after, axis_before

aten = torch.ops.aten

# Each part gets a kernel of its own, which takes time to compile.
MOST_PARTS = 16

# Given a call, an axis of its result and some positions on it, the call that computes only those.
Narrow = Callable[[Builder, Any, int, Span], Primitive[Node]]


def _axes_of_operands(node: Node, dim: int) -> dict[Node, int]:
    """Where `dim` is in each, if the same call on parts of them gives that part of `node`."""
    if is_pointwise(node):
        return {each: dim + value(each).dim() - value(node).dim() for each in tensor_inputs(node)}
    names_no_size = node.target in (aten.unsqueeze.default, aten.permute.default)
    return {operand(node): own} if names_no_size and (own := axis_before(node, dim)) is not None else {}


def cut(builder: Builder, node: Node, dim: int, span: Span) -> Node:
    """`node` at the span's positions along `dim`, unless it is broadcast there."""
    if dim < 0 or same(value(node).shape[dim], 1):
        return node
    if len(users(node)) == 1 and has_a_costly_step(node) and (operands := _axes_of_operands(node, dim)):
        # Inductor stores all of a costly result that is read more than once, whatever part its readers take.
        return builder.again(node, {each: cut(builder, each, own, span) for each, own in operands.items()}, like=node)
    end = span.start + (span.length - 1) * span.step + 1
    return builder.call(aten.slice.Tensor, node, dim, span.start, end, span.step)


def _span_of(node: Node) -> Span | None:
    """Like `sliced`, but it may ask about a dynamic start. Slicing has itself asked, unless that depends on data."""
    if (span := sliced(node)) or node.target is not aten.slice.Tensor:
        return span
    call = arguments(node)
    dim, start = call.dim % value(node).dim(), value_of(call.start)
    if guard_or_false(start < 0):
        start = torch.sym_max(start + value(call.input).shape[dim], 0)
    elif not guard_or_false(start >= 0):
        return None
    return Span(call.input, dim, start, value(node).shape[dim], value_of(call.step), node)


def _axis_after(node: Node, axis: int, source: Node) -> int | None:
    if node.target not in REDUCTIONS:
        return None if node.target is aten.cat.default else axis_after(node, axis, source)
    dims = reduced_dims(node)
    if axis in dims:
        return None
    return axis if value(node).dim() == value(source).dim() else axis - sum(dim < axis for dim in dims)


@dataclass
class Readers:
    """What follows from a tensor, by steps that treat each position on one of its axes alone."""

    axes: dict[Node, int]  # where that axis is in each step's result
    parts: list[Span] = field(default_factory=list)  # the slices along it, at which the steps end
    is_read_whole: bool = False

    @classmethod
    def of(cls, root: Node, axis: int) -> "Readers":
        found, pending = cls({root: axis}), users(root)
        while pending:
            pending.remove(node := min(pending))
            pending |= found._visit(node)
        return found

    def _visit(self, node: Node) -> set[Node]:
        """Returns the nodes to visit next."""
        if node.target in SPLITS:
            return users(node)
        span = _span_of(node) if node.op == "call_function" and is_tensor(node) else None
        if span and span.dim == self.axes.get(span.whole):
            self.parts.append(span)
            return set()
        after = {_axis_after(node, self.axes[each], each) for each in node.all_input_nodes if each in self.axes}
        if len(after) != 1 or (axis := after.pop()) is None:
            self.is_read_whole = True
            return set()
        self.axes[node] = axis
        return users(node)

    def rebuilt(self, builder: Builder, part: Span, root: Node, narrowed: Node) -> Node:
        """`part`, computed from `narrowed`, which holds only its positions of `root`."""

        @functools.cache
        def step(node: Node) -> Node:
            if node is root:
                return narrowed
            axis, shape = self.axes[node], list(value(node).shape)
            shape[axis] = part.length
            if node.target in REGROUPING:
                return builder.reshape(step(arguments(node).input), shape)
            if node.target is aten.expand.default:
                return builder.expand(step(arguments(node).input), shape)
            operands = {}
            for each in filter(is_tensor, node.all_input_nodes):
                dim = axis + value(each).dim() - len(shape)
                operands[each] = step(each) if each in self.axes else cut(builder, each, dim, part)
            return builder.again(node, operands, like=node)

        result = step(part.whole)
        return builder.call(aten.squeeze.dim, result, part.dim) if part.part.target is aten.select.int else result


def _obstacle(readers: Readers, graph: Graph, size: Any) -> str | None:
    returned = (each for each in graph.output_node().all_input_nodes if not is_backward(each))
    if {part.part for part in readers.parts}.intersection(view for each in returned for view in view_chain(each)):
        return "a view of it is returned, and a caller could ask where that lies in its memory"
    if len(readers.parts) > MOST_PARTS:
        return f"it is read in more than {MOST_PARTS} slices"
    if len(readers.parts) > 1 and not at_most(sum(part.length for part in readers.parts), size):
        return "its slices may overlap"
    return None if all(guard_or_false(part.length > 0) for part in readers.parts) else "a slice of it may be empty"


def computing_only_parts(
    kind: type[Primitive[Any]],
    can_narrow: Callable[[Any, int, Span], bool],
    narrow: Narrow,
    fuses: bool = False,
    axes: int | None = None,
) -> Rewrite:
    """kind(x).relu()[a:b]  ->  kind(x[a:b]).relu()

    Between the two there may be pointwise ops, views, and reductions over other axes. Nothing but slices along that
    axis may read those, and the slices together are no longer than the axis. They must skip half of it, rounded down,
    unless `kind` `fuses` with its readers, and there is one slice or one for each image.
    If `axes` is given, only that many leading axes are looked at.
    """

    def build(call: Node, root: Node, readers: Readers, part: Span, builder: Builder) -> Node:
        narrowed = builder.primitive(narrow(builder, kind.read(call), readers.axes[root], part), like=call)
        narrowed = narrowed if root is call else builder.call(operator.getitem, narrowed, 0, like=root)
        return readers.rebuilt(builder, part, root, narrowed)

    def along(call: Node, root: Node, axis: int) -> Iterator[Outcome]:
        readers, size = Readers.of(root, axis), value(root).shape[axis]
        if not readers.parts or readers.is_read_whole or same(size, 1):
            return
        skips_half = 2 * estimate(sum(part.length for part in readers.parts)) <= estimate(size) + 1
        if not (skips_half or (fuses and (axis == 0 or len(readers.parts) == 1))):
            return
        reason = _obstacle(readers, call.graph, size)
        if not reason and not all(can_narrow(kind.read(call), axis, part) for part in readers.parts):
            reason = "its kernel cannot start or step as the slice does"
        if reason:
            yield Miss(f"it is computed whole before it is sliced, since {reason}", call)
            return
        for part in readers.parts:
            yield Replacement(part.part, functools.partial(build, call, root, readers, part))

    def outcomes(graph: Graph) -> Iterator[Outcome]:
        for call in old_and_new_calls(graph, kind):
            root = only_result(call) if call.users else None
            for axis in range(axes or value(root).dim()) if root else ():
                if root and root.users:  # or an earlier axis has replaced it
                    yield from along(call, root, axis)

    return Rewrite("fold_crop", outcomes, [kind])
