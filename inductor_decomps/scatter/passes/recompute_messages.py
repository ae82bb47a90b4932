"""Decides what the backward of a scatter sees of its forward."""

import torch
from torch.fx import Graph

from ...codegen.devices import HALVES
from ...graph.builder import Builder
from ...graph.nodes import calls, is_view, value
from ...graph.recompute import recompute
from ..ops import Gather, Rounded, Scatter, SegmentReduce, StreamReduce
from .indices import operand

aten = torch.ops.aten


def round_compared_values(graph: Graph) -> None:
    """The gradient of a maximum goes to the values that equal it, so both passes must see the same ones."""
    for job in map(Scatter.read, calls(graph, Scatter)):
        if job.reduce not in ("amax", "amin") or value(job.base).dtype not in HALVES:
            continue
        for computed in (job.base, job.values):
            while is_view(computed):
                computed = operand(computed)
            exact = (Gather.op, Rounded.op, aten.index.Tensor, aten.full.default)
            if computed.op == "call_function" and computed.target not in exact:
                stored = Builder(computed.next).primitive(Rounded(computed), like=computed)
                computed.replace_all_uses_with(stored, lambda user, stored=stored: user is not stored)


def recompute_messages(graph: Graph) -> None:
    values = [SegmentReduce.read(node).values for node in calls(graph, SegmentReduce, StreamReduce)]
    recompute([*values, *calls(graph, Gather)])
