"""Reads and restores what autograd and modules keep in private."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge


def module_tables(module: torch.nn.Module) -> list[dict[str, Any]]:
    """Where a module keeps what is assigned to it."""
    return [vars(module), module._parameters, module._buffers]


def version_of(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def set_versions(tensors: Sequence[Tensor], versions: Sequence[int]) -> None:
    torch._C._autograd._unsafe_set_version_counter(tuple(tensors), tuple(versions))


def autograd_clock() -> int:
    return torch.autograd._get_sequence_nr()


def recorded_since(began: int, outputs: list[Tensor]) -> tuple[list[Tensor], list[GradientEdge]]:
    """The outputs made since `autograd_clock` read `began`, and where their graph ends: at leaves and older tensors."""
    roots = [out for out in outputs if out.grad_fn is not None and out.grad_fn._sequence_nr() >= began]
    ends: dict[GradientEdge, None] = {}
    seen, stack = set(), [get_gradient_edge(root).node for root in roots]
    while stack:
        for node, position in stack.pop().next_functions:
            if node is not None and (hasattr(node, "variable") or node._sequence_nr() < began):
                ends[GradientEdge(node, position)] = None
            elif node is not None and node not in seen:
                seen.add(node)
                stack.append(node)
    return roots, list(ends)
