"""Rewrites ATen's upsample ops, and their backward ops, as `resample`."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from .. import decisions
from ..codegen.declining import leave_to_aten
from ..codegen.devices import DEVICES
from . import primitives, signatures

# Tables hold indices in 32 bits.
LONGEST_AXIS = 2**31 - 2**10


def _decompose(name: str, op: Any, *args: Any, **kwargs: Any) -> Tensor:
    call = signatures.read(name, op, args, kwargs)
    reason, advice = call.fault, "ATen's kernel runs, or raises the error."
    if reason and "only rounds" in reason:
        advice = "ATen's kernel runs. Pass size=, or recompute_scale_factor=True."
    if call.tensor.device.type not in DEVICES:
        reason, advice = f"it runs on {call.tensor.device.type}", "Only CPU and CUDA are supported."
    elif any(guard_or_false(length > LONGEST_AXIS) for length in (*call.tensor.shape[2:], *call.size)):
        reason, advice = f"an axis is longer than {LONGEST_AXIS}", "Resize it in pieces."
    if reason:
        decisions.declined("resize", op, reason, advice)
        return leave_to_aten(op, args, kwargs, like=call.empty_result())
    if guard_or_false(call.tensor.shape[0] == 0):
        return call.empty_result()
    return primitives.resample(call.tensor, call.resize.encode(), call.size, [0] * len(call.size), call.size, False, [])


def _whole(op: Any, image: Tensor, size: list[int], *rest: Any) -> Tensor:
    if image.dim() == len(size) + 2 and guard_or_false(image.shape[0] == 0):  # torch's fake nearest kernel rejects this
        return image.reshape(*image.shape[:2], *size).clone()
    with torch._C._DisableAutocast():  # Dynamo traced the dtype that stock's Python kernel gives
        return op(image, size, *rest)


def _refuse_empty(image: Tensor, size: Any, *_: Any) -> None:
    if any(statically_known_true(length <= 0) for length in (*image.shape[2:], *size)):
        sizes = f"input {list(image.shape[2:])} and output {list(size)}"
        raise RuntimeError(f"Input and output sizes should be greater than 0, but got {sizes}")
    if statically_known_true(image.shape[1] == 0):
        raise RuntimeError(f"Non-empty {image.dim()}D data tensor expected but got sizes {list(image.shape)}")


def _fake_resize(packet: Any, stock: Any, *args: Any, **kwargs: Any) -> Tensor:
    """Stock's decomposition divides by the size, and so reports a division by zero."""
    signatures.forwarder(packet, _refuse_empty)(*args, **kwargs)
    return stock(*args, **kwargs)


FAKE_KERNELS: dict[Any, Any] = {}
TABLE: dict[Any, Any] = {}
COMPOSITES: dict[Any, Any] = {}
for _name, _forward, _backward in signatures.packets():
    for _op in [_forward.default, *([_backward.default] if _backward else [])]:
        TABLE[_op] = functools.partial(_decompose, _name, _op)
    COMPOSITES[_forward.default] = None
    COMPOSITES[_forward.vec] = signatures.forwarder(_forward, functools.partial(_whole, _forward.default))
    FAKE_KERNELS[_forward.vec] = functools.partial(_fake_resize, _forward)
