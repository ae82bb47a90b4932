"""Schedules of the Triton scatter kernels."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._inductor import ir, lowering
from torch._inductor.runtime.runtime_utils import next_power_of_2
from torch._inductor.virtualized import ops
from torch.utils._sympy.functions import CeilDiv, FloorDiv

from ..codegen.kernel import dense_layout, hint
from ..codegen.operand import Operand
from ..codegen.triton import triton_kernel
from .reference import accumulator, identity

aten = torch.ops.aten

# A first pass reduces each run of this many sorted edges that lies inside one row, so that no program has a hub alone.
CHUNK = 256
# A program is one warp, with a tile of about this many elements: rows by edges by features.
TILE_ELEMENTS, MOST_FEATURES = 512, 128
EDGES_AT_ONCE = 8
# The keys that one program sorts. Sixteen for each thread keep most of the work in registers.
RADIX_BLOCK, RADIX_WARPS = 2048, 4
# A radix digit's bits. With fewer a warp's threads share counters; with more the counters outnumber half of the keys.
SHORTEST_DIGIT, LONGEST_DIGIT = 5, 10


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


def _radix_sort(keys: ir.TensorBox, bits: int, dtype: torch.dtype) -> tuple[ir.TensorBox, ir.TensorBox]:
    """A stable sort of the low `bits` bits. `torch.sort` takes all 32, and moves 64-bit positions."""
    device, (edges,) = keys.get_device(), keys.get_size()
    bits = max(bits, SHORTEST_DIGIT)
    digit_bits = math.ceil(bits / math.ceil(bits / LONGEST_DIGIT))
    blocks = FloorDiv(edges, RADIX_BLOCK) + 1  # never none
    kernel: Callable[..., ir.TensorBox] = functools.partial(
        triton_kernel,
        programs=blocks,
        warps=RADIX_WARPS,
        accumulator=torch.int32,
        fuses_epilogue=False,
        blocks=blocks,
        size=RADIX_BLOCK,
        digits=2**digit_bits,
    )
    order: Any = None
    ends: list[Operand] = []
    for shift in range(0, bits, digit_bits):
        digit = {"keys": Operand.stored(keys), "shift": shift}
        table = dense_layout(device, torch.int32, [(2**digit_bits + 1) * blocks])
        counts = kernel("scatter/kernels/count.py.jinja", table, **digit)
        ends.append(Operand.stored(lowering.lowerings[aten.cumsum.default](counts, 0, dtype)))
        old_order = order and Operand.stored(order)
        order = lowering.empty_strided([edges], None, dtype=dtype, device=device)
        keys = kernel(
            "scatter/kernels/place.py.jinja",
            dense_layout(device, torch.int32, [edges]),
            writes=[order],
            order=old_order,
            new_order=order,
            ends=ends[-1],
            first_ends=ends[0],
            **digit,
        )
    return keys, order


def segment_plan(
    index: ir.TensorBox, rows: sympy.Expr, is_sorted: bool, dtype: torch.dtype, row_bits: int | None
) -> tuple[ir.TensorBox, ir.TensorBox]:
    device = index.get_device()
    if is_sorted:
        keys, order = index, lowering.empty_strided([0], None, dtype=dtype, device=device)
    elif row_bits is None:
        keys, order = lowering.lowerings[aten.sort.stable](index, stable=True)
    else:
        keys, order = _radix_sort(index, row_bits, dtype)
    row = lambda at: ops.index_expr(at[0], keys.get_dtype())
    starts = ir.Pointwise.create(device=device, dtype=keys.get_dtype(), inner_fn=row, ranges=[rows + 1])
    offsets = lowering.lowerings[aten.searchsorted.Tensor](keys, starts, out_int32=dtype == torch.int32)
    return offsets, lowering.to_dtype(order, dtype)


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
