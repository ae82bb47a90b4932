"""`index_select` on sparse tensors: the checks, the gradient, and the form that compiles."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..hooks.dynamo import never_traced
from ..hooks.eager import coo_parts, require
from . import compressed, cpu, cuda


def _checked_dim(shape: Sequence[int], device: torch.device, dim: int, index: Tensor) -> int:
    if index.layout != torch.strided or index.dim() != 1:
        raise IndexError(f"index_select(): the index must be a dense 1-D tensor, not {index.dim()}-D {index.layout}")
    if index.dtype not in (torch.int64, torch.int32):
        raise IndexError(f"index_select(): the index must have the integer dtype int64 or int32, not {index.dtype}")
    if index.device != device:
        raise RuntimeError(f"index_select(): the tensor is on device {device}, but the index is on {index.device}")
    if not -len(shape) <= dim < len(shape):
        raise IndexError(f"index_select(): dimension {dim} is out of range for a {len(shape)}-D tensor")
    return dim % len(shape)


@functools.cache
def _has_passed(device: torch.device) -> bool:
    """Whether the Triton kernels have passed their check on this kind of GPU."""
    from ..selfcheck import verdicts  # only now, because these import Inductor
    from .checks import CHECKS

    if device.type not in verdicts.CHECKED_DEVICES:
        return True
    if fault := verdicts.first_fault(list(CHECKS), device, overlay_of=None):
        warnings.warn(f"sparse selection runs on the CPU and not on {device}, where {fault}", stacklevel=2)
    return not fault


def _entries(
    indices: Tensor, values: Tensor | None, dim: int, size: int, index: Tensor, is_coalesced: bool
) -> tuple[Tensor, Tensor, bool]:
    """The selection's indices, its values (without `values`, their positions), and whether it is coalesced."""
    if not (indices.is_cpu or indices.is_cuda):
        raise NotImplementedError(f"index_select(): only CPU and CUDA are supported, not {indices.device}")
    if indices.is_cuda and not _has_passed(indices.device):
        *parts, is_coalesced = _entries(indices.cpu(), None, dim, size, index.cpu(), is_coalesced)
        selected, positions = (part.to(indices.device) for part in parts)  # type: ignore[attr-defined]
        return selected, positions if values is None else values.index_select(0, positions), is_coalesced
    backend = cpu if indices.is_cpu else cuda
    return backend.select(indices.contiguous(), values, dim, size, index.long().contiguous(), is_coalesced)


def _assembled(indices: Tensor, values: Tensor, shape: Sequence[int], is_coalesced: bool) -> Tensor:
    return torch.sparse_coo_tensor(indices, values, [*shape], check_invariants=False, is_coalesced=is_coalesced)


def _select(tensor: Tensor, dim: int, index: Tensor) -> Tensor:
    (indices, values), shape = coo_parts(tensor), list(tensor.shape)
    is_coalesced, sparse_dims = tensor.is_coalesced(), indices.shape[0]
    if dim < sparse_dims:
        indices, values, is_coalesced = _entries(indices, values, dim, shape[dim], index, is_coalesced)
    else:
        if index.is_cpu and len(index) and not 0 <= int(index.min()) <= int(index.max()) < shape[dim]:
            raise IndexError(f"index_select(): an index is out of range for a dense dimension of size {shape[dim]}")
        indices, values = indices.clone(), values.index_select(dim - sparse_dims + 1, index)
    shape[dim] = index.shape[0]
    return _assembled(indices, values, shape, is_coalesced)


class _Select(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, dim: int, index: Tensor) -> Tensor:
        result = _select(tensor, dim, index)
        context.save_for_backward(index, result)
        context.dim, context.shape = dim, tensor.shape
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (index, result), dim, shape = context.saved_tensors, context.dim, context.shape
        grad = grad if grad.is_sparse else grad.sparse_mask(result.coalesce())
        (indices, values), sparse_dims = coo_parts(grad), grad.sparse_dim()
        indices = indices.clone()
        if dim < sparse_dims:
            indices[dim] = index[indices[dim]] % shape[dim]
        else:
            values = values.new_zeros(len(values), *shape[sparse_dims:]).index_add_(
                dim - sparse_dims + 1, index, values
            )
        return _assembled(indices, values, shape, False).coalesce(), None, None


@never_traced
def index_select(tensor: Tensor, dim: int, index: Tensor) -> Tensor:
    """`torch.index_select` for a sparse COO, CSR or CSC tensor. It is differentiable in the tensor's values."""
    if not tensor.is_sparse:
        if tensor.layout not in compressed.COMPRESSED_DIM:
            raise TypeError(f"index_select(): expected the layout of COO, CSR or CSC, not {tensor.layout}")
        return compressed.select(tensor, _checked_dim(tensor.shape, tensor.device, dim, index), index, _entries)
    dim = _checked_dim(tensor.shape, tensor.device, dim, index)
    return (_Select.apply if tensor.requires_grad and torch.is_grad_enabled() else _select)(tensor, dim, index)


@torch.library.custom_op("inductor_decomps::select_entries", mutates_args=())
def _select_entries(indices: Tensor, dim: int, size: int, index: Tensor, is_coalesced: bool) -> tuple[Tensor, Tensor]:
    return _entries(indices, None, dim, size, index, is_coalesced)[:2]


@_select_entries.register_fake
def _(indices: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    return indices.new_empty(indices.shape[0], count), indices.new_empty(count)


def index_select_parts(
    indices: Tensor, values: Tensor, shape: Sequence[int], dim: int, index: Tensor, *, is_coalesced: bool = False
) -> tuple[Tensor, Tensor]:
    """`index_select` on a COO tensor's dense `indices` and `values`. It compiles with `fullgraph=True`.

    As in `torch.sparse_coo_tensor`, `is_coalesced` is taken on trust.
    """
    if indices.dim() != 2 or indices.dtype != torch.int64 or indices.device != values.device:
        raise ValueError("index_select_parts(): indices must be a 2-D int64 tensor on the device of the values")
    sparse_dims = indices.shape[0]
    if values.dim() != len(shape) - sparse_dims + 1:
        raise ValueError(f"index_select_parts(): values do not fit a shape with {len(shape)} dimensions")
    require(indices.shape[1] == values.shape[0], lambda: "index_select_parts(): one value for each index")
    dim = _checked_dim(shape, values.device, dim, index)
    if dim >= sparse_dims:
        return indices.clone(), values.index_select(dim - sparse_dims + 1, index)
    selected, positions = _select_entries(indices, dim, shape[dim], index, is_coalesced)
    return selected, values.index_select(0, positions)
