"""Ops of ours that are plain torch until a rule replaces them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("inductor_decomps", "FRAGMENT")


def composite_op(function: Callable[..., Tensor], signature: str) -> Any:
    """An op that is `function` to eager, autograd, export and stock, and that a rule's `composites` can replace."""
    _library.define(f"{function.__name__}({signature}) -> Tensor")
    _library.impl(function.__name__, function, "CompositeImplicitAutograd")
    return getattr(torch.ops.inductor_decomps, function.__name__).default
