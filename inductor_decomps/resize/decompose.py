"""Rewrites ATen's upsample and adaptive pooling ops, and their backward ops, as `Resample`."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, guard_or_false, statically_known_true

from .. import decisions
from ..codegen.declining import leave_to_aten, leave_to_stock
from ..codegen.devices import DEVICES, uses_triton
from ..codegen.short_lines import suits_pixels
from ..graph.cost import estimate
from ..hooks.internals import has_no_values, is_transformed, no_autocast, require, suggest_memory_format
from . import signatures
from .claims import FEWEST_TILED_CHANNELS, LONGEST_TILING_WINDOW, SHORTEST_LINE
from .ops import Resample, result_format

# Tables hold indices in 32 bits.
LONGEST_AXIS = 2**31 - 2**10
# Stock's loop fuses into its neighbours, and is as fast, if it pools short lines in planes of fewer pixels than this.
FEWEST_POOLED_PIXELS = 256


def _require_positive(lengths: Iterable[Any]) -> None:
    """Checks at run time the lengths that depend on data, on which nothing may guard."""
    for length in lengths:
        require(length > 0, lambda: "Input and output sizes should be greater than 0")


def _decompose(name: str, op: Any, *args: Any, **kwargs: Any) -> Tensor:
    call = signatures.read(name, op, args, kwargs)
    resize, image, reason, advice = (
        call.resize,
        call.resize.image,
        call.fault,
        "ATen's kernel runs, or raises the error.",
    )
    lengths = (*image.shape[2:], *resize.size)
    if reason and "only rounds" in reason:
        advice = "ATen's kernel runs. Pass size=, or recompute_scale_factor=True."
    if image.device.type not in DEVICES:
        reason, advice = f"it runs on {image.device.type}", "Only CPU and CUDA are supported."
    elif any(guard_or_false(length > LONGEST_AXIS) for length in lengths):
        reason, advice = f"an axis is longer than {LONGEST_AXIS}", "Resize it in pieces."
    if name == "area" and (reason or _stock_pools_as_fast(resize)):
        decisions.declined("resize", op, reason or "stock pools these sizes as fast", "Stock compiles it.")
        return leave_to_stock(op, *args, **kwargs)
    if reason:
        decisions.declined("resize", op, reason, advice)
        return leave_to_aten(op, args, kwargs, like=_empty_result(resize))
    _require_positive(lengths)
    return call.result(resize.fake() if guard_or_false(image.shape[0] == 0) else resize.run())


def _stock_pools_as_fast(resize: Resample[Tensor]) -> bool:
    """Stock compiles again for each size that it pools, so only static sizes count."""
    sides = (resize.image.shape[2:], resize.size)
    if not all(isinstance(length, int) for side in sides for length in side):
        return False
    if list(sides[0]) == sides[1]:
        return True
    if resize.transposed:  # stock leaves the gradient to ATen
        return False
    if len(resize.size) != 2 or any(source % size for source, size in zip(*sides)):  # it masks uneven windows
        return False
    if math.prod(sides[0]) < FEWEST_POOLED_PIXELS and sides[0][-1] < 2 * SHORTEST_LINE:
        return True
    if suggest_memory_format(resize.image) == torch.channels_last:
        return statically_known_true(resize.image.shape[1] >= FEWEST_TILED_CHANNELS)
    if suits_pixels([*map(estimate, resize.image.shape)], sides[1][-1]) and not uses_triton(resize.image.device):
        return True  # the kernel would transpose the image first
    return sides[0][-1] > LONGEST_TILING_WINDOW * sides[1][-1]


def _empty_result(resize: Resample[Tensor]) -> Tensor:
    size = [max(length, 0) if isinstance(length, int) else length for length in resize.size]
    if resize.image.dim() == len(size) + 2:
        return resize.replace(crop_size=size).fake()
    return resize.image.new_empty(*resize.image.shape[:2], *size)


def _whole(op: Any, image: Tensor, size: list[int], *rest: Any) -> Tensor:
    if image.dim() == len(size) + 2 and guard_or_false(image.shape[0] == 0):  # torch's fake nearest kernel rejects this
        return image.reshape(*image.shape[:2], *size).clone()
    if any(statically_known_true(length == 0) for length in image.shape[1:]):  # ATen raises its error when it runs
        return leave_to_aten(op, [image.detach(), size, *rest], {}, image.new_empty(*image.shape[:2], *size))
    if free_unbacked_symbols(image.shape):
        _require_positive(image.shape[1:])
    if "nearest" in op.name() and image.dim() == len(size) + 2 and not guard_or_false(image.shape[0] > 0):
        padded = torch.constant_pad_nd(image, [0] * (2 * image.dim() - 1) + [1])  # the data may leave the batch empty
        return _whole(op, padded, size, *rest)[: image.shape[0]]
    with no_autocast():  # Dynamo traced the dtype that stock's Python kernel gives
        return op(image, size, *rest)


def _stand_in(name: str, image: Tensor, size: Any, *_: Any) -> Tensor | None:
    """A differentiable tensor like the result, if only that is asked for."""
    if any(statically_known_true(length <= 0) for length in (*image.shape[2:], *size)):
        sizes = f"input {list(image.shape[2:])} and output {list(size)}"
        raise RuntimeError(f"Input and output sizes should be greater than 0, but got {sizes}")
    if statically_known_true(image.shape[1] == 0):
        raise RuntimeError(f"Non-empty {image.dim()}D data tensor expected but got sizes {list(image.shape)}")
    if free_unbacked_symbols([*image.shape, *size]):
        _require_positive([*image.shape[2:], *size])
    shape = [*image.shape[:2], *size]
    is_plain = len(shape) == image.dim() and not free_unbacked_symbols([*shape, *image.shape])
    if not is_plain or is_transformed(image) or not has_no_values(image):
        return None
    return image.as_strided(shape, [0] * len(shape)).clone(memory_format=result_format(name, image))


def _fake_resize(packet: Any, stock: Any, *args: Any, **kwargs: Any) -> Tensor:
    """Stock's decomposition takes longer than the rest of tracing, and reports an empty size as a division by zero."""
    result = signatures.forwarder(packet, functools.partial(_stand_in, str(packet)))(*args, **kwargs)
    return stock(*args, **kwargs) if result is None else result


TABLE: dict[Any, Any] = {op: functools.partial(_decompose, name, op) for name, op in signatures.overloads()}
COMPOSITES: dict[Any, Any] = {}
FAKE_KERNELS: dict[Any, Any] = {}
for _op in TABLE:
    if hasattr(_packet := _op.overloadpacket, "vec") and "backward" not in _op.name():
        COMPOSITES |= {_op: None, _packet.vec: signatures.forwarder(_packet, functools.partial(_whole, _op))}
        FAKE_KERNELS[_packet.vec] = functools.partial(_fake_resize, _packet)
