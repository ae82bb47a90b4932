"""Lets kernels compute their grids, forward and backward, without storing them.

Nothing that a grid is computed from may be written to between its place and the kernel's.
"""

import torch
from torch.fx import Graph, Node

from ...graph.builder import Builder
from ...graph.components import Components
from ...graph.nodes import CAST, arguments, calls, value
from ...graph.recompute import recompute
from .. import ops

aten = torch.ops.aten

_GRADIENTS = (ops.SampleSlopes, ops.SampleSlopesAndDot, ops.SampleMoments, ops.SampleTransposed)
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
    return arguments(grid).a if made_here and grid.target is CAST else grid


def split_grids(graph: Graph) -> None:
    """Hands the primitives a grid's coordinates apart where putting them together would store the grid."""
    split: dict[Node, list[Node]] = {}
    for node in calls(graph, ops.Sample, ops.Coverage, ops.SampleSum, ops.SampleDot, *_GRADIENTS):
        warp: ops.Warp[Node] = ops.Warp.read(node)
        if len(warp.grid) > 1:
            continue
        grid = _unrounded(warp.grid[0])
        if grid not in split:
            split[grid] = Components(Builder(node)).split(grid, value(grid).dim() - 1)
        node.args = warp.replace(grid=split[grid]).args
    if split:
        graph.eliminate_dead_code()


def recompute_grids(graph: Graph) -> None:
    """Also covers copies of the image, such as a cast or a reshape, that the kernels read through."""
    gradients: list[ops.Warp[Node]] = [ops.Warp.read(node) for node in calls(graph, *_GRADIENTS)]
    images = [warp.image for warp in gradients if isinstance(warp, ops.WeightedSamples)]
    recompute([*(part for warp in gradients for part in warp.grid), *images], _GRID_MAKERS)
