"""The warp family's own ops.

`grid` is one (N, *points, rank) tensor, or its coordinates apart: each (N, *points, 1), or broadcastable to that.
`points` is the shape of the grid's points, and `options` is (mode, padding, align_corners) as ATen numbers them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..codegen.devices import compute_dtype
from ..codegen.primitives import primitive

_WHERE = "Tensor[] grid, SymInt[] points, int[] options"


@primitive(f"(Tensor image, {_WHERE}) -> Tensor")
def sample(image: Tensor, grid: list[Tensor], points: Sequence[int], options: Any) -> Tensor:
    return image.new_empty(*image.shape[:2], *points)


@primitive(f"(Tensor image, {_WHERE}, Tensor weight) -> Tensor")
def sample_sum(image: Tensor, grid: list[Tensor], points: Sequence[int], options: Any, weight: Tensor) -> Tensor:
    """`(sample(...) * weight).sum(-1, keepdim=True)`, unrounded."""
    return image.new_empty(*image.shape[:2], *points[:-1], 1, dtype=compute_dtype(image.dtype))


@primitive(f"(Tensor image, {_WHERE}, Tensor weight) -> Tensor")
def sample_dot(image: Tensor, grid: list[Tensor], points: Sequence[int], options: Any, weight: Tensor) -> Tensor:
    """`(sample(...) * weight).sum(1, keepdim=True)`, unrounded."""
    return image.new_empty(image.shape[0], 1, *points, dtype=compute_dtype(image.dtype))


@primitive(f"(Tensor image, {_WHERE}, Tensor grad) -> Tensor")
def sample_slopes(image: Tensor, grid: list[Tensor], points: Sequence[int], options: Any, grad: Tensor) -> Tensor:
    """The grid's gradient, as (N, rank, *points), unrounded."""
    return image.new_empty(image.shape[0], len(points), *points, dtype=compute_dtype(image.dtype))


@primitive(f"(Tensor image, {_WHERE}, Tensor grad, Tensor[] centres) -> Tensor")
def sample_moments(
    image: Tensor, grid: list[Tensor], points: Sequence[int], options: Any, grad: Tensor, centres: list[Tensor]
) -> Tensor:
    """Theta's gradient: the sums over all points of `sample_slopes` times each of `centres`, and times one."""
    return image.new_empty(image.shape[0], len(points), len(points) + 1, dtype=compute_dtype(image.dtype))


@primitive(f"(Tensor grad, {_WHERE}, SymInt[] size, bool channels_last, ScalarType dtype) -> Tensor")
def sample_transposed(
    grad: Tensor, grid: list[Tensor], points: Any, options: Any, size: Any, channels_last: bool, dtype: torch.dtype
) -> Tensor:
    """The image's gradient, summed in `dtype`. `channels_last` is a preference."""
    return grad.new_empty(size, dtype=dtype)


@primitive("(Tensor grad, bool align_corners) -> Tensor")
def theta_gradient(grad: Tensor, align_corners: bool) -> Tensor:
    """The backward of `affine_grid`, kept whole until a pass has seen what produces `grad`."""
    return grad.new_empty(grad.shape[0], grad.shape[-1], grad.shape[-1] + 1)


# The arguments that each primitive's kernels compute in place.
GRID = 1
INLINED = {
    sample: (GRID,),
    sample_sum: (GRID, 4),
    sample_dot: (GRID, 4),
    sample_slopes: (GRID, 4),
    sample_moments: (GRID, 4),
    sample_transposed: (0, GRID),
}
