"""The dtype that a function computes in, and the way back from it."""

import math

import torch
from torch import Tensor

# Adding a whole half would carry a value that is just below a half, or a large odd one, to the next integer.
_ALMOST_HALF = {torch.float32: 0.5 - 2**-25, torch.float64: 0.5 - 2**-54}


def check_real(input: Tensor, dtype: torch.dtype) -> None:
    if input.is_complex() or dtype.is_complex:
        raise TypeError("complex numbers are not supported; pass the real and the imaginary parts separately")


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """It holds every value of the input's type, and for int64 as many as SciPy does."""
    return torch.float32 if dtype.itemsize < 4 or dtype == torch.float32 else torch.float64


def widened(input: Tensor, dtype: torch.dtype) -> Tensor:
    """For a result of `dtype`."""
    return input.to(torch.promote_types(working_dtype(input.dtype), working_dtype(dtype)))


def narrowed(result: Tensor, dtype: torch.dtype, input: Tensor) -> Tensor:
    """A contiguous tensor that is not `input`. Integers are rounded half away from zero, and clamped."""
    if result.is_floating_point() and not dtype.is_floating_point and dtype != torch.bool:
        limits, half = torch.iinfo(dtype), _ALMOST_HALF[result.dtype]
        largest = limits.max if limits.bits < 64 else limits.max + 1 - 2**11  # a float64 that does not overflow
        result = torch.where(result > 0, result + half, result - half).clamp(float(limits.min), float(largest))
    return result.to(dtype, memory_format=torch.contiguous_format, copy=result is input).contiguous()


def are_long_labels(source: torch.dtype, target: torch.dtype) -> bool:
    """Whether no float holds all that a copy from one dtype to the other must keep."""
    return source in (torch.int64, torch.uint64) and target in (torch.int64, torch.uint64)


def label_bits(labels: Tensor, dtype: torch.dtype) -> Tensor:
    """Long labels, clamped to `dtype`, as int64. torch can do little with uint64."""
    bits = labels.to(torch.int64)
    if labels.dtype == dtype:
        return bits
    return bits.where(bits >= 0, 0 if dtype == torch.uint64 else torch.iinfo(torch.int64).max)


def number_as_label_bits(number: float, dtype: torch.dtype) -> int:
    """The same for a number, which is rounded as in `narrowed`. A NaN gives 0."""
    if number != number:
        return 0
    limits = torch.iinfo(dtype)
    label = max(limits.min, min(number, limits.max))
    if isinstance(label, float):
        label = math.trunc(label + math.copysign(_ALMOST_HALF[torch.float64], label))
    return label - 2**64 if label >= 2**63 else label
