"""Keeps `retain_graph=True` working wherever it works under stock.

A compiled backward may overwrite the intermediates that were saved for it, and then refuses to run twice. Our rewrites
save some, such as a checked index, where stock may save only inputs. So they must not be what makes it refuse.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from ..codegen.primitives import PRIMITIVES
from ..graph.nodes import base_of, calls

aten = torch.ops.aten

# The partitioner never computes these again. If the backward needs one, stock too saves an intermediate.
_PRODUCTS = (aten.convolution.default, aten.mm.default, aten.addmm.default, aten.bmm.default)


def donated_buffers(stock: Callable[..., list[int]], forward: GraphModule, backward: GraphModule, facts: Any) -> Any:
    """`Patch.DONATION`."""
    donated = stock(forward, backward, facts)
    if not (calls(forward.graph, *PRIMITIVES) or calls(backward.graph, *PRIMITIVES)):
        return donated
    results: Any = forward.graph.output_node().args[0]
    saved = results[facts.tensors_saved_for_backwards_slice]
    bases = [base_of(saved[position - facts.num_symints_saved_for_bw]) for position in donated]
    return donated if any(base.target in _PRODUCTS for base in bases) else []
