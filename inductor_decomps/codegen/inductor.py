"""The part of Inductor's IR that a family's lowering may use."""

from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._inductor import config, ir, lowering
from torch._inductor.ir import FixedLayout as Layout
from torch._inductor.ir import TensorBox
from torch._inductor.runtime.runtime_utils import last_power_of_2, next_power_of_2
from torch._inductor.virtualized import V, ops

from ..hooks.internals import CeilDiv, FloorDiv, Max, Min, hint, real_tensors

__all__ = [
    "CeilDiv",
    "FloorDiv",
    "Layout",
    "Max",
    "Min",
    "TensorBox",
    "hint",
    "last_power_of_2",
    "next_power_of_2",
    "ops",
]

Index = Sequence[Any]


def current_node() -> torch.fx.Node:
    """The node that is being lowered."""
    return V.graph.current_node


def static(expr: Any) -> int | None:
    """A size's value, if it is the same on every call."""
    expr = V.graph.sizevars.simplify(sympy.sympify(expr))
    return int(expr) if expr.is_number else None


def known(condition: Any) -> bool:
    """Whether a sympy condition on sizes holds on every call. Adds no guard."""
    return V.graph.sizevars.statically_known_true(condition)


def lower(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Stock's lowering of an ATen op."""
    return lowering.lowerings[op](*args, **kwargs)


def call_aten(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Eager's kernel, whatever lowering stock has."""
    return lowering.fallback_handler(op, add_to_fallback_set=False)(*args, **kwargs)


def cast(tensor: TensorBox, dtype: torch.dtype) -> TensorBox:
    return lowering.to_dtype(tensor, dtype)


def expanded(tensor: TensorBox, size: Index) -> TensorBox:
    return TensorBox(ir.ExpandView.create(tensor.data, list(size)))


def empty(device: torch.device, dtype: torch.dtype, size: Index) -> TensorBox:
    """A contiguous buffer for a kernel's `writes`."""
    return lowering.empty_strided(list(size), None, dtype=dtype, device=device)


def pointwise(device: torch.device, dtype: torch.dtype, size: Index, body: Callable[[Index], Any]) -> TensorBox:
    """The tensor whose element at an index is `body(index)`, written with `ops`."""
    return ir.Pointwise.create(device=device, dtype=dtype, inner_fn=body, ranges=list(size))


def summed(device: torch.device, dtype: torch.dtype, size: Index, over: Index, body: Callable[..., Any]) -> TensorBox:
    """The tensor whose element at an index is the sum of `body(index, inner)` for each `inner` in the ranges `over`."""
    total = ir.Reduction.create(device, dtype, dtype, body, list(size), list(over), "sum")
    total.realize()  # nothing can read a reduction that is not stored
    return total


def stored(tensor: TensorBox, layout: Layout) -> TensorBox:
    """Stores a tensor that has just been made by `pointwise`, or by `lower` of a pointwise op."""
    tensor.realize()
    tensor.data.data.layout = layout
    return tensor


def is_part_of_a_formula(tensor: TensorBox) -> bool:
    """Whether it is a view of some of an unstored tensor. Realizing it would compute the rest too."""
    whole = tensor.data.unwrap_view() if isinstance(tensor.data, ir.BaseView) else None
    is_unstored = isinstance(getattr(whole, "data", whole), ir.Pointwise) and not isinstance(whole, ir.Buffer)
    return is_unstored and hint(tensor.get_numel()) < hint(whole.get_numel())  # type: ignore[union-attr]


def real_call_flag(device: torch.device) -> TensorBox | None:
    """A tensor that holds 1, but 0 while AOTInductor or `cpp_wrapper` times kernels. None if neither will.

    They make up every tensor, with random floats and integer zeros. An assert on those would end the CUDA context.
    """
    if not config.triton.autotune_at_compile_time:
        return None
    with real_tensors():
        return V.graph.add_tensor_constant(torch.ones(1, dtype=torch.int32).to(device))


def layout_of(name: str) -> Layout:
    """Of a buffer that an operand reads."""
    return V.graph.get_buffer(name).get_layout()
