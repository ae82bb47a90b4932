"""Takes `ndimage`'s separable filters onto `SeparableFilter`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..codegen.boundaries import widest_folded
from ..codegen.devices import uses_triton
from ..graph.cost import at_most
from ..hooks.internals import is_transformed
from ..ndimage import correlation, modes
from .ops import SeparableFilter
from .slides import MOST_TAPS, NO_DIVISOR

MOST_AXES = 3


def _can_fold(values: Tensor, taps: Tensor, before: Any, padding: str) -> bool:
    if padding == "constant" or uses_triton(values.device):
        return padding == "constant"
    kernel = taps.shape[0]
    return all(at_most(width, widest_folded(kernel, padding)) for width in (before, kernel - 1 - before))


def _in_one_kernel(values: Tensor, passes: Sequence[tuple[int, Tensor, Any]], padding: str) -> Tensor:
    """The axes before the filtered ones are a batch, and those after them are a pixel's channels."""
    shape, first, last = values.shape, passes[0][0], passes[-1][0] + 1
    image = values.reshape(-1, *shape[first:last], math.prod(shape[last:])).movedim(-1, 1)
    call = SeparableFilter(image, [], [], [], [], [], [], [], [], False, last < len(shape))
    for axis, taps, before in passes:
        dim, after, mode = axis - first + 2, taps.shape[0] - 1 - before, padding
        if not _can_fold(values, taps, before, padding):
            image = modes.padded(image.movedim(dim, -1), [before], [after], padding, 0.0).movedim(-1, dim)
            before, after, mode = 0, 0, "constant"
        for name, entry in zip(call.BY_DIM, (dim, taps[None], shape[axis], 1, before, after, mode, NO_DIVISOR)):
            getattr(call, name).append(entry)
    return call.replace(image=image).run_with_gradient().movedim(1, -1).reshape(shape)


def _correlated(
    values: Tensor, dims: Sequence[int], taps: Sequence[Tensor], before: Sequence[int], padding: str
) -> Tensor:
    if is_transformed(values) or not all(at_most(each.shape[0], MOST_TAPS) for each in taps):
        return correlation.correlated(values, dims, taps, before, padding)
    passes = [*zip(dims, taps, before)]
    while passes:
        together = [each for each in passes if each[0] > passes[-1][0] - MOST_AXES]
        values, passes = _in_one_kernel(values, together, padding), passes[: -len(together)]
    return values.clone(memory_format=torch.contiguous_format)


COMPOSITES: dict[Any, Any] = {correlation.correlated_op: _correlated}
