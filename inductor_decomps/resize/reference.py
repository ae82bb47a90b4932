"""Resizes in plain ATen: the specification of the kernels, differentiable to any order."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..codegen.devices import compute_dtype
from . import signatures
from .placements import Table
from .tables import axes_of, fixed_point, table_of


def _along_last_axis(image: Tensor, table: Table, weight: Tensor) -> Tensor:
    slots = torch.arange(weight.shape[0], device=image.device)[:, None]
    taps = image[..., (table.start + slots).clamp(max=image.shape[-1] - 1)]
    return (torch.where(slots < table.count, taps, 0) * weight).sum(-2)


def resample(call: signatures.Call) -> Tensor:
    image, resize = call.tensor, call.resize
    axes = axes_of(resize, image.shape[2:], call.size, image.dtype, image.device)
    for dim, axis in reversed(list(enumerate(axes, 2))):  # the order matters to uint8, which rounds each pass
        table = table_of(resize, axis, torch.arange(call.size[dim - 2], device=image.device))
        image = image.movedim(dim, -1)
        if resize.picks:
            image = image[..., table.start]
        elif resize.is_fixed_point(call.tensor.dtype):
            weight, bits = fixed_point(resize, axis, table.weight)
            half = torch.ones_like(bits) << (bits - 1)
            image = ((_along_last_axis(image.int(), table, weight) + half) >> bits).clamp(0, 255)
        else:
            image = _along_last_axis(image.to(compute_dtype(image.dtype)), table, table.weight)
        image = image.movedim(-1, dim)
    return image.to(call.tensor.dtype).clone(memory_format=call.memory_format)


def _decomposition(name: str, op: Any, *args: Any, **kwargs: Any) -> Tensor:
    call = signatures.read(name, op, args, kwargs)
    return NotImplemented if call.fault else resample(call)


TABLE: dict[Any, Any] = {}
for _name, _forward, _backward in signatures.packets():
    for _op in [_forward.default, *([_backward.default] if _backward else [])]:
        TABLE[_op] = functools.partial(_decomposition, _name, _op)
    TABLE[_forward.vec] = signatures.forwarder(_forward, TABLE[_forward.default])
