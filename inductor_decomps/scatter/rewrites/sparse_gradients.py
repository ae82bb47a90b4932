"""Lets a table with a sparse gradient be read several times in one graph, which crashes stock's backward."""

import torch
from torch.fx import Node

from ...codegen.declining import SparseSum
from ...graph.nodes import arguments, is_tensor, value
from ...graph.rewrite import Outcome, Replacement, required, rewrite


@required
@rewrite(torch.ops.aten.add.Tensor)
def add_sparse_gradients(node: Node) -> Outcome:
    """a + b  ->  SparseSum(a, b), if both are sparse and like their sum. Inductor takes an `add`'s result for dense."""
    call, total = arguments(node), value(node)
    terms = [value(term) for term in (call.input, call.other) if is_tensor(term)]
    alike = [term for term in terms if term.is_sparse and (term.shape, term.dtype) == (total.shape, total.dtype)]
    if len(alike) < 2 or call.alpha != 1:
        return None
    return Replacement(node, SparseSum(call.input, call.other), "sparse gradients added by ATen")
