"""Lowers the primitives to the kernels of their device."""

import math

import sympy
import torch
from torch.fx import Node

from .. import decisions
from ..codegen import short_lines
from ..codegen.copies import Stored, lower_stored
from ..codegen.devices import uses_triton
from ..codegen.inductor import TensorBox, current_node, hint, lower, static
from ..codegen.operand import Operand
from ..codegen.primitives import lowers
from ..graph.cost import estimate
from ..graph.nodes import REDUCTIONS, reduced_dims, value
from ..hooks.internals import suggest_memory_format
from . import programs
from .claims import START_COST
from .cpu import launch as cpu
from .cpu import reductions as cpu_reductions
from .cuda import launch as cuda
from .cuda import reductions as cuda_reductions
from .ops import Prefilter, ReduceResampled, Resample, SeparableFilter
from .readers import is_gathered
from .resampling import MOST_SPLIT_CHANNELS, Filtering, Resampling

aten = torch.ops.aten

# A plane with fewer lines is mostly borders, which a filter takes one at a time.
FEWEST_MIXED_LINES = 24
# A resize that shrinks a plane more than this skips most of it.
MOST_SHRUNK = 8


def _wants_planes(reader: Node) -> bool:
    """A loop over the channels of narrow pixels takes one pixel at a time. A `softmax` begins with a planar copy."""
    if reader.target in REDUCTIONS:
        return reduced_dims(reader) == [1]
    return reader.target is aten.clone.default and value(reader).is_contiguous()


def _layouts(image: TensorBox) -> tuple[bool, bool]:
    """Whether the kernel's pixels are interleaved, and whether its result is channels last.

    Inductor may have laid the image out differently from eager. A graph's outputs must match, and others may not.
    """
    source, node = Operand(image), current_node()
    if hint(source.size[1]) <= (MOST_SPLIT_CHANNELS if len(source.size) == 3 else 1):
        return False, False
    interleaved, in_eager = source.is_dense_along(1), suggest_memory_format(node.meta["val"]) != torch.contiguous_format
    is_narrow = interleaved and hint(source.size[1]) <= MOST_SPLIT_CHANNELS
    if is_narrow and not in_eager:  # as for a permuted photo
        return not uses_triton(source.device), False
    if is_narrow and any(map(_wants_planes, node.users)) and not uses_triton(source.device):
        return True, False
    shrinks = estimate(node.meta["val"].numel()) < hint(math.prod(source.size))
    if interleaved and shrinks and not uses_triton(source.device):
        return True, True  # if either must be transposed, it is the smaller result
    channels_last = in_eager if any(user.op == "output" for user in node.users) else interleaved
    return channels_last, channels_last


def _repays_a_copy(resize: Resample[TensorBox]) -> bool:
    """Whether it reads enough of an image of floats."""
    source, size = (hint(math.prod(each)) for each in (resize.image.get_size()[2:], resize.crop_size))
    reads_most = resize.filter == "area" or source <= (1 if resize.picks else MOST_SHRUNK) * size
    return reads_most and resize.image.get_dtype().is_floating_point


def _record(resize: Resample[TensorBox], strategy: str) -> None:
    decisions.applied("resize", f"{resize.filter}{' transposed' * resize.transposed}: {strategy}", current_node())


@lowers(Resample)
def _resample(resize: Resample[TensorBox]) -> TensorBox:
    device = cuda if uses_triton(resize.image.get_device()) else cpu
    is_short = _repays_a_copy(resize) and short_lines.takes_pixels(resize.image, resize.crop_size[-1])
    if is_short and not is_gathered(current_node()):
        result, strategy = short_lines.in_pixels(
            "resize",
            resize.image,
            lambda image: cpu.resample(Resampling(resize.replace(image=image), True, True), may_fuse=False),
        )
    else:
        result, strategy = device.resample(Resampling(resize, *_layouts(resize.image)))
    _record(resize, strategy)
    return result


def _only_mixes_lines(call: SeparableFilter[TensorBox]) -> bool:
    """Whether it filters down a plane and keeps its columns, with enough lines for most to have the same taps."""
    size = call.image.get_size()
    is_vertical = len(size) == 4 and call.dims == [2] and call.strides == [1]
    return is_vertical and hint(size[2]) >= FEWEST_MIXED_LINES


def _with_lines_as_pixels(call: SeparableFilter[TensorBox]) -> tuple[TensorBox, str]:
    """Each plane is then a channels-last sequence, which the kernel filters as one run. Nothing is transposed."""
    batch, channels, *plane = size = call.image.get_size()
    sequences = lower(aten.permute.default, lower(aten.view.default, call.image, [batch * channels, *plane]), [0, 2, 1])
    result, strategy = cpu.separable_filter(Filtering(call.replace(image=sequences), True, True))
    result = lower(aten.view.default, lower(aten.permute.default, result, [0, 2, 1]), call.size(size))
    return result, f"{strategy}, with each line as a pixel"


@lowers(SeparableFilter)
def _separable_filter(call: SeparableFilter[TensorBox]) -> TensorBox:
    device = cuda if uses_triton(call.image.get_device()) else cpu
    interleaved, channels_last = _layouts(call.image)
    source = Operand(call.image)
    # The gradient of a sum over channels has no layout of its own, so it takes the result's.
    is_broadcast = not source.varies_along(1) and hint(source.size[1]) > MOST_SPLIT_CHANNELS
    if call.channels_last and (source.is_dense_along(1) or is_broadcast):  # also of lines, for which torch has no name
        interleaved = channels_last = True
    is_shared = all(static(taps.get_size()[0]) == 1 for taps in call.taps)
    if device is cpu and not is_shared:
        interleaved = channels_last = False  # a vector has one weight for all its lanes
    is_short = is_shared and short_lines.takes_pixels(call.image, call.size(source.size)[-1], START_COST)
    if is_short and _only_mixes_lines(call):
        result, strategy = _with_lines_as_pixels(call)
    elif is_short:
        result, strategy = short_lines.in_pixels(
            "resize", call.image, lambda image: cpu.separable_filter(Filtering(call.replace(image=image), True, True))
        )
    else:
        result, strategy = device.separable_filter(Filtering(call, interleaved, channels_last))
    decisions.applied("resize", f"separable filter{' transposed' * call.transposed}: {strategy}", current_node())
    return result


@lowers(ReduceResampled)
def _reduce_resampled(record: ReduceResampled[TensorBox]) -> list[TensorBox]:
    device = cuda_reductions if uses_triton(record.image.get_device()) else cpu_reductions
    results, strategy = device.reduce_resampled(record)
    reductions = dict.fromkeys(step.op for step in programs.decode(record.program) if step.op in programs.REDUCTIONS)
    _record(record, f"{strategy}, with {', '.join(reductions)}")
    return results


@lowers(Prefilter)
def _prefilter(call: Prefilter[TensorBox]) -> TensorBox:
    """One copy, which each axis in turn filters in place."""
    values, is_triton = lower_stored(Stored(call.values)), uses_triton(call.values.get_device())
    size = [sympy.S.One, *values.get_size(), sympy.S.One]
    for dim, outside in zip(call.dims, call.outside):
        sizes = {"outer": math.prod(size[: dim - 1]), "length": size[dim - 1], "inner": math.prod(size[dim:])}
        reach = outside.get_size()[1]
        sources = Operand.stored(outside) if reach else None
        (cuda if is_triton else cpu).prefilter(values, pole=call.pole, reach=reach, outside=sources, **sizes)
    decisions.applied("resize", f"spline prefilter: {'Triton' if is_triton else 'C++'} recursion", current_node())
    return values
