"""Puts each primitive's plain-ATen reference in its place."""

from torch.fx import Node

from ..codegen.declining import AtenKernel
from ..codegen.primitives import PRIMITIVES, Primitive
from .nodes import is_tensor
from .rewrite import Mark, Outcome, Replacement, required, rewrite, traced


@required
@rewrite(where=lambda node: node.target in PRIMITIVES)
def use_reference(node: Node) -> Outcome:
    """Primitive(x)  ->  its reference, traced."""
    record = Primitive.read(node)
    if isinstance(record, AtenKernel):  # stock has no lowering for it, so Inductor calls the reference itself
        return Mark([node], {"should_fallback": True})
    if is_tensor(node):
        return Replacement(node, traced(type(record).reference, record))
    items = list(node.users)
    picked = lambda record: [*map(type(record).reference(record).__getitem__, (item.args[1] for item in items))]
    return Replacement(items, traced(picked, record), at=node)
