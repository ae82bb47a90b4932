"""What torch's profiler says about one step."""

import itertools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .. import rules
from ..codegen.kernel import KERNEL_MARK

_STEP = "the whole step"


class Profile(NamedTuple):
    share: float  # of the time, in our families' ops and in our kernels with whatever is fused into them
    peak_bytes: int  # of the tensors that the step holds at once; a kernel's own scratch is not seen


def _is_ours(event: Any) -> bool:
    is_indexing = event.name in ("aten::index", "aten::gather")
    return is_indexing or KERNEL_MARK in event.name or rules.rule_for(event.name) is not None


def _is_outermost(event: Any) -> bool:
    parent = event.cpu_parent
    return parent is None or (not _is_ours(parent) and _is_outermost(parent))


def profile(step: Callable[[], Any]) -> Profile:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it prints a line for each stage
    with torch.profiler.profile(profile_memory=True) as profiler, torch.profiler.record_function(_STEP):
        step()
    events = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CPU]
    ours = [event for event in events if _is_ours(event) and _is_outermost(event)]
    if on_gpu := sum(event.self_device_time_total for event in events):
        share = sum(event.device_time_total for event in ours) / on_gpu
    else:
        share = sum(event.cpu_time_total for event in ours) / next(e.cpu_time_total for e in events if e.name == _STEP)
    changes = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    held = itertools.accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns()))
    return Profile(min(share, 1), max(held, default=0))
