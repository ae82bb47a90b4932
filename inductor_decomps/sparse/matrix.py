"""A sparse matrix that Dynamo can trace. Its products are gathers and segment reductions over plans that it holds."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..hooks.dynamo import trace_sparse_stand_ins, vary_length
from ..hooks.eager import coo_parts
from ..scatter.arg_reduce import arg_reduce
from ..segments import with_plan

FORMAT_VERSION = 1
_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "amax", "amin": "amin", "max": "amax", "min": "amin"}


class _Pattern(NamedTuple):
    """Where a matrix has entries, in row order."""

    rows: Tensor
    offsets: Tensor  # of each row's entries
    columns: Tensor
    by_column: Tensor  # the entries in column order, which is the row order of the transpose


class _Parts(NamedTuple):
    pattern: _Pattern
    transposed: _Pattern
    values: Tensor

    def t(self) -> "_Parts":
        return _Parts(self.transposed, self.pattern, self.values.index_select(0, self.pattern.by_column))


def _patterns(rows: Tensor, columns: Tensor, shape: Sequence[int]) -> tuple[_Pattern, _Pattern]:
    """Of a coalesced matrix and of its transpose."""
    dtype = torch.int32 if max(len(rows), *shape) < 2**31 - 1 else torch.int64
    upto = functools.partial(torch.arange, device=rows.device, dtype=dtype)
    offsets = lambda keys, size: torch.searchsorted(keys, upto(size + 1)).to(dtype)
    rows, columns = rows.to(dtype, copy=True), columns.to(dtype, copy=True)
    sorted_columns, order = columns.sort(stable=True)
    own = _Pattern(rows, offsets(rows, shape[0]), columns, order.to(dtype))
    inverse = torch.empty_like(rows).scatter_(0, order, upto(len(rows)))
    return own, _Pattern(sorted_columns, offsets(sorted_columns, shape[1]), rows.index_select(0, order), inverse)


def _parts_of(tensor: Tensor) -> _Parts:
    """Checks a sparse tensor's indices, sorts them and sums duplicates."""
    layouts = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
    if not isinstance(tensor, Tensor) or tensor.layout not in layouts:
        raise TypeError(
            f"a Matrix takes a COO, CSR or CSC tensor, not {getattr(tensor, 'layout', type(tensor).__name__)}"
        )
    if tensor.dim() != 2 or tensor.dense_dim():
        raise ValueError(f"a Matrix takes two sparse dimensions and no others, but the shape is {list(tensor.shape)}")
    if tensor.is_sparse:
        indices = coo_parts(tensor)[0]
    else:
        is_csr = tensor.layout == torch.sparse_csr
        offsets = tensor.crow_indices() if is_csr else tensor.ccol_indices()
        minor = (tensor.col_indices() if is_csr else tensor.row_indices()).long()
        if offsets[0] != 0 or offsets[-1] != len(minor) or (offsets.diff() < 0).any():
            raise ValueError(f"the compressed indices must rise from 0 to the number of values, {len(minor)}")
        indices = torch.stack([torch.repeat_interleave(offsets.diff().long()), minor][:: 1 if is_csr else -1])
    for name, index, size in zip(("row", "column"), indices, tensor.shape):
        if len(index) and not 0 <= int(index.min()) <= int(index.max()) < size:
            raise IndexError(f"a {name} index is out of range for a matrix of shape {list(tensor.shape)}")
    if tensor.is_sparse:
        tensor = tensor.coalesce()
        indices = tensor.indices()
    is_by_column, values = tensor.layout == torch.sparse_csc, tensor.values()
    indices, shape = (indices.flip(0), tensor.shape[::-1]) if is_by_column else (indices, tensor.shape)
    if not ((indices[0] * shape[1] + indices[1]).diff() > 0).all():
        summed = torch.sparse_coo_tensor(indices, values, shape, check_invariants=False).coalesce()
        indices, values = summed.indices(), summed.values()
    parts = _Parts(*_patterns(indices[0], indices[1], shape), values.clone())  # Dynamo refuses a sparse tensor's views
    return parts.t() if is_by_column else parts


class Matrix(torch.nn.Module):
    """Stands in for a 2-D COO, CSR or CSC tensor in model code, compiled or not. It is sorted once, when it is built.

    It is a module so that it moves with one that holds it.
    """

    def __init__(self, tensor: Tensor | _Parts) -> None:
        super().__init__()
        if not isinstance(tensor, _Parts):
            trace_sparse_stand_ins()
            tensor = _parts_of(tensor)
        self._parts = tensor  # in a tuple, values that are a parameter stay their own module's
        if not torch.compiler.is_compiling():  # so that a matrix with another number of entries compiles nothing
            for part in (*tensor.pattern, *tensor.transposed, tensor.values):
                if part is not tensor.pattern.offsets and part is not tensor.transposed.offsets:
                    vary_length(part)

    @property
    def shape(self) -> torch.Size:
        return torch.Size([self._parts.pattern.offsets.shape[0] - 1, self._parts.transposed.offsets.shape[0] - 1])

    @property
    def dtype(self) -> torch.dtype:
        return self.values().dtype

    @property
    def device(self) -> torch.device:
        return self.values().device

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def values(self) -> Tensor:
        """In row order, as a coalesced tensor has them."""
        return self._parts.values

    def with_values(self, values: Tensor) -> "Matrix":
        """The same pattern with other values, in the order of `values()`."""
        if values.shape != self.values().shape or values.device != self.device:
            raise ValueError(f"the values must be a vector of {self.values().shape[0]} on {self.device}")
        return Matrix(_Parts(self._parts.pattern, self._parts.transposed, values))

    def t(self) -> "Matrix":
        return Matrix(self._parts.t())

    @property
    def T(self) -> "Matrix":
        return self.t()

    def to(self, *args: Any, **kwargs: Any) -> "Matrix":  # type: ignore[override]
        """Takes a device or a dtype as a tensor's `to` does. As with a tensor, this matrix stays as it is."""
        return self._with_all(self.values().to(*args, **kwargs))

    def _with_all(self, values: Tensor) -> "Matrix":
        """With the patterns on the device of `values`."""
        moved = lambda pattern: _Pattern(*[tensor.to(values.device) for tensor in pattern])
        return Matrix(_Parts(moved(self._parts.pattern), moved(self._parts.transposed), values))

    def cpu(self) -> "Matrix":
        return self.to("cpu")

    def cuda(self, device: torch.device | int | None = None) -> "Matrix":
        return self.to("cuda" if device is None else device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Matrix":
        """How a module moves and casts its children."""
        self._parts = self._with_all(fn(self.values()))._parts
        return self

    def to_sparse(self) -> Tensor:
        """A coalesced COO tensor."""
        indices = torch.stack([self._parts.pattern.rows, self._parts.pattern.columns]).long()
        return torch.sparse_coo_tensor(indices, self.values(), self.shape, check_invariants=False, is_coalesced=True)

    def __getstate__(self) -> dict[str, Any]:
        pattern, values = self._parts.pattern, self.values().detach().requires_grad_(self.values().requires_grad)
        return {
            "version": FORMAT_VERSION,
            "shape": [*self.shape],
            "rows": pattern.rows,
            "columns": pattern.columns,
            "values": values,
        }

    def __setstate__(self, state: Any) -> None:
        """Kernels trust a matrix's plans, so they are not stored, but built again from checked indices."""
        try:
            if state["version"] != FORMAT_VERSION:
                raise ValueError(f"it has format version {state['version']}, and this package reads {FORMAT_VERSION}")
            indices, values = torch.stack([state["rows"], state["columns"]]), state["values"]
            Matrix.__init__(
                self, torch.sparse_coo_tensor(indices, values.detach(), state["shape"], check_invariants=True)
            )
            self.values().requires_grad_(values.requires_grad)
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"this stored Matrix cannot be read: {error}") from error

    def __repr__(self) -> str:
        return f"Matrix({list(self.shape)}, {len(self.values())} entries, {self.dtype}, on {self.device})"

    def __matmul__(self, other: Tensor) -> Tensor:
        return _matmul(self, other)

    def __rmatmul__(self, other: Tensor) -> Tensor:
        return _matmul(other, self)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__ not in _FUNCTIONS:
            raise TypeError(f"a Matrix does not support {function.__name__}; `to_sparse()` gives a tensor that may")
        return _FUNCTIONS[function.__name__](*args, **(kwargs or {}))


torch.serialization.add_safe_globals([Matrix])


def _indices(matrix: Matrix) -> tuple[Tensor, Tensor]:
    """Each entry's row and column, with their plans for the scatter rule."""
    pattern, transposed, _ = matrix._parts
    rows = with_plan(pattern.rows, pattern.offsets, None)
    return rows, with_plan(pattern.columns, transposed.offsets, pattern.by_column)


def _require_dense(matrix: Matrix, dense: Any, ranks: range) -> None:
    if not isinstance(dense, Tensor) or dense.layout != torch.strided:
        raise TypeError("the other operand of a Matrix must be a dense tensor")
    if dense.dim() not in ranks:
        raise RuntimeError(f"this call on a Matrix does not take a {dense.dim()}-D tensor")
    if (dense.dtype, dense.device) != (matrix.dtype, matrix.device):
        raise RuntimeError(
            f"the Matrix is {matrix.dtype} on {matrix.device}, but its operand {dense.dtype} on {dense.device}"
        )


def _wide(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() and tensor.dtype.itemsize == 2 else tensor


def _product(matrix: Matrix, dense: Tensor, reduce: str = "sum") -> Tensor:
    """For a batch of matrices."""
    if dense.shape[-2] != matrix.shape[1]:
        raise RuntimeError(f"a Matrix with {matrix.shape[1]} columns cannot multiply {dense.shape[-2]} rows")
    (rows, columns), dim, offsets = _indices(matrix), dense.dim() - 2, matrix._parts.pattern.offsets
    terms = _wide(dense).index_select(dim, columns) * _wide(matrix.values())[:, None]
    shape, index = (*dense.shape[:-2], matrix.shape[0], dense.shape[-1]), rows[:, None].expand(terms.shape)
    if reduce in ("sum", "mean"):
        result = terms.new_zeros(shape).scatter_add(dim, index, terms)
        result = result / offsets.diff().clamp(min=1)[:, None] if reduce == "mean" else result
    else:
        start = terms.new_full(shape, -math.inf if reduce == "amax" else math.inf)
        result = arg_reduce(start, dim, index, terms, reduce, skips_nans=False)[0].where(offsets.diff()[:, None] > 0, 0)
    return result.to(dense.dtype)


def _matmul(input: Any, other: Any, ranks: range = range(1, 64)) -> Tensor:
    is_left = isinstance(input, Matrix)
    matrix, dense = (input, other) if is_left else (other.t(), input)
    _require_dense(matrix, dense, ranks)
    if dense.dim() == 1:
        return _product(matrix, dense[:, None])[:, 0]
    return _product(matrix, dense) if is_left else _product(matrix, dense.mT).mT.contiguous()


def _mm(input: Any, mat2: Any) -> Tensor:
    return _matmul(input, mat2, range(2, 3))


def _sparse_mm(sparse: Any, dense: Any, reduce: str = "sum") -> Tensor:
    if reduce not in _REDUCTIONS:
        raise ValueError(f"unknown reduction {reduce!r}; the reductions are {', '.join(_REDUCTIONS)}")
    if reduce == "sum":
        return _matmul(sparse, dense)
    _require_dense(sparse, dense, range(1, 64))
    is_vector = dense.dim() == 1
    result = _product(sparse, dense[:, None] if is_vector else dense, _REDUCTIONS[reduce])
    return result[:, 0] if is_vector else result


def _scaled_sum(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    """As in torch, a `beta` of 0 ignores `input`, even its NaNs."""
    return alpha * product if beta == 0 else alpha * product + beta * input.expand(product.shape)


def _addmm(input: Tensor, mat1: Any, mat2: Any, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _scaled_sum(input, _mm(mat1, mat2), beta, alpha)


def _sampled_addmm(input: Matrix, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Matrix:
    for dense in (mat1, mat2):
        _require_dense(input, dense, range(2, 3))
    if mat1.shape[1] != mat2.shape[0] or (mat1.shape[0], mat2.shape[1]) != tuple(input.shape):
        raise RuntimeError(
            f"the product of {[*mat1.shape]} and {[*mat2.shape]} does not fit a Matrix of {[*input.shape]}"
        )
    rows, columns = _indices(input)
    dots = (_wide(mat1).index_select(0, rows) * _wide(mat2).T.index_select(0, columns)).sum(1).to(input.dtype)
    return input.with_values(_scaled_sum(input.values(), dots, beta, alpha))


def _softmax(input: Matrix, dim: int, dtype: torch.dtype | None = None) -> Matrix:
    """Over the stored entries alone."""
    if dim not in (-2, -1, 0, 1):
        raise IndexError(f"dimension {dim} is out of range for a Matrix")
    index, groups = _indices(input)[1 - dim % 2], input.shape[1 - dim % 2]
    values = input.values().to(dtype or input.dtype)
    scores = _wide(values)
    top = scores.new_full([groups], -math.inf).scatter_reduce(0, index, scores.detach(), "amax")
    powers = (scores - top.index_select(0, index)).exp()
    total = torch.zeros_like(top).index_add(0, index, powers)
    return input.with_values((powers / total.index_select(0, index)).to(values.dtype))


# By the names of torch's functions and of a tensor's methods. Those of `torch.sparse` have a prefix inside torch.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "matmul": _matmul,
    "__matmul__": _matmul,
    "__rmatmul__": lambda dense, matrix: _matmul(matrix, dense),  # Dynamo's spelling of `matrix @ dense`
    "mm": _mm,
    "spmm": _mm,
    "mv": lambda input, vec: _matmul(input, vec, range(1, 2)),
    "addmm": _addmm,
    "_sparse_mm": _sparse_mm,
    "_sparse_addmm": _addmm,
    "_sparse_softmax": _softmax,
    "sparse_sampled_addmm": _sampled_addmm,
}
