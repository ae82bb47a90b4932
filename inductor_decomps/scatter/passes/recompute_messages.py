"""Decides what the backward of a scatter sees of its forward."""

import torch
from torch.fx import Graph

from ...codegen.devices import HALVES
from ...graph.builder import Builder
from ...graph.nodes import calls, is_cheap, reached, value, view_chain
from ...graph.recompute import recompute
from ..ops import AddRows, Gather, GatherElements, Rounded, Scatter, SegmentReduce, StreamReduce
from .indices import GATHERS, gathers_behind, operand

aten = torch.ops.aten


def round_compared_values(graph: Graph) -> None:
    """The gradient of a maximum goes to the values that equal it, so both passes must see the same ones."""
    jobs = [job for node in calls(graph, Scatter) if (job := Scatter.read(node)).reduce in ("amax", "amin")]
    over_neighbours = filter(gathers_behind, map(operand, calls(graph, aten.amax.default, aten.amin.default)))
    compared = [*(job.base for job in jobs), *(job.values for job in jobs), *over_neighbours]
    exact = (Gather.op, *GATHERS, aten.full.default)
    for computed in sorted({view_chain(node)[-1] for node in compared if value(node).dtype in HALVES}):
        if computed.op == "call_function" and computed.target not in exact and value(computed).dtype in HALVES:
            stored = Builder(computed.next).primitive(Rounded(computed), like=computed)
            computed.replace_all_uses_with(stored, lambda user, stored=stored: user is not stored)


def recompute_messages(graph: Graph) -> None:
    values = [SegmentReduce.read(node).values for node in calls(graph, SegmentReduce, StreamReduce, AddRows)]
    spread = [StreamReduce.read(node).index for node in calls(graph, StreamReduce, GatherElements)]
    per_edge = reached(calls(graph, Gather), lambda node: filter(is_cheap, node.users))
    recompute([*values, *spread, *per_edge])
