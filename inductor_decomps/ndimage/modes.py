"""SciPy's names for the ways to continue an image beyond its edges."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..codegen import boundaries

# In the words of `F.pad`, and NumPy's "symmetric". This is what a name means to a filter.
_PADDINGS = {
    "constant": "constant",
    "grid-constant": "constant",
    "nearest": "replicate",
    "mirror": "reflect",
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "wrap": "circular",
    "grid-wrap": "circular",
}
# The padding kernel takes up to this many last axes.
_MOST_PADDED_AXES = 3


def padding_of(mode: str) -> str:
    if mode not in _PADDINGS:
        raise ValueError(f"mode {mode!r} is not supported; the modes are {', '.join(_PADDINGS)}")
    return _PADDINGS[mode]


def padded(values: Tensor, before: Sequence[int], after: Sequence[int], padding: str, cval: float | Tensor) -> Tensor:
    """Pads the last axes of `values`, by any width."""
    if padding == "constant":
        widths = [width for pair in zip(before[::-1], after[::-1]) for width in pair]
        if not isinstance(cval, Tensor):
            return torch.constant_pad_nd(values, widths, cval)
        is_inside = torch.constant_pad_nd(torch.ones_like(values, dtype=torch.bool), widths)
        return torch.constant_pad_nd(values, widths).where(is_inside, cval.to(values.dtype))
    if len(before) > _MOST_PADDED_AXES:
        return boundaries.padded(values, before, after, padding)
    return boundaries.padded_op(values, before, after, padding)
