"""Reduces theta's gradient inside the sampling kernel, so that the grid's gradient is never stored.

The grid's gradient must have no other reader, and theta the dtype of the samples. Otherwise plain ATen reduces it.
"""

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ...graph.builder import Builder
from ...graph.nodes import arguments, calls, value
from ...graph.safety import can_move, has_one_dtype, is_float_cast, only_feed
from .. import ops, reference

aten = torch.ops.aten


def fuse_theta_gradients(graph: Graph) -> None:
    nodes = calls(graph, ops.ThetaGradient)
    for node in nodes:
        node.meta["original_aten"] = aten.affine_grid_generator_backward.default
        theta: ops.ThetaGradient[Node] = ops.ThetaGradient.read(node)
        builder = Builder(node)
        if slopes := _slopes_behind(node):
            builder.replace(builder.trace(_moments, slopes, theta.align_corners))
        else:
            builder.replace(builder.trace(reference.theta_gradient, theta))
    if nodes:
        graph.eliminate_dead_code()


def _slopes_behind(theta: Node) -> ops.SampleSlopes[Node] | None:
    """The `SampleSlopes` that theta's operand merely rearranges."""
    path, orders = theta.all_input_nodes, []
    while (node := path[-1]).target in (aten.permute.default, aten.clone.default) or is_float_cast(node):
        orders += [list(arguments(node).dims)] if node.target is aten.permute.default else []
        path.append(node.all_input_nodes[0])
    if node.target is not ops.SampleSlopes.op or orders != [[0, *range(2, value(node).dim()), 1]]:
        return None
    slopes: ops.SampleSlopes[Node] = ops.SampleSlopes.read(node)
    keeps_dtype = has_one_dtype(slopes.weight, theta, *filter(is_float_cast, path))
    return slopes if keeps_dtype and only_feed(path, [theta]) and can_move([node], theta) else None


def _moments(slopes: ops.SampleSlopes[Tensor], align_corners: bool) -> Tensor:
    points = slopes.weight.shape[2:]
    centres = [centre.expand(points) for centre in reference.pixel_centres(points, align_corners, slopes.weight)]
    return ops.SampleMoments(*slopes.where, slopes.image, slopes.weight, centres).run().to(slopes.weight.dtype)
