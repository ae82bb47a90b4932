"""Lets kernels compute their grids, forward and backward, without storing them."""

import functools
from collections.abc import Iterator

import torch
from torch.fx import Graph, Node

from ...graph.builder import Builder
from ...graph.components import Components
from ...graph.nodes import CAST, IOTA, calls, consumers, is_cheap, operand, value
from ...graph.recompute import recomputed
from ...graph.rewrite import Outcome, Replacement, graph_rewrite
from .. import ops

aten = torch.ops.aten

_GRADIENTS = (ops.SampleGridGradient, ops.SampleGridGradientAndDot, ops.SampleThetaGradient, ops.SampleTransposed)
_WARPS = (ops.Sample, ops.Coverage, ops.SampleSum, ops.SampleDot, *_GRADIENTS)
# Besides pointwise ops and views, these are cheap to repeat. Assigning to a new tensor's slices takes most of them.
_GRID_MAKERS = (IOTA, aten.full.default, aten.empty.memory_format, aten.copy.default, aten.select_scatter.default)


@graph_rewrite(*_WARPS)
def split_grids(graph: Graph) -> Iterator[Outcome]:
    """Sample(stack([x, y], -1))  ->  Sample([x, y]), wherever putting the coordinates together would store the grid.

    A half-precision `affine_grid` hands over its float32 coordinates.
    """
    split: dict[Node, list[Node]] = {}

    def with_coordinates(node: Node, builder: Builder) -> Node:
        warp: ops.Warp[Node] = ops.Warp.read(node)
        (grid,) = warp.grid
        if grid.target is CAST and grid.meta.get("original_aten") is aten.affine_grid_generator.default:
            grid = operand(grid)
        if not all(part.users for part in split.get(grid, ())) or grid not in split:  # the driver may have refused them
            split[grid] = Components(builder).split(grid, value(grid).dim() - 1)
        return node if split[grid] == warp.grid else builder.primitive(warp.replace(grid=split[grid]))

    for node in calls(graph, *_WARPS):
        if len(ops.Warp.read(node).grid) == 1:
            yield Replacement(node, functools.partial(with_coordinates, node))


@graph_rewrite(*_GRADIENTS)
def recompute_grids(graph: Graph) -> Iterator[Outcome]:
    """The backward computes a grid again, and likewise a cast or a reshape of the image."""
    gradients: list[ops.Warp[Node]] = [ops.Warp.read(node) for node in calls(graph, *_GRADIENTS)]
    images = [warp.image for warp in gradients if isinstance(warp, ops.WeightedSamples)]
    yield recomputed([*(part for warp in gradients for part in warp.grid), *images], _GRID_MAKERS)


@graph_rewrite(ops.Sample)
def recompute_columns(graph: Graph) -> Iterator[Outcome]:
    """A deformable convolution's backward samples its columns again. The partitioner would save all of them."""
    samples = [node for node in calls(graph, ops.Sample) if ops.Sample.read(node).units == ops.PIXELS]
    yield recomputed(consumers(samples, is_cheap), also_cheap=(ops.Sample.op, IOTA))
