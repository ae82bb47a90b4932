"""Tables as the kernels read them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from ..codegen.devices import uses_triton
from .tables import Resize, axis_tables, fixed_point

# The C++ kernels take outputs eight at a time, and more than two taps four at a time.
LANES, TAP_GROUP = 8, 4


class Packed(NamedTuple):
    """One axis, as tensors or as their IR. Rows have spare entries at the end that repeat the last output."""

    window: Any  # int32 (2, outputs): each output's start, and its count
    weight: Any  # (taps, outputs)
    bits: Any  # int32 (1, 1): a fixed-point weight's fraction bits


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
    for axis, table in enumerate(axis_tables(resize, inputs, outputs, dtype, device)):
        weight, bits = fixed_point(table) if resize.is_fixed_point(dtype) else (table.weight, table.count[0] * 0)
        rows = torch.arange(crop_size[axis] + LANES, device=device).clamp(max=crop_size[axis] - 1) + crop_start[axis]
        rows = rows.clamp(0, outputs[axis] - 1)
        window, weight = torch.stack([table.start[rows], table.count[rows]]).int(), weight[rows]
        taps = weight.shape[1] if is_fake(weight) else max(int(window[1].max()), 1)
        grouped = axis == len(inputs) - 1 and not uses_triton(for_device or device)
        if grouped and not (isinstance(taps, int) and taps <= 2):
            taps = (taps + TAP_GROUP - 1) // TAP_GROUP * TAP_GROUP
        slots = torch.arange(taps, device=device)[:, None]
        weight = torch.where(slots < window[1], weight.T[slots[:, 0].clamp(max=weight.shape[1] - 1)], 0)
        packed += [window, weight.contiguous(), bits.int().view(1, 1)]
    return packed
