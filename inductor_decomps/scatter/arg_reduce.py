"""A segment maximum or minimum that also says where it is, and gives that one position the whole gradient.

TorchScript can compile `arg_reduce`.
"""

from typing import Any

import torch
from torch import Tensor


def counting_dtype(count: int) -> torch.dtype:
    """32 bits where they fit, so that a vector holds as many positions as values."""
    return torch.int32 if count < (1 << 31) - 1 else torch.int64


def _positions(values: Tensor, dim: int) -> Tensor:
    count, shape = values.shape[dim], [1] * (values.dim() - dim)
    shape[0] = count
    return torch.arange(count, device=values.device, dtype=counting_dtype(count)).view(shape)


def _extremes(
    start: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, skips_nans: bool
) -> tuple[Tensor, Tensor]:
    keys = torch.where(values == values, values, start.gather(dim, index)) if skips_nans else values
    top = start.scatter_reduce(dim, index, keys, reduce)
    positions, nowhere = _positions(values, dim), values.shape[dim]
    is_top = (keys == top.gather(dim, index)) | (keys != keys)
    first = torch.full_like(top, nowhere, dtype=positions.dtype)
    first = first.scatter_reduce(dim, index, torch.where(is_top, positions, nowhere), "amin")
    return top, torch.where(top != start, first, nowhere)


class _ArgReduce(torch.autograd.Function):
    """Its gradient is a gather, which fuses with the gradient of whatever made the values."""

    generate_vmap_rule = True

    @staticmethod
    def forward(start: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, skips_nans: bool) -> Any:
        return _extremes(start, dim, index, values, reduce, skips_nans)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.dim = inputs[1]
        context.save_for_backward(inputs[2], output[1])
        context.mark_non_differentiable(output[1])

    @staticmethod
    def backward(context: Any, grad: Tensor, _: Any) -> Any:
        (index, first), dim = context.saved_tensors, context.dim
        has_won = first.gather(dim, index) == _positions(index, dim)
        return None, None, None, torch.where(has_won, grad.gather(dim, index), 0), None, None


def arg_reduce(
    start: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, skips_nans: bool
) -> tuple[Tensor, Tensor]:
    """`start.scatter_reduce(dim, index, values, reduce)`, and each result's first position along `dim`.

    Where no value beats `start`, the position is `values.shape[dim]`. `start` gets no gradient.
    """
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript passes over only a whole branch)
        if torch.compiler.is_compiling():
            return _ArgReduce.apply(start.detach(), dim, index, values, reduce, skips_nans)
    top, first = _extremes(start.detach(), dim, index, values.detach(), reduce, skips_nans)
    count = values.shape[dim]
    if count == 0:
        return top + values.sum(dim, keepdim=True).to(top.dtype), first  # adds zero, but keeps the history
    return torch.where(first < count, values.gather(dim, first.clamp(max=count - 1).long()), top), first
