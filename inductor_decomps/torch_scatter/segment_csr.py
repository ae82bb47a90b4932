"""Reductions and gathers by offsets. They work along the offsets' last dimension, and overwrite `out`.

The leading dimensions are flattened into that one. Each item has a spare segment before its first offset and one after
its last, so that every value has a segment.
"""

import torch
from torch import Tensor

from inductor_decomps.segments import owners_of
from inductor_decomps.torch_scatter.scatter import extreme, mean, scatter_sum, worst
from inductor_decomps.torch_scatter.utils import aligned, resized, written


def _items(src: Tensor, indptr: Tensor) -> int:
    items = 1
    for length in src.shape[: indptr.dim() - 1]:
        items = items * length
    return items


def _segments(indptr: Tensor) -> int:
    """Of one item."""
    return indptr.shape[-1] - 1 if indptr.shape[-1] > 0 else 0


def _flat_segments(src: Tensor, indptr: Tensor) -> int:
    return _items(src, indptr) * (_segments(indptr) + 2)


def _flat_index(src: Tensor, indptr: Tensor, length: int) -> Tensor:
    """Each value's segment, if an item has `length` values."""
    if indptr.dim() < 1 or indptr.dim() > src.dim():
        raise ValueError(f"{indptr.dim()}-D offsets do not fit {src.dim()}-D values")
    items, width, shape = _items(src, indptr), _segments(indptr) + 2, list(src.shape[: indptr.dim() - 1])
    shape.append(indptr.shape[-1])
    offsets = torch.constant_pad_nd(indptr.expand(shape), [width - indptr.shape[-1], 0])
    starts = torch.arange(items, device=indptr.device)[:, None] * length
    flat = (offsets.reshape(items, width) + starts).flatten()
    flat = torch.cat([flat, flat.new_full([1], items * length)])
    if torch.jit.is_scripting():
        return torch.repeat_interleave(flat.diff(), output_size=items * length)
    else:  # TorchScript passes over only a whole branch
        return owners_of(flat, items * length)


def _flattened(src: Tensor, indptr: Tensor) -> tuple[Tensor, Tensor]:
    """The values, and their index."""
    index = _flat_index(src, indptr, src.shape[min(indptr.dim(), src.dim()) - 1])
    return src.flatten(0, indptr.dim() - 1), index


def _unflattened(flat: Tensor, src: Tensor, indptr: Tensor) -> Tensor:
    """Without the spare segments."""
    dim, segments = indptr.dim() - 1, _segments(indptr)
    return flat.view(resized(src, dim, segments + 2)).narrow(dim, 1, segments).clone()


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    values, index = _flattened(src, indptr)
    flat = scatter_sum(values, index, 0, None, _flat_segments(src, indptr))
    return written(_unflattened(flat, src, indptr), out)


segment_add_csr = segment_sum_csr


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    values, index = _flattened(src, indptr)
    flat = mean("trunc", values, index, 0, None, _flat_segments(src, indptr))
    return written(_unflattened(flat, src, indptr), out)


def _extreme(reduce: str, src: Tensor, indptr: Tensor, out: Tensor | None) -> tuple[Tensor, Tensor]:
    values, index = _flattened(src, indptr)
    flat, flat_positions = extreme(reduce, values, index, 0, None, _flat_segments(src, indptr))
    top, positions = _unflattened(flat, src, indptr), _unflattened(flat_positions, src, indptr)
    dim = indptr.dim() - 1
    length = src.shape[dim]
    if dim > 0:
        positions = torch.where(positions == values.shape[0], length, positions % max(length, 1))
    if not src.is_floating_point():  # the dtype's worst value never wins, but a segment may hold nothing else
        is_filled = aligned(indptr[..., 1:] > indptr[..., :-1], src, dim)
        top = torch.where(is_filled & (positions == length), worst(src, [1], reduce), top)
    return written(top, out), positions


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    return _extreme("amin", src, indptr, out)


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    return _extreme("amax", src, indptr, out)


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    if reduce in ("sum", "add"):
        return segment_sum_csr(src, indptr, out)
    if reduce == "mean":
        return segment_mean_csr(src, indptr, out)
    if reduce == "min":
        return segment_min_csr(src, indptr, out)[0]
    if reduce == "max":
        return segment_max_csr(src, indptr, out)[0]
    raise ValueError(f"unknown reduction '{reduce}'; the reductions are sum, add, mean, min and max")


def _picked(rows: Tensor, dim: int, index: Tensor, length: int) -> Tensor:
    """The spare segments give zeros."""
    padded = torch.constant_pad_nd(rows, [0, 0] * (rows.dim() - dim - 1) + [1, 1])
    return padded.flatten(0, dim).index_select(0, index).view(resized(rows, dim, length))


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """A position outside the offsets keeps what `out` holds, or is 0."""
    dim = indptr.dim() - 1
    if src.shape[dim] != _segments(indptr):
        raise ValueError(f"{indptr.shape[dim]} offsets do not fit the {src.shape[dim]} segments of src")
    if out is None:
        length = int(indptr.flatten()[-1].item()) if indptr.numel() > 0 else 0
        return _picked(src, dim, _flat_index(src, indptr, length), length)
    length = out.shape[dim]
    index = _flat_index(src, indptr, length)
    is_covered = _picked(torch.ones_like(src), dim, index, length) != 0
    return out.copy_(_picked(src, dim, index, length).where(is_covered, out))
