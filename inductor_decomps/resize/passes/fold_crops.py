"""Computes only the pixels of a resize that a slice keeps.

Between the two there may be pointwise ops and views of the leading dimensions. What must hold: nothing else reads any
of them, no other operand varies along the sliced axis or is written before the slice, and nothing asks where the slice
lies in its memory. A caller could, so no view of it is returned.
"""

import itertools
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ...graph import safety
from ...graph.builder import Builder
from ...graph.nodes import (
    RESHAPES,
    arguments,
    calls,
    is_backward,
    is_pointwise,
    same,
    tensor_inputs,
    users,
    value,
    view_chain,
)
from ..ops import Resample

aten = torch.ops.aten


class Crop(NamedTuple):
    node: Node
    dim: int  # counted from the end, where views of the leading dimensions leave it
    start: Any
    from_end: bool
    chain: list[Node]  # from the resize to the sliced tensor


def _passes_through(node: Node, dim: int) -> Node | None:
    """The one operand that a slice of `node` along `dim` needs sliced."""
    if is_pointwise(node):
        varying = [n for n in tensor_inputs(node) if value(n).dim() >= -dim and not same(value(n).shape[dim], 1)]
        return varying[0] if len(varying) == 1 else None
    if node.target not in (*RESHAPES, aten.select.int, aten.squeeze.dim, aten.unsqueeze.default, aten.slice.Tensor):
        return None
    view = arguments(node)
    if node.target in RESHAPES:
        return view.input if same(value(view.input).shape[dim:], value(node).shape[dim:]) else None
    rank = max(value(node).dim(), value(view.input).dim())
    return view.input if view.dim % rank - rank < dim else None


def _chain(node: Node, dim: int) -> list[Node] | None:
    if len(users(node)) != 1:
        return None
    if node.target is Resample.op:
        return [node] if -dim <= value(node).dim() - 2 else None
    operand = _passes_through(node, dim)
    chain = operand and _chain(operand, dim)
    return chain and [*chain, node]


def _is_returned(node: Node) -> bool:
    outputs = (each for each in node.graph.output_node().all_input_nodes if not is_backward(each))
    return any(node in view_chain(output) for output in outputs)


def _read(node: Node) -> Crop | None:
    piece, rank = arguments(node), value(node).dim()
    dim, start = piece.dim % rank - rank, piece.start or 0
    chain = _chain(piece.input, dim) if same(value(piece.step), 1) else None
    if not chain or _is_returned(node) or safety.shows_its_memory(node) or not safety.can_move(chain, node):
        return None
    # Slicing has itself asked these questions, unless the answers depend on data.
    from_end = guard_or_false(value(start) < 0)
    is_known = (from_end or guard_or_false(value(start) >= 0)) and guard_or_false(value(node).shape[dim] > 0)
    return Crop(node, dim, start, from_end, chain) if is_known else None


def _fold(crop: Crop) -> None:
    builder, shape = Builder(crop.node), value(crop.node).shape
    resize: Resample[Node] = Resample.read(crop.chain[0])
    if not builder.has_size(shape[crop.dim]):
        return
    starts, lengths, start = list(resize.crop_start), list(resize.crop_size), crop.start
    if crop.from_end:
        start = builder.add(start, lengths[crop.dim])
        start = builder.call(torch.sym_max, start, 0) if isinstance(start, Node) else max(start, 0)
    starts[crop.dim] = builder.add(starts[crop.dim], start)
    lengths[crop.dim] = builder.size(shape[crop.dim])
    result = builder.primitive(resize.replace(crop_start=starts, crop_size=lengths), like=crop.chain[0])
    for before, step in itertools.pairwise(crop.chain):
        args, kwargs = torch.fx.map_arg((step.args, step.kwargs), lambda n, a=before, b=result: b if n is a else n)
        if step.target in RESHAPES:
            size = list(arguments(step).shape if step.target is aten.reshape.default else arguments(step).size)
            size[crop.dim] = lengths[crop.dim]
            args = (result, size)
        result = builder.call(step.target, *args, like=step, **kwargs)
    crop.node.replace_all_uses_with(result)
    for node in (crop.node, *reversed(crop.chain)):
        if not node.users:
            node.graph.erase_node(node)


def fold_crops(graph: Graph) -> None:
    for node in calls(graph, aten.slice.Tensor) if calls(graph, Resample) else ():
        if crop := _read(node):
            _fold(crop)
