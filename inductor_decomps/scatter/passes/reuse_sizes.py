"""Takes each dynamic size from where the graph first has it, so that no per-edge tensor is kept for its shape."""

import torch
from torch.fx import Graph

from ...graph.builder import Builder
from ...graph.nodes import calls, value
from ..ops import CheckedIndex, Scatter, SortEdges, StreamReduce


def reuse_sizes(graph: Graph) -> None:
    if not calls(graph, CheckedIndex, Scatter, SortEdges, StreamReduce):
        return
    for node in calls(graph, torch.ops.aten.sym_size.int):
        if isinstance(value(node), torch.SymInt) and value(node).node.expr.free_symbols:
            builder = Builder(node)
            if builder.has_size(value(node)):
                node.replace_all_uses_with(builder.size(value(node)))
    graph.eliminate_dead_code()
