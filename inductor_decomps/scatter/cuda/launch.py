"""Launches the Triton scatter kernels."""

import functools
from collections.abc import Callable
from typing import Any

import sympy
import torch

from ...codegen import inductor
from ...codegen.inductor import CeilDiv, FloorDiv, Index, TensorBox, hint, lower, ops, static
from ...codegen.kernel import dense_layout
from ...codegen.operand import Operand
from ...codegen.triton import triton_kernel
from ..ops import accumulator
from ..reference import identity
from .schedule import CHUNK, RADIX_BLOCK, RADIX_WARPS, RadixSort, choose_sort, choose_tiles

aten = torch.ops.aten


def _bounds_check(device: torch.device) -> Callable[[Any, sympy.Expr], None]:
    """A function that asserts that a value is in [0, limit)."""
    flag = inductor.real_call_flag(device)

    def check(value: Any, limit: sympy.Expr) -> None:
        value = value * ops.to_dtype(flag.make_loader()([sympy.S.Zero]), torch.int64) if flag else value
        # Given a size of 1, Inductor would take the value to be 0.
        ops.check_bounds(ops.indirect_indexing(value, limit + 1, False, False), limit, True, True)

    return check


def _is_inside(at: Index, size: Index) -> Any:
    tests = (ops.lt(ops.index_expr(i, torch.int64), ops.index_expr(n, torch.int64)) for i, n in zip(at, size))
    return functools.reduce(ops.logical_and, tests, ops.constant(True, torch.bool))


def checked_index(index: Operand, size: sympy.Expr, wraps: bool, dtype: torch.dtype) -> TensorBox:
    """Pointwise, so that it costs its consumers a comparison and no launch."""
    check = _bounds_check(index.device)
    # Inductor forgets the mask of a value that comes from `arange`, and would check the spare lanes of a block too.
    counts = any(step.op in ("index_expr", "value_expr") for step in index.trace().steps)

    def body(at: Index) -> Any:
        row = ops.to_dtype(index.load(at), torch.int64)
        limit, zero = ops.index_expr(size, torch.int64), ops.constant(0, torch.int64)
        row = ops.where(ops.lt(row, zero), row + limit, row) if wraps else row
        check(ops.where(_is_inside(at, index.size), row, zero) if counts else row, size)
        # Clamped as well, because device asserts can be compiled out.
        return ops.to_dtype(ops.maximum(ops.minimum(row, limit - ops.constant(1, torch.int64)), zero), dtype)

    return inductor.pointwise(index.device, dtype, index.size, body)


def split_edges(offsets: TensorBox, edges: sympy.Expr, dtype: torch.dtype) -> tuple[TensorBox, TensorBox]:
    load, (count,), device = inductor.cast(offsets, torch.int64).make_loader(), offsets.get_size(), offsets.get_device()
    number, check = lambda size: ops.index_expr(sympy.sympify(size), torch.int64), _bounds_check(device)

    def checked(at: Index) -> Any:
        (row,), offset = at, load(at)
        previous = load([ops.indirect_indexing(ops.maximum(number(row - 1), number(0)), count, False, False)])
        at_end = ops.where(ops.eq(number(row), number(count - 1)), offset - number(edges), number(0))
        at_start = ops.where(ops.eq(number(row), number(0)), offset, number(0))
        check(offset - previous, edges + 1)
        check(ops.abs(at_start) + ops.abs(at_end), sympy.S.One)
        return ops.to_dtype(ops.maximum(ops.minimum(offset, number(edges)), number(0)), dtype)

    result = inductor.stored(inductor.pointwise(device, dtype, [count], checked), dense_layout(device, dtype, [count]))
    positions = inductor.pointwise(device, dtype, [edges], lambda at: ops.index_expr(*at, dtype))
    after = lower(aten.searchsorted.Tensor, result, positions, out_int32=dtype == torch.int32, right=True).make_loader()
    row = lambda at: (
        ops.maximum(ops.minimum(ops.to_dtype(after(at), torch.int64), number(count - 1)), number(1)) - number(1)
    )
    return result, inductor.pointwise(device, dtype, [edges], lambda at: ops.to_dtype(row(at), dtype))


def _radix_sort(keys: TensorBox, sort: RadixSort, dtype: torch.dtype) -> tuple[TensorBox, TensorBox]:
    device, (edges,) = keys.get_device(), keys.get_size()
    blocks = FloorDiv(edges, RADIX_BLOCK) + 1  # never none
    kernel: Callable[..., TensorBox] = functools.partial(
        triton_kernel,
        programs=blocks,
        warps=RADIX_WARPS,
        accumulator=torch.int32,
        fuses_epilogue=False,
        blocks=blocks,
        size=RADIX_BLOCK,
        digits=2**sort.digit_bits,
    )
    order: Any = None
    ends: list[Operand] = []
    for shift in range(0, sort.passes * sort.digit_bits, sort.digit_bits):
        digit = {"keys": Operand.stored(keys), "shift": shift}
        table = dense_layout(device, torch.int32, [(2**sort.digit_bits + 1) * blocks])
        counts = kernel("scatter/cuda/count.py.jinja", table, **digit)
        ends.append(Operand.stored(lower(aten.cumsum.default, counts, 0, dtype)))
        old_order = order and Operand.stored(order)
        order = inductor.empty(device, dtype, [edges])
        keys = kernel(
            "scatter/cuda/place.py.jinja",
            dense_layout(device, torch.int32, [edges]),
            writes=[order],
            order=old_order,
            new_order=order,
            ends=ends[-1],
            first_ends=ends[0],
            **digit,
        )
    return keys, order


def sort_edges(index: TensorBox, rows: sympy.Expr, is_sorted: bool, dtype: torch.dtype) -> tuple[TensorBox, TensorBox]:
    device = index.get_device()
    if is_sorted:
        keys, order = index, inductor.empty(device, dtype, [0])
    elif isinstance(sort := choose_sort(static(rows)), RadixSort):
        keys, order = _radix_sort(index, sort, dtype)
    else:
        keys, order = lower(aten.sort.stable, index, stable=True)
    starts = inductor.pointwise(device, keys.get_dtype(), [rows + 1], lambda at: ops.index_expr(*at, keys.get_dtype()))
    return lower(aten.searchsorted.Tensor, keys, starts, out_int32=dtype == torch.int32), inductor.cast(order, dtype)


def segment_reduce(values: Operand, offsets: TensorBox, order: TensorBox | None, reduce: str) -> TensorBox:
    outer, edges, *features = values.size
    rows, dtype, width = offsets.get_size()[0] - 1, accumulator(values.dtype), sympy.prod(features)
    tiles = choose_tiles(hint(rows), hint(edges), hint(width))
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
        "groups": (groups := CeilDiv(sympy.sympify(width), tiles.features)),
    }
    chunks = FloorDiv(edges, CHUNK) + 1  # never none
    partials = triton_kernel(
        "scatter/cuda/chunks.py.jinja",
        dense_layout(values.device, dtype, [outer, chunks, width]),
        programs=outer * chunks * groups,
        fuses_epilogue=False,
        blocks=chunks,
        shape=(1, tiles.edges_of_a_chunk, tiles.features),
        **shared,
    )
    return triton_kernel(
        "scatter/cuda/rows.py.jinja",
        dense_layout(values.device, dtype, [outer, rows, *features]),
        programs=outer * CeilDiv(rows, tiles.rows) * groups,
        blocks=CeilDiv(rows, tiles.rows),
        shape=(tiles.rows, tiles.edges, tiles.features),
        partials=Operand(partials),
        **shared,
    )
