"""Reads the arguments of ATen's scatter ops into one form, and checks them as eager does."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from ..hooks.internals import require
from .ops import INDEX_TYPES, VALUE_TYPES, Scatter

aten = torch.ops.aten

REDUCTIONS = {name: name for name in ("sum", "prod", "mean", "amax", "amin")} | {"max": "amax", "min": "amin"}


class Refused(Exception):
    """Eager raises an error for these arguments."""


class Unsupported(Exception):
    """These arguments are valid, and not for this rule."""


# Carries out a Scatter, and makes one checked index of several; the kernels and the reference each have their own.
class Implementation(NamedTuple):
    scatter: Callable[[Scatter[Tensor]], Tensor]
    joined: Callable[[Sequence[Tensor], Sequence[int]], Tensor]


def _require(condition: Any, message: str) -> None:
    if guard_or_false(torch.sym_not(condition)):
        raise Refused(message)
    require(condition, lambda: message)  # for sizes that depend on data


def _check_tensors(base: Tensor, indices: Sequence[Tensor], values: Tensor) -> None:
    _require(values.dtype == base.dtype, "expected self and the source to have the same dtype")
    _require(all(index.dtype in INDEX_TYPES for index in indices), "expected an index of dtype int32 or int64")
    if base.dtype not in VALUE_TYPES:
        raise Unsupported(f"its values are {base.dtype}")
    if any(tensor.device != base.device for tensor in (*indices, values)):
        raise Unsupported("its tensors are on different devices")


def _dimension(base: Tensor, dim: int) -> int:
    rank = max(base.dim(), 1)
    _require(-rank <= dim < rank, "dimension out of range")
    return dim % rank


def _like(base: Tensor, result: Tensor) -> Tensor:
    """`result` with the strides of a copy of `base`. Only `index_put` keeps them; the others are contiguous."""
    model = torch.empty_like(base)
    if all(statically_known_true(a == b) for a, b in zip(result.stride(), model.stride())):
        return result
    return aten.copy(model, result)


def scatter_reduce(
    how: Implementation, base: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    dim, whole = _dimension(base, dim), base
    _require(reduce in REDUCTIONS, f"unknown reduction {reduce}")
    if guard_or_false(index.numel() == 0) and source.dtype == base.dtype:
        return base.clone()
    _check_tensors(base, [index], source)
    base, index, source = torch.atleast_1d(base, index, source)
    _require(base.dim() == index.dim() == source.dim(), "index, self and src must have the same number of dimensions")
    outer = []  # the index may cover only a corner of either
    for d, size in enumerate(index.shape):
        _require(size <= source.shape[d], "expected index to be no larger than src")
        source = source if guard_or_false(size == source.shape[d]) else source.narrow(d, 0, size)
        if d != dim and not guard_or_false(size == base.shape[d]):
            _require(size <= base.shape[d], "expected index to be no larger than self apart from dim")
            outer.append((base, d, size))
            base = base.narrow(d, 0, size)
    result = how.scatter(Scatter(base, dim, index, source, REDUCTIONS[reduce], include_self, False))
    for larger, d, size in reversed(outer):
        result = larger.slice_scatter(result, d, 0, size)
    return result.reshape(whole.shape).contiguous()


def scatter_add(how: Implementation, base: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter_reduce(how, base, dim, index, source, "sum")


def _by_rows(base: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool) -> Scatter[Tensor]:
    dim = _dimension(base, dim)
    _check_tensors(base, [index], source)
    _require(index.dim() <= 1, "index is supposed to be a vector")
    _require(base.dim() == source.dim(), "source and self must have the same number of dimensions")
    base, index, source = torch.atleast_1d(base, index, source)
    for d, size in enumerate(source.shape):
        _require(size == (index.numel() if d == dim else base.shape[d]), "source does not fit self and the index")
    return Scatter(base, dim, index, source, reduce, include_self, False)


def index_add(how: Implementation, base: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> Tensor:
    scatter = _by_rows(base, dim, index, source, "sum", True)
    if not base.is_floating_point() and not isinstance(alpha, int | torch.SymInt):
        raise Refused("alpha must be an integer for an integer tensor")
    if not (isinstance(alpha, int | float) and alpha == 1):
        scatter = scatter.replace(values=scatter.values * alpha)
    return how.scatter(scatter).reshape(base.shape).contiguous()


def index_reduce(
    how: Implementation, base: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    _require(reduce in ("prod", "mean", "amax", "amin"), f"unknown reduction {reduce}")
    return how.scatter(_by_rows(base, dim, index, source, reduce, include_self)).reshape(base.shape).contiguous()


def side_by_side(tensor: Tensor, dims: list[int]) -> tuple[Tensor, int]:
    """Indexing treats `dims` as one: in their own place if they are adjacent, or else in front."""
    first = dims[0] if dims[-1] - dims[0] + 1 == len(dims) else 0
    return tensor.movedim(dims, list(range(first, first + len(dims)))), first


def index_put(
    how: Implementation, base: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if not accumulate or not given:
        return NotImplemented
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        raise Unsupported("it is indexed by a mask")
    _check_tensors(base, list(given.values()), values)
    _require(len(indices) <= base.dim(), "too many indices")
    dims, count = list(given), len(given)
    moved, first = side_by_side(base, dims)
    index = how.joined(list(given.values()), [base.shape[dim] for dim in dims]) if count > 1 else given[dims[0]]
    before, after = moved.shape[:first], moved.shape[first + count :]
    shape = (*before, *index.shape, *after)
    while values.dim() > len(shape) and guard_or_false(values.shape[0] == 1):
        values = values[0]
    mismatch = "the values cannot be broadcast to the indexing result"
    _require(values.dim() <= len(shape), mismatch)
    for own, wanted in zip(reversed(values.shape), reversed(shape)):
        _require(guard_or_false(own == 1) or own == wanted, mismatch)
    values = values.expand(shape).reshape(*before, math.prod(index.shape), *after)
    scatter = Scatter(moved.flatten(first, first + count - 1), first, index.flatten(), values, "sum", True, count == 1)
    return _like(base, how.scatter(scatter).reshape(moved.shape).movedim(list(range(first, first + count)), dims))


READERS: dict[Any, Callable[..., Tensor]] = {
    aten.scatter_add.default: scatter_add,
    aten.scatter_reduce.two: scatter_reduce,
    aten.index_add.default: index_add,
    aten.index_reduce.default: index_reduce,
    aten.index_put.default: index_put,
}
