"""Lowers `resample` to the kernels of its device."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch._inductor import ir
from torch._inductor.virtualized import V
from torch._prims_common import suggest_memory_format
from torch.utils._python_dispatch import _disable_current_modes

from .. import decisions
from ..codegen.devices import uses_triton
from ..codegen.kernel import constant, hint
from ..codegen.operand import Operand
from ..codegen.primitives import lowers
from . import cpu, cuda
from .job import Job
from .packing import Packed, packed_tables
from .primitives import resample
from .tables import Resize


def _constant_tables(image: Operand, resize: Resize, *sizes: Sequence[Any]) -> list[ir.TensorBox]:
    inputs, outputs, start, length = ([int(n) for n in group] for group in (image.size[2:], *sizes))
    with _disable_current_modes(), torch._C._DisableAutocast():
        tables = packed_tables(resize, inputs, outputs, start, length, image.dtype, torch.device("cpu"), image.device)
        return [constant(table.to(image.device)) for table in tables]


def _is_channels_last(image: Operand) -> bool:
    """Inductor may have laid the image out differently from eager; only a graph's outputs must match."""
    if len(image.size) == 3 or hint(image.size[1]) == 1:
        return False
    node = V.graph.current_node
    if any(user.op == "output" for user in node.users):
        return suggest_memory_format(node.meta["val"]) != torch.contiguous_format
    return image.is_dense_along(1)


@lowers(resample)
def _resample(
    image: ir.TensorBox,
    encoded: str,
    size: Sequence[Any],
    crop_start: Sequence[Any],
    crop_size: Sequence[Any],
    argmax: bool,
    tables: Sequence[ir.TensorBox],
) -> ir.TensorBox:
    resize, operand = Resize.decode(encoded), Operand(image)
    tables = tables or _constant_tables(operand, resize, size, crop_start, crop_size)
    fixed_point = resize.is_fixed_point(operand.dtype)
    stored = [Operand.stored(table) if i % 3 < 2 or fixed_point else None for i, table in enumerate(tables)]
    job = Job(
        image,
        resize,
        [Packed(*stored[i : i + 3]) for i in range(0, len(stored), 3)],
        uncropped=[*map(sympy.sympify, size)],
        crop_start=[*map(sympy.sympify, crop_start)],
        size=[*map(sympy.sympify, crop_size)],
        channels_last=_is_channels_last(operand) and not argmax,
        argmax=argmax,
    )
    result, strategy = (cuda if uses_triton(operand.device) else cpu).resample(job)
    decisions.applied("resize", f"{resize.filter}{' transposed' * resize.transposed}: {strategy}", V.graph.current_node)
    return result
