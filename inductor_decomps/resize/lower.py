"""Lowers the primitives to the kernels of their device."""

import math

import sympy
import torch

from .. import decisions
from ..codegen.copies import Stored, lower_stored
from ..codegen.devices import uses_triton
from ..codegen.inductor import TensorBox, current_node, hint
from ..codegen.operand import Operand
from ..codegen.primitives import lowers
from ..hooks.internals import suggest_memory_format
from . import programs
from .cpu import launch as cpu
from .cpu import reductions as cpu_reductions
from .cpu.schedule import MOST_SPLIT_CHANNELS
from .cuda import launch as cuda
from .cuda import reductions as cuda_reductions
from .ops import Prefilter, ReduceResampled, Resample
from .resampling import Resampling


def _laid_out(resize: Resample[TensorBox]) -> Resampling:
    """Inductor may have laid the image out differently from eager. A graph's outputs must match, and others may not."""
    image, node = Operand(resize.image), current_node()
    if hint(image.size[1]) <= (MOST_SPLIT_CHANNELS if len(image.size) == 3 else 1):
        return Resampling(resize)
    interleaved, in_eager = image.is_dense_along(1), suggest_memory_format(node.meta["val"]) != torch.contiguous_format
    if interleaved and not in_eager and hint(image.size[1]) <= MOST_SPLIT_CHANNELS:  # as for a permuted photo
        return Resampling(resize, interleaved=not uses_triton(image.device))
    channels_last = in_eager if any(user.op == "output" for user in node.users) else interleaved
    return Resampling(resize, channels_last, channels_last)


def _record(resize: Resample[TensorBox], strategy: str) -> None:
    decisions.applied("resize", f"{resize.filter}{' transposed' * resize.transposed}: {strategy}", current_node())


@lowers(Resample)
def _resample(resize: Resample[TensorBox]) -> TensorBox:
    result, strategy = (cuda if uses_triton(resize.image.get_device()) else cpu).resample(_laid_out(resize))
    _record(resize, strategy)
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
