"""Rewrites ATen's scatter ops and an embedding's gradient as `Scatter`, and `index_select` as a checked `Gather`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.fx.traceback import get_current_meta

from .. import decisions
from ..codegen.declining import leave_to_aten, leave_to_stock
from ..codegen.devices import DEVICES, FLOATS
from . import signatures
from .ops import INDEX_TYPES, CheckedIndex, Gather, JoinedIndex, Scatter
from .reference import along
from .signatures import Implementation, Refused, Unsupported

aten = torch.ops.aten

# These select by an index of their own making, which stock folds into its addresses unless a check hides it.
_INDEX_THEMSELVES = (aten.roll.default, aten.linalg_cross.default)


def _scatter(op: Any, scatter: Scatter[Tensor]) -> Tensor:
    if guard_or_false(scatter.values.numel() == 0):
        return scatter.base.clone()
    if guard_or_false(scatter.base.shape[scatter.dim] == 0):
        raise Refused("index is out of bounds for a dimension with size 0")
    lengths = (each.shape[scatter.dim] for each in (scatter.index, scatter.values))
    if op is aten.scatter_add.default and scatter.index.dim() > 1 and all(type(n) is int and n == 1 for n in lengths):
        decisions.decomposed("scatter", "one value for each line, placed by a comparison", op)
        return _compared(scatter)
    return scatter.run()


def _compared(scatter: Scatter[Tensor]) -> Tensor:
    """The gradient of picking a class's score. As a pointwise op it fuses with the rest, and is never stored."""
    index = checked(scatter.index, rows := scatter.base.shape[scatter.dim], False)
    places = along(torch.arange(rows, device=index.device, dtype=index.dtype), scatter.dim, index.dim())
    return torch.where(places == index, scatter.base + scatter.values, scatter.base)


def checked(index: Tensor, size: int, wraps: bool) -> Tensor:
    """Flat, because one kernel checks every dense vector."""
    return CheckedIndex(index.flatten(), size, wraps).run().view(index.shape)


def joined(parts: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    return JoinedIndex([checked(part, size, True) for part, size in zip(parts, sizes)], list(sizes)).run()


def _decompose(op: Any, reader: Callable[..., Tensor], base: Tensor, *args: Any, **kwargs: Any) -> Any:
    try:
        if base.device.type not in DEVICES:
            raise Unsupported(f"it runs on {base.device.type}")
        result = reader(Implementation(functools.partial(_scatter, op), joined), base, *args, **kwargs)
    except Refused as error:
        decisions.declined("scatter", op, str(error), "ATen's kernel runs, or raises the error.")
        return leave_to_aten(op, (base, *args), kwargs, like=torch.empty_like(base))
    except Unsupported as error:
        decisions.declined("scatter", op, str(error), "Stock Inductor compiles it.")
        result = NotImplemented
    return leave_to_stock(op, base, *args, **kwargs) if result is NotImplemented else result


def _index_select(source: Tensor, dim: int, index: Tensor) -> Any:
    """Stock turns this into indexing, which accepts a negative index."""
    op = aten.index_select.default
    plain = source.device.type in DEVICES and source.device == index.device and not source.is_complex()
    plain &= get_current_meta().get("original_aten") not in _INDEX_THEMSELVES
    if not plain or source.dim() == 0 or guard_or_false(index.numel() == 0) or guard_or_false(source.numel() == 0):
        return leave_to_stock(op, source, dim, index)
    dim %= source.dim()
    if index.dim() > 1 or index.dtype not in INDEX_TYPES:
        return leave_to_aten(op, (source, dim, index), {}, like=Gather(source, dim, index.flatten()).fake())
    return Gather(source, dim, CheckedIndex(index.flatten(), source.shape[dim], False).run()).run()


def _embedding_backward(grad: Tensor, index: Tensor, rows: int, padding: int, by_frequency: bool) -> Any:
    if grad.device.type not in DEVICES or grad.dtype not in FLOATS or guard_or_false(grad.numel() == 0):
        return leave_to_stock(aten.embedding_dense_backward.default, grad, index, rows, padding, by_frequency)
    values, index = grad.reshape(index.numel(), grad.shape[-1]), index.flatten()
    zeros = grad.new_zeros(rows, grad.shape[-1])
    result = Scatter(zeros, 0, index, values, "mean" if by_frequency else "sum", not by_frequency, False).run()
    if guard_or_false(padding < 0):
        return result
    return torch.where(torch.arange(rows, device=grad.device)[:, None] == padding, 0, result)


TABLE: dict[Any, Any] = {op: functools.partial(_decompose, op, reader) for op, reader in signatures.READERS.items()}
TABLE |= {aten.index_select.default: _index_select, aten.embedding_dense_backward.default: _embedding_backward}
