"""Measures one case."""

import ctypes
import importlib.util
import platform
import statistics
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from inductor_decomps import decisions
from inductor_decomps.hooks.inspecting.recording import recorded
from inductor_decomps.inspection.profiling import profile
from inductor_decomps.inspection.running import interleaved_times

from .case import Case

Step = Callable[[], list[Tensor]]

# A tie in a nearest pixel, a maximum or a relu may fall either way. Moving the inputs this much shows where they are.
NUDGE = 1e-5


def keep_freed_memory() -> None:
    """As jemalloc does. With glibc's defaults, page faults swamp every version's time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)


def step_of(function: Callable[..., Any], case: Case) -> Step:
    """Makes each of the case's calls. Returns each one's outputs, then its gradients if there are any."""
    calls = [
        (args, [t for t in (*tree_leaves(args), *case.parameters) if getattr(t, "requires_grad", False)])
        for args in (case.args, *case.later_args)
    ]
    seeds: dict[int, Tensor] = {}

    def step() -> list[Tensor]:
        results = []
        if case.is_random:
            torch.default_generator.manual_seed(0)
        for number, (args, leaves) in enumerate(calls):
            out = function(*args)
            results += out if isinstance(out, tuple) else [out]
            if leaves:
                if number not in seeds:
                    seeds[number] = torch.empty_like(out)  # as the next layer's gradient would be laid out
                    seeds[number].copy_(torch.rand(out.shape, generator=torch.Generator().manual_seed(0)))
                results += torch.autograd.grad(out, leaves, seeds[number], materialize_grads=True)
        return results

    return step


def _compiled(case: Case, backend: str, dynamic: bool) -> Callable[..., Any]:
    if not case.later_args:
        return torch.compile(case.function, backend=backend, dynamic=dynamic)
    # Dynamo remembers which sizes have changed by a function's name, and the second backend must not gain by that.
    function = case.function
    code = function.__code__.replace(co_name=backend)
    own = types.FunctionType(code, function.__globals__, backend, None, function.__closure__)
    return torch.compile(own, backend=backend, dynamic=dynamic or None, options={"fallback_random": case.is_random})


def _differences(got: list[Tensor], want: list[Tensor], tolerance: float) -> list[Tensor]:
    """For each result, which values are further from `want` than a share of the largest, or are NaN."""
    # A gradient that is zero in theory is rounding noise, so it is held to the scale of the others.
    floor, found = 1e-3 * max((float(w.abs().max()) for w in want[1:]), default=0), []
    for g, w in zip(got, want, strict=True):
        if w.is_sparse:
            g, w = (
                torch.cat([t.indices().double(), t.values()[None]]) for t in (g.to_sparse().coalesce(), w.coalesce())
            )
        g, w = g.detach().double(), w.detach().double()
        found.append(~((g - w).abs() <= tolerance * max(float(w.abs().max()) if w.numel() else 0, floor)))
    return found


def _nudged(case: Case) -> Iterator[list[Tensor]]:
    """Eager's results for inputs that differ by a rounding error."""
    inputs = [
        t
        for t in tree_leaves([case.args, list(case.later_args), case.parameters])
        if isinstance(t, Tensor) and t.is_floating_point()
    ]
    inputs = list(dict.fromkeys(inputs))
    originals = [t.data for t in inputs]
    try:
        for _ in range(4):
            noise = [NUDGE * t.abs().max() * torch.randn_like(t) for t in originals]
            for sign in (1, -1):
                for tensor, original, shift in zip(inputs, originals, noise):
                    tensor.data = original + sign * shift
                yield step_of(case.function, case)()
    finally:
        for tensor, original in zip(inputs, originals):
            tensor.data = original


def agrees(got: list[Tensor], want: list[Tensor], tolerance: float, case: Case | None = None) -> bool:
    """With `case`, a value may differ at a tie, where eager's own is as unsteady. None may be NaN."""
    if any(
        g.shape != w.shape or (g if g.layout == torch.strided else g.to_sparse()).isnan().any()
        for g, w in zip(got, want, strict=True)
    ):
        return False
    wrong = _differences(got, want, tolerance)
    if case and any(each.any() for each in wrong):
        for nudged in _nudged(case):
            wrong = [each & ~tie for each, tie in zip(wrong, _differences(nudged, want, tolerance / 2))]
    return not any(each.any() for each in wrong)


def _copy(tensors: list[Tensor], device: str) -> Callable[[], Any]:
    """Moves as many bytes as reading the inputs and writing the results once."""
    dense = [part for t in tensors for part in ((t._indices(), t._values()) if t.is_sparse else (t,))]
    source = torch.ones(sum(t.nbytes for t in dense) // 8 + 1, device=device)
    target = torch.empty_like(source)
    return lambda: target.copy_(source)


def measure(
    case: Case, device: str, seconds: float, dynamic: bool, with_stock: bool = True
) -> dict[str, dict[str, Any]]:
    """For each version: microseconds, and where they apply peak bytes, our ops' share, kernels and so on."""
    torch._dynamo.reset()
    steps: dict[str, Any] = {"eager": step_of(case.function, case)}
    want, row = steps["eager"](), dict[str, dict[str, Any]](eager={})
    for name, backend in {"stock": "inductor", "plugin": "inductor_decomps"}.items():
        if name == "stock" and (case.plugin or not with_stock):
            continue
        steps[name] = step_of(case.plugin or _compiled(case, backend, dynamic), case)
        start = time.perf_counter()
        # After a graph break both versions compile the same functions, and stock must not use up the plugin's turns.
        turns = torch._dynamo.config.patch(recompile_limit=8 if name == "stock" else 16)
        try:
            with turns, recorded() as graphs, decisions.collected() as made:
                steps[name]()
        except (RuntimeError, AssertionError):  # stock fails its own checks of indices or strides in some gradients
            if name != "stock":
                raise
            del steps[name]  # its column stays empty
            continue
        row[name] = {
            "compile_seconds": time.perf_counter() - start,
            "right": agrees(steps[name](), want, case.tolerance, case),
            "kernels": sum(len(graph.kernels) for graph in graphs),
            "aten_calls": sum(len(graph.aten_calls) for graph in graphs),
            "declined": sorted({f"{d.op}: {d.detail}" for d in made if not d.applied}),
        }
    for name, step in steps.items():
        row[name]["share"], row[name]["peak_bytes"], _ = profile(step)
    for name, prepare in case.peers.items():
        if importlib.util.find_spec(name) and (device == "cpu" or name.startswith("torch")):
            steps[name] = prepare()
            result = steps[name]()
            row[name] = {"right": agrees([result], want, 0.05)} if isinstance(result, Tensor) else {}
    steps["floor"] = _copy(
        [t for t in tree_leaves([case.args, list(case.later_args), want]) if isinstance(t, Tensor)], device
    )
    return {
        name: row.get(name, {}) | {"us": statistics.median(times) / (1 + len(case.later_args))}
        for name, times in interleaved_times(steps, seconds).items()
    }
