"""Changes the order of the axes of a resize or a filter, so that its kernel reads lines that are dense and long."""

import math

from torch import Tensor
from torch.fx import Node

from ...codegen.copies import Stored
from ...codegen.devices import uses_triton
from ...graph.cost import estimate, is_wide
from ...graph.layouts import IN_MEMORY_ORDER, memory_order, pixel_width, with_axes_in
from ...graph.nodes import same, value
from ...graph.rewrite import Outcome, Replacement, rewrite, traced
from ..claims import SHORTEST_LINE
from ..ops import Resample, SeparableFilter
from ..readers import is_gathered
from ..resampling import LANES, MOST_SPLIT_CHANNELS

# Lines this short are cheaper to transpose than to start.
FEW_COLUMNS = 3


@rewrite(Resample)
def follow_memory_order(node: Node) -> Outcome:
    """Resample(x.mT)  ->  Resample(x).mT

    C++ would read its lines an element at a time. Now only the smaller result is transposed.
    Axes can change places unless the result is rounded after each, as uint8 is.
    """
    resize: Resample[Node] = Resample.read(node)
    image = value(resize.image)
    sizes, strides = [*map(estimate, image.shape)], [*map(estimate, image.stride())]
    is_plain = min(sizes[2:]) > 1 and min(strides[2:]) > 0 and (image.is_floating_point() or resize.picks)
    if uses_triton(image.device) or estimate(value(node).numel()) > math.prod(sizes) or not is_plain:
        return None
    order = sorted(range(image.dim() - 2), key=lambda axis: -strides[2 + axis])
    # A batch that is stored last, such as a video's time axis, is treated as a pixel's channels.
    folds = sizes[0] > MOST_SPLIT_CHANNELS and strides[0] == 1
    folds = folds and (same(image.shape[1], 1) or same(image.stride(1), image.shape[0]))
    gains = folds or order[-1] != len(order) - 1
    return Replacement(node, traced(_in_order, resize, order, folds), IN_MEMORY_ORDER) if gains else None


@rewrite(Resample)
def resize_along_long_axis(node: Node) -> Outcome:
    """Resample(x)  ->  Resample(x.mT).mT, for a tall image of a few columns, in which C++ would only start lines.

    Axes can change places unless the result is rounded after each, as uint8 is.
    """
    resize: Resample[Node] = Resample.read(node)
    image, result = value(resize.image), value(node)
    if image.dim() < 4 or uses_triton(image.device) or not (image.is_floating_point() or resize.picks):
        return None
    heights, widths = ([estimate(each.shape[dim]) for each in (image, result)] for dim in (-2, -1))
    is_narrow = min(widths) <= FEW_COLUMNS and max(widths) < LANES and min(heights) >= SHORTEST_LINE
    if not is_narrow or is_wide(pixel_width(image)) or (widths[0] == 1 and is_gathered(node)):
        return None
    return Replacement(node, traced(_down_the_image, resize), "lines taken down the image")


def _down_the_image(resize: Resample[Tensor]) -> Tensor:
    """The copy is ours, since stock's loop would transpose a whole tile for these few columns."""
    *outer, lines, columns = range(resize.image.dim() - 2)
    return Stored(_in_order(resize, [*outer, columns, lines], False)).run()


def _in_order(resize: Resample[Tensor], order: list[int], folds: bool) -> Tensor:
    dims = [*((1, 0) if folds else (0, 1)), *(2 + axis for axis in order)]
    image, fields = resize.image.permute(dims), ("scales", "size", "crop_start", "crop_size", "crop_step", "excess")
    by_axis = {field: [getattr(resize, field)[axis] for axis in order] for field in fields}
    result = resize.replace(image=image.flatten(0, 1)[None] if folds else image, **by_axis).run()
    result = result[0].unflatten(0, image.shape[:2]) if folds else result
    return result.permute([dims.index(dim) for dim in range(len(dims))])


@rewrite(SeparableFilter)
def filter_in_memory_order(node: Node) -> Outcome:
    """SeparableFilter(x.mT)  ->  SeparableFilter(x).mT, in C++, and likewise for its gradient."""
    call: SeparableFilter[Node] = SeparableFilter.read(node)
    if uses_triton(value(node).device) or not (order := memory_order(value(call.image))):
        return None
    return Replacement(node, traced(_filtered_in_order, call, order), IN_MEMORY_ORDER)


def _filtered_in_order(call: SeparableFilter[Tensor], order: list[int]) -> Tensor:
    moved = call.replace(dims=[2 + order.index(dim - 2) for dim in call.dims])
    ascending = sorted(range(len(call.dims)), key=moved.dims.__getitem__)
    moved = moved.replace(**{name: [getattr(moved, name)[at] for at in ascending] for name in call.BY_DIM})
    return with_axes_in(order, lambda image: moved.replace(image=image).run(), call.image)
