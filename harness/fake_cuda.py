"""Lowers a function for `cuda:0` on a machine with no GPU, and assembles its kernels to count what they need."""

import contextlib
import math
import operator
import pathlib
import re
import subprocess
import tempfile
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch._inductor import compile_fx
from torch._inductor.codecache import AotCodeCompiler, CudaKernelParamCache, PyCodeCache
from torch._inductor.codegen.wrapper import PythonWrapperCodegen
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime.hints import DeviceProperties
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves, tree_map_only

from inductor_decomps import decisions, rules
from inductor_decomps.backend import backend
from inductor_decomps.compiler import overlay_of
from inductor_decomps.hooks import dynamo
from inductor_decomps.hooks.compiler import compile_with
from inductor_decomps.hooks.inspecting import emulation
from inductor_decomps.hooks.inspecting.recording import Graph, recorded


@dataclass(frozen=True)
class Launch:
    kernel: str
    programs: int
    registers: int  # for each thread
    spilled_bytes: int
    shared_bytes: int
    barriers: int
    barriers_in_loops: int


@dataclass
class Lowered:
    graphs: list[Graph]
    decisions: list[decisions.Decision]
    launches: dict[int, list[Launch]]  # for each compute capability


@contextlib.contextmanager
def _an_h100() -> Iterator[list[emulation.Kernel]]:
    h100, real_to = DeviceProperties("cuda", 0, 132, 90, 9, 65536, 2048, warp_size=32), torch.Tensor.to

    def generate_only(lowered: Any) -> Any:
        GraphLowering.save_output_code(lowered.codegen()[0].value)
        return types.SimpleNamespace(call=lambda *_: None, key="", __file__="")

    def to(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:  # a constant, on its way to the GPU
        moved = type(tensor) is torch.Tensor and args and getattr(args[0], "type", None) == "cuda"
        return tensor if moved else real_to(tensor, *args, **kwargs)

    with (
        emulation.triton_without_gpu() as kernels,
        # Both of these would run ops on the device.
        torch._inductor.config.patch(joint_graph_constant_folding=False, pattern_matcher=False),
        torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
        mock.patch("torch._inductor.scheduler.has_triton", lambda: True),
        mock.patch.object(DeviceProperties, "create", lambda device: h100),
        mock.patch.multiple(torch.cuda, get_device_capability=lambda *_: (9, 0), current_device=lambda: 0),
        mock.patch.object(compile_fx, "_check_triton_bf16_support"),
        mock.patch.object(GraphLowering, "compile_to_module", generate_only),
        mock.patch.object(torch.Tensor, "to", to),
        # As under Dynamo, with the named backend.
        mock.patch.object(torch.compiler, "is_compiling", lambda: True),
        mock.patch.object(dynamo, "backend_being_traced_for", lambda: backend.__name__),
    ):
        yield kernels


def _on_cuda(tensor: Any) -> Any:
    if not isinstance(tensor, torch.Tensor):
        return tensor
    with tensor.fake_mode:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda:0")


def _generate_for_cuda(module: torch.fx.GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
    """Autograd needs a driver for CUDA tensors, so a training step is traced on the CPU and moved here."""
    moved = lambda argument: torch.device("cuda:0") if isinstance(argument, torch.device) else argument
    for node in module.graph.nodes:
        node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), moved)
        node.meta["val"] = torch.fx.node.map_aggregate(node.meta.get("val"), _on_cuda)
    module.recompile()
    with torch._inductor.config.patch(cpu_backend="cpp"):
        return compile_fx.compile_fx_inner(module, [*map(_on_cuda, inputs)], **options)


def _barriers_in_loops(ptx: str) -> int:
    """A loop runs from a label to a later branch back to it."""
    labels = {found[1]: found.start() for found in re.finditer(r"^(\$L__\w+):", ptx, re.MULTILINE)}
    loops = [(labels[found[1]], found.start()) for found in re.finditer(r"bra(?:\.uni)?\s+(\$L__\w+)", ptx)]
    return sum(any(first < at.start() < last for first, last in loops) for at in re.finditer(r"bar\.sync", ptx))


def _launch(name: str, kernel: emulation.Kernel, arguments: str, capability: int) -> Launch:
    """With the first of Inductor's candidates that does not spill, since its autotuner drops those that do."""
    tried = []
    for config in kernel.configs():
        tried.append(_launch_with(config, name, kernel, arguments, capability))
        if not tried[-1].spilled_bytes:
            break
    return min(tried, key=lambda launch: launch.spilled_bytes)


def _launch_with(config: Any, name: str, kernel: emulation.Kernel, arguments: str, capability: int) -> Launch:
    import triton

    compiled, blocks = kernel.assemble(capability, config), config.kwargs
    with tempfile.NamedTemporaryFile() as file:
        pathlib.Path(file.name).write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.run(command, capture_output=True, text=True).stdout))
    given = arguments.split(", ")
    if kernel.settings["inductor_meta"]["grid_type"] == "FixedGrid":
        programs = math.prod(map(int, given[-3:]))
    else:
        sizes = dict(zip(kernel.function.arg_names, given))
        programs = math.prod(
            -(-int(sizes[f"{a}numel"]) // blocks[f"{a.upper()}BLOCK"])
            for a in "xyz"
            if f"{a}numel" in sizes and f"{a.upper()}BLOCK" in blocks
        )
    ptx = compiled.asm["ptx"]
    resources = int(usage["REG"]), int(usage["STACK"]), compiled.metadata.shared
    return Launch(name, programs, *resources, ptx.count("bar.sync"), _barriers_in_loops(ptx))


@contextlib.contextmanager
def _packaging() -> Iterator[None]:
    """AOTInductor, up to its C++ source. It would time each kernel on the GPU, and here takes the first candidate."""

    def store_kernels(wrapper: Any) -> None:
        exec(wrapper.kernel_autotune_defs.getvalue(), scope := {})
        for name, kernel in scope.items():
            if not isinstance(kernel, emulation.Kernel):
                continue
            config, compiled, names = kernel.configs()[0], kernel.assemble(), kernel.function.arg_names
            given = [each for each in names if each not in kernel.blocks]
            grid = kernel.settings["inductor_meta"].get("extra_launcher_args", ())
            facts = {"mangled_name": name, "num_warps": config.num_warps, "shared_mem": compiled.metadata.shared}
            facts |= {"config": config.kwargs, "def_args": [*given, *grid], "call_args": given, "stream": None}
            facts |= dict.fromkeys(["global_scratch", "profile_scratch"], 0)
            CudaKernelParamCache.set(name, facts | kernel.settings, compiled.asm["cubin"], "cubin")

    def only_record(graph: Any, source: str, *args: Any, **kwargs: Any) -> str:
        GraphLowering.save_output_code(source)
        return ""

    with (
        V.set_aot_compilation(True),
        torch._inductor.config.patch({"cpp_wrapper": True, "triton.autotune_at_compile_time": True}),
        mock.patch.object(PythonWrapperCodegen, "generate_and_run_autotune_block", store_kernels),
        mock.patch.object(AotCodeCompiler, "compile", only_record),
    ):
        yield


def _loaded(graph: Graph) -> dict[str, emulation.Kernel]:
    kernels = (kernel for kernel in graph.kernels if kernel.language == "Triton")
    return {kernel.name: getattr(PyCodeCache.load(kernel.source), kernel.name) for kernel in kernels}


def lowered(
    function: Callable[..., Any],
    args: Sequence[Any],
    plugin: bool = True,
    capabilities: Sequence[int] = (90,),
    packaged: bool = False,
) -> Lowered:
    """`args` are tensors on any device, `meta` too. If one requires a gradient, the backward is lowered as well.

    If it is `packaged`, the graph's source is AOTInductor's C++, and its launches are not counted.
    """

    def flat(*tensors: torch.Tensor) -> list[Any]:
        given = iter(tensors)
        return tree_leaves(function(*tree_map_only(torch.Tensor, lambda _: next(given), args)))

    generate = lambda *args, **options: _generate_for_cuda(*args, **options | {"cpp_wrapper": packaged})
    with _an_h100() as kernels:
        tensors = [leaf for leaf in tree_leaves(args) if leaf is not None]
        with FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True):
            device = "cpu" if any(a.requires_grad for a in tensors) else "cuda:0"
            where = lambda a: {"dtype": a.dtype, "device": device, "requires_grad": a.requires_grad}
            fakes = [torch.empty_strided(a.shape, a.stride(), **where(a)) for a in tensors]
            outputs = len(flat(*fakes))
        graph = torch.fx.Graph()
        results = graph.call_function(flat, tuple(graph.placeholder(f"input{i}") for i in range(len(fakes))))
        graph.output(tuple(graph.call_function(operator.getitem, (results, i)) for i in range(outputs)))
        module = torch.fx.GraphModule({}, graph)
        with (
            recorded() as graphs,
            decisions.collected() as made,
            _packaging() if packaged else contextlib.nullcontext(),
        ):
            if plugin:
                compile_with(overlay_of(rules.NAMES), module, fakes, {}, generate=generate)
            else:
                compile_fx.compile_fx(module, fakes, inner_compile=generate)
        launches: dict[int, list[Launch]] = {capability: [] for capability in capabilities}
        for each in graphs:
            loaded = _loaded(each)
            for name, arguments in re.findall(r"(\w+)\.run\((.*), stream=", each.source):
                for capability in capabilities:
                    launches[capability].append(_launch(name, loaded[name], arguments, capability))
        kernels.clear()
    return Lowered(graphs, made, launches)
