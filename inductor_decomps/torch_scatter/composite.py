"""Reductions that take several scatters. No group gives a NaN unless it holds one."""

import math

import torch
from torch import Tensor

# Absolute, because another package may load this file a second time, as `torch_scatter.composite`.
from inductor_decomps.torch_scatter._scatters import filled, group_sizes, scatter_sum
from inductor_decomps.torch_scatter.utils import broadcast


def _shifted(name: str, src: Tensor, index: Tensor, dim: int, groups: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """`src` less its group's maximum, those maxima, and the index expanded. A group of `-inf` is shifted by 0."""
    if not src.is_floating_point():
        raise ValueError(f"{name} needs floating-point values, not {src.dtype}")
    spread = broadcast(index, src, dim)
    top = filled(src, index, dim, groups, -math.inf).scatter_reduce(dim, spread, src.detach(), "amax")
    top = top.masked_fill(top == -math.inf, 0)
    return src - top.gather(dim, spread), top, spread


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    """A group of `-inf` gives zeros."""
    shifted, top, spread = _shifted("scatter_softmax", src, index, dim, dim_size)
    total = torch.zeros_like(top).scatter_add(dim, spread, powers := shifted.exp())
    return powers / total.masked_fill(total == 0, 1).gather(dim, spread)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    shifted, top, spread = _shifted("scatter_log_softmax", src, index, dim, dim_size)
    total = torch.zeros_like(top).scatter_add(dim, spread, shifted.exp())
    return shifted - (total.masked_fill(total == 0, 1) + eps).log().gather(dim, spread)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """What `out` holds is one more term. A group that is empty or all `-inf` keeps that, or gives 0."""
    shifted, top, spread = _shifted("scatter_logsumexp", src, index, dim, dim_size if out is None else out.shape[dim])
    total = torch.zeros_like(top).scatter_add(dim, spread, shifted.exp())
    result = (total.masked_fill(total == 0, 1) + eps).log() + top
    if out is None:
        return result.masked_fill(total == 0, 0)
    return out.copy_(torch.where(total == 0, out, torch.logaddexp(result, out.clone())))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """What `out` holds joins the sum of squares. A group with no spread has a gradient of 0."""
    total = scatter_sum(src, index, dim, None, dim_size if out is None else out.shape[dim])
    counts = group_sizes(src, index, dim, total.shape[dim]).clamp(min=1)
    deviations = src - (total / counts).gather(dim, broadcast(index, src, dim))
    squares = scatter_sum(deviations * deviations, index, dim, out, total.shape[dim])
    variance = squares / ((counts - int(unbiased)).clamp(min=1).to(src.dtype) + 1e-6)
    return variance.masked_fill(variance == 0, 1).sqrt().masked_fill(variance == 0, 0)
