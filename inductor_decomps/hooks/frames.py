"""Marks functions for Dynamo, without importing it."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch._C._dynamo import eval_frame

Function = TypeVar("Function", bound=Callable[..., object])


def never_traced(function: Function) -> Function:
    """Like `torch.compiler.disable`, whose wrapper takes as long as a small selection and imports all of Dynamo."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    vars(function).update(_torchdynamo_disable=True, _torchdynamo_disable_msg="it takes sparse tensors")
    return function


def is_exporting() -> bool:
    """Dynamo calls this for real. In torch 2.11 it takes `torch.compiler.is_exporting` itself to be always true."""
    return torch.compiler.is_exporting()


vars(is_exporting)["_dynamo_marked_constant"] = True
