"""The resize family's own op."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from ..codegen.primitives import primitive


@primitive(
    "(Tensor image, str resize, SymInt[] size, SymInt[] crop_start, SymInt[] crop_size, bool argmax, Tensor[] tables)"
    " -> Tensor"
)
def resample(
    image: Tensor,
    resize: str,
    size: Sequence[int],
    crop_start: Sequence[int],
    crop_size: Sequence[int],
    argmax: bool,
    tables: list[Tensor],
) -> Tensor:
    """Part of `image` resized to `size`, or that part's argmax over channels, with the dimension kept.

    `resize` is an encoded `Resize`. `tables` is empty until a pass fills it, which it does for dynamic sizes only.
    """
    if argmax:
        return image.new_empty(image.shape[0], 1, *crop_size, dtype=torch.int64)
    shape = (*image.shape[:2], *crop_size)
    return torch.empty(shape, dtype=image.dtype, device=image.device, memory_format=suggest_memory_format(image))


CROP_START, CROP_SIZE, ARGMAX, TABLES = 3, 4, 5, 6
