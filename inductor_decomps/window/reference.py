"""Padding and windows in plain ATen: the specification of the kernels."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..codegen.boundaries import padded, source_of
from ..codegen.devices import compute_dtype
from ..codegen.padding import Pad
from ..codegen.primitives import reference_of
from .ops import AdaptiveMaxPool, Fold, MaxPool, ScannedMaxPool, Unfold, Unpool, Windows


@reference_of(Pad)
def _pad(pad: Pad[Tensor]) -> Tensor:
    if not pad.transposed:
        return pad.fake().copy_(padded(pad.image, pad.before, pad.after, pad.mode))
    result = pad.image.to(compute_dtype(pad.image.dtype))
    for dim, (size, before) in enumerate(zip(pad.size(result.shape)[2:], pad.before), 2):
        sources = source_of(torch.arange(result.shape[dim], device=result.device) - before, size, pad.mode)
        result = result.new_zeros(*result.shape[:dim], size, *result.shape[dim + 1 :]).index_add(dim, sources, result)
    return pad.fake().copy_(result)


def _positions(call: Windows[Tensor], device: torch.device) -> Tensor:
    """Each tap's flat position, as (*kernel, *windows). Padding lies one past the last pixel."""
    rank, flat, inside = len(call.size), torch.zeros((), dtype=torch.int64, device=device), True
    for dim, axis in enumerate(call.axes):
        windows = torch.arange(axis.windows, device=device).view(-1, *[1] * (rank - 1 - dim))
        taps = torch.arange(axis.kernel, device=device).view(-1, *[1] * (2 * rank - 1 - dim))
        at = windows * axis.stride + taps * axis.dilation - axis.padding
        flat, inside = flat * axis.size + at, (at >= 0) & (at < axis.size) & inside  # type: ignore[assignment]
    return torch.where(torch.as_tensor(inside), flat, math.prod(call.size))


@reference_of(Unfold)
def _unfold(call: Unfold[Tensor]) -> Tensor:
    return F.pad(call.image.flatten(2), (0, 1))[:, :, _positions(call, call.image.device)].contiguous()


@reference_of(Fold)
def _fold(call: Fold[Tensor]) -> Tensor:
    taps = call.taps.flatten(2).to(compute_dtype(call.taps.dtype))
    sums = taps.new_zeros(*taps.shape[:2], math.prod(call.size) + 1)
    sums = sums.index_add(2, _positions(call, taps.device).flatten(), taps)
    return call.fake().copy_(sums[:, :, :-1].unflatten(2, call.size))


@reference_of(MaxPool)
@reference_of(ScannedMaxPool)
def _max_pool(call: MaxPool[Tensor]) -> tuple[Tensor, Tensor]:
    """Eager keeps the first of equal values, but the last NaN."""
    positions = _positions(call, call.image.device).flatten(0, len(call.size) - 1)
    taps = F.pad(call.image.flatten(2), (0, 1), value=-math.inf)[:, :, positions]
    largest = taps.amax(2, keepdim=True)
    first = positions.where(taps == largest, math.prod(call.size)).amin(2)
    last_nan, (values, index) = positions.where(taps.isnan(), -1).amax(2), call.fake()
    return values.copy_(largest[:, :, 0]), index.copy_(first.where(last_nan < 0, last_nan))


@reference_of(Unpool)
def _unpool(call: Unpool[Tensor]) -> Tensor:
    values = call.values.flatten(2).to(compute_dtype(call.values.dtype))
    sums = values.new_zeros(*values.shape[:2], math.prod(call.size))
    return call.fake().copy_(sums.scatter_add(2, call.index.flatten(2).long(), values).unflatten(2, call.size))


@reference_of(AdaptiveMaxPool)
def _adaptive_max_pool(call: AdaptiveMaxPool[Tensor]) -> tuple[Tensor, ...]:
    pooled = getattr(torch.ops.aten, f"adaptive_max_pool{len(call.windows)}d")(call.image, call.windows)
    return tuple(map(Tensor.copy_, call.fake(), pooled))


# These ops are plain ATen already.
TABLE: dict[Any, Any] = {}
