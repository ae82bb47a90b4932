"""The two layouts of a primitive's result."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def empty_image(like: Tensor, size: Sequence[Any], channels_last: bool, dtype: torch.dtype | None = None) -> Tensor:
    order = [0, *range(2, len(size)), 1] if channels_last else [*range(len(size))]
    return torch.empty_permuted(size, order, dtype=dtype or like.dtype, device=like.device)
