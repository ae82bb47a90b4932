"""Lowers the scatter primitives to the kernels of their device."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import sympy
import torch
from torch._inductor import ir
from torch._inductor.virtualized import V, ops

from .. import decisions
from ..codegen.devices import uses_triton
from ..codegen.kernel import hint
from ..codegen.operand import Operand
from ..codegen.primitives import lowers
from . import cpu, cuda, primitives, streaming


def _backend(tensor: ir.TensorBox) -> ModuleType:
    return cuda if uses_triton(tensor.get_device()) else cpu


def _pointwise(like: ir.TensorBox, size: Sequence[Any], body: Any) -> ir.TensorBox:
    return ir.Pointwise.create(device=like.get_device(), dtype=like.get_dtype(), inner_fn=body, ranges=list(size))


@lowers(primitives.checked_index)
def _checked_index(index: ir.TensorBox, size: Any, wraps: bool) -> ir.TensorBox:
    return _backend(index).checked_index(
        Operand(index), sympy.sympify(size), wraps, V.graph.current_node.meta["val"].dtype
    )


@lowers(primitives.take)
def _take(source: ir.TensorBox, dim: int, index: ir.TensorBox) -> ir.TensorBox:
    size, end = list(source.get_size()), dim + len(index.get_size())
    if hint(index.get_numel()) > hint(size[dim]):  # rows are read several times, so compute them once
        source.realize()
    load, load_index = source.make_loader(), index.make_loader()

    def body(at: Sequence[sympy.Expr]) -> Any:
        row = ops.indirect_indexing(ops.to_dtype(load_index(at[dim:end]), torch.int64), size[dim], False, False)
        return load([*at[:dim], row, *at[end:]])

    return _pointwise(source, [*size[:dim], *index.get_size(), *size[dim + 1 :]], body)


@lowers(primitives.reordered)
def _reordered(values: ir.TensorBox, order: ir.TensorBox) -> ir.TensorBox:
    result = _take(values, 0, order)
    if _backend(values) is cpu:
        return cpu.staged(Operand(result))
    result.realize()
    return result


@lowers(primitives.rounded)
def _rounded(values: ir.TensorBox) -> ir.TensorBox:
    load, dtype = values.make_loader(), values.get_dtype()
    bits = lambda at: ops.to_dtype_bitcast(load(at), torch.int16, dtype)
    return _pointwise(values, values.get_size(), lambda at: ops.to_dtype_bitcast(bits(at), dtype, torch.int16))


@lowers(primitives.segment_plan)
def _segment_plan(index: ir.TensorBox, rows: Any, is_sorted: bool, row_bits: int | None) -> tuple[Any, Any]:
    dtype = V.graph.current_node.meta["val"][0].dtype
    if _backend(index) is cuda:
        return cuda.segment_plan(index, sympy.sympify(rows), is_sorted, dtype, row_bits)
    return cpu.segment_plan(index, sympy.sympify(rows), is_sorted, dtype)


@lowers(primitives.carrying_plan)
def _carrying_plan(index: ir.TensorBox, rows: Any, carried: list[ir.TensorBox], with_order: bool) -> list[Any]:
    dtype = V.graph.current_node.meta["val"][0].dtype
    return cpu.carrying_plan(index, sympy.sympify(rows), [*carried, *[cpu.positions(index, dtype)] * with_order], dtype)


@lowers(primitives.segment_reduce)
def _segment_reduce(
    values: ir.TensorBox, offsets: ir.TensorBox, order: ir.TensorBox | None, reduce: str, how: str, index: Any
) -> ir.TensorBox:
    language = "Triton" if _backend(values) is cuda else "C++"
    decisions.applied("scatter", f"{language} sorted segment {reduce} ({how})", V.graph.current_node)
    operand = Operand(values) if index is None else cpu.gathering_by_row(Operand(values), index)
    return _backend(values).segment_reduce(operand, offsets, order, reduce)


@lowers(primitives.staged)
def _staged(values: ir.TensorBox) -> ir.TensorBox:
    decisions.applied("scatter", "C++ scores, vectorised across edges", V.graph.current_node)
    return cpu.staged(Operand(values))


@lowers(primitives.edge_sums)
def _edge_sums(terms: ir.TensorBox) -> ir.TensorBox:
    decisions.applied("scatter", "C++ sum of each edge's features", V.graph.current_node)
    return cpu.edge_sums(Operand(terms))


@lowers(primitives.stream_reduce)
def _stream_reduce(
    values: ir.TensorBox, index: ir.TensorBox, rows: Any, reduce: str, wraps: bool, counts: bool
) -> tuple[ir.TensorBox, ir.TensorBox | None]:
    decisions.applied("scatter", f"C++ streamed {reduce}", V.graph.current_node)
    count_dtype = V.graph.current_node.meta["val"][1].dtype if counts else None
    stream = streaming.Stream(Operand(values), Operand(index), sympy.sympify(rows), reduce, wraps, count_dtype)
    return streaming.reduce(stream)
