"""Drops the dimensions along which a scatter's index only repeats itself."""

from torch.fx import Graph

from ...graph.builder import Builder
from ...graph.nodes import calls
from ..ops import Scatter
from . import indices


def compact_indices(graph: Graph) -> None:
    for node in calls(graph, Scatter):
        job = Scatter.read(node)
        node.args = job.replace(index=indices.compact(Builder(node), job.index, job.dim)).args
