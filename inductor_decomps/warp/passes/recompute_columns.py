"""Has a deformable convolution's backward take its columns again. The partitioner would save all of them."""

import torch
from torch.fx import Graph

from ...graph.nodes import calls, is_cheap, reached
from ...graph.recompute import recompute
from .. import ops


def recompute_columns(graph: Graph) -> None:
    samples = [node for node in calls(graph, ops.Sample) if ops.Sample.read(node).units == ops.PIXELS]
    if samples:
        columns = reached(samples, lambda node: filter(is_cheap, node.users))
        recompute(columns, also_cheap=(ops.Sample.op, torch.ops.prims.iota.default))
