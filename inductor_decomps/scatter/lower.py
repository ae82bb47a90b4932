"""Lowers the scatter primitives to the kernels of their device."""

from collections.abc import Collection
from types import ModuleType
from typing import Any

import sympy
import torch
from torch.fx import Node

from .. import decisions
from ..codegen import inductor
from ..codegen.copies import Stored, lower_stored
from ..codegen.devices import uses_triton
from ..codegen.inductor import FloorDiv, Index, TensorBox, hint, ops
from ..codegen.kernel import dense_layout
from ..codegen.loops import SHORTEST_VECTOR_LOOP, SLOW_AS_SCALARS, step_of
from ..codegen.operand import Operand
from ..codegen.primitives import lowers
from ..codegen.trace import COSTLY_FUNCTIONS
from ..graph.cost import estimate, is_wide
from ..graph.crops import LARGEST_CROP
from ..graph.nodes import value
from ..graph.slices import assigned
from ..graph.views import fill_value
from . import ops as primitives
from .cpu import launch as cpu
from .cuda import launch as cuda

aten = torch.ops.aten


def _backend(tensor: TensorBox) -> ModuleType:
    return cuda if uses_triton(tensor.get_device()) else cpu


def _promised() -> Any:
    """The fake result, whose index dtypes were chosen while guards could still be added."""
    return value(inductor.current_node())


def _in_vectors(values: TensorBox, slow: Collection[str] = COSTLY_FUNCTIONS) -> Operand:
    """A reshape can hide a producer's own innermost axis. C++ would then take its `slow` steps a lane at a time."""
    operand = Operand(values)
    if _backend(values) is cpu and operand.computes_by_lane(slow):
        values.realize()
        return Operand(values)
    return operand


@lowers(primitives.CheckedIndex)
def _checked_index(call: primitives.CheckedIndex[TensorBox]) -> TensorBox:
    how = sympy.sympify(call.size), call.wraps, _promised().dtype
    if _backend(call.index) is cpu and (lines := _in_lines(call.index)):
        return inductor.lower(aten.view.default, cpu.checked_lines(lines, *how), call.index.get_size())
    return _backend(call.index).checked_index(_in_vectors(call.index, {"to_dtype", *SLOW_AS_SCALARS}), *how)


def _in_lines(index: TensorBox) -> Operand | None:
    """A flattened image of positions, such as `rows[:, None] * width + columns`, as its lines again."""
    flat = Operand(index)
    width = min(filter(None, map(inductor.static, flat.periods())), default=0)
    if width < SHORTEST_VECTOR_LOOP or inductor.static(flat.size[-1] % width) != 0:
        return None
    lines = Operand(inductor.lower(aten.view.default, index, [FloorDiv(sympy.prod(flat.size), width), width]))
    return None if lines.periods() else lines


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


def _has_mostly_constant_rows(node: Node) -> bool:
    """As the gradient of a few rows has. In C++, asking whether a row is one of them costs less than loading it."""
    if node.target is not primitives.Gather.op:  # it is a step of a kernel's merged producer
        return False
    gather: primitives.Gather[Node] = primitives.Gather.read(node)
    span, source = assigned(gather.source), value(gather.source)
    if not span or span.dim != gather.dim or fill_value(span.whole) is None or uses_triton(source.device):
        return False
    is_by_rows = value(gather.index).dim() == 1 and is_wide(*source.shape[gather.dim + 1 :])
    return is_by_rows and estimate(span.length) <= LARGEST_CROP * estimate(source.shape[gather.dim])


def _has_flipped_rows(call: primitives.Gather[TensorBox]) -> bool:
    """Stock's C++ loop would store them an element at a time, where a copy of ours takes vectors."""
    source = Operand(call.source)
    steps = {step_of(load.args[1], source.symbols()[-1]) for load in source.trace().loads()}
    return -1 in steps and call.dim < len(source.size) - 1 and _backend(call.source) is cpu


@lowers(primitives.Gather)
def _gather(call: primitives.Gather[TensorBox]) -> TensorBox:
    source, index_size = call.source, call.index.get_size()
    is_reread = hint(index_size[0 if len(index_size) == 1 else call.dim]) > hint(source.get_size()[call.dim])
    if is_reread and not _has_mostly_constant_rows(inductor.current_node()):  # compute each row once
        is_copied = inductor.is_part_of_a_formula(source) or _has_flipped_rows(call)
        source = lower_stored(Stored(source)) if is_copied else source
        source.realize()
    return _gathered(call.replace(source=source))


def _gathered(call: primitives.Gather[TensorBox]) -> TensorBox:
    source, dim, size, is_flat = call.source, call.dim, [*call.source.get_size()], len(call.index.get_size()) == 1
    rows, size[dim] = size[dim], call.index.get_size()[0 if is_flat else dim]
    load, load_index = (
        Operand(source).load,
        (call.index if is_flat else inductor.expanded(call.index, size)).make_loader(),
    )

    def body(at: Index) -> Any:
        row = load_index([at[dim]] if is_flat else at)
        row = row if _backend(source) is cpu else ops.to_dtype(row, torch.int64)  # Triton multiplies it as it is
        return load([*at[:dim], ops.indirect_indexing(row, rows, False, False), *at[dim + 1 :]])

    return inductor.pointwise(source.get_device(), source.get_dtype(), size, body)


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
    return _stored_across_edges(Stored(_gathered(primitives.Gather(call.values, 0, call.order))))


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
    cpu.add_rows(base, call.index, [*map(Operand, call.values)], call.sums_apart)
    return base


@lowers(primitives.AssignSlice)
def _assign_slice(call: primitives.AssignSlice[TensorBox]) -> TensorBox:
    values = lower_stored(Stored(call.values))  # they may be read from another part of the base
    inductor.lower(aten.copy_.default, call.part(inductor.lower), values)
    return call.base


@lowers(primitives.EdgeSums)
def _edge_sums(call: primitives.EdgeSums[TensorBox]) -> TensorBox:
    return cpu.edge_sums(Operand(call.terms))
