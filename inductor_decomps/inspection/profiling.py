"""What torch's profiler says about one step."""

import collections
import itertools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .. import rules
from ..codegen.kernel import KERNEL_MARK

_STEP = "the whole step"
# Of our ops, and of the others, this many of the largest are named.
NAMED_OPS = 5


class OpShare(NamedTuple):
    name: str
    share: float  # of the time
    is_ours: bool


class Profile(NamedTuple):
    share: float  # of the time, in our families' ops and in our kernels with whatever is fused into them
    peak_bytes: int  # of the tensors that the step holds at once; a kernel's own scratch is not seen
    largest_ops: list[OpShare]


def _is_ours(event: Any) -> bool:
    is_indexing = event.name in ("aten::index", "aten::gather")
    return is_indexing or KERNEL_MARK in event.name or rules.rule_for(event.name) is not None


def _callers(event: Any) -> list[Any]:
    return [event.cpu_parent, *_callers(event.cpu_parent)] if event.cpu_parent else []


def _charged_op(event: Any) -> tuple[str, bool] | None:
    """The op that an event's own time counts for, and whether it is ours: the outermost of ours, or else of ATen's."""
    stack = [event, *_callers(event)][::-1]
    op = next(filter(_is_ours, stack), None) or next((each for each in stack if each.name.startswith("aten::")), None)
    return op and (op.name.removeprefix("aten::"), _is_ours(op))


def profile(step: Callable[[], Any]) -> Profile:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it prints a line for each stage
    with torch.profiler.profile(profile_memory=True) as profiler, torch.profiler.record_function(_STEP):
        step()
    events = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CPU]
    on_gpu = any(event.self_device_time_total for event in events)
    times: collections.Counter[Any] = collections.Counter()
    for event in events:
        times[_charged_op(event)] += event.self_device_time_total if on_gpu else event.self_cpu_time_total
    ops = [OpShare(op[0], time / times.total(), op[1]) for op, time in times.most_common() if op and time]
    ours, others = ([op for op in ops if op.is_ours == wanted] for wanted in (True, False))
    changes = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    held = itertools.accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns()))
    return Profile(sum(op.share for op in ours), max(held, default=0), ours[:NAMED_OPS] + others[:NAMED_OPS])
