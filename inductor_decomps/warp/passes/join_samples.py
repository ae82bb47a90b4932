"""Has kernels write their samples straight into a `cat`, also one of views, as a correlation pyramid makes.

Each view must only regroup the batch, and flatten the rest of samples that have the same points.
"""

import math

import torch
from torch.fx import Graph, Node

from ...graph.builder import Builder
from ...graph.concatenation import write_into_cat
from ...graph.nodes import RESHAPES, arguments, calls, same, tensor_inputs, value
from ...graph.safety import has_one_dtype, only_feed
from .. import ops

aten = torch.ops.aten


def join_samples(graph: Graph) -> None:
    for node in calls(graph, aten.cat.default):
        if samples := _viewed_samples(node):
            builder = Builder(node)
            joined = builder.call(aten.cat.default, samples, 1)
            builder.replace(builder.call(aten.reshape.default, joined, [*map(builder.size, value(node).shape)]))
            graph.eliminate_dead_code()
    write_into_cat(graph, "warp", ops.Sample)


def _viewed_samples(cat: Node) -> list[Node] | None:
    """The samples that, joined along their channels, hold the elements of `cat` in its order."""
    views, dim = arguments(cat).tensors, arguments(cat).dim % value(cat).dim()
    if not all(view.target in RESHAPES and only_feed([view], [cat]) for view in views):
        return None
    samples, items = [tensor_inputs(view)[0] for view in views], math.prod(value(cat).shape[:dim])
    if not all(sample.target is ops.Sample.op and not ops.Sample.read(sample).channels_last for sample in samples):
        return None
    points = value(samples[0]).shape[2:]
    fits = all(same(value(each).shape[0], items) and same(value(each).shape[2:], points) for each in samples)
    return samples if fits and has_one_dtype(cat, *samples) and only_feed(samples, views) else None
