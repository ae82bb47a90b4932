"""Computes a resize inside the reductions that it feeds, such as a loss or an argmax, and again inside their gradient.

What must hold: every tensor of its size that follows from it, in the backward too, is read only by pointwise ops, by
views that keep or merge dimensions, by reductions over the channels, by sums over all pixels, or by the transposed
resize. The graph writes to nothing that they read. Several resizes to one size share a kernel if none has a gradient.
"""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from ...graph.builder import Builder, inverse
from ...graph.cost import estimate, repays
from ...graph.layouts import pixel_width
from ...graph.nodes import REDUCTIONS, calls, consumers, is_cheap, is_view, reached, same, users, value, value_of
from ...graph.rewrite import Miss, Outcome, Replacement, graph_rewrite
from ...graph.safety import is_overwritten
from .. import programs
from ..ops import ReduceResampled, Resample
from ..readers import MOST_ENLARGED, is_gathered
from ..resampling import WIDE_PIXEL
from . import axis_maps
from .axis_maps import AxisMap
from .consumers import MEANS, Consumers, Reduction, Writer

aten = torch.ops.aten

# Each kernel resizes again, so beyond this many it is cheaper to store the result once.
MOST_KERNELS = 4
# Each image of a kernel has its own filtered lines in the cache, and its own code.
MOST_IMAGES = 16
# Shorter lines do not fill a vector.
SHORTEST_LINE = 8
# The kernel takes a short piece of each channel's line at a time. With this many, a nearest resize that enlarges
# little is cheaper to store.
MANY_CHANNELS = 128


def _kernels(found: Consumers) -> list[list[Node]]:
    """The reductions that can share a kernel, last first. A gradient has its own, whose tasks overlap."""
    groups: dict[tuple[bool, int, int], list[Node]] = {}
    for position, (node, reduction) in enumerate(found.reductions.items()):
        groups.setdefault((*found.rounds[node], position * (reduction.op == programs.GRADIENT) or -1), []).append(node)
    return [groups[key] for key in sorted(groups, reverse=True)]


def _enlarges(resize: Node) -> bool:
    return estimate(value(resize).numel()) >= estimate(value(Resample.read(resize).image).numel())


def _are_totals(found: Consumers) -> bool:
    return all(each.op == programs.TOTAL for each in found.reductions.values())


def _pays(found: Consumers) -> bool:
    if all(each.op == programs.ARGMAX and each.input is found.root for each in found.reductions.values()):
        return True
    image, result = value(found.resize.image), value(found.root)
    # The kernel would transpose wide pixels, where a sum over all of them takes any order.
    has_wide_pixels = pixel_width(image) >= WIDE_PIXEL
    if has_wide_pixels and _are_totals(found) and estimate(result.numel()) <= MOST_ENLARGED * estimate(image.numel()):
        return False
    if found.resize.picks and estimate(image.shape[1]) >= MANY_CHANNELS and not repays(image.numel(), result.numel()):
        return False
    return _enlarges(found.root) and estimate(found.sizes[-1]) >= SHORTEST_LINE and len(_kernels(found)) <= MOST_KERNELS


def _write(found: Consumers, group: list[Node]) -> tuple[Writer, dict[Node, int]]:
    writer = Writer(found, found.rounds[group[0]])
    reductions = {node: found.reductions[node] for node in group}
    steps = {node: writer.write_reduction(node, each, found.maps[each.input]) for node, each in reductions.items()}
    return writer, steps


def _reads_what_is_overwritten(found: Consumers) -> bool:
    operands = (node for group in _kernels(found) for node, _ in _write(found, group)[0].operands)
    return any(map(is_overwritten, [found.resize.image, *operands]))


def _why_stored(found: Consumers) -> str | None:
    """None if the resize can go into its reductions, or has none."""
    if found.obstacle and found.obstacle.op != "output":
        behind = consumers([found.obstacle], is_cheap) if is_view(found.obstacle) else ()
        is_reduced = found.reductions or any(user.target in REDUCTIONS for node in behind for user in node.users)
        return f"{found.obstacle.target} comes between them" if is_reduced else None
    if not (found.is_closed and found.reductions):
        return None
    if not _pays(found):
        return "it enlarges too little, has short lines, or would be computed too many times"
    return "the graph overwrites an operand" if _reads_what_is_overwritten(found) else None


def _is_alike(resize: Node, other: Node) -> bool:
    """Whether both give the same part of an image of the same size and dtype."""
    calls: list[Resample[Node]] = [Resample.read(resize), Resample.read(other)]
    first, second = ([*map(value_of, (*call.size, *call.crop_start, *call.crop_step, *call.excess))] for call in calls)
    are_alike = value(resize).dtype == value(other).dtype and same(value(resize).shape, value(other).shape)
    return are_alike and same(first, second) and not calls[1].transposed


def _with_other_resizes(found: Consumers) -> Consumers:
    """Also takes in the resizes that meet this one pixel by pixel, as in a mean over scales, if all then fuse."""
    resizes, large = [found.root], set(filter(found.is_large, found.maps))
    for other in calls(found.root.graph, Resample):
        if _is_alike(found.root, other) and _enlarges(other) and not large.isdisjoint(Consumers(other).maps):
            is_apart = other not in reached(resizes, users) and reached([other], users).isdisjoint(resizes)
            resizes += [other] if is_apart else []
    if len(resizes) == 1:
        return found
    joined = Consumers(found.root, resizes[1:MOST_IMAGES])
    return joined if joined.is_closed and not _why_stored(joined) else found


@graph_rewrite(Resample)
def fuse_reductions(graph: Graph) -> Iterator[Outcome]:
    """Resample(x).log_softmax(1).gather(1, y).sum()  ->  ReduceResampled(x, program of those steps, y)"""
    for root in calls(graph, Resample):
        if not root.users or Resample.read(root).transposed or not value(root).is_floating_point():
            continue
        found = Consumers(root)
        if ((reason := _why_stored(found)) or _are_totals(found)) and is_gathered(root):  # it is not stored either way
            continue
        if reason:
            yield Miss(f"a resize is stored before it is reduced, since {reason}", root)
        elif found.is_closed:
            found = _with_other_resizes(found)
            for group in _kernels(found):
                if live := [node for node in group if node.users]:
                    yield _fused(found, live)


def _fused(found: Consumers, group: list[Node]) -> Replacement:
    writer, steps = _write(found, group)
    inside = {node for node, _ in writer.written} - {node for node, _ in writer.operands} | set(group)
    inside |= {pair for node in group if node.target is operator.getitem for pair in node.all_input_nodes}
    small = (node for node in sorted(inside) if node in found.maps and not found.is_large(node) and node not in steps)
    steps |= {node: writer.written[node, found.maps[node]] for node in small if node.target is not aten.max.dim}
    results = {node: number for node, number in steps.items() if not users(node) <= inside}
    return Replacement(list(results), functools.partial(_build, found, writer, results, max(group)), at=max(group))


def _build(found: Consumers, writer: Writer, results: dict[Node, int], last: Node, builder: Builder) -> list[Node]:
    operands = [node if axes is None else _as_image(builder, node, axes, found.sizes) for node, axes in writer.operands]
    numbers, origin = sorted(set(results.values())), last if writer.round[0] else found.root
    given: Any = {"program": programs.encode(writer.steps), "operands": operands, "numbers": writer.numbers}
    fused = builder.primitive(ReduceResampled(**vars(found.resize), **given, results=numbers), like=origin)
    items = {number: builder.call(operator.getitem, fused, at, like=origin) for at, number in enumerate(numbers)}

    def finished(node: Node, item: Node) -> Node:
        builder.origin = dict(node.meta)
        if (reduction := found.reductions.get(node)) and reduction.op == programs.TOTAL:
            return _finish_total(builder, item, node, reduction, found.maps[reduction.input], found.sizes)
        return _like(builder, item, axis_maps.dims(found.maps.get(node, ())), node)

    return [finished(node, items[number]) for node, number in results.items()]


def _as_image(builder: Builder, node: Node, axes: AxisMap, sizes: list[int]) -> Node:
    """A view of `node` that broadcasts to the resized image."""
    order, shape = (
        axis_maps.dims(axes),
        [size if (dim in axis_maps.dims(axes)) else 1 for dim, size in enumerate(sizes)],
    )
    if order != sorted(order):
        node = builder.permute(builder.call(aten.view.default, node, [sizes[dim] for dim in order]), inverse(order))
    return (
        node
        if not value(node).dim() or same(value(node).shape, shape)
        else builder.call(aten.view.default, node, shape)
    )


def _like(builder: Builder, result: Node, order: list[int], wanted: Node) -> Node:
    """`result`, with its dimensions in `order` and then those of size 1, in the shape and dtype of `wanted`."""
    order = order + [dim for dim in range(value(result).dim()) if dim not in order]
    if (sized := [dim for dim in order if not same(value(result).shape[dim], 1)]) != sorted(sized):
        result = builder.permute(result, order)
    return builder.reshape(builder.cast(result, value(wanted).dtype), value(wanted).shape)


def _finish_total(
    builder: Builder, totals: Node, node: Node, total: Reduction, axes: AxisMap, sizes: list[int]
) -> Node:
    totals = totals if value(node).is_floating_point() else builder.cast(totals, value(node).dtype)
    if rest := [dim for dim in total.dims if dim < 2]:
        totals = builder.call(aten.sum.dim_IntList, totals, rest, True)
    if node.target in MEANS:
        totals = builder.call(aten.div.Tensor, totals, math.prod(sizes[dim] for dim in total.dims))
    return _like(builder, totals, [dim for dim in axis_maps.dims(axes) if dim not in total.dims], node)
