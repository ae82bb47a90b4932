"""Rewrites ATen's scatter ops as `Scatter`, and `index_select` as a checked `Gather`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from .. import decisions
from ..codegen.declining import leave_to_aten, leave_to_stock
from ..codegen.devices import DEVICES
from . import signatures
from .ops import INDEX_TYPES, CheckedIndex, Gather, Scatter
from .signatures import Implementation, Refused, Unsupported

aten = torch.ops.aten


def _scatter(job: Scatter[Tensor]) -> Tensor:
    if guard_or_false(job.values.numel() == 0):
        return job.base.clone()
    if guard_or_false(job.base.shape[job.dim] == 0):
        raise Refused("index is out of bounds for a dimension with size 0")
    return job.run()


def _checked(index: Tensor, size: int, wraps: bool) -> Tensor:
    return CheckedIndex(index, size, wraps).run()


def _decompose(op: Any, reader: Callable[..., Tensor], base: Tensor, *args: Any, **kwargs: Any) -> Any:
    try:
        if base.device.type not in DEVICES:
            raise Unsupported(f"it runs on {base.device.type}")
        result = reader(Implementation(_scatter, _checked), base, *args, **kwargs)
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
    if not plain or source.dim() == 0 or guard_or_false(index.numel() == 0) or guard_or_false(source.numel() == 0):
        return leave_to_stock(op, source, dim, index)
    dim %= source.dim()
    if index.dim() > 1 or index.dtype not in INDEX_TYPES:
        return leave_to_aten(op, (source, dim, index), {}, like=Gather(source, dim, index.flatten()).fake())
    return Gather(source, dim, _checked(index.flatten(), source.shape[dim], False)).run()


TABLE: dict[Any, Any] = {op: functools.partial(_decompose, op, reader) for op, reader in signatures.READERS.items()}
TABLE[aten.index_select.default] = _index_select
