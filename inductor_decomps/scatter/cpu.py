"""Schedules of the C++ scatter kernels, apart from those in streaming.py."""

import itertools
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch._inductor import ir, lowering
from torch._inductor.utils import sympy_dot
from torch._inductor.virtualized import ops

from ..codegen.cpp import cpp_kernel
from ..codegen.kernel import Variables, dense_layout, hint
from ..codegen.operand import Operand
from .reference import accumulator

COMBINE = {"sum": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}
# The elements that a kernel evaluates at a time: with what it stages for them, they stay in the first-level cache.
BLOCK_ELEMENTS = 1024


def checked_index(index: Operand, size: sympy.Expr, wraps: bool, dtype: torch.dtype) -> ir.TensorBox:
    layout = dense_layout(index.device, dtype, index.size)
    arguments = {"index": index.flattened(), "size": size, "wraps": wraps, "dtype": dtype}
    return cpp_kernel(
        "scatter/kernels/check.cpp.jinja", layout, fuses_epilogue=False, raises_index_error=True, **arguments
    )


def positions(index: ir.TensorBox, dtype: torch.dtype) -> ir.TensorBox:
    position = lambda at: ops.index_expr(at[0], dtype)
    return ir.Pointwise.create(device=index.get_device(), dtype=dtype, inner_fn=position, ranges=index.get_size())


def _sort(
    index: ir.TensorBox, rows: sympy.Expr, dtype: torch.dtype, carried: Sequence[ir.TensorBox], word: torch.dtype
) -> tuple[ir.TensorBox, ir.TensorBox, list[int]]:
    """The offsets; a record of `carried` for each edge, in sorted order; and where each field starts and ends."""
    device, (edges,) = index.get_device(), index.get_size()
    starts = [0, *itertools.accumulate(int(sympy.prod(tensor.get_size()[1:])) for tensor in carried)]
    records = lowering.empty_strided([edges * starts[-1]], None, dtype=word, device=device)
    offsets = cpp_kernel(
        "scatter/kernels/plan.cpp.jinja",
        dense_layout(device, dtype, [rows + 1]),
        writes=[records] if carried else [],
        fuses_epilogue=False,
        index=Operand.stored(index),
        rows=rows,
        carried=[(Operand(tensor), accumulator(tensor.get_dtype()), start) for tensor, start in zip(carried, starts)],
        records=records,
        pitch=starts[-1],
    )
    return offsets, records, starts


def segment_plan(
    index: ir.TensorBox, rows: sympy.Expr, is_sorted: bool, dtype: torch.dtype
) -> tuple[ir.TensorBox, ir.TensorBox]:
    return _sort(index, rows, dtype, [] if is_sorted else [positions(index, dtype)], dtype)[:2]


def carrying_plan(
    index: ir.TensorBox, rows: sympy.Expr, carried: Sequence[ir.TensorBox], dtype: torch.dtype
) -> list[ir.TensorBox]:
    offsets, records, starts = _sort(index, rows, dtype, carried, torch.int32)
    load = records.make_loader()

    def field(like: ir.TensorBox, start: int) -> ir.TensorBox:
        size, own, wide = like.get_size(), like.get_dtype(), accumulator(like.get_dtype())
        strides = [starts[-1], *ir.FlexibleLayout.contiguous_strides(size[1:])]

        def body(at: Sequence[sympy.Expr]) -> Any:
            word = load([start + sympy_dot(at, strides)])
            word = word if wide == torch.int32 else ops.to_dtype_bitcast(word, wide, torch.int32)
            return word if own == wide else ops.to_dtype(word, own, src_dtype=wide)

        return ir.Pointwise.create(device=like.get_device(), dtype=own, inner_fn=body, ranges=size)

    return [offsets, *map(field, carried, starts)]


def segment_reduce(values: Operand, offsets: ir.TensorBox, order: ir.TensorBox | None, reduce: str) -> ir.TensorBox:
    outer, _, *features = values.size
    rows, dtype = offsets.get_size()[0] - 1, accumulator(values.dtype)
    return cpp_kernel(
        "scatter/kernels/segments.cpp.jinja",
        dense_layout(values.device, dtype, [outer, rows, *features]),
        values=values,
        offsets=Operand.stored(offsets),
        order=order and Operand.stored(order),
        rows=rows,
        reduce=reduce,
        combine=COMBINE[reduce],
        dtype=dtype,
    )


def gathering_by_row(values: Operand, index: ir.TensorBox) -> Operand:
    """An edge's entry in the plan's own index is the row being reduced, which saves a load out of order."""
    v, stored = Variables(), Operand(index)
    load = stored.trace([v.edge]).result
    return values.knowing(load.args[0], load.args[1], v.row) if load.op == "load" else values


def staged(values: Operand) -> ir.TensorBox:
    layout = dense_layout(values.device, values.dtype, values.size)
    edges = max(BLOCK_ELEMENTS // max(hint(sympy.prod(values.size[1:])), 1), 1)
    return cpp_kernel("scatter/kernels/staged.cpp.jinja", layout, fuses_epilogue=False, values=values, block=edges)


def edge_sums(terms: Operand) -> ir.TensorBox:
    dtype = accumulator(terms.dtype)
    layout = dense_layout(terms.device, dtype, terms.size[:2])
    return cpp_kernel("scatter/kernels/edge_sums.cpp.jinja", layout, fuses_epilogue=False, values=terms, dtype=dtype)
