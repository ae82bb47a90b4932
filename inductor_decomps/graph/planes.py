"""Reduces over images or channels before a primitive that treats each plane alike, which then has fewer to treat."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..codegen.devices import compute_dtype
from ..codegen.primitives import Primitive, Yields
from .nodes import operand, reduced_dims, users, value
from .rewrite import Outcome, Replacement, Rewrite, rewrite, traced

aten = torch.ops.aten

SUMS, EXTREMES = (aten.sum.dim_IntList, aten.mean.dim), (aten.amax.default, aten.amin.default)


def _reduced_first(call: Any, reduce: Any, dims: list[int], shape: list[Any]) -> Tensor:
    return call.replace(image=reduce(call.image, dims, True)).run().view(shape)


def reducing_first(kind: type[Primitive[Any]], suits: Callable[[Any], bool]) -> Rewrite:
    """kind(x).sum(1)  ->  kind(x.sum(1)), for a `kind` that is linear in its image, and a call that `suits`.

    Nothing else may read its result. An extreme moves only before a primitive that copies. Halves would be rounded
    once more, and integers could overflow.
    """

    def reduce_first(node: Node) -> Outcome:
        result = operand(node)
        if result.target is not kind.op or users(result) != {node} or max(reduced_dims(node)) > 1:
            return None
        call, dtype = kind.read(result), value(result).dtype
        commutes = node.target in SUMS or call.yields is Yields.COPIES
        keeps_precision = dtype.is_floating_point and dtype == compute_dtype(dtype) == value(node).dtype
        if not (commutes and keeps_precision and suits(call)):
            return None
        return Replacement(node, traced(_reduced_first, call, node.target, reduced_dims(node), [*value(node).shape]))

    return rewrite(*SUMS, *EXTREMES, needs=[kind])(reduce_first)
