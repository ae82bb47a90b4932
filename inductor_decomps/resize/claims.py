"""The kinds of filter that the kernels were measured to gain on. Each function says why a call is of no such kind.

They see sizes and no nodes. A dynamic size counts by its example value, so a kernel must be bounded at all others.
"""

import math

from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..codegen.devices import DEVICES, FLOATS, uses_triton
from ..codegen.short_lines import suits_pixels
from ..codegen.vectors import LONGEST_PICKED_STEP
from ..graph.cost import LEAST_COVERED, at_most, estimate, static_size
from ..graph.layouts import pixel_width
from .ops import SeparableFilter
from .slides import MOST_TAPS, NO_DIVISOR, PADDED

# With fewer elements in a line of the result, the C++ kernel's time goes into starting lines.
SHORTEST_LINE = 16
# A filter takes this many times as long to start a line as a pooling does.
START_COST = 2
# A window of this many taps gains so much by being separated that its lines may be short.
LARGE_WINDOW = 100
# Stock's loop is as fast for windows that tile an image, if their rows are longer than this.
LONGEST_TILING_WINDOW = 8
# Or if a pixel has this many channels. With less than a vector of them, it can start its threads for each window.
FEWEST_TILED_CHANNELS = 16
# Stock's loop is as fast for this many taps, if each is a load of neighbouring pixels with no mask. Along one axis,
# where separating saves nothing, it is as fast for the second number.
MOST_ADDED_TAPS, MOST_TAPS_OF_A_LINE = 8, 16
# If each is a load of a pixel's channels, it is as fast for the first number. For windows that do not overlap, it is
# as fast for all that it unrolls.
MOST_ADDED_PIXELS, MOST_UNROLLED_TAPS = 9, 25
# It is as fast too for short lines of windows that tile the image, if those have sides up to this long.
LONGEST_UNROLLED_SIDE = 3
# Given many channels, oneDNN is faster for more taps than the first, at a stride or on lines shorter than the second.
MOST_WASTED_TAPS, FILLED_LINE = 16, 64
# A gradient that leaves gaps, at a longer stride than this, is mostly zeros that the kernels would filter too.
LONGEST_FILLED_STRIDE = 4
# Stock's loop takes about as long for this many pixels of such a gradient as it does to call ATen.
LARGEST_GATHERED_GRADIENT = 2**16
# The C++ kernel fills a table for each channel that has its own taps. This many times its work must follow.
WORK_FOR_A_TABLE = 16


def takes_pixels(call: SeparableFilter[Tensor]) -> bool:
    """Whether the C++ kernel would take several planes together, since they have short lines."""
    is_planar = all(static_size(taps.shape[0]) == 1 for taps in call.taps) and not call.channels_last
    width = estimate(call.size(call.image.shape)[-1])
    return is_planar and suits_pixels([*map(estimate, call.image.shape)], width, START_COST)


def has_short_lines(call: SeparableFilter[Tensor]) -> bool:
    size = call.size(call.image.shape)
    elements = estimate(size[-1] * (size[1] if call.channels_last else 1))
    return elements < SHORTEST_LINE and not takes_pixels(call) and not uses_triton(call.image.device)


def stock_calls_aten(call: SeparableFilter[Tensor]) -> bool:
    """Of a mean on the CPU. ATen's kernel is scalar, and needs all of a computed image stored."""
    slides = call.slides(call.image.shape)
    if NO_DIVISOR in call.divisors or call.transposed or uses_triton(call.image.device):
        return False
    is_unrolled = math.prod(slide.kernel for slide in slides) <= MOST_UNROLLED_TAPS
    return not is_unrolled and any(slide.kernel != slide.stride for slide in slides)


def why_no_filter(call: SeparableFilter[Tensor]) -> str | None:
    image, slides = call.image, call.slides(call.image.shape)
    if image.device.type not in DEVICES:
        return f"it runs on {image.device.type}"
    if image.dtype not in FLOATS:
        return f"its values are {image.dtype}"
    if not guard_or_false(image.numel() > 0):
        return "it may be empty"
    if not all(at_most(slide.kernel, MOST_TAPS) for slide in slides):
        return f"it may have more than {MOST_TAPS} taps along an axis"
    if uses_triton(image.device):
        return None
    is_large = estimate(math.prod(slide.kernel for slide in slides)) >= LARGE_WINDOW or stock_calls_aten(call)
    separates = len(call.dims) > 1 and is_large
    if has_short_lines(call) and not separates:
        return "its lines are short"
    size = call.size(image.shape)
    tables = sum(slide.taps.shape[0] * slide.kernel for slide in slides if slide.taps is not None)
    is_shared = all(estimate(taps.shape[0]) == 1 for taps in call.taps)
    if not is_shared and estimate(math.prod(size)) < WORK_FOR_A_TABLE * SHORTEST_LINE * estimate(tables):
        return "each of its channels has its own taps, and few pixels"
    return None


def suits_onednn(call: SeparableFilter[Tensor]) -> bool:
    """Of a convolution. Along one axis separating saves nothing, and ours may compute outputs that it drops."""
    *others, last = call.slides(call.image.shape)
    is_wasteful = last.stride > 1 or estimate(last.windows) < FILLED_LINE
    is_long = is_wasteful and estimate(last.kernel) > MOST_WASTED_TAPS and not call.transposed
    is_flat = all(estimate(slide.kernel) == 1 for slide in others)
    has_wide_pixels = estimate(call.image.shape[1]) >= FEWEST_TILED_CHANNELS
    return is_long and is_flat and has_wide_pixels and not uses_triton(call.image.device)


def leaves_long_gaps(call: SeparableFilter[Tensor]) -> bool:
    """Of the gradient of a mean."""
    last = call.slides(call.image.shape)[-1]
    return last.stride > max(last.kernel, LONGEST_FILLED_STRIDE)


def _has_wide_pixels(call: SeparableFilter[Tensor]) -> bool:
    return call.channels_last and estimate(call.image.shape[1]) >= FEWEST_TILED_CHANNELS


def gathers_gradient(call: SeparableFilter[Tensor]) -> bool:
    """Whether stock's C++ loop of a mean's gradient would look up a window for each narrow pixel of long lines."""
    if uses_triton(call.image.device) or _has_wide_pixels(call):
        return False
    is_small = 0 < (static_size(math.prod(call.size(call.image.shape))) or 0) <= LARGEST_GATHERED_GRADIENT
    last = call.slides(call.image.shape)[-1]
    has_one_known_window = estimate(last.windows) == 1 and static_size(last.source) is not None
    return leaves_long_gaps(call) and not has_one_known_window and not is_small


def spreads_wide_pixels(call: SeparableFilter[Tensor]) -> bool:
    """Whether stock's loop of a mean's gradient loads each pixel in whole vectors, from its one window."""
    are_apart = all(slide.kernel <= slide.stride for slide in call.slides(call.image.shape))
    return are_apart and _has_wide_pixels(call) and len(call.dims) == 2 and not uses_triton(call.image.device)


def covers_planes_once(call: SeparableFilter[Tensor]) -> bool:
    """Of the gradient of a mean that halves lines, on the CPU. A plain loop then needs no mask, and fuses."""
    image, slides = call.image, call.slides(call.image.shape)
    is_planar = image.device.type == "cpu" and not uses_triton(image.device) and not call.channels_last
    is_whole = {*call.divisors} == {PADDED} and not any(call.before) and all(s.kernel == s.stride for s in slides)
    is_even = all(static_size(slide.source) and static_size(slide.overhang) == 0 for slide in slides)
    halves = len(call.dims) > 1 and slides[-1].stride == 2
    return is_planar and image.dtype in FLOATS and is_whole and is_even and halves


def why_no_mean(call: SeparableFilter[Tensor]) -> str | None:
    if reason := why_no_filter(call):
        return reason
    slides = call.slides(call.image.shape)
    if not call.transposed and slides[-1].kernel < LEAST_COVERED * slides[-1].stride and not stock_calls_aten(call):
        return "its windows are far apart"
    if call.transposed and leaves_long_gaps(call):
        return "its windows are far apart"
    return "stock pools these sizes as fast" if not call.transposed and _stock_is_as_fast(call) else None


def _stock_is_as_fast(call: SeparableFilter[Tensor]) -> bool:
    """Of a mean. Stock's loop adds up every tap of every window, and fuses into its readers."""
    image, slides = call.image, call.slides(call.image.shape)
    tiles = all(slide.kernel == slide.stride and slide.before == 0 for slide in slides)
    if uses_triton(image.device):
        return tiles and len(slides) == 2
    taps = math.prod(slide.kernel for slide in slides)
    is_static = all(static_size(size) is not None for size in image.shape[1:])
    are_apart = all(slide.kernel <= slide.stride for slide in slides)
    is_a_thin_line = len(call.dims) == 1 and taps <= min(MOST_TAPS_OF_A_LINE, 2 * slides[-1].stride)
    if pixel_width(image) >= FEWEST_TILED_CHANNELS:
        is_plain = is_static or (are_apart and not any(call.before))
        if is_plain and taps <= (MOST_UNROLLED_TAPS if are_apart else MOST_ADDED_PIXELS):
            return True
        return tiles or (len(call.dims) == 1 and not any(call.before) and taps <= LONGEST_TILING_WINDOW)
    if pixel_width(image) > 1:  # it unrolls a narrow pixel
        is_light = taps <= MOST_ADDED_TAPS if len(call.dims) == 1 else are_apart and taps <= MOST_ADDED_PIXELS
        return is_static and slides[-1].stride > 1 and (is_light or is_a_thin_line)
    if is_static and is_a_thin_line and slides[-1].stride > LONGEST_PICKED_STEP and not any(call.before):
        return True  # the kernel would transpose blocks of the line to reach its taps
    is_short = estimate(slides[-1].windows) < (SHORTEST_LINE // 2 if taps <= MOST_ADDED_PIXELS else 2)
    if is_static and tiles and is_short and all(slide.kernel <= LONGEST_UNROLLED_SIDE for slide in slides):
        return True  # it unrolls the whole line
    is_transposed = estimate(image.stride(-2)) < estimate(image.stride(-1))
    return tiles and (is_transposed or (len(slides) == 2 and slides[-1].kernel > LONGEST_TILING_WINDOW))


def masks_short_lines(call: SeparableFilter[Tensor]) -> bool:
    """Whether stock's loop of a mean would mask each tap, a pixel at a time, and read all of the image.

    With few taps and fixed sizes, it is still faster than ATen's kernel.
    """
    *_, last = slides = call.slides(call.image.shape)
    is_static = all(static_size(size) is not None for size in call.image.shape[2:])
    if is_static and math.prod(slide.kernel for slide in slides) <= MOST_ADDED_TAPS:
        return False
    reads_lines = estimate(last.source) > 1 and last.kernel >= LEAST_COVERED * last.stride
    masks_pixels_whole = call.channels_last or (is_static and pixel_width(call.image) > 1)
    return any(call.before) and not masks_pixels_whole and reads_lines and has_short_lines(call)
