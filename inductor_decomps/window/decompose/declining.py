"""How the decompositions step aside."""

from typing import Any

import torch
from torch import Tensor

from ... import decisions
from ...codegen.declining import leave_to_aten, leave_to_stock
from ...hooks.internals import suggest_memory_format

GATHERS_ON_A_GPU = "on a GPU, stock's gather is as fast"


def to_stock(reason: str, op: Any, *args: Any, **kwargs: Any) -> Any:
    decisions.declined("window", op, reason, "Stock compiles it.")
    return leave_to_stock(op, *args, **kwargs)


def to_aten(reason: str, like: Tensor, op: Any, *args: Any, **kwargs: Any) -> Any:
    decisions.declined("window", op, reason, "ATen's kernel runs.")
    return leave_to_aten(op, args, kwargs, like)


def gradient_to_aten(reason: str, op: Any, grad: Tensor, image: Tensor, *args: Any) -> Any:
    return to_aten(reason, torch.empty_like(image, memory_format=suggest_memory_format(image)), op, grad, image, *args)
