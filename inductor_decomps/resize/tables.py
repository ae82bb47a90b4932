"""A resize as one table for each axis. The gradient is the same resize with each table transposed."""

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..codegen.devices import compute_dtype
from .filters import FILTERS
from .placements import Axis, Table

# Eager's CPU kernel for channels-last images also takes those whose output height plus width is at most this.
SMALL_OUTPUT = 128
# Eager's fixed-point weights have as many fraction bits, up to 22, as fit the largest into 16 signed bits.
MOST_FRACTION_BITS = 22


class Resize(NamedTuple):
    """Everything about a resize but its tensor and its sizes."""

    filter: str
    scales: tuple[float | None, ...]
    align_corners: bool
    transposed: bool
    general_kernel: bool = False  # see Axis; holds only for an output that is not small

    @property
    def picks(self) -> bool:
        """Whether each output is a copy of one input."""
        return self.filter.startswith("nearest") and not self.transposed

    def is_fixed_point(self, dtype: torch.dtype) -> bool:
        return dtype == torch.uint8 and not self.picks

    def encode(self) -> str:
        return repr(tuple(self))

    @classmethod
    def decode(cls, text: str) -> "Resize":
        return cls(*ast.literal_eval(text))


def axes_of(
    resize: Resize, inputs: Sequence[int], outputs: Sequence[int], dtype: torch.dtype, device: torch.device
) -> list[Axis]:
    """The forward resize's axes. For a gradient, `inputs` are the forward's outputs."""
    sources, targets = (outputs, inputs) if resize.transposed else (inputs, outputs)
    general: Any = resize.general_kernel
    if general and len(targets) == 2:
        total = sum(targets)
        general = (total if isinstance(total, int) else torch.full((), total, device=device)) > SMALL_OUTPUT
    precision = torch.float64 if resize.is_fixed_point(dtype) else compute_dtype(dtype)
    return [
        Axis(source, target, scale, resize.align_corners, precision, torch.arange(target, device=device), 1, general)
        for source, target, scale in zip(sources, targets, resize.scales)
    ]


def table_of(resize: Resize, axis: Axis, wanted: Tensor, tap_group: int = 1) -> Table:
    """The table for the result's positions `wanted`."""
    own = axis._replace(outputs=wanted, tap_group=tap_group)
    return _transposed(own, _forward(resize, axis)) if resize.transposed else _forward(resize, own)


def has_own_scale(scale: float | None, align_corners: bool) -> bool:
    """Whether an axis is resampled even if it keeps its size."""
    return scale not in (None, 1) and not align_corners


def _forward(resize: Resize, axis: Axis) -> Table:
    entry = FILTERS[resize.filter]
    table = entry.place(axis, entry.support, entry.weight)
    if resize.filter.startswith("nearest") or has_own_scale(axis.scale, axis.align_corners):
        return table
    # Eager copies an axis that keeps its size, so its zero weights must not spread a NaN.
    same = axis.number(axis.source) == axis.number(axis.target)
    first = (torch.arange(table.weight.shape[0], device=same.device)[:, None] == 0).to(table.weight.dtype)
    start, count = torch.where(same, axis.outputs, table.start), torch.where(same, 1, table.count)
    return Table(start, count, torch.where(same, first, table.weight), table.peak)


def _transposed(axis: Axis, table: Table) -> Table:
    pixels, taps = axis.outputs, table.weight.shape[0]
    bounds = table.start + table.count * torch.arange(1, -1, -1, device=pixels.device)[:, None]
    start, end = torch.searchsorted(bounds, pixels.expand(2, -1).contiguous(), right=True)
    # A pixel lies in the windows of outputs spread over at most taps + 1 source pixels.
    slots = axis.slots((taps + 1) * (axis.target + 1) // torch.sym_max(axis.source - 1, 1) + 2)
    readers = (start + slots).clamp(max=axis.target - 1)
    pick = torch.ops.aten._unsafe_index
    weight = pick(table.weight, [(pixels - pick(bounds[1], [readers])).clamp(0, taps - 1), readers])
    return Table(start.clamp(max=axis.target - 1), end - start, torch.where(slots < end - start, weight, 0))


def fixed_point(resize: Resize, axis: Axis, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Weights as the integers of eager's uint8 kernels, and the number of their fraction bits."""
    whole = _forward(resize, axis)
    peak = (whole.weight if whole.peak is None else whole.peak).amax()
    powers = torch.arange(1, MOST_FRACTION_BITS + 1, device=peak.device)
    bits = (peak * (torch.ones_like(powers) << powers) + 0.5 < 2**15).sum()
    scaled = weight * (torch.ones_like(bits) << bits)
    return (scaled + torch.where(scaled < 0, -0.5, 0.5)).int(), bits.int()
