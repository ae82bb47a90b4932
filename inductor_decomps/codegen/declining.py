"""The two ways to step aside: for stock Inductor, and for ATen's own kernel."""

import ast
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor import lowering
from torch._inductor.virtualized import V

from ..hooks.internals import schema, stock_decompositions
from .inductor import call_aten
from .primitives import Primitive, Size, T, Yields, lowers, reference_of


def leave_to_stock(op: Any, *args: Any, **kwargs: Any) -> Any:
    """What a decomposition returns to get stock Inductor's treatment of `op`."""
    stock = stock_decompositions().get(op)
    return stock(*args, **kwargs) if stock else NotImplemented


def leave_to_aten(op: Any, args: Sequence[Any], kwargs: dict[str, Any], like: torch.Tensor) -> Any:
    """Calls eager's kernel at run time, for its exact values or its exact error. The result resembles `like`.

    An op with two results must give extremes and their positions, as max pooling does.
    """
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
    kind = AtenKernel if len(schema(op).returns) == 1 else AtenExtremes
    return kind(tensors, sizes, call, list(like.shape), order, like.dtype).run()


class AtenKernel(Primitive[T]):
    """An ATen call that no later decomposition can see. `call` is its text, with numbers for tensors and sizes."""

    tensors: list[T]
    sizes: list[Size]
    call: str
    shape: list[Size]
    order: list[int]
    dtype: torch.dtype
    yields = Yields.COMPUTED

    def fake(self: "AtenKernel[torch.Tensor]") -> torch.Tensor:
        return torch.empty_permuted(self.shape, self.order, dtype=self.dtype, device=self.tensors[0].device)


class AtenExtremes(AtenKernel[T]):
    """The same for a call that gives extremes and their positions."""

    returns = "(Tensor, Tensor)"
    yields = Yields.EXTREMES

    def fake(self: "AtenExtremes[torch.Tensor]") -> tuple[torch.Tensor, torch.Tensor]:  # type: ignore[override]
        return AtenKernel.fake(self), AtenKernel.fake(self.replace(dtype=torch.int64))


@functools.cache
def _parsed(call: str) -> tuple[Any, list[Any], dict[str, Any]]:
    name, args, kwargs = ast.literal_eval(call)
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default"), args, kwargs


def unpacked(kernel: AtenKernel[Any]) -> tuple[Any, list[Any], dict[str, Any]]:
    """The op that it calls, and the arguments."""

    def unpack(value: Any) -> Any:
        if isinstance(value, list):
            return [unpack(item) for item in value]
        if isinstance(value, tuple):
            kind, item = value
            return float(item) if kind == "float" else (kernel.tensors if kind == "tensor" else kernel.sizes)[item]
        return value

    op, args, kwargs = _parsed(kernel.call)
    return op, unpack(args), {key: unpack(value) for key, value in kwargs.items()}


def _as_promised(result: torch.Tensor, kernel: AtenKernel[torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
    if result.dtype == dtype and result.permute(kernel.order).is_contiguous():
        return result
    return AtenKernel.fake(kernel.replace(dtype=dtype)).copy_(result)


@reference_of(AtenKernel)
@reference_of(AtenExtremes)
def _run(kernel: AtenKernel[torch.Tensor]) -> Any:
    op, args, kwargs = unpacked(kernel)
    result = op(*args, **kwargs)
    if isinstance(result, tuple):
        return _as_promised(result[0], kernel, kernel.dtype), _as_promised(result[1], kernel, torch.int64)
    return _as_promised(result, kernel, kernel.dtype)


@lowers(AtenKernel)
@lowers(AtenExtremes)
def _lower(kernel: AtenKernel[Any]) -> Any:
    """A package runs without the plugin, so it calls ATen itself. A bad call then fails while packaging."""
    op, args, kwargs = unpacked(kernel) if V.graph.aot_mode else (kernel.op, kernel.args, {})
    return call_aten(op, *args, **kwargs)


lowering.add_layout_constraint(AtenKernel.op, lowering.constrain_to_fx_strides)
lowering.add_layout_constraint(AtenExtremes.op, lowering.constrain_to_fx_strides)


class SparseSum(Primitive[T]):
    """ATen's sum of two sparse tensors of one shape and dtype."""

    first: T
    second: T
    yields = Yields.COMPUTED

    def fake(self: "SparseSum[torch.Tensor]") -> torch.Tensor:
        return torch.empty(self.first.shape, dtype=self.first.dtype, device=self.first.device, layout=torch.sparse_coo)


@reference_of(SparseSum)
def _add_sparse(call: SparseSum[torch.Tensor]) -> torch.Tensor:
    return call.first + call.second


@lowers(SparseSum)
def _lower_sparse_sum(call: SparseSum[Any]) -> Any:
    return call_aten(call.op, *call.args)
