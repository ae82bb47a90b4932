"""Turns the gradient of slices of gathered rows, a sum of pieces padded with zeros, into a `cat` of the pieces.

They must have one dtype and static bounds along one of the features' dimensions, and must not overlap.
"""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ...graph.builder import Builder
from ...graph.nodes import arguments, calls, same, value
from ...graph.safety import can_move, has_one_dtype
from ..ops import Scatter
from . import indices
from .plan_scatters import fill_value

aten = torch.ops.aten


class _Piece(NamedTuple):
    start: int
    end: int
    dim: int
    padded: Node
    values: Node


def _pieces(node: Any, whole: Node) -> list[_Piece] | None:
    if not isinstance(node, Node) or not isinstance(value(node), Tensor):
        return None
    node, shape = indices.source_of(node), value(whole).shape
    if not same(value(node).shape, shape) or not has_one_dtype(node, whole):
        return None
    if node.target is aten.add.Tensor and (call := arguments(node)).alpha == 1:
        left, right = _pieces(call.input, whole), _pieces(call.other, whole)
        return left and right and left + right
    if node.target is not aten.slice_scatter.default:
        return None
    call = arguments(node)
    dim, bounds = call.dim % len(shape), (call.start or 0, shape[call.dim] if call.end is None else call.end)
    if not all(isinstance(n, int) for n in (*bounds, shape[dim])) or call.step != 1 or fill_value(call.input) != 0:
        return None
    start, end, _ = slice(*bounds).indices(shape[dim])
    return [_Piece(start, end, dim, node, call.src)] if start < end and has_one_dtype(node, call.src) else None


def join_slices(graph: Graph) -> None:
    for node in calls(graph, Scatter) if calls(graph, aten.slice_scatter.default) else ():
        job = Scatter.read(node)
        pieces = sorted(_pieces(job.values, job.values) or [])
        are_apart = all(a.dim == b.dim and a.end <= b.start for a, b in itertools.pairwise(pieces))
        if pieces and pieces[0].dim > job.dim and are_apart and can_move([piece.padded for piece in pieces], node):
            dim, parts, starts = pieces[0].dim, [p.values for p in pieces], [p.start for p in pieces]
            joined = Builder(node).trace(_joined, parts, starts, dim, value(job.values).shape[dim])
            node.args = job.replace(values=joined).args
    graph.eliminate_dead_code()


def _joined(pieces: list[Tensor], starts: list[int], dim: int, length: int) -> Tensor:
    parts, reached, shape = [], 0, pieces[0].shape
    for piece, start in zip([*pieces, None], [*starts, length]):
        if start > reached:
            parts.append(pieces[0].new_zeros(*shape[:dim], start - reached, *shape[dim + 1 :]))
        if piece is not None:
            parts.append(piece)
            reached = start + piece.shape[dim]
    return torch.cat(parts, dim)
