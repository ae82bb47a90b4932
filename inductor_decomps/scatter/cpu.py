"""Schedules of the C++ scatter kernels."""

import sympy
import torch
from torch._inductor import ir, lowering

from ..codegen.cpp import cpp_kernel
from ..codegen.devices import has_one_thread
from ..codegen.kernel import Variables, dense_layout, hint, static
from ..codegen.operand import Operand
from ..codegen.prefetch import LONGEST_PREFETCH
from .reference import accumulator
from .strategy import CPU_SORTED_FEATURES

aten = torch.ops.aten

COMBINE = {"sum": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}
# A row of up to this many features is summed in a local array, which the compiler keeps in registers as far as it can.
MOST_LOCAL_FEATURES = 1024
# Streaming splits the edges into parts with their own results, each with at least this many edges for each row,
EDGES_PER_ROW_AND_PART = 8
# and this many elements; but there are no more parts than this. None of them depends on the number of threads.
ELEMENTS_PER_PART, MOST_PARTS = 2**15, 16
# The elements that streaming evaluates at a time, and the most features among them.
STREAM_BLOCK, STREAM_FEATURES = 1024, 32


def checked_index(index: Operand, size: sympy.Expr, wraps: bool, dtype: torch.dtype) -> ir.TensorBox:
    layout = dense_layout(index.device, dtype, index.size)
    arguments = {"index": index.flattened(), "size": size, "wraps": wraps, "dtype": dtype}
    return cpp_kernel(
        "scatter/kernels/check.cpp.jinja", layout, fuses_epilogue=False, raises_index_error=True, **arguments
    )


def segment_plan(
    index: ir.TensorBox, rows: sympy.Expr, is_sorted: bool, dtype: torch.dtype
) -> tuple[ir.TensorBox, ir.TensorBox]:
    device, (edges,) = index.get_device(), index.get_size()
    order = lowering.empty_strided([0 if is_sorted else edges], None, dtype=dtype, device=device)
    offsets = cpp_kernel(
        "scatter/kernels/plan.cpp.jinja",
        dense_layout(device, dtype, [rows + 1]),
        writes=[] if is_sorted else [order],
        fuses_epilogue=False,
        index=Operand.stored(index),
        rows=rows,
        order=None if is_sorted else order,
    )
    return offsets, order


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
        is_local=lambda sizes: 0 < (static(sympy.prod(sizes)) or 0) <= MOST_LOCAL_FEATURES,
    )


def gathering_by_row(values: Operand, index: ir.TensorBox) -> Operand:
    """An edge's entry in the plan's own index is the row being reduced, which saves a load out of order."""
    v, stored = Variables(), Operand(index)
    load = stored.trace([v.edge]).result
    return values.knowing(load.args[0], load.args[1], v.row) if load.op == "load" else values


def staged(values: Operand) -> ir.TensorBox:
    layout, edges = dense_layout(values.device, values.dtype, values.size), STREAM_BLOCK // hint(values.size[1])
    return cpp_kernel("scatter/kernels/staged.cpp.jinja", layout, fuses_epilogue=False, values=values, block=edges)


def edge_sums(terms: Operand) -> ir.TensorBox:
    dtype = accumulator(terms.dtype)
    layout = dense_layout(terms.device, dtype, terms.size[:2])
    return cpp_kernel("scatter/kernels/edge_sums.cpp.jinja", layout, fuses_epilogue=False, values=terms, dtype=dtype)


def stream_reduce(values: Operand, index: Operand, rows: sympy.Expr, reduce: str, wraps: bool) -> ir.TensorBox:
    outer, edges, features = values.size
    dtype, width = accumulator(values.dtype), min(hint(features), STREAM_FEATURES)
    common = {"values": values, "index": index, "rows": rows, "reduce": reduce, "wraps": wraps, "dtype": dtype}
    is_vector = not (index.varies_along(0) or index.varies_along(2))
    if hint(features) >= CPU_SORTED_FEATURES and is_vector and has_one_thread():
        return cpp_kernel(
            "scatter/kernels/stream_rows.cpp.jinja",
            dense_layout(values.device, dtype, [outer, rows, features]),
            fuses_epilogue=False,
            raises_index_error=True,
            combine=COMBINE[reduce],
            row_bytes=min(hint(features) * dtype.itemsize, LONGEST_PREFETCH),
            **common,
        )
    wanted = MOST_PARTS // (hint(outer) * -(-hint(features) // width))
    parts = max(
        1, min(wanted, hint(edges) // (EDGES_PER_ROW_AND_PART * hint(rows)), hint(edges) * width // ELEMENTS_PER_PART)
    )
    partial = cpp_kernel(
        "scatter/kernels/stream.cpp.jinja",
        dense_layout(values.device, dtype, [parts, outer, rows, features]),
        fuses_epilogue=False,
        raises_index_error=True,
        by_rows=not index.varies_along(2),
        parts=parts,
        block=(STREAM_BLOCK // width, width),
        **common,
    )
    result = lowering.select(partial, 0, 0)
    for part in range(1, parts):
        result = lowering.lowerings[getattr(aten, COMBINE[reduce])](result, lowering.select(partial, 0, part))
    return result
