"""The `scatter_*` reductions. Each reduces `src` along `dim` into `out`, or into `dim_size` new groups."""

import torch
from torch import Tensor

from ..scatter.arg_reduce import arg_reduce
from .utils import aligned, broadcast


def filled(src: Tensor, index: Tensor, dim: int, dim_size: int | None, fill: float) -> Tensor:
    """A result before any value has reached it."""
    if dim_size is None:
        dim_size = index.max().item() + 1 if index.numel() else 0  # type: ignore[assignment]
    shape = list(src.shape)
    shape[dim] = dim_size  # type: ignore[assignment]
    return src.new_full(shape, fill)


def written(result: Tensor, out: Tensor | None) -> Tensor:
    return result if out is None else out.copy_(result)


def group_sizes(src: Tensor, index: Tensor, dim: int, groups: int) -> Tensor:
    """Each group's number of values, which broadcasts to the result."""
    index, dim = aligned(index, src, dim), dim % src.dim()
    index = index.expand(*index.shape[:dim], src.shape[dim], *index.shape[dim + 1 :])
    ones = torch.ones_like(index, dtype=torch.int32 if src.shape[dim] < 2**31 else torch.int64)
    return filled(ones, index, dim, groups, 0).scatter_add(dim, index, ones)


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    spread = broadcast(index, src, dim)
    return (filled(src, index, dim, dim_size, 0) if out is None else out).scatter_add_(dim, spread, src)


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    spread, start = broadcast(index, src, dim), filled(src, index, dim, dim_size, 1) if out is None else out.clone()
    factors = src.where(src.isfinite(), src.detach())  # the gradient of an infinite factor would be inf / inf
    return written(start.scatter_reduce(dim, spread, factors, "prod"), out)


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """What `out` holds joins the sum, but not the count. Integers round down."""
    return mean("floor", src, index, dim, out, dim_size)


def mean(rounding: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None) -> Tensor:
    total = scatter_sum(src, index, dim, out, dim_size)
    counts = group_sizes(src, index, dim, total.shape[dim]).clamp(min=1)
    return total.div_(counts, rounding_mode=None if src.is_floating_point() else rounding)


def _extreme(
    reduce: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> tuple[Tensor, Tensor]:
    spread, limits = broadcast(index, src, dim), (torch.finfo if src.is_floating_point() else torch.iinfo)(src.dtype)
    worst = limits.min if reduce == "amax" else limits.max
    start = filled(src, index, dim, dim_size, worst) if out is None else out.clone()
    top, positions = arg_reduce(start, dim % src.dim(), spread, src, reduce, skips_nans=True)
    return top.masked_fill(top == worst, 0) if out is None else out.copy_(top), positions.long()


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The maxima and their first positions. A NaN or `-inf` never wins: its group may be 0, at `src.size(dim)`."""
    return _extreme("amax", src, index, dim, out, dim_size)


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return _extreme("amin", src, index, dim, out, dim_size)


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    if reduce in ("min", "max"):
        return _extreme(f"a{reduce}", src, index, dim, out, dim_size)[0]
    functions = {"sum": scatter_sum, "add": scatter_sum, "mul": scatter_mul, "mean": scatter_mean}
    if reduce not in functions:
        raise ValueError(f"unknown reduction {reduce!r}; the reductions are sum, add, mul, mean, min and max")
    return functions[reduce](src, index, dim, out, dim_size)
