"""Defines the plugin's own ops, and the two ways for a decomposition to step aside."""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor import lowering
from torch._inductor.decomposition import select_decomp_table

_library = torch.library.Library("inductor_decomps", "FRAGMENT")


def primitive(schema: str) -> Callable[[Callable[..., Any]], Any]:
    """Defines an op that exists only inside compiled graphs. The decorated function gives its result's metadata."""

    def define(fake: Callable[..., Any]) -> Any:
        name = fake.__name__
        _library.define(name + schema, tags=[torch.Tag.flexible_layout])
        torch.library.register_fake(f"inductor_decomps::{name}", fake, lib=_library)
        return getattr(torch.ops.inductor_decomps, name).default

    return define


def lowers(op: Any) -> Callable[[Callable[..., Any]], Any]:
    return lowering.register_lowering(op, type_promotion_kind=None)


def leave_to_stock(op: Any, *args: Any, **kwargs: Any) -> Any:
    """What a decomposition returns to get stock Inductor's treatment of `op`."""
    stock = select_decomp_table().get(op)
    return stock(*args, **kwargs) if stock else NotImplemented


def leave_to_aten(op: Any, args: Sequence[Any], kwargs: dict[str, Any], like: torch.Tensor) -> torch.Tensor:
    """Calls eager's kernel at run time, for its exact values or its exact error. The result resembles `like`."""
    tensors: list[torch.Tensor] = []
    sizes: list[torch.SymInt] = []

    def pack(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [pack(item) for item in value]
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            return ("tensor", len(tensors) - 1)
        if isinstance(value, torch.SymInt):
            sizes.append(value)
            return ("size", len(sizes) - 1)
        return ("float", repr(float(value))) if isinstance(value, float | torch.SymFloat) else value

    call = repr((op.name(), pack(args), {key: pack(value) for key, value in kwargs.items()}))
    order = sorted(range(like.dim()), key=like.dim_order().index)
    return aten_kernel(tensors, sizes, call, like.shape, order, like.dtype)


@primitive("(Tensor[] tensors, SymInt[] sizes, str call, SymInt[] shape, int[] order, ScalarType dtype) -> Tensor")
def aten_kernel(
    tensors: list[torch.Tensor], sizes: list[int], call: str, shape: list[int], order: list[int], dtype: torch.dtype
) -> torch.Tensor:
    return torch.empty_permuted(shape, order, dtype=dtype, device=tensors[0].device)


@functools.cache
def _parsed(call: str) -> tuple[Any, list[Any], dict[str, Any]]:
    name, args, kwargs = ast.literal_eval(call)
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default"), args, kwargs


def _run_aten_kernel(
    tensors: list[torch.Tensor], sizes: list[int], call: str, shape: list[int], order: list[int], dtype: torch.dtype
) -> torch.Tensor:
    def unpack(value: Any) -> Any:
        if isinstance(value, list):
            return [unpack(item) for item in value]
        if isinstance(value, tuple):
            kind, item = value
            return float(item) if kind == "float" else (tensors if kind == "tensor" else sizes)[item]
        return value

    op, args, kwargs = _parsed(call)
    result = op(*unpack(args), **{key: unpack(value) for key, value in kwargs.items()})
    promised = torch.empty_permuted(shape, order, dtype=dtype, device=result.device)
    return result if (result.stride(), result.dtype) == (promised.stride(), dtype) else promised.copy_(result)


_library.impl("aten_kernel", _run_aten_kernel, "CompositeExplicitAutograd")
lowering.make_fallback(aten_kernel, lowering.constrain_to_fx_strides, warn=False)
