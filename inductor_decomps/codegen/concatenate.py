"""A `cat` whose parts our kernels write in place. Inductor does that only for its own loops."""

from typing import Any

import torch
from torch._inductor import ir, lowering

from .kernel import KernelNode
from .primitives import Primitive, T, Yields, lowers, reference_of


class Concatenate(Primitive[T]):
    """Nothing else reads the parts numbered `in_place`, and their kernels can write a result that is not dense."""

    parts: list[T]
    dim: int
    in_place: list[int]
    yields = Yields.COPIES

    def fake(self: "Concatenate[torch.Tensor]") -> torch.Tensor:
        return torch.cat(self.parts, self.dim)


@reference_of(Concatenate)
def _reference(cat: Concatenate[torch.Tensor]) -> torch.Tensor:
    return cat.fake()


def _kernel_of(part: ir.TensorBox) -> Any:
    """The storage of the kernel whose whole result `part` is, if there is one."""
    if not ir.is_storage_and_layout(part):
        return None
    storage, layout = ir.as_storage_and_layout(part, freeze=False)
    node = storage.data
    if not isinstance(node, KernelNode) or len(node.order) != len(layout.size) or layout.offset != 0:
        return None
    seen = [[each[dim] for dim in node.order] for each in (layout.size, layout.stride)]
    return storage if seen == [list(node.layout.size), list(node.layout.stride)] else None


@lowers(Concatenate)
def _lower(cat: Concatenate[ir.TensorBox]) -> ir.TensorBox:
    kernels = {at: storage for at in cat.in_place if (storage := _kernel_of(cat.parts[at]))}
    if not kernels:
        return lowering.cat(cat.parts, cat.dim)
    # A kernel's result is declared in memory order, so the parts are joined in that order.
    order = kernels[min(kernels)].data.order
    permuted = lambda tensor, dims: tensor if dims == sorted(dims) else lowering.permute(tensor, dims)
    parts = [permuted(part, order) for part in cat.parts]
    for at, storage in kernels.items():
        if (node := storage.data).order == order:  # Inductor moves a buffer whose layout is still open
            node.layout = ir.FlexibleLayout(node.get_device(), node.get_dtype(), node.get_size())
            parts[at] = ir.TensorBox(storage)
    joined = ir.TensorBox(ir.ConcatKernel.create(parts, order.index(cat.dim)))
    return permuted(joined, sorted(range(len(order)), key=order.__getitem__))
