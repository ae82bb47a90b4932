"""Computes only the images, the channels and the pixels that a slice keeps, and only the planes that a sum leaves."""

import math

from torch.fx import Node

from ...graph.builder import Builder
from ...graph.cost import at_most, estimate, static_size
from ...graph.nodes import same, value, value_of
from ...graph.parts import computing_only_parts, cut
from ...graph.planes import reducing_first
from ...graph.slices import Span
from ..claims import SHORTEST_LINE
from ..ops import Resample, SeparableFilter

# An image with up to this many pixels for each of the result's has most of its cache lines read anyway.
MOST_SKIPPED = 4
# A slice may step far past the end, and the kernels hold positions in 32 bits.
LONGEST_STEP = 2**16


def _has_a_short_step(span: Span, stride: int) -> bool:
    return (static_size(span.step) or math.inf) * stride <= LONGEST_STEP


def _can_crop(resize: Resample[Node], axis: int, span: Span) -> bool:
    return axis < 2 or _has_a_short_step(span, resize.crop_step[axis - 2])


def _cropped(builder: Builder, resize: Resample[Node], axis: int, span: Span) -> Resample[Node]:
    if axis < 2:
        return resize.replace(image=cut(builder, resize.image, axis, span))
    starts, lengths, steps = [*map(value_of, resize.crop_start)], list(resize.crop_size), list(resize.crop_step)
    starts[axis - 2] += span.start * steps[axis - 2]
    lengths[axis - 2] = span.length
    steps[axis - 2] *= estimate(span.step)
    return resize.replace(crop_start=starts, crop_size=lengths, crop_step=steps)


def _can_skip_windows(call: SeparableFilter[Node], axis: int, span: Span) -> bool:
    if axis not in call.dims:
        return True
    at = call.dims.index(axis)
    # Short lines are taken as pixels, whose filter is fastest with no stride.
    is_short = axis == value(call.image).dim() - 1 and estimate(span.length) < SHORTEST_LINE
    can_step = same(span.step, 1) or (_has_a_short_step(span, call.strides[at]) and not is_short)
    return can_step and not call.transposed and call.modes[at] != "circular"


def _with_fewer_windows(builder: Builder, call: SeparableFilter[Node], axis: int, span: Span) -> SeparableFilter[Node]:
    if axis not in call.dims:
        taps = [cut(builder, each, 0, span) for each in call.taps] if axis == 1 else call.taps
        return call.replace(image=cut(builder, call.image, axis, span), taps=taps)
    at = call.dims.index(axis)
    before, lengths, strides = [*map(value_of, call.before)], list(call.lengths), list(call.strides)
    before[at] -= span.start * strides[at]
    lengths[at] = span.length
    strides[at] *= estimate(span.step)
    call = call.replace(before=before, lengths=lengths, strides=strides)
    if axis < value(call.image).dim() - 1 or call.modes[at] != "constant":
        return call
    # The lowering sees that the lines are short only if the image ends where the last window does.
    reach = static_size((span.length - 1) * call.strides[at] + value(call.taps[at]).shape[1] - before[at]) or 0
    if not 0 < reach < SHORTEST_LINE or not at_most(reach, value(call.image).shape[axis]):
        return call
    return call.replace(image=cut(builder, call.image, axis, span._replace(start=0, length=reach, step=1)))


def _reads_most(resize: Resample[Node]) -> bool:
    """Or the sum would read pixels that the resize skips, and could take many times as long."""
    source, size = math.prod(value(resize.image).shape[2:]), math.prod(map(value_of, resize.crop_size))
    is_whole = same([*map(value_of, resize.crop_size)], [*map(value_of, resize.size)])
    return (resize.filter == "area" and is_whole) or at_most(source, MOST_SKIPPED * size)


def _treats_planes_alike(call: SeparableFilter[Node]) -> bool:
    shape = value(call.image).shape
    reads_most = lambda: at_most(math.prod(shape), MOST_SKIPPED * math.prod(map(value_of, call.size(shape))))
    return all(same(value(taps).shape[0], 1) for taps in call.taps) and reads_most()


sum_before_resizing = reducing_first(Resample, _reads_most)
sum_before_filtering = reducing_first(SeparableFilter, _treats_planes_alike)
of_resizes = computing_only_parts(Resample, _can_crop, _cropped, fuses=True)
of_filters = computing_only_parts(SeparableFilter, _can_skip_windows, _with_fewer_windows)
