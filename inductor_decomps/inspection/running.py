"""Compiles and runs the user's function, forward and backward, for a report."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._inductor.compile_fx import compile_fx
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.utils._pytree import tree_leaves

from .. import decisions
from ..backend import backend
from ..hooks.emulation import triton_without_gpu
from ..hooks.recording import Graph, compiled_apart, recorded
from .state import Snapshot, preserved

FEWEST_ROUNDS = 5


def _backward(outputs: list[Tensor], began: int) -> None:
    """Differentiates back to the leaves, and to whatever existed before the call. Touches no `.grad`."""
    roots = [out for out in outputs if out.grad_fn is not None and out.grad_fn._sequence_nr() >= began]
    ends: dict[GradientEdge, None] = {}
    seen, stack = set(), [get_gradient_edge(root).node for root in roots]
    while stack:
        for node, position in stack.pop().next_functions:
            if node is not None and (hasattr(node, "variable") or node._sequence_nr() < began):
                ends[GradientEdge(node, position)] = None
            elif node is not None and node not in seen:
                seen.add(node)
                stack.append(node)
    if not ends:
        return
    try:
        torch.autograd.grad(roots, list(ends), [torch.ones_like(root) for root in roots], allow_unused=True)
    except RuntimeError as error:
        if "backward through the graph a second time" not in str(error):  # the function ran its own backward
            raise


@dataclass
class Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def step(self, version: Callable[..., Any]) -> list[Tensor]:
        began = torch.autograd._get_sequence_nr()
        outputs = [out for out in tree_leaves(version(*self.args, **self.kwargs)) if isinstance(out, Tensor)]
        _backward(outputs, began)
        return outputs

    @contextlib.contextmanager
    def compiled(self, snapshot: Snapshot, plugin: bool) -> Iterator[Callable[..., Any]]:
        def compile_graph(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
            snapshot.add(inputs)  # these include the tensors that only tracing finds
            return (backend if plugin else compile_fx)(graph, inputs)

        with compiled_apart(self.function, compile_graph) as version:
            yield version

    def record(self, plugin: bool, as_triton: bool) -> tuple[list[Graph], list[decisions.Decision]]:
        emulation = triton_without_gpu() if as_triton else contextlib.nullcontext()
        with (
            preserved(self.function, (self.args, self.kwargs)) as snapshot,
            emulation,
            recorded() as graphs,
            decisions.collected() as made,
            self.compiled(snapshot, plugin) as version,
        ):
            self.step(version)
        return graphs, list(dict.fromkeys(made))

    def measure(self, seconds: float) -> tuple[dict[str, float], dict[str, float]]:
        """Each version's median microseconds, and its outputs' largest difference from eager's."""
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
            times = interleaved_medians({name: lambda v=v: self.step(v) for name, v in versions.items()}, seconds)  # type: ignore[misc]
        return times, {name: largest_difference(outputs[name], outputs["eager"]) for name in ("stock", "plugin")}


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


def interleaved_medians(steps: dict[str, Callable[[], Any]], seconds: float) -> dict[str, float]:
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
