"""Decides what the backward of a scatter sees of its forward."""

import torch
from torch.fx import Graph

from ..codegen.devices import HALVES
from ..graph.editing import Builder, calls, is_view, value
from ..graph.recompute import recompute
from . import primitives

aten = torch.ops.aten


def round_compared_values(graph: Graph) -> None:
    """The gradient of a maximum goes to the values that equal it, so both passes must see the same ones."""
    for node in calls(graph, primitives.scatter):
        if node.args[4] not in ("amax", "amin") or value(node).dtype not in HALVES:
            continue
        for computed in (node.args[0], node.args[3]):
            while is_view(computed):
                computed = computed.args[0]
            exact = (primitives.take, primitives.rounded, aten.index.Tensor, aten.full.default)
            if computed.op == "call_function" and computed.target not in exact:
                stored = Builder(computed.next).call(primitives.rounded, computed, like=computed)
                computed.replace_all_uses_with(stored, lambda user, stored=stored: user is not stored)


def recompute_messages(graph: Graph) -> None:
    values = [node.args[0] for node in calls(graph, *primitives.INLINED)]
    recompute([*values, *calls(graph, primitives.take)], [primitives.take, primitives.rounded])
