"""Takes a spline's prefilter and zoom onto the family's primitives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..codegen.primitives import linear, reference_of
from ..hooks.internals import is_transformed
from ..ndimage import splines
from .ops import Prefilter, Resample

# By order and margin.
_FILTER_NAMES = {(0, 0): "nearest spline", (1, 0): "linear spline", (1, 1): "padded linear spline"}
_FILTER_NAMES[3, 2] = "cubic spline"


def _zoom(values: Tensor, size: list[int], order: int, margin: int, grid_mode: bool) -> Tensor:
    if is_transformed(values):
        return splines.spline_zoom(values, size, order, margin, grid_mode)
    name, rank = _FILTER_NAMES[order, margin], len(size)
    image, zeros = values.reshape(-1, 1, *values.shape[-rank:]), [0] * rank
    resize = Resample(image, name, [0.0] * rank, not grid_mode, False, False, size, zeros, size, zeros)
    return resize.run_with_gradient().reshape(*values.shape[:-rank], *size)


def _prefilter(values: Tensor, outside: Sequence[Tensor]) -> Tensor:
    if is_transformed(values):
        return splines.spline_prefilter(values, outside)

    def transposed(grad: Tensor) -> Tensor:
        """The filter is symmetric, and beyond an end its response falls by POLE at each step."""
        result = Prefilter(grad, [each[:, :0] for each in outside]).run()
        for dim, sources in enumerate(outside, -len(outside)):
            steps = torch.arange(1, sources.shape[1] + 1, device=grad.device)
            decay = (splines.POLE ** steps.double()).to(grad.dtype).view(-1, *[1] * (-dim - 1))
            ends = [result.narrow(dim, end, 1) * decay for end in (0, -1)]
            result = result.index_add(dim, sources.flatten(), torch.cat(ends, dim))
        return result

    return linear(values, lambda x: Prefilter(x, [*outside]).run(), transposed)


@reference_of(Prefilter)
def _reference(call: Prefilter[Tensor]) -> Tensor:
    if all(each.numel() for each in call.outside):
        return splines.spline_prefilter(call.values, call.outside)
    axes, first = len(call.outside), call.outside[0].new_zeros(2, splines.prefilter_reach(call.values.dtype))
    within_zeros = splines.spline_prefilter(torch.constant_pad_nd(call.values, [1, 0] * axes), [first] * axes)
    return torch.constant_pad_nd(within_zeros, [-1, 0] * axes).contiguous()


COMPOSITES: dict[Any, Any] = {splines.zoom_op: _zoom, splines.prefilter_op: _prefilter}
