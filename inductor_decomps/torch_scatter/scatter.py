"""The `scatter_*` reductions. Each reduces `src` along `dim` into `out`, or into `dim_size` new groups."""

import torch
from torch import Tensor

from inductor_decomps.scatter.arg_reduce import arg_reduce, counting_dtype
from inductor_decomps.torch_scatter.utils import aligned, broadcast, resized, written


def result_shape(src: Tensor, index: Tensor, dim: int, dim_size: int | None) -> list[int]:
    if dim_size is None:
        dim_size = int(index.max().item()) + 1 if index.numel() > 0 else 0
    return resized(src, dim, dim_size)


def group_sizes(src: Tensor, index: Tensor, dim: int, groups: int) -> Tensor:
    """Each group's number of values, which broadcasts to the result."""
    index = aligned(index, src, dim)
    index = index.expand(resized(index, dim, src.shape[dim]))
    ones = torch.ones_like(index, dtype=counting_dtype(src.shape[dim]))
    return ones.new_zeros(resized(index, dim, groups)).scatter_add(dim, index, ones)


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    spread = broadcast(index, src, dim)
    if out is None:
        out = src.new_zeros(result_shape(src, index, dim, dim_size))
    return out.scatter_add_(dim, spread, src)


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    spread = broadcast(index, src, dim)
    start = src.new_ones(result_shape(src, index, dim, dim_size)) if out is None else out.clone()
    factors = src.where(src.isfinite(), src.detach())  # the gradient of an infinite factor would be inf / inf
    return written(start.scatter_reduce(dim, spread, factors, "prod"), out)


def mean(rounding: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None) -> Tensor:
    total = scatter_sum(src, index, dim, out, dim_size)
    counts = group_sizes(src, index, dim, total.shape[dim]).clamp(min=1)
    return total.div_(counts) if src.is_floating_point() else total.div_(counts, rounding_mode=rounding)


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """What `out` holds joins the sum, but not the count. Integers round down."""
    return mean("floor", src, index, dim, out, dim_size)


def _largest_float(dtype: torch.dtype) -> float:
    """TorchScript has no `finfo`."""
    if dtype == torch.float16:
        return (2 - 2.0**-10) * 2.0**15
    if dtype == torch.bfloat16:
        return (2 - 2.0**-7) * 2.0**127
    if dtype == torch.float32:
        return (2 - 2.0**-23) * 2.0**127
    return (2 - 2.0**-52) * 2.0**1023


def worst(src: Tensor, shape: list[int], reduce: str) -> Tensor:
    """The finite value of the dtype of `src` that beats no other."""
    if src.is_floating_point():
        return src.new_full(shape, -_largest_float(src.dtype) if reduce == "amax" else _largest_float(src.dtype))
    if src.dtype == torch.uint8:
        return src.new_full(shape, 0 if reduce == "amax" else 255)
    lowest = -1 << (8 * src.element_size() - 1)
    return src.new_full(shape, lowest if reduce == "amax" else -(lowest + 1))


def extreme(
    reduce: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> tuple[Tensor, Tensor]:
    spread = broadcast(index, src, dim)
    start = worst(src, result_shape(src, index, dim, dim_size), reduce) if out is None else out.clone()
    top, positions = arg_reduce(start, dim % src.dim(), spread, src, reduce, skips_nans=True)
    return top.masked_fill(top == start, 0) if out is None else out.copy_(top), positions.long()


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The maxima and their first positions. A NaN or `-inf` never wins: its group may be 0, at `src.size(dim)`."""
    return extreme("amax", src, index, dim, out, dim_size)


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return extreme("amin", src, index, dim, out, dim_size)


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    if reduce in ("sum", "add"):
        return scatter_sum(src, index, dim, out, dim_size)
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if reduce in ("min", "max"):
        return extreme("a" + reduce, src, index, dim, out, dim_size)[0]
    raise ValueError(f"unknown reduction '{reduce}'; the reductions are sum, add, mul, mean, min and max")
