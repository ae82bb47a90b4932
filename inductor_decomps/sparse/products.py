"""The arithmetic of a `Matrix`: gathers and segment reductions over the plans that it holds."""

import math

import torch
from torch import Tensor

from ..scatter.arg_reduce import arg_reduce
from ..segments import with_plan
from .patterns import Parts


def _indices(matrix: Parts) -> tuple[Tensor, Tensor]:
    """Each entry's row and column, with their plans for the scatter rule."""
    pattern, transposed, _ = matrix
    rows = with_plan(pattern.rows, pattern.offsets, None)
    return rows, with_plan(pattern.columns, transposed.offsets, pattern.by_column)


def _wide(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() and tensor.dtype.itemsize == 2 else tensor


def product(matrix: Parts, dense: Tensor, reduce: str, dtype: torch.dtype) -> Tensor:
    """`dense` is a vector, a matrix or a batch of matrices."""
    if dense.dim() == 1:
        return product(matrix, dense[:, None], reduce, dtype)[:, 0]
    if dense.shape[-2] != matrix.shape[1]:
        raise RuntimeError(f"a Matrix with {matrix.shape[1]} columns cannot multiply {dense.shape[-2]} rows")
    (rows, columns), dim, offsets = _indices(matrix), dense.dim() - 2, matrix.pattern.offsets
    terms = _wide(dense).index_select(dim, columns) * _wide(matrix.values)[:, None]
    shape, index = (*dense.shape[:-2], matrix.shape[0], dense.shape[-1]), rows[:, None].expand(terms.shape)
    if reduce in ("sum", "mean"):
        result = terms.new_zeros(shape).scatter_add(dim, index, terms)
        result = result / offsets.diff().clamp(min=1)[:, None] if reduce == "mean" else result
    else:
        start = terms.new_full(shape, -math.inf if reduce == "amax" else math.inf)
        result = arg_reduce(start, dim, index, terms, reduce, skips_nans=False)[0].where(offsets.diff()[:, None] > 0, 0)
    return result.to(dtype)


def sampled_product(matrix: Parts, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` at the matrix's entries, unrounded."""
    if left.shape[1] != right.shape[0] or (left.shape[0], right.shape[1]) != tuple(matrix.shape):
        raise RuntimeError(
            f"the product of {[*left.shape]} and {[*right.shape]} does not fit a Matrix of {[*matrix.shape]}"
        )
    rows, columns = _indices(matrix)
    return (_wide(left).index_select(0, rows) * _wide(right).T.index_select(0, columns)).sum(1)


def softmax(matrix: Parts, dim: int, dtype: torch.dtype | None, in_logarithms: bool) -> Tensor:
    """The new values. It is over the stored entries alone."""
    if dim not in (-2, -1, 0, 1):
        raise IndexError(f"dimension {dim} is out of range for a Matrix")
    index, groups = _indices(matrix)[1 - dim % 2], matrix.shape[1 - dim % 2]
    values = matrix.values.to(dtype or matrix.values.dtype)
    scores = _wide(values)
    top = scores.new_full([groups], -math.inf).scatter_reduce(0, index, scores.detach(), "amax")
    shifted = scores - top.index_select(0, index)
    powers = shifted.exp()
    total = torch.zeros_like(top).index_add(0, index, powers)
    if in_logarithms:
        logarithms = total.masked_fill(total == 0, 1).log()  # an empty group must not give its gradient a NaN
        return (shifted - logarithms.index_select(0, index)).to(values.dtype)
    return (powers / total.index_select(0, index)).to(values.dtype)
