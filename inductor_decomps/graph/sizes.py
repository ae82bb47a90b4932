"""Takes each dynamic size from where the graph first has it, so that no large tensor is kept for its shape."""

import torch
from torch.fx import Graph

from ..codegen.primitives import PRIMITIVES
from .builder import Builder
from .nodes import calls, value


def reuse_sizes(graph: Graph) -> None:
    if not calls(graph, *PRIMITIVES):
        return
    for node in calls(graph, torch.ops.aten.sym_size.int):
        if isinstance(value(node), torch.SymInt) and value(node).node.expr.free_symbols:
            builder = Builder(node)
            if builder.has_size(value(node)):
                node.replace_all_uses_with(builder.size(value(node)))
    graph.eliminate_dead_code()
