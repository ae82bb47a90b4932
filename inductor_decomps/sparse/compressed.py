"""Selection from CSR and CSC tensors. `offsets` index the compressed dimension, and `plain` the other."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from ..codegen import headers
from ..hooks.eager import cpp_function
from .results import allocate, refuse

Parts = tuple[Tensor, Tensor, Tensor]  # offsets, plain indices and values
# `selection._entries`, which takes COO indices.
Entries = Callable[..., tuple[Tensor, Tensor, bool]]

COMPRESSED_DIM = {torch.sparse_csr: 0, torch.sparse_csc: 1}
_BAD_INDEX, _BAD_OFFSETS = -1, -2  # as in compressed.cpp
_DAMAGED = "index_select(): the tensor's offsets decrease, or point outside its values"


@functools.cache
def _kernel() -> Callable[..., None]:
    pointers = [*["const uint8_t*"] * 3, "const int64_t*", "int64_t*", *["uint8_t*"] * 3]
    source = headers.expand_includes(headers.read("sparse/kernels/compressed.cpp"))
    return cpp_function([*pointers, *["int64_t"] * 6], source)


def _copied_runs(offsets: Tensor, plain: Tensor, values: Tensor, index: Tensor) -> Parts:
    size, status, new_offsets = len(offsets) - 1, index.new_empty(1), offsets.new_empty(len(index) + 1)
    given = (offsets.contiguous(), plain.contiguous(), values.resolve_conj().contiguous(), index, status, new_offsets)
    sizes = (size, min(len(plain), len(values)), len(index), offsets.dtype == torch.int64)
    _kernel()(*given, status, status, *sizes, 0, False)
    total = status.item()
    if total == _BAD_INDEX:
        refuse(index, size)
    if total == _BAD_OFFSETS:
        raise RuntimeError(_DAMAGED)
    if total > torch.iinfo(offsets.dtype).max:
        return _copied_runs(offsets.long(), plain.long(), values, index)
    (new_plain,), new_values = allocate(plain[None], values, int(total))
    _kernel()(*given, new_plain, new_values, *sizes, new_values.nbytes // max(total, 1), True)
    return new_offsets, new_plain, new_values


def _through_coo(parts: Parts, dim: int, sizes: list[int], index: Tensor, entries: Entries) -> Parts:
    """`dim` is 0 for the compressed dimension."""
    offsets, plain, values = parts
    lengths = offsets.diff()
    if ((lengths < 0).any() | (offsets[0] != 0) | (offsets[-1] != len(plain))).item():
        raise RuntimeError(_DAMAGED)
    indices = torch.stack([torch.repeat_interleave(lengths.long(), output_size=len(plain)), plain.long()])
    (major, minor), positions, is_sorted = entries(indices, None, dim, sizes[dim], index, True)
    if not is_sorted:  # only within each run, so there are fewer keys than runs times selected
        order = (major * len(index) + minor).argsort()
        minor, positions = minor[order], positions[order]
    runs = torch.arange((sizes[0] if dim else len(index)) + 1, device=index.device)
    dtype = offsets.dtype if max(len(major), len(index)) <= torch.iinfo(offsets.dtype).max else torch.int64
    return torch.searchsorted(major, runs).to(dtype), minor.to(dtype), values.index_select(0, positions)


def select(tensor: Tensor, dim: int, index: Tensor, entries: Entries) -> Tensor:
    if tensor.dim() != 2 + tensor.dense_dim():
        raise NotImplementedError("index_select(): a CSR or CSC tensor must have no batch dimensions")
    major, shape = COMPRESSED_DIM[tensor.layout], list(tensor.shape)
    structure = (
        (tensor.ccol_indices(), tensor.row_indices()) if major else (tensor.crow_indices(), tensor.col_indices())
    )
    values, index = tensor.values(), index.long().contiguous()
    if dim > 1:
        parts = (structure[0].clone(), structure[1].clone(), values.index_select(dim - 1, index))
    elif dim == major and tensor.is_cpu and not values.requires_grad:
        parts = _copied_runs(*structure, values, index)
    else:
        parts = _through_coo((*structure, values), int(dim != major), [shape[major], shape[1 - major]], index, entries)
    shape[dim] = len(index)
    return torch.sparse_compressed_tensor(
        *parts, shape, layout=tensor.layout, device=index.device, check_invariants=False
    )
