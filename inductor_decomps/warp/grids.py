"""Graph passes that let kernels compute their grids, and the grids' gradients, without storing them."""

import torch
from torch.fx import Graph, Node

from ..graph.components import Components
from ..graph.editing import CAST, Builder, calls, value
from ..graph.recompute import recompute
from . import primitives, reference
from .primitives import GRID

aten = torch.ops.aten

# Besides pointwise ops and views, these are cheap to repeat. Assigning to a new tensor's slices takes most of them.
_GRID_MAKERS = (
    torch.ops.prims.iota.default,
    aten.full.default,
    aten.empty.memory_format,
    aten.copy.default,
    aten.select_scatter.default,
)


def _unrounded(grid: Node) -> Node:
    """The float32 coordinates behind a half-precision `affine_grid`."""
    made_here = grid.meta.get("original_aten") is aten.affine_grid_generator.default
    return grid.args[0] if made_here and grid.target is CAST else grid


def split_grids(graph: Graph) -> None:
    """Hands the primitives a grid's coordinates apart where putting them together would store the grid."""
    split: dict[Node, list[Node]] = {}
    for node in calls(graph, *primitives.INLINED):
        if len(node.args[GRID]) > 1:
            continue
        grid = _unrounded(node.args[GRID][0])
        if grid not in split:
            components, last = Components(Builder(node)), value(grid).dim() - 1
            joined = components.is_joined(grid, last)
            split[grid] = [components.take(grid, last, k) for k in range(last - 1)] if joined else [grid]
        node.update_arg(GRID, split[grid])
    if split:
        graph.eliminate_dead_code()


def recompute_grids(graph: Graph) -> None:
    """Also covers copies of the image, such as a cast or a reshape, that the kernels read through."""
    gradients = calls(graph, primitives.sample_transposed, primitives.sample_slopes, primitives.sample_moments)
    images = [node.args[0] for node in gradients if node.target is not primitives.sample_transposed]
    recompute([*(part for node in gradients for part in node.args[GRID]), *images], _GRID_MAKERS)


def _slopes_behind(grad: Node) -> Node | None:
    """The `sample_slopes` that `grad` merely rearranges, if nothing else uses it."""
    moved = False
    while len(grad.users) == 1:
        if grad.target is primitives.sample_slopes:
            return grad if moved else None
        if grad.target is aten.permute.default and not moved:
            moved = list(grad.args[1]) == [0, *range(2, value(grad).dim()), 1]
            if not moved:
                return None
        elif grad.target not in (CAST, aten.clone.default):
            return None
        grad = grad.args[0]
    return None


def _theta_from_slopes(
    image: torch.Tensor, grid: list[torch.Tensor], options: list[int], grad: torch.Tensor, align_corners: bool
) -> torch.Tensor:
    points = grad.shape[2:]
    centres = [centre.expand(points) for centre in reference.pixel_centres(points, align_corners, grad)]
    return primitives.sample_moments(image, grid, points, options, grad, centres).to(grad.dtype)


def fuse_theta_gradients(graph: Graph) -> None:
    """Reduces theta's gradient inside the sampling kernel where it can, and in plain ATen elsewhere."""
    nodes = calls(graph, primitives.theta_gradient)
    for node in nodes:
        node.meta["original_aten"] = aten.affine_grid_generator_backward.default
        builder, (grad, align_corners) = Builder(node), node.args
        slopes = _slopes_behind(grad)
        if slopes and value(slopes.args[4]).dtype == value(node).dtype:
            image, grid, _, options, upstream = slopes.args
            builder.replace(builder.trace(_theta_from_slopes, image, grid, options, upstream, align_corners))
        else:
            backward = lambda g, align: reference.affine_grid_backward(g, (0, 0, *g.shape[1:-1]), align)
            builder.replace(builder.trace(backward, grad, align_corners))
    if nodes:
        graph.eliminate_dead_code()
