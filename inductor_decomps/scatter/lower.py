"""Lowers the scatter primitives to the kernels of their device."""

import math
from collections.abc import Collection
from types import ModuleType
from typing import Any

import sympy
import torch

from .. import decisions
from ..codegen import inductor
from ..codegen.copies import Stored, lower_stored
from ..codegen.devices import uses_triton
from ..codegen.inductor import Index, TensorBox, hint, ops
from ..codegen.kernel import dense_layout
from ..codegen.loops import SLOW_AS_SCALARS
from ..codegen.operand import Operand
from ..codegen.primitives import lowers
from ..codegen.trace import COSTLY_FUNCTIONS
from ..graph.nodes import value
from . import ops as primitives
from .cpu import launch as cpu
from .cuda import launch as cuda

aten = torch.ops.aten


def _backend(tensor: TensorBox) -> ModuleType:
    return cuda if uses_triton(tensor.get_device()) else cpu


def _promised() -> Any:
    """The fake result, whose index dtypes were chosen while guards could still be added."""
    return value(inductor.current_node())


def _pointwise(like: TensorBox, size: Index, body: Any) -> TensorBox:
    return inductor.pointwise(like.get_device(), like.get_dtype(), size, body)


def _in_vectors(values: TensorBox, slow: Collection[str] = COSTLY_FUNCTIONS) -> Operand:
    """A reshape can hide a producer's own innermost axis. C++ would then take its `slow` steps a lane at a time."""
    operand = Operand(values)
    if _backend(values) is cpu and operand.computes_by_lane(slow):
        values.realize()
        return Operand(values)
    return operand


@lowers(primitives.CheckedIndex)
def _checked_index(call: primitives.CheckedIndex[TensorBox]) -> TensorBox:
    index, size = _in_vectors(call.index, {"to_dtype", *SLOW_AS_SCALARS}), sympy.sympify(call.size)
    return _backend(call.index).checked_index(index, size, call.wraps, _promised().dtype)


@lowers(primitives.JoinedIndex)
def _joined_index(call: primitives.JoinedIndex[TensorBox]) -> TensorBox:
    parts = inductor.lower(aten.broadcast_tensors.default, call.parts)
    loads, dtype, device = [part.make_loader() for part in parts], _promised().dtype, parts[0].get_device()

    def body(at: Index) -> Any:
        row = ops.to_dtype(loads[0](at), dtype)
        for load, size in zip(loads[1:], call.sizes[1:]):
            row = row * ops.index_expr(sympy.sympify(size), dtype) + ops.to_dtype(load(at), dtype)
        return row

    joined = inductor.pointwise(device, dtype, size := parts[0].get_size(), body)
    return joined if uses_triton(device) else inductor.stored(joined, dense_layout(device, dtype, size))


@lowers(primitives.SplitEdges)
def _split_edges(call: primitives.SplitEdges[TensorBox]) -> tuple[TensorBox, TensorBox]:
    decisions.applied("scatter", "offsets checked, and taken as a plan", inductor.current_node())
    return _backend(call.offsets).split_edges(call.offsets, sympy.sympify(call.edges), _promised()[0].dtype)


@lowers(primitives.GatherElements)
def _gather_elements(call: primitives.GatherElements[TensorBox]) -> TensorBox:
    source, dim, size = call.source, call.dim, [*call.source.get_size()]
    rows, size[dim] = size[dim], call.index.get_size()[dim]
    if hint(size[dim]) > hint(rows):
        source.realize()
    load, load_index = Operand(source).load, inductor.expanded(call.index, size).make_loader()
    row = lambda at: ops.indirect_indexing(ops.to_dtype(load_index(at), torch.int64), rows, False, False)
    gathered = _pointwise(source, size, lambda at: load([*at[:dim], row(at), *at[dim + 1 :]]))
    lines = inductor.lower(aten.reshape.default, gathered, [math.prod(size[:dim]), *size[dim:]])
    return inductor.lower(aten.reshape.default, cpu.in_edge_blocks(Operand(lines)), size)


@lowers(primitives.Gather)
def _gather(call: primitives.Gather[TensorBox]) -> TensorBox:
    source, dim, index = call.source, call.dim, call.index
    size, end = list(source.get_size()), dim + len(index.get_size())
    if hint(index.get_numel()) > hint(size[dim]):  # rows are read several times, so compute them once
        source.realize()
    load, load_index = Operand(source).load, index.make_loader()

    def body(at: Index) -> Any:
        row = ops.indirect_indexing(ops.to_dtype(load_index(at[dim:end]), torch.int64), size[dim], False, False)
        return load([*at[:dim], row, *at[end:]])

    return _pointwise(source, [*size[:dim], *index.get_size(), *size[dim + 1 :]], body)


@lowers(primitives.StoredAcrossEdges)
def _stored_across_edges(call: Stored[TensorBox]) -> TensorBox:
    return cpu.in_edge_blocks(Operand(call.values)) if _backend(call.values) is cpu else lower_stored(call)


@lowers(primitives.Transposed)
def _transposed(call: primitives.Transposed[TensorBox]) -> TensorBox:
    return inductor.cast(
        cpu.transposed(_in_vectors(call.values, {"masked", *SLOW_AS_SCALARS})), call.values.get_dtype()
    )


@lowers(primitives.Reordered)
def _reordered(call: primitives.Reordered[TensorBox]) -> TensorBox:
    return _stored_across_edges(Stored(_gather(primitives.Gather(call.values, 0, call.order))))


@lowers(primitives.SortEdges)
def _sort_edges(call: primitives.SortEdges[TensorBox]) -> tuple[TensorBox, TensorBox]:
    return _backend(call.index).sort_edges(call.index, sympy.sympify(call.rows), call.is_sorted, _promised()[0].dtype)


@lowers(primitives.SortPayloads)
def _sort_payloads(call: primitives.SortPayloads[TensorBox]) -> list[TensorBox]:
    dtype = _promised()[0].dtype
    payloads = [*call.payloads, *[cpu.positions(call.index, dtype)] * call.with_order]
    return cpu.sort_payloads(call.index, sympy.sympify(call.rows), payloads, dtype)


@lowers(primitives.SegmentReduce)
def _segment_reduce(call: primitives.SegmentReduce[TensorBox]) -> TensorBox:
    values = _in_vectors(call.values)
    values = values if call.index is None else cpu.gathering_by_row(values, call.index)
    return _backend(call.values).segment_reduce(values, call.offsets, call.order, call.reduce)


@lowers(primitives.StreamReduce)
def _stream_reduce(call: primitives.StreamReduce[TensorBox]) -> tuple[TensorBox, TensorBox | None]:
    return cpu.stream_reduce(call, _in_vectors(call.values), _promised()[1].dtype)


@lowers(primitives.AddRows)
def _add_rows(call: primitives.AddRows[TensorBox]) -> TensorBox:
    base = call.base if call.reuses_base else lower_stored(Stored(call.base))
    cpu.add_rows(base, call.index, [*map(Operand, call.values)])
    return base


@lowers(primitives.AssignSlice)
def _assign_slice(call: primitives.AssignSlice[TensorBox]) -> TensorBox:
    values = lower_stored(Stored(call.values))  # they may be read from another part of the base
    inductor.lower(aten.copy_.default, call.part(inductor.lower), values)
    return call.base


@lowers(primitives.EdgeSums)
def _edge_sums(call: primitives.EdgeSums[TensorBox]) -> TensorBox:
    return cpu.edge_sums(Operand(call.terms))
