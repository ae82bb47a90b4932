"""Compiles and runs the user's function, forward and backward, for a report."""

import contextlib
import functools
import random
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from rich.console import Console
from torch import Tensor

from .. import decisions
from ..backend import backend
from ..hooks.dynamo import named
from ..hooks.eager import tree_leaves
from ..hooks.inspecting.autograd import autograd_clock, recorded_since
from ..hooks.inspecting.emulation import triton_without_gpu
from ..hooks.inspecting.recording import recorded
from ..hooks.inspecting.tracing import compiled_apart, recompiles, stock_backend, with_eagers_draws
from . import profiling
from .missed import watched
from .state import Snapshot, preserved

FEWEST_ROUNDS = 5


def _showing(activity: str) -> contextlib.AbstractContextManager[Any]:
    """A spinner, on a terminal. A compile can take minutes."""
    console = Console(stderr=True)
    return console.status(f"inductor_decomps is {activity}") if console.is_terminal else contextlib.nullcontext()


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
            _showing(f"compiling {'with the plugin' if plugin else 'as stock, to compare'}"),
            preserved(self.function, (self.args, self.kwargs)) as snapshot,
            emulation,
            recorded() as graphs,
            decisions.collected() as made,
            self.compiled(snapshot, plugin) as version,
            watched() as missed,
            recompiles() as repeated,
        ):
            start = time.perf_counter()
            self.step(version)
            seconds = time.perf_counter() - start
        found = (
            {"decisions": decisions.merged(made), "missed": decisions.merged(missed)} if plugin else {"decisions": []}
        )
        return {"graphs": graphs, "recompiles": repeated, "_first_call_seconds": seconds, **found}

    def seeded_outputs(self, version: Callable[..., Any], snapshot: Snapshot) -> list[Tensor]:
        for seed in (torch.manual_seed, random.seed, numpy.random.seed):
            seed(0)
        outputs = [out.detach().clone() for out in self.step(version)]
        snapshot.restore()
        return outputs

    def differences(self, versions: Mapping[str, Callable[..., Any]], snapshot: Snapshot) -> dict[str, float]:
        """Inductor draws other numbers than eager, so a random function is compiled again, with eager's generator."""
        outputs = {name: self.seeded_outputs(version, snapshot) for name, version in versions.items()}
        want = self.seeded_outputs(self.function, snapshot)
        drawn = _random_states()
        torch.manual_seed(0)
        for name in () if all(map(torch.equal, drawn, _random_states())) else versions:
            with with_eagers_draws(), self.compiled(snapshot, name == "plugin") as version:
                outputs[name] = self.seeded_outputs(version, snapshot)
        return {name: largest_difference(got, want) for name, got in outputs.items()}

    def measure(self, seconds: float) -> dict[str, Any]:
        """The members of a report that running each version gives."""
        with (
            _showing("timing eager, stock and the plugin"),
            preserved(self.function, (self.args, self.kwargs)) as snapshot,
            self.compiled(snapshot, False) as stock,
            self.compiled(snapshot, True) as plugin,
        ):
            differences = self.differences({"stock": stock, "plugin": plugin}, snapshot)  # this completes the snapshot
            versions = {"eager": self.function, "stock": stock, "plugin": plugin}
            steps = {name: functools.partial(self.step, version) for name, version in versions.items()}
            times = interleaved_times(steps, seconds)
            profiles = {name: profiling.profile(step) for name, step in steps.items()}
        quartiles = {name: statistics.quantiles(each) for name, each in times.items()}
        return {
            "microseconds": {name: median for name, (_, median, _) in quartiles.items()},
            "noise": {name: (high - low) / median for name, (low, median, high) in quartiles.items()},
            "difference_from_eager": differences,
            "largest_ops": profiles["eager"].largest_ops,
            "peak_bytes": {name: profile.peak_bytes for name, profile in profiles.items()},
            "share_of_step": {name: profiles[name].share for name in ("eager", "plugin")},
        }


def _random_states() -> list[Tensor]:
    return [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ())]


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


def interleaved_times(steps: Mapping[str, Callable[[], Any]], seconds: float) -> dict[str, list[float]]:
    """Each step's times in microseconds. They take turns, so that a busy moment slows them all alike."""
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
            samples[name].append((time.perf_counter() - start) * 1e6)
    return samples
