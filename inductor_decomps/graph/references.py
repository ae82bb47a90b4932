"""Puts each primitive's plain-ATen reference in its place."""

from torch.fx import Graph

from ..codegen.declining import AtenKernel
from ..codegen.primitives import PRIMITIVES, Primitive
from .builder import Builder
from .nodes import calls


def use_references(graph: Graph) -> None:
    for node in calls(graph, *PRIMITIVES.keys() - {AtenKernel.op}):
        builder, record = Builder(node), Primitive.read(node)
        builder.replace(builder.trace(type(record).reference, record))
    for node in calls(graph, AtenKernel):  # its op has no lowering of stock's, so Inductor calls the reference itself
        node.meta["should_fallback"] = True
    graph.eliminate_dead_code()
