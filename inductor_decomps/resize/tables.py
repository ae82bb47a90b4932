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


def axis_tables(
    resize: Resize, inputs: Sequence[int], outputs: Sequence[int], dtype: torch.dtype, device: torch.device
) -> list[Table]:
    """For an image of `dtype` with spatial sizes `inputs`; for a gradient, those are the forward's outputs."""
    sources, targets = (outputs, inputs) if resize.transposed else (inputs, outputs)
    general: Any = resize.general_kernel
    if general and len(targets) == 2:
        total = sum(targets)
        general = (total if isinstance(total, int) else torch.full((), total, device=device)) > SMALL_OUTPUT
    precision = torch.float64 if resize.is_fixed_point(dtype) else compute_dtype(dtype)
    tables, entry = [], FILTERS[resize.filter]
    for source, target, scale in zip(sources, targets, resize.scales):
        axis = Axis(source, target, scale, resize.align_corners, precision, device, general)
        table = _identity_if_same_size(axis, entry.place(axis, entry.support, entry.weight))
        tables.append(_transposed(axis, table) if resize.transposed else table)
    return tables


def _identity_if_same_size(axis: Axis, table: Table) -> Table:
    """Eager copies such an axis, so its zero weights must not spread a NaN."""
    same = axis.number(axis.source) == axis.number(axis.target)
    first = (axis.count(table.weight.shape[1]) == 0).to(table.weight.dtype)
    return Table(
        torch.where(same, axis.count(axis.target), table.start),
        torch.where(same, 1, table.count),
        torch.where(same, first, table.weight),
        table.peak,
    )


def _transposed(axis: Axis, table: Table) -> Table:
    pixels, taps = axis.count(axis.source), table.weight.shape[1]
    start = torch.searchsorted(table.start + table.count, pixels, right=True)
    count = torch.searchsorted(table.start, pixels, right=True) - start
    # A pixel lies in the windows of outputs spread over at most taps + 1 source pixels.
    most = (taps + 1) * (axis.target + 1) // torch.sym_max(axis.source - 1, 1) + 2
    slots = axis.count(most)
    readers = (start[:, None] + slots).clamp(max=axis.target - 1)
    weight = table.weight[readers, (pixels[:, None] - table.start[readers]).clamp(0, taps - 1)]
    return Table(start.clamp(max=axis.target - 1), count, torch.where(slots < count[:, None], weight, 0))


def fixed_point(table: Table) -> tuple[Tensor, Tensor]:
    """The integer weights of eager's uint8 kernels, and the number of their fraction bits."""
    peak = (table.weight if table.peak is None else table.peak).amax()
    powers = torch.arange(1, MOST_FRACTION_BITS + 1, device=peak.device)
    bits = (peak * (torch.ones_like(powers) << powers) + 0.5 < 2**15).sum()
    scaled = table.weight * (torch.ones_like(bits) << bits)
    return (scaled + torch.where(scaled < 0, -0.5, 0.5)).int(), bits.int()
