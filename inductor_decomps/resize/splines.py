"""Takes a spline's prefilter, zoom and shift onto the family's primitives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import decisions
from ..codegen.copies import Stored
from ..codegen.primitives import linear, reference_of
from ..hooks.internals import is_transformed, unsafe_index
from ..ndimage import splines
from .filters import FILTERS
from .ops import Prefilter, Resample, uncropped


def _filter_name(order: int, margin: int) -> str:
    name = f"{splines.SPLINES[order].name} spline"
    return name if FILTERS[name].margin == margin else f"padded {name}"


def _zoom(values: Tensor, size: list[int], order: int, margin: int, grid_mode: bool) -> Tensor:
    if is_transformed(values) or not values.is_floating_point():
        return splines.spline_zoom(values, size, order, margin, grid_mode)
    name, rank = _filter_name(order, margin), len(size)
    image = values.reshape(-1, 1, *values.shape[-rank:])
    resize = Resample(image, name, [0.0] * rank, not grid_mode, False, False, **uncropped(size), excess=[0] * rank)
    return resize.run_with_gradient().reshape(*values.shape[:-rank], *size)


def _stored(tensor: Tensor) -> Tensor:
    return linear(tensor, lambda x: Stored(x).run(), lambda grad: grad)


def _mask(mask: Tensor) -> Tensor:
    return splines.spline_mask(mask) if is_transformed(mask) else Stored(mask).run()


def _separable(values: Tensor, dims: Sequence[int], positions: Sequence[Tensor], order: int) -> Tensor:
    """One of Inductor's loops for each axis. `Resample` cannot take positions that are data, or that turn back."""
    if any(map(is_transformed, [values, *positions])):
        return splines.spline_separable(values, dims, positions, order)
    for dim, at in zip(dims, positions):
        if dim != dims[0] and order > 0:  # or the loops would merge, and multiply their taps
            values = _stored(values)
        indices, _, weights = zip(*splines.taps_at(at, values.shape[dim], order, values.dtype))
        index = torch.stack(indices).to(torch.int32 if values.shape[dim] < 2**31 else torch.int64)
        taps = unsafe_index(values, [*[None] * (values.dim() + dim), _stored(index)])
        values = (taps * _stored(torch.stack(weights)).view(*index.shape, *[1] * (-dim - 1))).sum(dim - 1)
    decisions.decomposed("resize", f"{splines.SPLINES[order].name} spline: one axis at a time", splines.separable_op)
    return values.contiguous()


def _prefilter(values: Tensor, dims: Sequence[int], outside: Sequence[Tensor], pole: float) -> Tensor:
    if is_transformed(values):
        return splines.spline_prefilter(values, dims, outside, pole)

    def transposed(grad: Tensor) -> Tensor:
        """The filter is symmetric, and beyond an end its response falls by the pole at each step."""
        result = Prefilter(grad, [*dims], [each[:, :0] for each in outside], pole).run()
        for dim, sources in zip(dims, outside):
            steps = torch.arange(1, sources.shape[1] + 1, device=grad.device)
            decay = (pole ** steps.double()).to(grad.dtype).view(-1, *[1] * (-dim - 1))
            ends = [result.narrow(dim, end, 1) * decay for end in (0, -1)]
            result = result.index_add(dim, sources.flatten(), torch.cat(ends, dim))
        return result

    return linear(values, lambda x: Prefilter(x, [*dims], [*outside], pole).run(), transposed)


@reference_of(Prefilter)
def _reference(call: Prefilter[Tensor]) -> Tensor:
    if all(each.numel() for each in call.outside):
        return splines.spline_prefilter(call.values, call.dims, call.outside, call.pole)
    values, first = call.values, call.outside[0].new_zeros(2, splines.prefilter_reach(call.pole, call.values.dtype))
    for dim in call.dims:
        with_a_zero = torch.cat([torch.zeros_like(values.narrow(dim, 0, 1)), values], dim)
        values = splines.spline_prefilter(with_a_zero, [dim], [first], call.pole).narrow(dim, 1, values.shape[dim])
    return values.clone(memory_format=torch.contiguous_format)


COMPOSITES: dict[Any, Any] = {
    splines.zoom_op: _zoom,
    splines.separable_op: _separable,
    splines.prefilter_op: _prefilter,
    splines.mask_op: _mask,
}
