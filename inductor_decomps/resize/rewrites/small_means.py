"""Means that C++ leaves to stock's loop, which adds up every tap of every window and fuses into its readers."""

import functools
import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from ...codegen.devices import uses_triton
from ...codegen.padding import window_count
from ...graph.builder import Builder
from ...graph.cost import at_most, estimate, has_a_costly_step, static_size
from ...graph.crops import is_cropped
from ...graph.layouts import pixel_width
from ...graph.nodes import arguments, calls, same, value, value_of
from ...graph.rewrite import Miss, Outcome, Replacement, graph_rewrite, rewrite, traced
from ...graph.small_windows import are_few_strided_taps
from ...graph.views import fill_value
from ..claims import (
    FEWEST_TILED_CHANNELS,
    MOST_ADDED_TAPS,
    MOST_TAPS_OF_A_LINE,
    MOST_UNROLLED_TAPS,
    SHORTEST_LINE,
    stock_calls_aten,
    takes_pixels,
)
from ..ops import SeparableFilter
from ..slides import PADDED, Slide

aten = torch.ops.aten

# Stock's loop reads each pixel this many times in the time that the kernel takes to transpose and filter it.
MOST_REREAD = 2


def _is_a_mean(call: SeparableFilter[Node]) -> bool:
    """One whose divisor counts the padding."""
    return not call.transposed and {*call.divisors} == {PADDED} and all(fill_value(taps) == 1 for taps in call.taps)


def _is_a_plain_mean(call: SeparableFilter[Node]) -> bool:
    """Whether all its windows are whole, and lie inside the image. A crop may have left only some."""
    return _is_a_mean(call) and all(map(_lies_inside, _on_values(call).slides(value(call.image).shape)))


def _on_values(call: SeparableFilter[Node]) -> SeparableFilter[Tensor]:
    return SeparableFilter(*map_arg(call.args, value_of))


def _reaches_the_end(slide: Slide) -> bool:
    return same(slide.windows, window_count(slide.source + slide.before, slide.kernel, slide.stride, 0))


def _lies_inside(slide: Slide) -> bool:
    """A guard on a changing number of windows would compile again whenever `ceil_mode` adds one."""
    if not at_most(slide.before, 0):
        return False
    return _reaches_the_end(slide) or (static_size(slide.windows) is not None and at_most(slide.overhang, 0))


def _is_cropped_short(call: SeparableFilter[Node]) -> bool:
    """Whether a crop has left so few windows in a line that the kernel would mostly start lines."""
    sizes = _on_values(call)
    last = sizes.slides(sizes.image.shape)[-1]
    is_short = not _reaches_the_end(last) and estimate(last.windows) < SHORTEST_LINE and pixel_width(sizes.image) == 1
    taps = math.prod(estimate(each.shape[1]) for each in sizes.taps)
    return is_short and taps <= MOST_UNROLLED_TAPS and not has_a_costly_step(call.image)


def _reads_short_lines_little(call: SeparableFilter[Node]) -> bool:
    """Whether the kernel would first transpose the image, which takes longer than all of stock's loop."""
    sizes = _on_values(call)
    slides = sizes.slides(sizes.image.shape)
    overlap = math.prod(estimate(slide.kernel) / slide.stride for slide in slides)
    is_one_loop = overlap <= MOST_REREAD and not stock_calls_aten(sizes)
    return is_one_loop and takes_pixels(sizes) and pixel_width(sizes.image) == 1 and not has_a_costly_step(call.image)


def _has_few_taps(call: SeparableFilter[Node]) -> bool:
    image = value(call.image)
    kernel, strides = [1] * (image.dim() - 2), [1] * (image.dim() - 2)
    for dim, taps, stride in zip(call.dims, call.taps, call.strides):
        kernel[dim - 2], strides[dim - 2] = estimate(value(taps).shape[1]), stride
    dense = (dim for dim in range(2, image.dim()) if estimate(image.stride(dim)) == 1 < estimate(image.shape[dim]))
    is_dense = any(strides[dim - 2] == 1 for dim in dense) and not has_a_costly_step(call.image)
    most = MOST_TAPS_OF_A_LINE if math.prod(kernel) == max(kernel) else MOST_ADDED_TAPS
    return (is_dense and math.prod(kernel) <= most) or are_few_strided_taps(call.image, kernel, strides)


@graph_rewrite(SeparableFilter)
def add_few_taps(graph: Graph) -> Iterator[Outcome]:
    """SeparableFilter(x, ones(3))  ->  avg_pool(x, 3, 1), for a plain mean of few taps.

    Each tap must load whole vectors, or else the lines must be short: after a crop, or with little overlap.
    """
    for node in calls(graph, SeparableFilter):
        call: SeparableFilter[Node] = SeparableFilter.read(node)
        suits = _has_few_taps(call) or _is_cropped_short(call) or _reads_short_lines_little(call)
        if suits and not uses_triton(value(node).device) and _is_a_plain_mean(call):
            yield Miss("stock pools these sizes as fast", node, "Stock compiles it.")
            yield Replacement(node, traced(_by_stock, call))


def _by_stock(call: SeparableFilter[Tensor]) -> Tensor:
    image, slides = call.image, call.slides(call.image.shape)
    for dim, slide in enumerate(slides, 2):
        if not (same(slide.before, 0) and _reaches_the_end(slide)):
            image = aten.slice(image, dim, -slide.before, slide.source + slide.overhang)
    pool = aten.avg_pool2d if len(slides) == 2 else aten.avg_pool3d
    return pool(image, [slide.kernel for slide in slides], [slide.stride for slide in slides])


def _tiles_as_a_pooling_does(slide: Slide) -> bool:
    """With the zeros and the windows that `avg_pool` can be asked for, at fixed sizes."""
    sizes = (slide.source, slide.windows, slide.kernel, slide.before, slide.after)
    if slide.mode != "constant" or not all(isinstance(size, int) for size in sizes):
        return False
    is_padded_evenly = 0 <= slide.before == slide.after <= slide.kernel // 2
    has_all_windows = slide.windows == window_count(slide.source, slide.kernel, slide.stride, slide.before)
    return slide.kernel == slide.stride and is_padded_evenly and has_all_windows


@graph_rewrite(SeparableFilter)
def add_padded_tiles(graph: Graph) -> Iterator[Outcome]:
    """SeparableFilter(x, ones(7))  ->  avg_pool2d(x, 7, 7, 3), for a mean of wide pixels whose windows tile the image.

    Stock's loop reads each pixel once, where the kernel would copy its line. Under the mask, a costly step is scalar.
    """
    for node in calls(graph, SeparableFilter):
        call: SeparableFilter[Node] = SeparableFilter.read(node)
        image = value(call.image)
        is_wide = image.dim() == 4 and call.channels_last and pixel_width(image) >= FEWEST_TILED_CHANNELS
        if not (is_wide and _is_a_mean(call)) or uses_triton(image.device) or has_a_costly_step(call.image):
            continue
        slides = _on_values(call).slides(image.shape)
        if all(map(_tiles_as_a_pooling_does, slides)):
            kernel, padding = [slide.kernel for slide in slides], [slide.before for slide in slides]
            pool = functools.partial(aten.avg_pool2d, kernel_size=kernel, stride=kernel, padding=padding)
            yield Miss("stock pools these sizes as fast", node, "Stock compiles it.")
            yield Replacement(node, traced(pool, call.image))


@rewrite(aten.avg_pool2d.default, aten.avg_pool3d.default)
def store_costly_image(node: Node) -> Outcome:
    """avg_pool2d(x.sigmoid(), 3, 1)  ->  avg_pool2d(Stored(x.sigmoid()), 3, 1), in C++, if the windows overlap.

    Stock's loop would compute a pixel again for each window that it lies in. For a small crop that is less work.
    """
    call = arguments(node)
    if not all(isinstance(length, int) for length in (*call.kernel_size, *call.stride)):
        return None
    overlaps = bool(call.stride) and math.prod(call.kernel_size) > math.prod(call.stride)
    if not overlaps or uses_triton(value(node).device) or not has_a_costly_step(call.input) or is_cropped(node):
        return None
    return Replacement(node, functools.partial(_of_a_stored_image, node, call.input))


def _of_a_stored_image(node: Node, image: Node, builder: Builder) -> Node:
    return builder.again(node, {image: builder.stored(image)})
