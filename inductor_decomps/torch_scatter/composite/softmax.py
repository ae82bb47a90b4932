"""A softmax within each group, and its logarithm."""

import math

import torch
from torch import Tensor

from inductor_decomps.torch_scatter.scatter import result_shape
from inductor_decomps.torch_scatter.utils import broadcast


def below_maxima(name: str, src: Tensor, index: Tensor, dim: int, groups: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """`src` less its group's maximum, those maxima, and the index expanded. A group of `-inf` is shifted by 0."""
    if not src.is_floating_point():
        raise ValueError(f"{name} needs floating-point values, not {src.dtype}")
    spread = broadcast(index, src, dim)
    start = src.new_full(result_shape(src, index, dim, groups), -math.inf)
    top = start.scatter_reduce(dim, spread, src.detach(), "amax")
    top = top.masked_fill(top == -math.inf, 0)
    return src - top.gather(dim, spread), top, spread


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    """A group of `-inf` gives zeros."""
    shifted, top, spread = below_maxima("scatter_softmax", src, index, dim, dim_size)
    powers = shifted.exp()
    total = torch.zeros_like(top).scatter_add(dim, spread, powers)
    return powers / total.masked_fill(total == 0, 1).gather(dim, spread)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    shifted, top, spread = below_maxima("scatter_log_softmax", src, index, dim, dim_size)
    total = torch.zeros_like(top).scatter_add(dim, spread, shifted.exp())
    return shifted - (total.masked_fill(total == 0, 1) + eps).log().gather(dim, spread)
