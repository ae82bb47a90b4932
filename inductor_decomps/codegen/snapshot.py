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
