"""A resize with its reductions, as Inductor's own loops. Each gathers the pixels that it needs again."""

import torch

from ...codegen.inductor import TensorBox, cast, lower, pointwise
from ...codegen.operand import Operand
from .. import programs
from ..ops import ReduceResampled
from ..resampling import Resampling
from ..steps import Values
from .launch import gathered

aten = torch.ops.aten
_OVER_CHANNELS = {
    programs.SUM: aten.sum.dim_IntList,
    programs.MEAN: aten.mean.dim,
    programs.AMAX: aten.amax.default,
    programs.AMIN: aten.amin.default,
    programs.ARGMAX: aten.argmax.default,
}


def reduce_resampled(record: ReduceResampled[TensorBox]) -> tuple[list[TensorBox], str]:
    values, image = Values(record), record.image.get_size()
    small: dict[int, TensorBox] = {}
    for number, step in enumerate(values.steps):
        if step.op == programs.RESIZED:
            resize = record.resize_of(step)
            made = gathered(Resampling(resize.replace(image=cast(resize.image, step.dtype))), in_one_pass=True)[0]
        elif step.op in _OVER_CHANNELS:
            dim = 1 if step.op == programs.ARGMAX else [1]
            small[number] = lower(_OVER_CHANNELS[step.op], values.input(step), dim, True)
            small[number].realize()
            made = values.broadcast(Operand(small[number]))
        elif step.op == programs.TOTAL:
            terms = cast(
                values.input(step), torch.int64 if values.input(step).get_dtype() == torch.bool else step.dtype
            )
            made = small[number] = cast(lower(aten.sum.dim_IntList, terms, list(range(2, len(image)))), step.dtype)
        elif step.op == programs.GRADIENT:
            transposed = Resampling(record.transposed_resize(values.input(step), image[2:]))
            made = small[number] = gathered(transposed, is_costly=True)[0]
        else:
            made = values.elementwise(step)
        values.made.append(made)
    for number in set(record.results) - set(small):
        step = values.steps[number]
        small[number] = pointwise(
            values.device, step.dtype, record.shape_of(step, image), values.made[number].make_loader()
        )
    return [small[number] for number in record.results], "Triton gather inside each reduction"
