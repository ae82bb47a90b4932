"""Copies that no pass may drop, unlike `clone`."""

import torch
from torch._inductor import ir, lowering

from . import inductor
from .kernel import dense_layout
from .operand import Operand
from .primitives import Primitive, T, Yields, lowers, reference_of


class Stored(Primitive[T]):
    """`values`, computed once and written to a contiguous buffer."""

    values: T
    inlined = ("values",)
    yields = Yields.COPIES

    def fake(self: "Stored[torch.Tensor]") -> torch.Tensor:
        return self.values.new_empty(self.values.shape)


@reference_of(Stored)
def stored_reference(stored: Stored[torch.Tensor]) -> torch.Tensor:
    return stored.values.clone(memory_format=torch.contiguous_format)


@lowers(Stored)
def lower_stored(stored: Stored[ir.TensorBox]) -> ir.TensorBox:
    values = Operand(stored.values)
    copy = inductor.pointwise(values.device, values.dtype, values.size, values.load)
    result = inductor.stored(copy, dense_layout(values.device, values.dtype, values.size))
    result.data.data._force_realize = True  # or Inductor inlines one that reads no memory, however costly
    return result


class Rounded(Primitive[T]):
    """Half-precision values as they would be if stored; fused kernels otherwise keep them in float32."""

    values: T
    is_cheap = True
    yields = Yields.COPIES

    def fake(self: "Rounded[torch.Tensor]") -> torch.Tensor:
        return torch.empty_like(self.values)


@reference_of(Rounded)
def _rounded_reference(rounded: Rounded[torch.Tensor]) -> torch.Tensor:
    return rounded.values.view(torch.int16).clone().view(rounded.values.dtype)


@lowers(Rounded)
def _lower_rounded(rounded: Rounded[ir.TensorBox]) -> ir.TensorBox:
    values, bitcast = rounded.values, inductor.ops.to_dtype_bitcast
    load, dtype = values.make_loader(), values.get_dtype()
    through_bits = lambda at: bitcast(bitcast(load(at), torch.int16, dtype), dtype, torch.int16)
    return inductor.pointwise(values.get_device(), dtype, values.get_size(), through_bits)


class Snapshot(Primitive[T]):
    """What `source` holds now, for a backward that runs after someone may have written to it."""

    source: T
    yields = Yields.COPIES

    def fake(self: "Snapshot[torch.Tensor]") -> torch.Tensor:
        return torch.empty_like(self.source)


@reference_of(Snapshot)
def _reference(snapshot: Snapshot[torch.Tensor]) -> torch.Tensor:
    return snapshot.source.clone()


@lowers(Snapshot)
def _lower(snapshot: Snapshot[ir.TensorBox]) -> ir.TensorBox:
    """ATen's copy is as fast as a generated one, and there is nothing to build."""
    return inductor.call_aten(torch.ops.aten.clone.default, snapshot.source)


class StridedSnapshot(Snapshot[T]):
    """The same with the strides of `source`, gaps and overlaps included, for a backward that is traced with them."""

    def fake(self: "StridedSnapshot[torch.Tensor]") -> torch.Tensor:
        return self.source.new_empty_strided(self.source.shape, self.source.stride())


@reference_of(StridedSnapshot)
def _strided_reference(snapshot: StridedSnapshot[torch.Tensor]) -> torch.Tensor:
    copy, once = snapshot.fake(), tuple(slice(None if stride else 1) for stride in snapshot.source.stride())
    copy[once] = snapshot.source[once]
    return copy


@lowers(StridedSnapshot)
def _lower_strided(snapshot: StridedSnapshot[ir.TensorBox]) -> ir.TensorBox:
    return inductor.call_aten(snapshot.op, snapshot.source)


lowering.add_layout_constraint(StridedSnapshot.op, lowering.constrain_to_fx_strides)
