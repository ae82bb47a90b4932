"""Separable filters in plain ATen. The resize rule has a kernel for them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..hooks.composites import composite_op
from . import modes


def _along_last_axis(padded: Tensor, taps: Tensor, length: int) -> Tensor:
    if not isinstance(taps.shape[0], int):  # a loop would fix their number
        starts, steps = (torch.arange(count, device=taps.device) for count in (length, taps.shape[0]))
        return (padded[..., starts[:, None] + steps] * taps).sum(-1)
    result = padded[..., :length] * taps[0]
    for tap in range(1, taps.shape[0]):
        result = torch.addcmul(result, padded[..., tap : tap + length], taps[tap])
    return result


def correlated(
    values: Tensor, dims: Sequence[int], taps: Sequence[Tensor], before: Sequence[int], padding: str
) -> Tensor:
    """Filters each of the ascending `dims`, and keeps its length. `before` of an axis's taps precede the output."""
    for dim, weights, width in zip(dims, taps, before):
        padded = modes.padded(values.movedim(dim, -1), [width], [weights.shape[0] - 1 - width], padding, 0.0)
        values = _along_last_axis(padded, weights, values.shape[dim]).movedim(-1, dim)
    return values.contiguous()


correlated_op = composite_op(correlated, "Tensor values, int[] dims, Tensor[] taps, SymInt[] before, str padding")
