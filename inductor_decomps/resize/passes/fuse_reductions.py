"""Computes a resize inside the reductions that it feeds, such as a loss or an argmax, and again inside their gradient.

What must hold: every tensor of its size that follows from it, in the backward too, is read only by pointwise ops, by
views that keep or merge dimensions, by reductions over the channels, by sums over all pixels, or by the transposed
resize. The graph writes to nothing that they read.
"""

import math
import operator

import torch
from torch.fx import Graph, Node

from ...graph import safety
from ...graph.builder import Builder
from ...graph.nodes import CAST, calls, example, reached, same, users, value
from .. import programs
from ..ops import ReduceResampled, Resample
from . import frames
from .consumers import MEANS, Consumers, Reduction, Writer
from .frames import Frame

aten = torch.ops.aten

# Each kernel resizes again, so beyond this many it is cheaper to store the result once.
MOST_KERNELS = 4
# Shorter lines do not fill a vector.
SHORTEST_LINE = 8


def _kernels(found: Consumers) -> list[list[Node]]:
    """The reductions that can share a kernel, last first. A gradient has its own, whose tasks overlap."""
    groups: dict[tuple[bool, int, int], list[Node]] = {}
    for position, (node, reduction) in enumerate(found.reductions.items()):
        groups.setdefault((*found.rounds[node], position * (reduction.op == programs.GRADIENT) or -1), []).append(node)
    return [groups[key] for key in sorted(groups, reverse=True)]


def _pays(found: Consumers) -> bool:
    if all(each.op == programs.ARGMAX and each.input is found.root for each in found.reductions.values()):
        return True
    enlarges = example(value(found.root).numel()) >= example(value(found.resize.image).numel())
    return enlarges and example(found.sizes[-1]) >= SHORTEST_LINE and len(_kernels(found)) <= MOST_KERNELS


def _write(found: Consumers, group: list[Node]) -> tuple[Writer, dict[Node, int]]:
    writer = Writer(found, found.rounds[group[0]])
    reductions = {node: found.reductions[node] for node in group}
    steps = {node: writer.write_reduction(node, each, found.frames[each.input]) for node, each in reductions.items()}
    return writer, steps


def _is_safe(found: Consumers) -> bool:
    read = {found.resize.image}
    for group in _kernels(found):
        writer, _ = _write(found, group)
        read |= {node for node, _ in writer.operands}
        between = {node for node in reached(group, lambda node: node.users) if node < max(group)}
        if any(node.is_impure() for node in between):  # they will move
            return False
    sizes = [user for node in found.frames for user in node.users if user.target is aten.sym_size.int]
    return not any(map(safety.is_overwritten, read)) and all(Builder(found.root).has_size(value(n)) for n in sizes)


def _as_image(builder: Builder, node: Node, frame: Frame, sizes: list[int]) -> Node:
    """A view of `node` that broadcasts to the resized image."""
    order = frames.dims(frame)
    if not value(node).dim():
        return node
    if order != sorted(order):
        split = builder.call(aten.view.default, node, [builder.size(sizes[dim]) for dim in order])
        node = builder.call(aten.permute.default, split, sorted(range(len(order)), key=order.__getitem__))
    shape = [size if dim in order else 1 for dim, size in enumerate(sizes)]
    return (
        node if same(value(node).shape, shape) else builder.call(aten.view.default, node, [*map(builder.size, shape)])
    )


def _like(builder: Builder, result: Node, order: list[int], wanted: Node) -> Node:
    """`result`, with its dimensions in `order` and then those of size 1, in the shape and dtype of `wanted`."""
    order = order + [dim for dim in range(value(result).dim()) if dim not in order]
    if (sized := [dim for dim in order if not same(value(result).shape[dim], 1)]) != sorted(sized):
        result = builder.call(aten.permute.default, result, order)
    if value(result).dtype != value(wanted).dtype:
        result = builder.call(CAST, result, value(wanted).dtype)
    return builder.reshape(result, value(wanted).shape)


def _finish_total(
    builder: Builder, totals: Node, node: Node, reduction: Reduction, frame: Frame, sizes: list[int]
) -> Node:
    if not value(node).is_floating_point():
        totals = builder.call(CAST, totals, value(node).dtype)
    if rest := [dim for dim in reduction.dims if dim < 2]:
        totals = builder.call(aten.sum.dim_IntList, totals, rest, True)
    if node.target in MEANS:
        totals = builder.call(aten.div.Tensor, totals, builder.size(math.prod(sizes[dim] for dim in reduction.dims)))
    return _like(builder, totals, [dim for dim in frames.dims(frame) if dim not in reduction.dims], node)


def _fuse(found: Consumers, group: list[Node]) -> None:
    writer, steps = _write(found, group)
    last = max(group)
    inside = {node for node, _ in writer.written} - {node for node, _ in writer.operands} | set(group)
    inside |= {pair for node in group if node.target is operator.getitem for pair in node.all_input_nodes}
    small = (node for node in sorted(inside) if node in found.frames and not found.is_large(node) and node not in steps)
    steps |= {node: writer.written[node, found.frames[node]] for node in small if node.target is not aten.max.dim}
    results = {node: number for node, number in steps.items() if not users(node) <= inside}
    early = sorted(node for node in reached(results, lambda node: node.users) if node < last)

    builder, origin = Builder(last), last if writer.round[0] else found.root
    operands = [_as_image(builder, node, frame, found.sizes) for node, frame in writer.operands]
    numbers = sorted(set(results.values()))
    program = programs.encode(writer.steps)
    record = ReduceResampled(
        **vars(found.resize), program=program, operands=operands, numbers=writer.numbers, results=numbers
    )
    fused = builder.primitive(record, like=origin)
    items = {number: builder.call(operator.getitem, fused, at, like=origin) for at, number in enumerate(numbers)}
    for node in early:  # an operand may have been computed after them
        last.prepend(node)
    for node, number in results.items():
        reduction, builder = found.reductions.get(node), Builder(node)
        if reduction and reduction.op == programs.TOTAL:
            result = _finish_total(builder, items[number], node, reduction, found.frames[reduction.input], found.sizes)
        else:
            result = _like(builder, items[number], frames.dims(found.frames.get(node, ())), node)
        builder.replace(result)
    fused.graph.eliminate_dead_code()


def fuse_reductions(graph: Graph) -> None:
    for root in calls(graph, Resample):
        is_erased = not root.users  # by an earlier rewrite
        if is_erased or Resample.read(root).transposed or not value(root).is_floating_point():
            continue
        found = Consumers(root)
        if not (found.is_closed and found.reductions and _pays(found) and _is_safe(found)):
            continue
        for size in [user for node in found.frames for user in node.users if user.target is aten.sym_size.int]:
            Builder(size).replace(Builder(root).size(value(size)))
        for group in _kernels(found):
            if live := [node for node in group if node.users]:
                _fuse(found, live)
