"""What the two devices' selections share: their errors, and the result's memory."""

from typing import NoReturn

import torch
from torch import Tensor


def refuse(index: Tensor, size: int) -> NoReturn:
    bad = int(index[(index < -size) | (index >= size)][0])
    raise IndexError(f"index_select(): index {bad} is out of range for a dimension of size {size}")


def allocate(indices: Tensor, values: Tensor | None, count: int) -> tuple[Tensor, Tensor]:
    """Without `values`, the second tensor is for their positions."""
    try:
        picked = indices.new_empty(count) if values is None else values.new_empty(count, *values.shape[1:])
        return indices.new_empty(indices.shape[0], count), picked
    except RuntimeError as error:
        message = f"index_select(): the result has {count} stored values, which is too large to allocate"
        raise torch.OutOfMemoryError(message) from error
