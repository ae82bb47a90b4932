"""Merges equal steps of integer arithmetic, so that later passes know equal indices when they see them.

No operand may be overwritten in the graph, and no result may be returned.
"""

import operator
from collections.abc import Hashable

import torch
from torch.fx import Graph, Node

from ...graph.nodes import calls, is_pointwise, is_view, tensor_inputs, value, view_chain
from ...graph.safety import writes
from ...hooks.internals import storage, tree_leaves
from ...segments import held_index
from ..ops import INDEX_TYPES, CheckedIndex, JoinedIndex, Scatter, SplitEdges
from .indices import IOTA

aten = torch.ops.aten

_PURE = {CheckedIndex.op, JoinedIndex.op, SplitEdges.op, held_index, IOTA, operator.getitem, aten.cumsum.default}
_PURE |= {aten.cat.default, aten.full.default, aten.constant_pad_nd.default}


def share_indices(graph: Graph) -> None:
    if not calls(graph, CheckedIndex, Scatter):
        return
    overwritten = {memory for _, memory in writes(graph)}
    returned = {view_chain(node)[-1] for node in graph.output_node().all_input_nodes}
    first: dict[Hashable, Node] = {}
    for node in list(graph.nodes):
        if node.op == "call_function" and isinstance(size := value(node), torch.SymInt) and size.node.hint is not None:
            if first.setdefault(size.node.expr, node) is not node:
                node.replace_all_uses_with(first[size.node.expr])
            continue
        if not (node.target in _PURE or is_pointwise(node) or is_view(node)) or node.meta.get("unbacked_bindings"):
            continue
        if any(getattr(each, "dtype", None) not in INDEX_TYPES for each in tree_leaves(value(node))):
            continue
        if view_chain(node)[-1] in returned or any(storage(value(each)) in overwritten for each in tensor_inputs(node)):
            continue
        key = node.target, repr((node.args, node.kwargs))  # a node prints its name
        if first.setdefault(key, node) is not node:
            node.replace_all_uses_with(first[key])
            graph.erase_node(node)
