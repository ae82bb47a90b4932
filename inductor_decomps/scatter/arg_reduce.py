"""A segment maximum or minimum that also says where it is, and gives that one position the whole gradient."""

from typing import Any

import torch
from torch import Tensor


def _positions(values: Tensor, dim: int) -> Tensor:
    """In 32 bits where they fit, so that a vector holds as many of them as of the values."""
    count, dtype = values.shape[dim], torch.int32 if values.shape[dim] < 2**31 - 1 else torch.int64
    return torch.arange(count, device=values.device, dtype=dtype).view(count, *[1] * (values.dim() - dim - 1))


class _ArgReduce(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(start: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, skips_nans: bool) -> Any:
        keys = torch.where(values == values, values, start.gather(dim, index)) if skips_nans else values
        top = start.scatter_reduce(dim, index, keys, reduce)
        positions, nowhere = _positions(values, dim), values.shape[dim]
        is_top = (keys == top.gather(dim, index)) | (keys != keys)
        first = torch.full_like(top, nowhere, dtype=positions.dtype)
        first = first.scatter_reduce(dim, index, torch.where(is_top, positions, nowhere), "amin")
        return top, torch.where(top != start, first, nowhere)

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


def arg_reduce(start: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, skips_nans: bool) -> Any:
    """`start.scatter_reduce(dim, index, values, reduce)`, and each result's first position along `dim`.

    Where no value beats `start`, the position is `values.shape[dim]`. `start` gets no gradient.
    """
    return _ArgReduce.apply(start.detach(), dim, index, values, reduce, skips_nans)
