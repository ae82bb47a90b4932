"""Records what Inductor generates."""

import contextlib
import functools
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import patches
from ..patches import Patch


@dataclass(frozen=True)
class Kernel:
    name: str
    language: str
    source: str
    ops: tuple[str, ...]  # the ATen ops fused into it


@dataclass
class Graph:
    phase: str  # "inference", "forward" or "backward"
    source: str = ""
    kernels: list[Kernel] = field(default_factory=list)
    aten_calls: list[str] = field(default_factory=list)
    intermediate_bytes: int = 0  # of buffers that the user never sees, saved tensors included
    was_built: bool = False  # whether the C++ compiler ran for it; otherwise any C++ came from torch's disk cache


def _original_ops(nodes: Any) -> tuple[str, ...]:
    from torch._inductor.utils import aggregate_origins

    origins = sorted(aggregate_origins([node for node in nodes if hasattr(node, "node")]))
    ops = (getattr(node.meta.get("original_aten"), "overloadpacket", None) for node in origins)
    return tuple(dict.fromkeys(str(op) for op in ops if op))


def _describe(lowered: Any, graph: Graph) -> None:
    from torch._inductor import ir

    from ..internals import hint

    for node in lowered.scheduler.nodes:
        call = getattr(node, "node", None)
        if isinstance(call, ir.ExternKernel) and (op := call.op_overload or call.python_kernel_name):
            if str(op).startswith("inductor_decomps.aten_"):
                op = call.fx_node.meta.get("original_aten", op)
            graph.aten_calls.append(str(getattr(op, "overloadpacket", op)))
    outputs = lowered.graph_outputs
    visible = lowered.module.graph.output_node().meta.get("user_visible_output_idxs", range(len(outputs)))
    seen = {outputs[i].maybe_get_name() for i in visible if isinstance(outputs[i], ir.IRNode)}
    unallocated = {*lowered.removed_buffers, *lowered.wrapper_code.reuses}  # the latter are updated in place
    for name, buffer in lowered.scheduler.name_to_buf.items():
        layout = buffer.node.get_output_spec()
        owns_memory = type(layout) in (ir.FixedLayout, ir.FlexibleLayout) and not buffer.get_mutations()
        if owns_memory and name not in seen and name not in unallocated:
            graph.intermediate_bytes += hint(layout.storage_size()) * layout.dtype.itemsize


@contextlib.contextmanager
def recorded() -> Iterator[list[Graph]]:
    """Collects the graphs compiled inside. The caches that would skip code generation are off."""
    from torch._inductor import config
    from torch._inductor.utils import Placeholder
    from torch._inductor.virtualized import V

    graphs: list[Graph] = []
    kernels: list[Kernel] = []  # of the graph that is being generated

    def finish(source: str) -> None:
        phase = "backward" if V.graph.is_backward else "inference" if V.graph.is_inference else "forward"
        graphs.append(Graph(phase, source, kernels[:]))
        kernels.clear()
        _describe(V.graph, graphs[-1])

    def define(language: str, stock: Any, scheduling: Any, source: str, nodes: Any, *args: Any, **kwargs: Any) -> str:
        name = stock(scheduling, source, nodes, *args, **kwargs)
        for placeholder in (Placeholder.KERNEL_NAME, Placeholder.DESCRIPTIVE_NAME):
            source = source.replace(str(placeholder), name)
        kernels.append(Kernel(name, language, textwrap.dedent(source).strip(), _original_ops(nodes)))
        return name

    def build(stock: Any, builder: Any) -> None:
        for graph in graphs[-1:]:
            graph.was_built = True
        stock(builder)

    cpp, triton = functools.partial(define, "C++"), functools.partial(define, "Triton")
    with (
        config.patch(fx_graph_cache=False, fx_graph_remote_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
        torch.autograd.set_multithreading_enabled(False),  # so that a backward compiles under these settings
        patches.replaced(Patch.OUTPUT_CODE, finish),
        patches.wrapped({Patch.CPP_KERNELS: cpp, Patch.TRITON_KERNELS: triton, Patch.CPP_BUILDS: build}),
    ):
        yield graphs
