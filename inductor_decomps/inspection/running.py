"""Compiles and runs the user's function, forward and backward, for a report."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import decisions
from ..backend import backend
from ..hooks.dynamo import named
from ..hooks.eager import tree_leaves
from ..hooks.inspecting.autograd import autograd_clock, recorded_since
from ..hooks.inspecting.emulation import triton_without_gpu
from ..hooks.inspecting.recording import recorded
from ..hooks.inspecting.tracing import compiled_apart, stock_backend
from . import profiling
from .missed import watched
from .state import Snapshot, preserved

FEWEST_ROUNDS = 5


def _backward(outputs: list[Tensor], began: int) -> None:
    """Differentiates back to the leaves, and to whatever existed before the call. Touches no `.grad`."""
    roots, ends = recorded_since(began, outputs)
    if not ends:
        return
    try:
        torch.autograd.grad(roots, ends, [torch.ones_like(root) for root in roots], allow_unused=True)
    except RuntimeError as error:
        if "backward through the graph a second time" not in str(error):  # the function ran its own backward
            raise


@dataclass
class Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def step(self, version: Callable[..., Any]) -> list[Tensor]:
        began = autograd_clock()
        outputs = [out for out in tree_leaves(version(*self.args, **self.kwargs)) if isinstance(out, Tensor)]
        _backward(outputs, began)
        return outputs

    @contextlib.contextmanager
    def compiled(self, snapshot: Snapshot, plugin: bool) -> Iterator[Callable[..., Any]]:
        def compile_graph(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
            snapshot.add(inputs)  # these include the tensors that only tracing finds
            return (backend if plugin else stock_backend)(graph, inputs)

        with compiled_apart(self.function, named(compile_graph, backend.__name__ if plugin else "stock")) as version:
            yield version

    def record(self, plugin: bool, as_triton: bool) -> dict[str, Any]:
        """The members of a report that one compile gives."""
        emulation = triton_without_gpu() if as_triton else contextlib.nullcontext()
        with (
            preserved(self.function, (self.args, self.kwargs)) as snapshot,
            emulation,
            recorded() as graphs,
            decisions.collected() as made,
            self.compiled(snapshot, plugin) as version,
            watched() as missed,
        ):
            start = time.perf_counter()
            self.step(version)
            seconds = time.perf_counter() - start
        found = (
            {"decisions": decisions.merged(made), "missed": decisions.merged(missed)} if plugin else {"decisions": []}
        )
        return {"graphs": graphs, "_first_call_seconds": seconds, **found}

    def measure(self, seconds: float) -> dict[str, dict[str, Any]]:
        """The members of a report that running each version gives."""
        with (
            preserved(self.function, (self.args, self.kwargs)) as snapshot,
            self.compiled(snapshot, False) as stock,
            self.compiled(snapshot, True) as plugin,
        ):
            versions, outputs = {"eager": self.function, "stock": stock, "plugin": plugin}, {}
            for name, version in reversed(versions.items()):  # compiling first completes the snapshot
                torch.manual_seed(0)
                outputs[name] = [out.detach().clone() for out in self.step(version)]
                snapshot.restore()
            steps = {name: functools.partial(self.step, version) for name, version in versions.items()}
            times = interleaved_medians(steps, seconds)
            profiles = {name: profiling.profile(step) for name, step in steps.items()}
        return {
            "microseconds": times,
            "difference_from_eager": {
                name: largest_difference(outputs[name], outputs["eager"]) for name in list(steps)[1:]
            },
            "peak_bytes": {name: profile.peak_bytes for name, profile in profiles.items()},
            "share_of_step": {name: profiles[name].share for name in ("eager", "plugin")},
        }


def largest_difference(got: list[Tensor], want: list[Tensor]) -> float:
    """A NaN counts as infinitely far from a number, and equal to another NaN."""
    largest = 0.0
    for a, b in zip(got, want, strict=True):
        if a.shape != b.shape:
            return torch.inf
        a, b = (t.detach().to_dense().to(torch.promote_types(t.dtype, torch.float64)) for t in (a, b))
        gaps = (a - b).abs().nan_to_num(torch.inf, torch.inf)[(a != b) & ~(a.isnan() & b.isnan())]
        largest = max(largest, float(gaps.max())) if gaps.numel() else largest
    return largest


def interleaved_medians(steps: Mapping[str, Callable[[], Any]], seconds: float) -> dict[str, float]:
    """Median microseconds for each step. They take turns, so that a busy moment slows them all alike."""
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    samples: dict[str, list[float]] = {name: [] for name in steps}
    end, rounds = time.perf_counter() + seconds, 0
    while rounds < FEWEST_ROUNDS or time.perf_counter() < end:
        rounds += 1
        for name, step in steps.items():
            step()  # warms the caches that the step before it cooled
            wait()
            start = time.perf_counter()
            step()
            wait()
            samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) * 1e6 for name, times in samples.items()}
