"""Scatters in plain ATen: a reduction from nothing, in a wide type, combined once with what was there."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..codegen.devices import compute_dtype
from . import signatures
from .signatures import Implementation, Refused, Scatter, Unsupported

COMBINE = {"sum": torch.add, "prod": torch.mul, "amax": torch.maximum, "amin": torch.minimum}


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return compute_dtype(dtype) if dtype.is_floating_point else torch.int64 if dtype == torch.int64 else torch.int32


def identity(reduce: str, dtype: torch.dtype) -> float:
    if reduce in ("sum", "prod"):
        return int(reduce == "prod")
    low, high = (-math.inf, math.inf) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low if reduce == "amax" else high


def along(vector: Tensor, dim: int, rank: int) -> Tensor:
    """A 1-D tensor, shaped to broadcast along `dim`. Others are returned as they are."""
    return vector if vector.dim() == rank else vector.view(vector.shape[0], *[1] * (rank - dim - 1))


def combined(job: Scatter, reduced: Tensor, count: Callable[[], Tensor]) -> Tensor:
    """The result, given each row's reduction in the accumulator's type, and its number of values."""
    dtype, base = job.base.dtype, job.base.to(reduced.dtype)
    result = COMBINE[job.folding](reduced, base) if job.include_self else reduced
    if job.needs_counts:
        counts = along(count(), job.dim, base.dim())
        if job.reduce == "mean":
            divisor = counts + 1 if job.include_self else counts.clamp(min=1)
            result = result / divisor if dtype.is_floating_point else result.to(dtype).floor_divide(divisor)
        result = result if job.include_self else torch.where(counts > 0, result, base)
    return result.to(dtype)


def by_atomics(job: Scatter) -> Tensor:
    """`job.index` is in range."""

    def reduced(reduce: str, values: Tensor = job.values, dim: int = job.dim) -> Tensor:
        wide, shape = accumulator(values.dtype), list(values.shape)
        shape[dim] = job.base.shape[job.dim]
        index = along(job.index.long(), dim, values.dim()).expand(values.shape)
        start = values.new_full(shape, identity(reduce, wide), dtype=wide)
        return torch.ops.aten.scatter_reduce.two(start, dim, index, values.to(wide), reduce)

    def count() -> Tensor:
        return reduced("sum", torch.ones_like(job.index, dtype=torch.int32), job.dim if job.index.dim() > 1 else 0)

    return combined(job, reduced(job.folding), count)


def _checked(index: Tensor, size: int, wraps: bool) -> Tensor:
    """`gather` does the checking: it refuses a negative index, in eager and compiled."""
    wrapped = torch.where(index < 0, index.long() + size, index) if wraps else index
    return torch.arange(size, device=index.device).gather(0, wrapped.long().flatten()).view(index.shape)


def _scatter(job: Scatter) -> Tensor:
    if guard_or_false(job.values.numel() == 0):
        return job.base.clone()
    return by_atomics(job._replace(index=_checked(job.index, job.base.shape[job.dim], True)) if job.wraps else job)


def _decomposition(reader: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    try:
        return reader(Implementation(_scatter, _checked), *args, **kwargs)
    except Refused as error:
        raise RuntimeError(f"{reader.__name__}(): {error}") from None
    except Unsupported:
        return NotImplemented


def _scatter_reduce(base: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, **kwargs: Any) -> Tensor:
    """What the others are made of: in its simplest form it stays, or tracing would never end."""
    simplest = reduce in COMBINE and kwargs.get("include_self", True) and base.dtype == accumulator(base.dtype)
    if simplest and torch.fx.experimental.proxy_tensor.get_proxy_mode() is not None:
        return NotImplemented
    return _decomposition(signatures.scatter_reduce, base, dim, index, source, reduce, **kwargs)


TABLE: dict[Any, Any] = {op: functools.partial(_decomposition, reader) for op, reader in signatures.READERS.items()}
TABLE[torch.ops.aten.scatter_reduce.two] = _scatter_reduce
