"""A copy that no pass may drop, unlike `clone`."""

import torch
from torch._inductor import ir, lowering

from .primitives import Primitive, T, lowers, reference_of


class Snapshot(Primitive[T]):
    """What `source` holds now, for a backward that runs after someone may have written to it."""

    source: T

    def fake(self: "Snapshot[torch.Tensor]") -> torch.Tensor:
        return torch.empty_like(self.source)


@reference_of(Snapshot)
def _reference(snapshot: Snapshot[torch.Tensor]) -> torch.Tensor:
    return snapshot.source.clone()


@lowers(Snapshot)
def _lower(snapshot: Snapshot[ir.TensorBox]) -> ir.TensorBox:
    """ATen's copy is as fast as a generated one, and there is nothing to build."""
    return lowering.fallback_handler(torch.ops.aten.clone.default, add_to_fallback_set=False)(snapshot.source)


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
    return lowering.fallback_handler(snapshot.op, add_to_fallback_set=False)(snapshot.source)


lowering.add_layout_constraint(StridedSnapshot.op, lowering.constrain_to_fx_strides)
