"""The `segment_*` and `gather_*` functions. They work along the last dimension of their index or their offsets."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..segments import owners_of
from ._scatters import mean, scatter, scatter_max, scatter_min, scatter_sum, written
from .utils import broadcast

Pair = tuple[Tensor, Tensor]


def _known(reduce: str) -> str:
    if reduce not in ("sum", "add", "mean", "min", "max"):
        raise ValueError(f"unknown reduction {reduce!r}; the reductions are sum, add, mean, min and max")
    return reduce


def segment_sum_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    return scatter_sum(src, index, index.dim() - 1, out, dim_size)


def segment_mean_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """Unlike `scatter_mean`, the segment functions round integers towards zero."""
    return mean("trunc", src, index, index.dim() - 1, out, dim_size)


def segment_min_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Pair:
    return scatter_min(src, index, index.dim() - 1, out, dim_size)


def segment_max_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Pair:
    return scatter_max(src, index, index.dim() - 1, out, dim_size)


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    if _known(reduce) == "mean":
        return segment_mean_coo(src, index, out, dim_size)
    return scatter(src, index, index.dim() - 1, out, dim_size, reduce)


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    dim = index.dim() - 1
    like = src.new_empty(1).expand(*src.shape[:dim], index.shape[dim], *src.shape[dim + 1 :])
    return written(src.gather(dim, broadcast(index, like, dim)), out)


def _flat_index(src: Tensor, indptr: Tensor, length: Any) -> Tensor:
    """Each value's segment, with the leading dimensions flattened into it.

    Each item has a spare segment before its first offset and one after its last, so that every value has one.
    """
    lead = src.shape[: indptr.dim() - 1]
    items, offsets = math.prod(lead), F.pad(indptr.expand(*lead, -1), (1, 0))
    starts = torch.arange(items, device=indptr.device)[:, None] * length
    flat = (offsets.reshape(items, offsets.shape[-1]) + starts).flatten()
    return owners_of(torch.cat([flat, flat.new_full([1], items * length)]), items * length)


def _by_offsets(function: Any, src: Tensor, indptr: Tensor) -> list[Tensor]:
    dim, segments = indptr.dim() - 1, indptr.shape[-1] - 1
    lead, index = src.shape[:dim], _flat_index(src, indptr, src.shape[dim])
    results = function(src.flatten(0, dim), index, 0, None, math.prod(lead) * (segments + 2))
    unflattened = lambda flat: flat.view(*lead, segments + 2, *flat.shape[1:]).narrow(dim, 1, segments).clone()
    return [*map(unflattened, results if isinstance(results, tuple) else [results])]


def _extreme_by_offsets(function: Any, src: Tensor, indptr: Tensor, out: Tensor | None) -> Pair:
    (top, flat), dim = _by_offsets(function, src, indptr), indptr.dim() - 1
    length, total = src.shape[dim], math.prod(src.shape[: dim + 1])
    return written(top, out), torch.where(flat == total, length, flat % max(length, 1)) if dim else flat


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Unlike the others, the `_csr` functions overwrite `out`."""
    return written(_by_offsets(scatter_sum, src, indptr)[0], out)


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return written(_by_offsets(functools.partial(mean, "trunc"), src, indptr)[0], out)


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Pair:
    return _extreme_by_offsets(scatter_min, src, indptr, out)


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Pair:
    return _extreme_by_offsets(scatter_max, src, indptr, out)


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    if _known(reduce) in ("min", "max"):
        return (segment_min_csr if reduce == "min" else segment_max_csr)(src, indptr, out)[0]
    return (segment_mean_csr if reduce == "mean" else segment_sum_csr)(src, indptr, out)


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """A position outside the offsets keeps what `out` holds, or is 0."""
    dim = indptr.dim() - 1
    if src.shape[dim] != indptr.shape[dim] - 1:
        raise ValueError(f"{indptr.shape[dim]} offsets do not fit the {src.shape[dim]} segments of src")
    length: Any = indptr.flatten()[-1].item() if out is None else out.shape[dim]
    index, shape = _flat_index(src, indptr, length), (*src.shape[:dim], length, *src.shape[dim + 1 :])
    picked = lambda rows: F.pad(rows, (0, 0) * (src.dim() - dim - 1) + (1, 1)).flatten(0, dim).index_select(0, index)
    result = picked(src).view(shape)
    return result if out is None else out.copy_(result.where(picked(torch.ones_like(src)).view(shape) != 0, out))


segment_add_coo, segment_add_csr = segment_sum_coo, segment_sum_csr
