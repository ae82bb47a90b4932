"""Schedules of the C++ scatter kernels."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._inductor import ir, lowering
from torch._inductor.utils import sympy_dot
from torch._inductor.virtualized import ops

from ..codegen.cpp import cpp_kernel
from ..codegen.devices import thread_count
from ..codegen.kernel import Variables, dense_layout, hint
from ..codegen.operand import Operand
from ..codegen.prefetch import LONGEST_PREFETCH
from .reference import accumulator
from .strategy import CPU_SORTED_FEATURES, EDGES_PER_ROW_AND_PART

aten = torch.ops.aten

COMBINE = {"sum": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}
# A streamed part has at least this many elements. Narrow rows have up to this many parts, on any number of threads.
ELEMENTS_PER_PART, MOST_PARTS = 2**15, 16
# The elements that streaming evaluates at a time, and the most features among them.
STREAM_BLOCK, STREAM_FEATURES = 1024, 32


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
    edges = max(STREAM_BLOCK // max(hint(sympy.prod(values.size[1:])), 1), 1)
    return cpp_kernel("scatter/kernels/staged.cpp.jinja", layout, fuses_epilogue=False, values=values, block=edges)


def edge_sums(terms: Operand) -> ir.TensorBox:
    dtype = accumulator(terms.dtype)
    layout = dense_layout(terms.device, dtype, terms.size[:2])
    return cpp_kernel("scatter/kernels/edge_sums.cpp.jinja", layout, fuses_epilogue=False, values=terms, dtype=dtype)


def _merged(parts: ir.TensorBox, reduce: str) -> ir.TensorBox:
    each = (lowering.select(parts, 0, part) for part in range(parts.get_size()[0]))
    return functools.reduce(lowering.lowerings[getattr(aten, COMBINE[reduce])], each)


def stream_reduce(
    values: Operand, index: Operand, rows: sympy.Expr, reduce: str, wraps: bool, counts: bool, count_dtype: torch.dtype
) -> tuple[ir.TensorBox, ir.TensorBox]:
    """Splits the edges into parts, each with a result of its own."""
    outer, edges, features = values.size
    dtype, device, by_rows = accumulator(values.dtype), values.device, not index.varies_along(2)
    is_narrow = hint(features) < CPU_SORTED_FEATURES
    whole_rows = by_rows and not (is_narrow or index.varies_along(0))
    width = hint(features) if whole_rows else min(hint(features), STREAM_FEATURES)
    wanted = (
        -(-thread_count() // hint(outer)) if whole_rows else MOST_PARTS // (hint(outer) * -(-hint(features) // width))
    )
    repaid = min(hint(edges) // (EDGES_PER_ROW_AND_PART * hint(rows)), hint(edges) * width // ELEMENTS_PER_PART)
    parts = max(min(wanted, repaid), 1)

    counted = [parts, outer, rows, 1 if by_rows else features] if counts else [0]
    tallies = lowering.empty_strided(counted, None, dtype=count_dtype, device=device)
    kernel: Callable[..., ir.TensorBox] = functools.partial(
        cpp_kernel,
        writes=[tallies] if counts else [],
        raises_index_error=True,
        values=values,
        index=index,
        rows=rows,
        reduce=reduce,
        wraps=wraps,
        dtype=dtype,
        parts=parts,
        tallies=tallies if counts else None,
    )
    if whole_rows:
        result = kernel(
            "scatter/kernels/stream_rows.cpp.jinja",
            dense_layout(device, dtype, [outer, rows, features]),
            fuses_epilogue=not counts,
            combine=COMBINE[reduce],
            row_bytes=min(width * dtype.itemsize, LONGEST_PREFETCH),
        )
    else:
        partial = kernel(
            "scatter/kernels/stream.cpp.jinja",
            dense_layout(device, dtype, [parts, outer, rows, features]),
            fuses_epilogue=False,
            by_rows=by_rows,
            is_narrow=is_narrow,
            block=(STREAM_BLOCK // width, width),
        )
        result = _merged(partial, reduce)
    return result, lowering.expand(_merged(tallies, "sum"), [outer, rows, features]) if counts else tallies
