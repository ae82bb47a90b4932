"""Resizes in plain ATen: the specification of the kernels, differentiable to any order."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..codegen.boundaries import source_of
from ..codegen.devices import compute_dtype
from ..codegen.primitives import reference_of
from . import programs, signatures
from .ops import ReduceResampled, Resample, SeparableFilter, result_format
from .slides import NO_DIVISOR, Slide
from .tables import Table, table_of


def _along_last_axis(image: Tensor, table: Table) -> Tensor:
    slots = torch.arange(table.weight.shape[0], device=image.device)[:, None]
    taps = image[..., (table.start + slots).clamp(max=image.shape[-1] - 1)]
    return (torch.where(slots < table.count, taps, 0) * table.weight).sum(-2)


@reference_of(Resample)
def resample(resize: Resample[Tensor]) -> Tensor:
    image = resize.image
    axes = resize.axes(image.shape, image.dtype)
    for dim, axis in reversed(list(enumerate(axes, 2))):  # the order matters to uint8, which rounds each pass
        table = table_of(axis, axis.wanted(torch.arange(axis.length, device=image.device)))
        image = image.movedim(dim, -1)
        if resize.picks:
            image = image[..., table.start]
        elif table.bits is not None:
            half = torch.ones_like(table.bits) << (table.bits - 1)
            image = ((_along_last_axis(image.int(), table) + half) >> table.bits).clamp(0, 255)
        else:
            image = _along_last_axis(image.to(compute_dtype(image.dtype)), table)
        image = image.movedim(-1, dim)
    return image.to(resize.image.dtype).clone(memory_format=result_format(resize.filter, resize.image))


@reference_of(ReduceResampled)
def reduce_resampled(record: ReduceResampled[Tensor]) -> list[Tensor]:
    def widened(resize: Resample[Tensor]) -> Tensor:
        return resample(resize.replace(image=resize.image.to(compute_dtype(resize.image.dtype))))

    resized = widened(record)
    whole, steps = lambda x: x.expand(resized.shape), programs.decode(record.program)
    special: dict[str, Any] = {
        programs.OPERAND: record.operands.__getitem__,
        programs.CHANNEL: lambda: torch.arange(resized.shape[1], device=resized.device).view(
            -1, *[1] * len(record.size)
        ),
        programs.INTEGER: lambda number: resized.new_full((), number, dtype=torch.int64),
        programs.GATHER: lambda x, index: whole(x).gather(1, index.expand(resized.shape[0], 1, *record.crop_size)),
        programs.TOTAL: lambda x: whole(x).sum(list(range(2, resized.dim()))),
        programs.GRADIENT: lambda x: resample(record.transposed_resize(whole(x), record.image.shape[2:])),
    }
    for name in (programs.SUM, programs.MEAN, programs.AMAX, programs.AMIN, programs.ARGMAX):
        special[name] = lambda x, name=name: getattr(whole(x), name)(1, keepdim=True)
    values: list[Tensor] = []
    for step in steps:
        if step.op == programs.RESIZED:
            values.append(widened(record.resize_of(step)) if step.args else resized)
        else:
            args, kwargs = step.bind(values, record.numbers)
            values.append((special.get(step.op) or step.target)(*args, **kwargs).to(step.dtype))
    shapes = {n: record.shape_of(steps[n], record.image.shape) for n in record.results}
    return [values[n].expand(shapes[n]).clone(memory_format=torch.contiguous_format) for n in record.results]


def _slid(image: Tensor, slide: Slide) -> Tensor:
    """Along the last axis. The channels are the second."""
    count = functools.partial(torch.arange, device=image.device)
    positions = count(slide.windows) * slide.stride - slide.before + count(slide.kernel)[:, None]
    weights = slide.taps.view(-1, *[1] * (image.dim() - 3), slide.kernel, 1)
    if slide.divisor != NO_DIVISOR:
        low, high = slide.counted
        weights = weights / ((positions >= low) & (positions < high)).sum(0)
    pixels = source_of(positions, slide.source, "replicate" if slide.mode == "constant" else slide.mode)
    terms = (image[..., None, :] if slide.transposed else image[..., pixels]) * weights
    if slide.mode == "constant":
        terms = terms.where(pixels == positions, 0)
    if not slide.transposed:
        return terms.sum(-2)
    return image.new_zeros(*image.shape[:-1], slide.source).index_add(-1, pixels.flatten(), terms.flatten(-2))


@reference_of(SeparableFilter)
def separable_filter(call: SeparableFilter[Tensor]) -> Tensor:
    image = call.image.to(compute_dtype(call.image.dtype))
    for dim, slide in enumerate(call.slides(image.shape), 2):
        if slide.taps is not None:
            image = _slid(image.movedim(dim, -1), slide).movedim(-1, dim)
    return call.fake().copy_(image)


def _decomposition(name: str, op: Any, *args: Any, **kwargs: Any) -> Tensor:
    call = signatures.read(name, op, args, kwargs)
    return NotImplemented if call.fault else call.result(resample(call.resize))


TABLE: dict[Any, Any] = {op: functools.partial(_decomposition, name, op) for name, op in signatures.overloads()}
for _op in list(TABLE):
    if hasattr(_packet := _op.overloadpacket, "vec") and "backward" not in _op.name():
        TABLE[_packet.vec] = signatures.forwarder(_packet, TABLE[_op])
