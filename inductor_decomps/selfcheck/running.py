"""Runs one check in this process, and says what its outcome proves."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from ..codegen import launches, schedules
from ..codegen.checks import Case, Check, Inputs
from ..codegen.primitives import PRIMITIVES, Primitive
from ..graph.nodes import calls, value_of
from ..hooks import standalone
from ..hooks.compiler import Overlay
from ..hooks.eager import tree_leaves

# As a share of a result's largest value. A wrong kernel is off by far more, and float32's rounding by far less.
TOLERANCE = 1e-3
# What CUDA says of a kernel's own faults. Any other error may be the machine's, and gone by the next run.
_KERNEL_CRASH = re.compile("illegal memory access|device-side assert|misaligned address|illegal instruction")

# Gives the overlay of the named rules. A check with no primitives runs in eager, and needs none.
OverlayOf = Callable[[Sequence[str]], Overlay] | None


class Outcome(NamedTuple):
    fault: str | None  # None for a pass
    is_verdict: bool = True  # whether it is about the kernels, and so holds for later processes


def could_not_run(cause: str) -> Outcome:
    return Outcome(f"it could not run: {cause}", is_verdict=False)


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"


def record_of(node: Node) -> Primitive[Any]:
    """A primitive's call, with fake values in place of nodes."""
    return PRIMITIVES[node.target](*map_arg(node.args, value_of))


def _copies(args: Sequence[Tensor], device: torch.device, floats: torch.dtype | None = None) -> list[Tensor]:
    copies = []
    for arg in args:
        dtype = floats if floats and arg.is_floating_point() else arg.dtype
        copies.append(arg.detach().to(device, dtype, copy=True).requires_grad_(arg.requires_grad))
    return copies


def _with_gradients(outputs: Sequence[Tensor], args: Sequence[Tensor]) -> list[Tensor]:
    """On the CPU. The seeds are eighths, which every dtype holds exactly."""
    results, roots, make = list(outputs), [out for out in outputs if out.requires_grad], Inputs()
    if roots:
        seeds = [(make.integers(17, *out.shape) - 8).to(out) / 8 for out in roots]
        with torch.autograd.set_multithreading_enabled(False):
            results += torch.autograd.grad(roots, [arg for arg in args if arg.requires_grad], seeds)
    return [each.detach().cpu() for each in results]


def in_eager(case: Case) -> tuple[list[Tensor], int]:
    """Its outputs and then its gradients, on the CPU in float64; and the number of outputs."""
    wide = _copies(case.args, torch.device("cpu"), torch.float64)
    outputs = tree_leaves((case.reference or case.function)(*wide))
    return _with_gradients(outputs, wide), len(outputs)


def agrees(ours: Tensor, eagers: Tensor) -> bool:
    if ours.shape != eagers.shape:
        return False
    if not ours.is_floating_point():
        return ours.equal(eagers)
    tolerance = max(TOLERANCE, torch.finfo(ours.dtype).eps)  # a half is rounded once
    return bool((ours.double() - eagers).abs().max() <= tolerance * eagers.abs().max())


def _without_falling_back(with_kernels: Callable[[], Any], *_: Any) -> Any:
    return with_kernels()


def _compiled(check: Check, case: Case, args: Sequence[Tensor], results: int, overlay: Overlay) -> Callable[..., Any]:
    """Raises unless the code has the primitives and the schedules that the check vouches for."""
    lowered: list[Primitive[Any]] = []

    def note_calls(graph: Graph) -> None:
        lowered.extend(map(record_of, calls(graph, *check.primitives)))

    def flat(*tensors: Tensor) -> list[Tensor]:
        return tree_leaves(case.function(*tensors))

    passes = [*overlay.post_grad_passes, note_calls]
    strict = dataclasses.replace(overlay, post_grad_passes=passes, or_stock=_without_falling_back)
    with schedules.using(*case.schedules) as used:
        function = standalone.compiled(strict, flat, args, results, case.dynamic)
    found = {type(call) for call in lowered if check.is_needed_by(call)}
    missing = [kind.__name__ for kind in check.primitives if kind not in found]
    if check.is_conditional and found:  # primitives share the code for an option, so one of them stands for all
        missing = []
    missing += [str(each) for each in case.schedules if each not in used]
    if missing:
        raise RuntimeError(f"the compiled code has no {', '.join(missing)}")
    return function


@contextlib.contextmanager
def _on(device: torch.device) -> Iterator[None]:
    if device.type == "cpu":  # a rehearsal
        from ..hooks.inspecting.emulation import triton_without_gpu

        with triton_without_gpu():
            yield
    else:
        with torch.cuda.device(device):
            torch.cuda.synchronize()  # or the crash of an earlier kernel would be blamed on ours
            yield


@contextlib.contextmanager
def deterministic(is_wanted: bool) -> Iterator[None]:
    """The mode decides which kernels a graph gets."""
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    if is_wanted == was_on:
        yield
        return
    torch.use_deterministic_algorithms(is_wanted)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)


def _judged(check: Check, device: torch.device, overlay_of: OverlayOf, on_launch: Callable[[], None] | None) -> Outcome:
    case = check.case()
    expected, outputs = in_eager(case)
    with _on(device), deterministic(case.deterministic), launches.watched() as launched:
        args, function = _copies(case.args, device), case.function
        if check.primitives:  # with no other rule, so that no other rule's fault is blamed on this one
            assert overlay_of is not None
            function = _compiled(check, case, args, outputs, overlay_of([check.rule]))
        if on_launch:
            on_launch()
        try:
            results = _with_gradients(tree_leaves(function(*args)), args)
        except Exception as error:
            if _KERNEL_CRASH.search(str(error)):
                return Outcome(f"it crashed with {described(error)}")
            raise
    if missing := [kernel for kernel in check.kernels if kernel not in launched]:
        return could_not_run(f"it did not launch {', '.join(missing)}")
    if not all(agrees(ours, eagers) for ours, eagers in zip(results, expected, strict=True)):
        return Outcome("its result differs from eager's")
    return Outcome(None)


def run(
    check: Check, device: torch.device, overlay_of: OverlayOf, on_launch: Callable[[], None] | None = None
) -> Outcome:
    """On the CPU, the kernels run in Triton's interpreter. `on_launch` is called between compiling and running."""
    try:
        with standalone.apart_from_the_caller():
            return _judged(check, device, overlay_of, on_launch)
    except Exception as error:
        return could_not_run(described(error))
