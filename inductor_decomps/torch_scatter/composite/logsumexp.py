"""The logarithm of each group's sum of exponentials."""

import math

import torch
from torch import Tensor

from inductor_decomps.torch_scatter.composite.softmax import below_maxima


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """What `out` holds is one more term. A group that is empty or all `-inf` keeps that, or gives 0."""
    if out is not None:
        dim_size = out.shape[dim]
    shifted, top, spread = below_maxima("scatter_logsumexp", src, index, dim, dim_size)
    total = torch.zeros_like(top).scatter_add(dim, spread, shifted.exp())
    result = torch.where(top == math.inf, top, (total.masked_fill(total == 0, 1) + eps).log() + top)
    if out is None:
        return result.masked_fill(total == 0, 0)
    return out.copy_(torch.where(total == 0, out, torch.logaddexp(result, out.clone())))
