"""The kinds of filter that the kernels were measured to gain on. Each function says why a call is of no such kind.

They see sizes and no nodes. A dynamic size counts by its example value, so a kernel must be bounded at all others.
"""

import math

from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..codegen.devices import DEVICES, FLOATS, uses_triton
from ..graph.cost import LEAST_COVERED, at_most, estimate
from .ops import SeparableFilter
from .slides import MOST_TAPS

# With fewer elements in a line of the result, the C++ kernel's time goes into starting lines.
SHORTEST_LINE = 16
# Stock's loop is as fast for windows that tile an image, if their rows are longer than this.
LONGEST_TILING_WINDOW = 8
# Or if a pixel has this many channels. With less than a vector of them, it can start its threads for each window.
FEWEST_TILED_CHANNELS = 16
# A gradient that leaves gaps, at a longer stride than this, is mostly zeros that the kernels would filter too.
LONGEST_FILLED_STRIDE = 4
# The C++ kernel fills a table for each channel that has its own taps. This many times its work must follow.
WORK_FOR_A_TABLE = 16


def has_short_lines(call: SeparableFilter[Tensor]) -> bool:
    size = call.size(call.image.shape)
    elements = estimate(size[-1] * (size[1] if call.channels_last else 1))
    return elements < SHORTEST_LINE and not uses_triton(call.image.device)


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
    if has_short_lines(call):
        return "its lines are short"
    size = call.size(image.shape)
    tables = sum(slide.taps.shape[0] * slide.kernel for slide in slides if slide.taps is not None)
    is_shared = all(estimate(taps.shape[0]) == 1 for taps in call.taps)
    if not is_shared and estimate(math.prod(size)) < WORK_FOR_A_TABLE * SHORTEST_LINE * estimate(tables):
        return "each of its channels has its own taps, and few pixels"
    return None


def leaves_long_gaps(call: SeparableFilter[Tensor]) -> bool:
    """Of the gradient of a mean."""
    last = call.slides(call.image.shape)[-1]
    return last.stride > max(last.kernel, LONGEST_FILLED_STRIDE)


def why_no_mean(call: SeparableFilter[Tensor]) -> str | None:
    if reason := why_no_filter(call):
        return reason
    slides = call.slides(call.image.shape)
    if not call.transposed and slides[-1].kernel < LEAST_COVERED * slides[-1].stride:
        return "its windows are far apart"
    if call.transposed and leaves_long_gaps(call):
        return "its windows are far apart"
    tiles = all(slide.kernel == slide.stride and slide.before == 0 for slide in slides) and len(slides) == 2
    if call.channels_last:
        fills_vectors = estimate(call.image.shape[1]) >= FEWEST_TILED_CHANNELS
    else:
        is_transposed = estimate(call.image.stride(-2)) < estimate(call.image.stride(-1))
        fills_vectors = is_transposed or slides[-1].kernel > LONGEST_TILING_WINDOW
    if tiles and not call.transposed and (fills_vectors or uses_triton(call.image.device)):
        return "stock pools these sizes as fast"
    return None
