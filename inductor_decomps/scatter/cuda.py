"""Schedules of the Triton scatter kernels."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch._inductor import ir
from torch._inductor.runtime.runtime_utils import next_power_of_2
from torch._inductor.virtualized import ops
from torch.utils._sympy.functions import CeilDiv, FloorDiv

from ..codegen.kernel import dense_layout, hint
from ..codegen.operand import Operand
from ..codegen.triton import triton_kernel
from .reference import accumulator, identity

# A first pass reduces each run of this many sorted edges that lies inside one row, so that no program has a hub alone.
CHUNK = 256
# A program is one warp, with a tile of about this many elements: rows by edges by features.
TILE_ELEMENTS, MOST_FEATURES = 512, 128
EDGES_AT_ONCE = 8


def checked_index(index: Operand, size: sympy.Expr, wraps: bool, dtype: torch.dtype) -> ir.TensorBox:
    """Pointwise, so that it costs its consumers a comparison and no launch."""

    def body(at: Sequence[sympy.Expr]) -> Any:
        row = ops.to_dtype(index.load(at), torch.int64)
        limit, zero = ops.index_expr(size, torch.int64), ops.constant(0, torch.int64)
        row = ops.where(ops.lt(row, zero), row + limit, row) if wraps else row
        ops.check_bounds(ops.indirect_indexing(row, size, False, False), size, True, True)
        # Clamped as well, because device asserts can be compiled out.
        return ops.to_dtype(ops.maximum(ops.minimum(row, limit - ops.constant(1, torch.int64)), zero), dtype)

    return ir.Pointwise.create(device=index.device, dtype=dtype, inner_fn=body, ranges=index.size)


def segment_reduce(values: Operand, offsets: ir.TensorBox, order: ir.TensorBox | None, reduce: str) -> ir.TensorBox:
    outer, edges, *features = values.size
    rows, dtype, width = offsets.get_size()[0] - 1, accumulator(values.dtype), sympy.prod(features)
    lanes = min(next_power_of_2(hint(width)), MOST_FEATURES)
    offsets.realize()
    shared = {
        "values": values,
        "offsets": Operand(offsets),
        "order": order and Operand(order),
        "rows": rows,
        "reduce": reduce,
        "start": f"float('{start}')" if isinstance(start := identity(reduce, dtype), float) else start,
        "dtype": dtype,
        "accumulator": dtype,
        "warps": 1,
        "chunk": CHUNK,
        "groups": (groups := CeilDiv(sympy.sympify(width), lanes)),
    }
    chunks = FloorDiv(edges, CHUNK) + 1  # never none
    partials = triton_kernel(
        "scatter/kernels/chunks.py.jinja",
        dense_layout(values.device, dtype, [outer, chunks, width]),
        programs=outer * chunks * groups,
        fuses_epilogue=False,
        blocks=chunks,
        shape=(1, min(max(TILE_ELEMENTS // lanes, EDGES_AT_ONCE), CHUNK), lanes),
        **shared,
    )
    rows_at_once = max(TILE_ELEMENTS // (EDGES_AT_ONCE * lanes), 1)
    return triton_kernel(
        "scatter/kernels/rows.py.jinja",
        dense_layout(values.device, dtype, [outer, rows, *features]),
        programs=outer * CeilDiv(rows, rows_at_once) * groups,
        blocks=CeilDiv(rows, rows_at_once),
        shape=(rows_at_once, EDGES_AT_ONCE, lanes),
        partials=Operand(partials),
        **shared,
    )
