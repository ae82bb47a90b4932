"""Samples only the images, the channels and the points that a slice keeps."""

from torch.fx import Node

from ...graph.builder import Builder
from ...graph.parts import computing_only_parts, cut
from ...graph.slices import Span
from ..ops import Sample


def _narrowed(builder: Builder, sample: Sample[Node], axis: int, span: Span) -> Sample[Node]:
    if axis < 2:
        sample = sample.replace(image=cut(builder, sample.image, axis, span))
    if axis == 1:
        return sample
    grid = [cut(builder, each, max(axis - 1, 0), span) for each in sample.grid]
    points = [span.length if dim == axis else size for dim, size in enumerate(sample.points, 2)]
    return sample.replace(grid=grid, points=points)


of_samples = computing_only_parts(Sample, lambda *_: True, _narrowed)
