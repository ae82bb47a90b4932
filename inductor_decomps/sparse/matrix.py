"""A sparse matrix that Dynamo can trace, and the calls of torch's that it answers."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..hooks.dynamo import trace_sparse_stand_ins, vary_length
from ..hooks.eager import WRAPPER_MARKS
from . import products
from .patterns import Parts, parts_of

FORMAT_VERSION = 1
_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "amax", "amin": "amin", "max": "amax", "min": "amin"}
_HOW_TO_TRAIN = "keep its values in a dense Parameter, and call `matrix.with_values(values)` in `forward`"


class _Unsupported(AttributeError, TypeError):
    """It is both, so that `hasattr` still answers."""


def _refusal(what: str) -> str:
    return f"a Matrix does not support {what}; use `with_values()` to change its values, or `to_sparse()` for a tensor"


def _refuse_operator(matrix: "Matrix", *others: Any) -> NoReturn:
    raise TypeError(_refusal("indexing, or any operator but @"))


class Matrix(torch.nn.Module):
    """Stands in for a 2-D COO, CSR or CSC tensor in model code, compiled or not. It is sorted once, when it is built.

    It is a module so that it moves with one that holds it. Each method that modules and tensors share is a tensor's.
    """

    is_sparse, layout, ndim = True, torch.sparse_coo, 2

    def __init__(self, tensor: Tensor | Parts) -> None:
        super().__init__()
        if not isinstance(tensor, Parts):
            if isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad:
                raise TypeError(f"a Matrix copies its tensor, so a Parameter would not train; {_HOW_TO_TRAIN}")
            trace_sparse_stand_ins(Matrix)
            tensor = parts_of(tensor)
        self._parts = tensor  # in a tuple, values that are a parameter stay their own module's
        if not torch.compiler.is_compiling():  # so that a matrix with another number of entries compiles nothing
            for part in (*tensor.pattern, *tensor.transposed, tensor.values):
                if part is not tensor.pattern.offsets and part is not tensor.transposed.offsets:
                    vary_length(part)

    # What it is.

    @property
    def shape(self) -> torch.Size:
        return self._parts.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.values().dtype

    @property
    def device(self) -> torch.device:
        return self.values().device

    @property
    def is_cuda(self) -> bool:
        return self.values().is_cuda

    @property
    def is_meta(self) -> bool:
        return self.values().is_meta

    def is_floating_point(self) -> bool:
        return self.values().is_floating_point()

    def is_complex(self) -> bool:
        return self.values().is_complex()

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def values(self) -> Tensor:
        """In row order, as a coalesced tensor has them."""
        return self._parts.values

    def indices(self) -> Tensor:
        """A copy, since kernels trust its own."""
        return torch.stack([self._parts.pattern.rows, self._parts.pattern.columns]).long()

    def __repr__(self) -> str:
        return f"Matrix({list(self.shape)}, {len(self.values())} entries, {self.dtype}, on {self.device})"

    # Other forms of it. As with a tensor, this one stays as it is.

    def with_values(self, values: Tensor) -> "Matrix":
        """The same pattern with other values, in the order of `values()`."""
        if values.shape != self.values().shape or values.device != self.device:
            raise ValueError(f"the values must be a vector of {self.values().shape[0]} on {self.device}")
        return Matrix(self._parts.with_values(values))

    def coalesce(self) -> "Matrix":
        return self

    def detach(self) -> "Matrix":
        return self.with_values(self.values().detach())

    def clone(self) -> "Matrix":
        return self.with_values(self.values().clone())

    def t(self) -> "Matrix":
        return Matrix(self._parts.t())

    @property
    def T(self) -> "Matrix":
        return self.t()

    def transpose(self, dim0: int, dim1: int) -> "Matrix":
        if not (-2 <= dim0 < 2 and -2 <= dim1 < 2):
            raise IndexError(f"dimensions {dim0} and {dim1} are not both in range for a Matrix")
        return self if dim0 % 2 == dim1 % 2 else self.t()

    def to(self, *args: Any, **kwargs: Any) -> "Matrix":  # type: ignore[override]
        return Matrix(self._parts.moved_to(self.values().to(*args, **kwargs)))

    def type(self, dtype: torch.dtype | None = None, non_blocking: bool = False) -> "Matrix":  # type: ignore[override]
        if not isinstance(dtype, torch.dtype):
            raise TypeError("the `type` of a Matrix takes only a dtype; use `dtype`, `device` or `to()`")
        return self.to(dtype, non_blocking=non_blocking)

    def half(self) -> "Matrix":
        return self.to(torch.float16)

    def bfloat16(self) -> "Matrix":
        return self.to(torch.bfloat16)

    def float(self) -> "Matrix":
        return self.to(torch.float32)

    def double(self) -> "Matrix":
        return self.to(torch.float64)

    def cpu(self) -> "Matrix":
        return self.to("cpu")

    def cuda(self, device: torch.device | int | None = None, non_blocking: bool = False) -> "Matrix":
        return self.to("cuda" if device is None else device, non_blocking=non_blocking)

    def xpu(self, device: torch.device | int | None = None) -> NoReturn:
        raise TypeError("a Matrix has no method for that kind of device; use `to(device)`")

    ipu = mtia = xpu

    def to_sparse(self) -> Tensor:
        """A coalesced COO tensor."""
        indices, values = self.indices(), self.values()
        return torch.sparse_coo_tensor(indices, values, self.shape, check_invariants=False, is_coalesced=True)

    def to_dense(self) -> Tensor:
        return self.values().new_zeros(self.shape).index_put(tuple(self.indices()), self.values())

    # Gradients.

    @property
    def requires_grad(self) -> bool:
        return self.values().requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.values().requires_grad = requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> "Matrix":
        self.values().requires_grad_(requires_grad)
        return self

    @property
    def grad(self) -> Tensor | None:
        """A sparse tensor."""
        grad = self.values().grad
        return None if grad is None else self.with_values(grad).to_sparse()

    @grad.setter
    def grad(self, grad: None) -> None:
        if grad is not None:
            raise TypeError("the gradient of a Matrix can be set only to None; set that of `values()`")
        self.values().grad = None

    # As a module's child or buffer.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Matrix":
        """How a module moves and casts its children."""
        values = self.values()
        moved = fn(values)
        is_shared = isinstance(values, torch.nn.Parameter) or (values.is_leaf and values.requires_grad)
        if is_shared and not moved.is_meta:  # a module or an optimiser must go on seeing the same tensor
            values.data = moved.detach()
            moved = values
        self._parts = Matrix(self._parts.moved_to(moved))._parts
        return self

    def copy_(self, source: "Tensor | Matrix", non_blocking: bool = False) -> "Matrix":
        """How a module loads a buffer. As a sparse tensor does, it takes the pattern too."""
        other = (source if isinstance(source, Matrix) else Matrix(source)).to(self.device, self.dtype)
        if other.shape != self.shape:
            raise RuntimeError(f"cannot copy a matrix of shape {[*other.shape]} into a Matrix of {[*self.shape]}")
        if self._parts.has_pattern_of(other._parts):
            self.values().copy_(other.values())
        elif self.requires_grad:
            raise TypeError("a Matrix whose values are being trained cannot take another pattern; build a new one")
        else:
            self._parts = other.clone()._parts
        return self

    def __getstate__(self) -> dict[str, Any]:
        pattern, values = self._parts.pattern, self.values()
        if not isinstance(values, torch.nn.Parameter):  # one of those is stored once, and shared again when loaded
            values = values.detach().requires_grad_(values.requires_grad)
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
            if not isinstance(values, torch.nn.Parameter):
                self.requires_grad_(values.requires_grad)
            elif torch.equal(self.indices(), indices.long()):
                self._parts = self.with_values(values)._parts
            else:
                raise ValueError("its entries are not in order")
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"this stored Matrix cannot be read: {error}") from error

    # Products.

    def mm(self, mat2: Tensor) -> Tensor:
        return _mm(self, mat2)

    def matmul(self, other: Tensor) -> Tensor:
        return _matmul(self, other)

    def __matmul__(self, other: Tensor) -> Tensor:
        return _matmul(self, other)

    def __rmatmul__(self, other: Tensor) -> Tensor:
        return _matmul(other, self)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__ not in _FUNCTIONS:
            raise TypeError(_refusal(function.__name__))
        return _FUNCTIONS[function.__name__](*args, **(kwargs or {}))

    # The rest of what a tensor has.

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse_operator
    __neg__ = __pow__ = __getitem__ = _refuse_operator

    def __getattr__(self, name: str) -> Any:
        if not torch.compiler.is_compiling() and hasattr(Tensor, name):  # Dynamo catches only a plain AttributeError
            raise _Unsupported(_refusal(name))
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in WRAPPER_MARKS:
            raise TypeError(f"a Matrix cannot be a Parameter or a Buffer; use `register_buffer`, or {_HOW_TO_TRAIN}")
        if name == "data":
            raise TypeError(_refusal("assigning to data"))
        super().__setattr__(name, value)


torch.serialization.add_safe_globals([Matrix])


def _is_autocast(tensor: Tensor) -> bool:
    kind = tensor.device.type
    is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64 and kind != "meta"
    return is_eligible and torch.is_autocast_enabled(kind)


def _common_dtype(matrix: Matrix, dense: Any, ranks: range) -> torch.dtype:
    """Checks the other operand. Only under autocast may its dtype differ."""
    if not isinstance(dense, Tensor) or dense.layout != torch.strided:
        raise TypeError("the other operand of a Matrix must be a dense tensor")
    if dense.dim() not in ranks:
        raise RuntimeError(f"this call on a Matrix does not take a {dense.dim()}-D tensor")
    fits = dense.dtype == matrix.dtype or (_is_autocast(dense) and _is_autocast(matrix.values()))
    if not fits or dense.device != matrix.device:
        raise RuntimeError(
            f"the Matrix is {matrix.dtype} on {matrix.device}, but its operand {dense.dtype} on {dense.device}"
        )
    return torch.promote_types(matrix.dtype, dense.dtype)


def _matmul(input: Any, other: Any, ranks: range = range(1, 64)) -> Tensor:
    is_left = isinstance(input, Matrix)
    matrix, dense = (input, other) if is_left else (other.t(), input)
    dtype = _common_dtype(matrix, dense, ranks)
    if _is_autocast(dense):
        dtype = torch.get_autocast_dtype(dense.device.type)
    if is_left or dense.dim() == 1:
        return products.product(matrix._parts, dense, "sum", dtype)
    return products.product(matrix._parts, dense.mT, "sum", dtype).mT.contiguous()


def _mm(input: Any, mat2: Any) -> Tensor:
    return _matmul(input, mat2, range(2, 3))


def _sparse_mm(sparse: Any, dense: Any, reduce: str = "sum") -> Tensor:
    if reduce not in _REDUCTIONS:
        raise ValueError(f"unknown reduction {reduce!r}; the reductions are {', '.join(_REDUCTIONS)}")
    if reduce == "sum":
        return _matmul(sparse, dense)
    dtype = _common_dtype(sparse, dense, range(1, 64))
    return products.product(sparse._parts, dense, _REDUCTIONS[reduce], dtype)


def _scaled_sum(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    """As in torch, a `beta` of 0 ignores `input`, even its NaNs."""
    return alpha * product if beta == 0 else alpha * product + beta * input.expand(product.shape)


def _addmm(input: Tensor, mat1: Any, mat2: Any, *, beta: float = 1, alpha: float = 1) -> Tensor:
    if not isinstance(input, Tensor):
        raise TypeError(_refusal("being added to a product"))
    product = _mm(mat1, mat2)
    return _scaled_sum(input.to(product.dtype) if _is_autocast(input) else input, product, beta, alpha)


def _sampled_addmm(input: Matrix, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Matrix:
    dtype = torch.promote_types(_common_dtype(input, mat1, range(2, 3)), _common_dtype(input, mat2, range(2, 3)))
    dots = products.sampled_product(input._parts, mat1, mat2).to(dtype)
    return input.with_values(_scaled_sum(input.values(), dots, beta, alpha))


def _softmax(input: Matrix, dim: int, dtype: torch.dtype | None = None) -> Matrix:
    return input.with_values(products.softmax(input._parts, dim, dtype, in_logarithms=False))


def _log_softmax(input: Matrix, dim: int, dtype: torch.dtype | None = None) -> Matrix:
    return input.with_values(products.softmax(input._parts, dim, dtype, in_logarithms=True))


def _copy(tensor: Tensor, matrix: Matrix, non_blocking: bool = False) -> Tensor:
    """How a module that holds a tensor loads the state of one that held a Matrix."""
    if tensor.layout == torch.strided:
        return tensor.copy_(matrix.to_dense(), non_blocking)
    return tensor.copy_(matrix.to_sparse().to_sparse(layout=tensor.layout), non_blocking)


# By the names of torch's functions and of a tensor's methods. Those of `torch.sparse` have a prefix inside torch.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "matmul": _matmul,
    "__matmul__": _matmul,
    "__rmatmul__": lambda dense, matrix: _matmul(matrix, dense),  # Dynamo's spelling of `matrix @ dense`
    "mm": _mm,
    "spmm": _mm,
    "mv": lambda input, vec: _matmul(input, vec, range(1, 2)),
    "addmm": _addmm,
    "copy_": _copy,
    "_sparse_mm": _sparse_mm,
    "_sparse_addmm": _addmm,
    "_sparse_softmax": _softmax,
    "_sparse_log_softmax": _log_softmax,
    "sparse_sampled_addmm": _sampled_addmm,
}
