"""Computes a validity mask, which is a warp of ones, from the coordinates alone and for one channel.

The image must be one finite number everywhere, or a `cat` along channels that has such a part.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ... import decisions
from ...graph.builder import Builder
from ...graph.nodes import arguments, calls, is_pointwise, is_view, same, tensor_inputs, value
from ...graph.safety import can_move, has_one_dtype, is_float_cast, is_overwritten, shows_its_memory
from .. import ops

aten = torch.ops.aten

# A part of an image: a node, or the number that fills it, and its channels.
Part = tuple[Node | float, Any]


def replace_constant_images(graph: Graph) -> None:
    samples = calls(graph, ops.Sample)
    for node in samples:
        sample: ops.Sample[Node] = ops.Sample.read(node)
        parts = _parts(sample.image, node)
        if all(isinstance(part, Node) for part, _ in parts):
            continue
        decisions.applied("warp", "a constant image's samples are computed from the coordinates", node)
        builder = Builder(node)
        pieces = [builder.trace(_sampled, sample, part, builder.size(channels)) for part, channels in parts]
        if len(pieces) > 1:
            _forward_slices(node, pieces)
        _substitute(node, pieces[0] if len(pieces) == 1 else builder.call(aten.cat.default, pieces, 1))
    if samples:
        graph.eliminate_dead_code()


def _fill(node: Node) -> float | None:
    """The number that `node` holds everywhere."""
    if node.target is aten.full.default:
        fill = arguments(node).fill_value
        is_plain = isinstance(fill, int | float) and math.isfinite(fill) and not is_overwritten(node)
        return float(fill) if is_plain and value(node).is_floating_point() else None
    if is_view(node) or node.target is aten.clone.default:
        return _fill(tensor_inputs(node)[0])
    return 1.0 if is_float_cast(node) and _fill(arguments(node).a) == 1 else None


def _parts(image: Node, reader: Node) -> list[Part]:
    nodes = [image]
    if image.target is aten.cat.default and arguments(image).dim % value(image).dim() == 1:
        found = arguments(image).tensors
        fits = all(value(part).dim() == value(image).dim() and value(part).shape[1] != 0 for part in found)
        nodes = found if fits and has_one_dtype(image, *found) and can_move([image], reader) else nodes
    return [(node if (fill := _fill(node)) is None else fill, value(node).shape[1]) for node in nodes]


def _sampled(sample: ops.Sample[Tensor], part: Tensor | float, channels: int) -> Tensor:
    if isinstance(part, Tensor):
        return sample.replace(image=part).run()
    batch, _, *size = sample.image.shape
    if sample.padding == ops.ZEROS and sample.mode != ops.BICUBIC:
        mask = ops.Coverage(*sample.where, [batch, 1, *size], sample.image.dtype).run()
    else:
        mask = sample.replace(image=sample.image.new_ones(batch, 1, *size)).run()
    return (mask if part == 1 else mask * part).expand(batch, channels, *sample.points)


def _channels(node: Node, total: int) -> range | None:
    """The channels that a slice, or an assignment to one, covers."""
    if node.target is operator.getitem and node.args[0].target is aten.split_with_sizes.default:
        number, call = node.args[1], arguments(node.args[0])
        is_known = call.dim % value(node).dim() == 1 and all(isinstance(n, int) for n in call.split_sizes)
        return range(sum(call.split_sizes[:number]), sum(call.split_sizes[: number + 1])) if is_known else None
    if node.target not in (aten.slice.Tensor, aten.slice_scatter.default):
        return None
    call = arguments(node)
    bounds = call.start, call.end, call.step
    is_known = call.dim % value(node).dim() == 1 and all(isinstance(n, int | None) for n in bounds)
    return range(total)[slice(*bounds)] if is_known else None


def _forward_slices(whole: Node, pieces: Sequence[Node]) -> None:
    """Readers of one of the pieces that `whole` consists of get that piece, also after an assignment to another."""
    counts = [value(piece).shape[1] for piece in pieces]
    if not all(isinstance(count, int) for count in counts):
        return
    spans = {range(sum(counts[:n]), sum(counts[: n + 1])): n for n in range(len(pieces))}
    readers = [
        item for user in whole.users for item in (user.users if isinstance(value(user), list | tuple) else [user])
    ]
    for reader in readers:
        number = spans.get(_channels(reader, sum(counts)))  # type: ignore[arg-type]
        if number is None:
            continue
        if reader.target is not aten.slice_scatter.default:
            _substitute(reader, pieces[number])
        elif arguments(reader).input is whole and has_one_dtype(whole, arguments(reader).src):
            _forward_slices(reader, [*pieces[:number], arguments(reader).src, *pieces[number + 1 :]])


def _substitute(node: Node, new: Node) -> None:
    """If `new` repeats one channel, so do its elementwise readers, which then compute only that one."""
    if shows_its_memory(node) and node.target is not ops.Sample.op:
        return
    narrow = {node: arguments(new).input} if new.target is aten.expand.default else {}
    for reader in node.graph.nodes if narrow else ():
        operands = tensor_inputs(reader)
        is_covered = any(n in narrow for n in operands) and all(n in narrow or value(n).dim() == 0 for n in operands)
        if is_covered and _is_elementwise(reader) and same(value(reader).shape, value(node).shape):
            args, kwargs = torch.fx.map_arg((reader.args, reader.kwargs), lambda n: narrow.get(n, n))
            narrow[reader] = Builder(reader).call(reader.target, *args, **kwargs)
    for wide, own in reversed(narrow.items() or {node: new}.items()):
        builder = Builder(wide)
        builder.replace(builder.expand(own, value(wide).shape))


def _is_elementwise(node: Node) -> bool:
    if node.target is aten.index_put.default:  # as in `mask[mask < 1] = 0`
        first, *others = (call := arguments(node)).indices
        is_masked = first is not None and not others and value(first).dtype == torch.bool
        return is_masked and same(value(first).shape, value(node).shape) and value(call.values).dim() == 0
    return is_pointwise(node) or node.target is aten.alias.default
