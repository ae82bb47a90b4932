"""Sorts an index that is a constant of the graph while compiling. A package's held plans arrive as such constants.

The index must be in range, and a view of a constant that a package's user cannot replace, as a buffer can be.
"""

from collections.abc import Hashable

import torch
from torch.fx import Graph, Node

from ...graph.builder import Builder
from ...graph.nodes import calls, is_view, view_chain
from ...graph.safety import is_overwritten
from ...hooks.internals import fixed_constant, real_tensors
from ...segments import SegmentPlan, held_index
from ..ops import Scatter
from .share_plans import rows_of


def _contents(index: Node) -> torch.Tensor | None:
    *views, root = view_chain(index)
    tensor = fixed_constant(root)
    if tensor is None or is_overwritten(root) or not all(is_view(v) and len(v.all_input_nodes) == 1 for v in views):
        return None
    for view in reversed(views):
        tensor = view.target(tensor, *view.args[1:], **view.kwargs)
    return tensor


def hold_constant_plans(graph: Graph) -> None:
    held: dict[Hashable, Node] = {}
    for node in calls(graph, Scatter):
        job = Scatter.read(node)
        with real_tensors():
            index, rows = _contents(job.index), rows_of(job)
            if index is None or index.dim() != 1 or not isinstance(rows, int):
                continue
            if not torch.all((index >= 0) & (index < rows)):  # it wraps, or is for the kernel to refuse
                continue
            key = index.data_ptr(), index.stride(), index.shape, rows
            tensors = () if key in held else SegmentPlan(index, rows).__getstate__().values()
        if tensors:
            builder = Builder(node)
            held[key] = builder.call(held_index, *(t if t is None else builder.constant(t) for t in tensors))
        node.args = job.replace(index=held[key]).args
