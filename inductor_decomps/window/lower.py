"""Lowers the primitives to the kernels of their device. Only `Fold` reaches a GPU."""

from ..codegen.devices import uses_triton
from ..codegen.inductor import TensorBox
from ..codegen.padding import Pad
from ..codegen.primitives import lowers
from .cpu import launch as cpu
from .cuda import launch as cuda
from .ops import AdaptiveMaxPool, Fold, MaxPool, ScannedMaxPool, Unfold, Unpool

lowers(Pad)(cpu.pad)
lowers(Unfold)(cpu.unfold)
lowers(Unpool)(cpu.unpool)
lowers(MaxPool)(cpu.max_pool)
lowers(ScannedMaxPool)(cpu.scan)
lowers(AdaptiveMaxPool)(cpu.max_pool)


@lowers(Fold)
def _fold(call: Fold[TensorBox]) -> TensorBox:
    return (cuda if uses_triton(call.taps.get_device()) else cpu).fold(call)
