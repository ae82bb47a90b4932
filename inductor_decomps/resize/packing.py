"""Tables as the kernels read them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from ..codegen.devices import uses_triton
from .placements import grouped
from .tables import Resize, axes_of, fixed_point, table_of

# The C++ kernels take outputs eight at a time, and more than two taps four at a time.
LANES, TAP_GROUP = 8, 4


class Packed(NamedTuple):
    """One axis, as tensors or as their IR. Rows have spare entries at the end that repeat the last output."""

    window: Any  # int32 (2, outputs): each output's start, and its count
    weight: Any  # (taps, outputs)
    bits: Any  # int32 (1, 1): a fixed-point weight's fraction bits; otherwise None in the IR


def packed_tables(
    resize: Resize,
    inputs: Sequence[int],
    outputs: Sequence[int],
    crop_start: Sequence[int],
    crop_size: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    for_device: torch.device | None = None,
) -> list[Tensor]:
    """Each axis's `Packed`, flattened."""
    packed = []
    for dim, axis in enumerate(axes_of(resize, inputs, outputs, dtype, device)):
        group = TAP_GROUP if dim == len(inputs) - 1 and not uses_triton(for_device or device) else 1
        wanted = torch.arange(crop_size[dim] + LANES, device=device).clamp(max=crop_size[dim] - 1) + crop_start[dim]
        start, count, weight, _ = table_of(resize, axis, wanted.clamp(0, outputs[dim] - 1), group)
        window = torch.where(torch.arange(2, device=device)[:, None] == 0, start, count).int()
        weight, bits = fixed_point(resize, axis, weight) if resize.is_fixed_point(dtype) else (weight, window)
        if not is_fake(weight):  # the number of taps was a bound, and can now be exact
            weight = weight[: grouped(max(int(count.max()), 1), group)].clone()
        packed += [window, weight.contiguous(), torch.atleast_2d(bits)]
    return packed
