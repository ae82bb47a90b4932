"""What a `Matrix` holds: its values, and where they lie, sorted by row and by column."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..hooks.eager import coo_parts


class Pattern(NamedTuple):
    """Where a matrix has entries, in row order."""

    rows: Tensor
    offsets: Tensor  # of each row's entries
    columns: Tensor
    by_column: Tensor  # the entries in column order, which is the row order of the transpose


class Parts(NamedTuple):
    pattern: Pattern
    transposed: Pattern
    values: Tensor

    @property
    def shape(self) -> torch.Size:
        return torch.Size([self.pattern.offsets.shape[0] - 1, self.transposed.offsets.shape[0] - 1])

    def with_values(self, values: Tensor) -> "Parts":
        return Parts(self.pattern, self.transposed, values)

    def moved_to(self, values: Tensor) -> "Parts":
        """With other values, and the patterns on their device."""
        own, transposed = ([part.to(values.device) for part in each] for each in (self.pattern, self.transposed))
        return Parts(Pattern(*own), Pattern(*transposed), values)

    def has_pattern_of(self, other: "Parts") -> bool:
        own = self.pattern
        return torch.equal(own.rows, other.pattern.rows) and torch.equal(own.columns, other.pattern.columns)

    def t(self) -> "Parts":
        return Parts(self.transposed, self.pattern, self.values.index_select(0, self.pattern.by_column))


def _patterns(rows: Tensor, columns: Tensor, shape: Sequence[int]) -> tuple[Pattern, Pattern]:
    """Of a coalesced matrix and of its transpose."""
    dtype = torch.int32 if max(len(rows), *shape) < 2**31 - 1 else torch.int64
    upto = functools.partial(torch.arange, device=rows.device, dtype=dtype)

    def offsets(keys: Tensor, size: int) -> Tensor:
        return torch.searchsorted(keys, upto(size + 1)).to(dtype)

    rows, columns = rows.to(dtype, copy=True), columns.to(dtype, copy=True)
    sorted_columns, order = columns.sort(stable=True)
    own = Pattern(rows, offsets(rows, shape[0]), columns, order.to(dtype))
    inverse = torch.empty_like(rows).scatter_(0, order, upto(len(rows)))
    return own, Pattern(sorted_columns, offsets(sorted_columns, shape[1]), rows.index_select(0, order), inverse)


def parts_of(tensor: Tensor) -> Parts:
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
    parts = Parts(*_patterns(indices[0], indices[1], shape), values.clone())  # Dynamo refuses a sparse tensor's views
    return parts.t() if is_by_column else parts
