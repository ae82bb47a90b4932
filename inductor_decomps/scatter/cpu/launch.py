"""Launches the C++ scatter kernels."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import sympy
import torch

from ...codegen import inductor
from ...codegen.arguments import argument, workspace
from ...codegen.cpp import cpp_kernel
from ...codegen.inductor import Index, TensorBox, hint, ops, static
from ...codegen.kernel import Variables, dense_layout
from ...codegen.operand import Operand
from ...codegen.prefetch import LONGEST_PREFETCH
from ...graph.cost import WIDE_ROW
from ..ops import StreamReduce, accumulator
from ..strategy import EDGES_PER_ROW_AND_PART
from .schedule import BLOCK_ELEMENTS, StreamRows, choose_stream, transposed_tile

COMBINE = {"sum": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}
v = Variables()


def _kernel(name: str, dtype: torch.dtype, size: Index, fuses_epilogue: bool = False, **arguments: Any) -> TensorBox:
    helpers: dict[str, Any] = {"argument": argument, "workspace": workspace, "static": static, "COMBINE": COMBINE}
    layout, template = dense_layout(torch.device("cpu"), dtype, size), f"scatter/cpu/{name}.cpp.jinja"
    return cpp_kernel(template, layout, fuses_epilogue=fuses_epilogue, dtype=dtype, **helpers, **arguments)


def _run_of(index: Operand) -> tuple[str, sympy.Expr] | None:
    """The buffer and offset of a 1-D operand that is stored densely, such as a row of an edge list."""
    load = index.trace([v.edge]).result
    if load.op != "load":
        return None
    name, offset = load.args
    start = sympy.expand(offset - v.edge)
    return (name, start) if len(index.trace().steps) == 1 and not start.has(v.edge) else None


def checked_index(index: Operand, size: sympy.Expr, wraps: bool, dtype: torch.dtype) -> TensorBox:
    index.settle_layouts()
    flat = index.flattened()
    given = {"index": flat, "run_of": _run_of, "limit": size, "wraps": wraps}
    return _kernel("check", dtype, index.size, raises_index_error=True, **given)


def checked_lines(index: Operand, size: sympy.Expr, wraps: bool, dtype: torch.dtype) -> TensorBox:
    """The same for an index of two dimensions, which is computed a line at a time."""
    return _kernel("check_lines", dtype, index.size, raises_index_error=True, index=index, limit=size, wraps=wraps)


def split_edges(offsets: TensorBox, edges: sympy.Expr, dtype: torch.dtype) -> tuple[TensorBox, TensorBox]:
    index, given = inductor.empty(offsets.get_device(), dtype, [edges]), Operand.stored(offsets)
    arguments = {"offsets": given, "edges": edges, "index": index}
    return _kernel("split", dtype, given.size, writes=[index], raises_index_error=True, **arguments), index


def positions(index: TensorBox, dtype: torch.dtype) -> TensorBox:
    return inductor.pointwise(index.get_device(), dtype, index.get_size(), lambda at: ops.index_expr(at[0], dtype))


def _sort(
    index: TensorBox, rows: sympy.Expr, dtype: torch.dtype, payloads: Sequence[TensorBox], word: torch.dtype
) -> tuple[TensorBox, TensorBox, list[int]]:
    """The offsets; a record of `payloads` for each edge, in sorted order; and where each field starts and ends."""
    starts = [0, *itertools.accumulate(int(math.prod(tensor.get_size()[1:])) for tensor in payloads)]
    records = inductor.empty(index.get_device(), word, [index.get_size()[0] * starts[-1]])
    fields = [(Operand(tensor), accumulator(tensor.get_dtype()), start) for tensor, start in zip(payloads, starts)]
    given = {"index": Operand.stored(index), "rows": rows, "fields": fields, "records": records, "pitch": starts[-1]}
    return _kernel("plan", dtype, [rows + 1], writes=[records] if payloads else [], **given), records, starts


def sort_edges(index: TensorBox, rows: sympy.Expr, is_sorted: bool, dtype: torch.dtype) -> tuple[TensorBox, TensorBox]:
    return _sort(index, rows, dtype, [] if is_sorted else [positions(index, dtype)], dtype)[:2]


def sort_payloads(index: TensorBox, rows: sympy.Expr, payloads: Sequence[TensorBox], dtype: torch.dtype) -> list[Any]:
    offsets, records, starts = _sort(index, rows, dtype, payloads, torch.int32)
    load = records.make_loader()

    def field(like: TensorBox, start: int) -> TensorBox:
        size, own, wide = like.get_size(), like.get_dtype(), accumulator(like.get_dtype())
        strides = [starts[-1], *(math.prod(size[dim + 1 :]) for dim in range(1, len(size)))]

        def body(at: Index) -> Any:
            word = load([start + sum(i * stride for i, stride in zip(at, strides))])
            word = word if wide == torch.int32 else ops.to_dtype_bitcast(word, wide, torch.int32)
            return word if own == wide else ops.to_dtype(word, own, src_dtype=wide)

        return inductor.pointwise(like.get_device(), own, size, body)

    return [offsets, *map(field, payloads, starts)]


def segment_reduce(values: Operand, offsets: TensorBox, order: TensorBox | None, reduce: str) -> TensorBox:
    size = [values.size[0], offsets.get_size()[0] - 1, *values.size[2:]]
    plan = {"offsets": Operand.stored(offsets), "order": order and Operand.stored(order), "rows": size[1]}
    return _kernel("segments", accumulator(values.dtype), size, True, values=values, reduce=reduce, **plan)


def gathering_by_row(values: Operand, index: TensorBox) -> Operand:
    """An edge's entry in the plan's own index is the row being reduced, which saves a load out of order."""
    load = Operand(index).trace([v.edge]).result
    return values.knowing(load.args[0], load.args[1], v.row) if load.op == "load" else values


def stream_reduce(
    call: StreamReduce[TensorBox], values: Operand, count_dtype: torch.dtype
) -> tuple[TensorBox, TensorBox | None]:
    index = Operand(call.index)
    size, dtype = [values.size[0], sympy.sympify(call.rows), values.size[2]], accumulator(values.dtype)
    features, by_rows = hint(size[2]), not index.varies_along(2)
    given: dict[str, Any] = vars(call) | {"values": values, "index": index, "rows": size[1]}
    given |= {"per_part": EDGES_PER_ROW_AND_PART}
    given |= {"key": index.dtype if call.is_checked else torch.int64, "raises_index_error": not call.is_checked}
    schedule = choose_stream(features, by_rows and not call.counts, not torch.are_deterministic_algorithms_enabled())
    if isinstance(schedule, StreamRows):
        row_bytes = min(features * dtype.itemsize, LONGEST_PREFETCH)
        return _kernel("stream_rows", dtype, size, True, row_bytes=row_bytes, **given), None
    tallies = (
        inductor.empty(values.device, count_dtype, [*size[:2], 1 if by_rows else size[2]]) if call.counts else None
    )
    given |= {"tallies": tallies, "by_rows": by_rows, "is_narrow": features < WIDE_ROW}
    block = (BLOCK_ELEMENTS // schedule.features, schedule.features)
    result = _kernel("stream_blocks", dtype, size, writes=[tallies] if tallies else [], block=block, **given)
    return result, tallies and inductor.expanded(tallies, size)


def add_rows(base: TensorBox, index: list[TensorBox], values: list[Operand], sums_apart: bool) -> None:
    given: dict[str, Any] = {
        "base": base,
        "indices": [*map(Operand.stored, index)],
        "terms": values,
        "sums_apart": sums_apart,
        "is_narrow": hint(math.prod(base.get_size()[1:])) < WIDE_ROW,
    }
    # A kernel must have a result of its own.
    _kernel("add_rows", torch.int32, [1], writes=[base], rows=base.get_size()[0], **given)


def in_edge_blocks(values: Operand) -> TensorBox:
    edges = max(BLOCK_ELEMENTS // max(hint(math.prod(values.size[1:])), 1), 1)
    return _kernel("edge_blocks", values.dtype, values.size, values=values, block=edges)


def transposed(values: Operand) -> TensorBox:
    outers, height, width = values.size
    tile = transposed_tile(hint(height), hint(width))
    given: dict[str, Any] = {"values": values, "tile": tile, "is_whole": static(width) == tile[1]}
    return _kernel("transpose", accumulator(values.dtype), [outers, width, height], **given)


def edge_sums(terms: Operand) -> TensorBox:
    return _kernel("edge_sums", accumulator(terms.dtype), terms.size[:2], values=terms)
