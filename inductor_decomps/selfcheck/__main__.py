"""Runs checks on a device, and prints a line of JSON for each: null, or what went wrong.

It stops at the first fault, since a device assert would spoil every later check.
"""

import contextlib
import importlib
import json
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..backend import backend
from ..codegen import schedules
from ..hooks.eager import tree_leaves
from . import verdicts
from .checks import CHECKS, Check

# As a share of a result's largest value. A wrong kernel is off by far more, and rounding by far less.
TOLERANCE = 1e-3


def _results(function: Callable[..., Any], args: Sequence[Tensor]) -> list[Tensor]:
    outputs = tree_leaves(function(*args))
    losses = [(out * torch.arange(out.numel(), device=out.device).cos().view(out.shape)).sum() for out in outputs]
    gradients = torch.autograd.grad(torch.stack(losses).sum(), [arg for arg in args if arg.requires_grad])
    return [each.detach().cpu().double() for each in (*outputs, *gradients)]


def _fault(check: Check, device: torch.device) -> str | None:
    torch.manual_seed(0)
    importlib.import_module(check.needs)
    args = check.arguments()
    moved = [arg.detach().to(device).requires_grad_(arg.requires_grad) for arg in args]
    try:
        with schedules.using(*check.schedules):
            got = _results(torch.compile(check.function, backend=backend, dynamic=False), moved)
    except torch.OutOfMemoryError:
        raise  # that says nothing about the kernel
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip()[:500]}"
    for ours, eagers in zip(got, _results(check.function, args), strict=True):
        if not (ours - eagers).abs().max() <= TOLERANCE * eagers.abs().max():
            return "its result differs from eager's"
    return None


def main(device_name: str, *names: str) -> None:
    verdicts.CHECKED_DEVICES.clear()
    warnings.filterwarnings("error", "inductor_decomps is compiling as stock")
    device = torch.device(device_name)
    with contextlib.ExitStack() as stack:
        if device.type == "cpu":  # a rehearsal
            from ..hooks.inspecting.emulation import triton_without_gpu

            stack.enter_context(triton_without_gpu())
        torch.ones(1, device=device).cpu()
        for name in names:
            print(verdicts.STARTED, flush=True)
            try:
                fault = _fault(CHECKS[name], device)
            except torch.OutOfMemoryError:
                sys.exit(verdicts.OUT_OF_MEMORY)
            print(verdicts.FINISHED + json.dumps(fault), flush=True)
            if fault:
                return


if __name__ == "__main__":
    main(*sys.argv[1:])
