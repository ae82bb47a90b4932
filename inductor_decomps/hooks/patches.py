"""Every patch that the plugin makes to torch: what, why, and for how long."""

import atexit
import contextlib
import enum
import functools
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock


class Lifetime(enum.Enum):
    TRACE = "while Dynamo traces one frame for a backend that has a rule on"
    COMPILE = "for one compile with a rule on"
    SWITCH = "while a rule is on, which for the named backend is from its first use, outside `disabled` blocks"
    PROCESS = "from the first `enable` on"
    MATRIX = "from the first `sparse.Matrix` on, for every backend"
    REPORT = "while `inspect` runs"


TRACE, COMPILE, SWITCH, PROCESS, MATRIX, REPORT = Lifetime


class Patch(enum.Enum):
    # fmt: off
    DEFAULT_BACKEND = "torch:_TorchCompileInductorWrapper.__call__", PROCESS, (
        "Routes plain torch.compile. It stays, because what is compiled with no rule on needs a guard on the switch.")
    FAKE_KERNELS = "torch._decomp:decomposition_table", SWITCH, (
        "Dynamo runs stock's Python kernels before any backend, and some fix a size or fail on an unrelated line.")
    FRAME = "torch._dynamo.convert_frame:_compile", SWITCH, (
        "No hook tells a backend that Dynamo is starting on a frame. `inspect` also notes the frames here.")
    FAKE_RESULTS = "torch._dynamo.utils:run_node", TRACE, (
        "Running `linspace`, `F.interpolate` or `math.exp` on fake values fixes their numbers.")
    MATH_RANGES = "torch.utils._sympy.value_ranges:SymPyValueRangeAnalysis", TRACE, "Learns of `math`'s functions."
    MATH_CALLS = "torch.utils._sympy.reference:PythonReferenceAnalysis", TRACE, "As for MATH_RANGES."
    FIXED_FLOATS = "torch._dynamo.symbolic_convert:TensorifyState.force_specializations", TRACE, (
        "Dynamo would go on fixing a float because an earlier graph fixed one of the same name.")
    ISINSTANCE = "torch._dynamo.variables.builtin:BuiltinVariable.call_function", TRACE, (
        "Dynamo gives up on a function, and on its callers, at an `isinstance` with nested tuples of types.")
    GRADIENTS = "torch._dynamo.variables.torch:TorchInGraphFunctionVariable.call_function", TRACE, (
        "Training on forces needs `autograd.grad` in the graph, and torch's own setting for that is unsound.")
    OVERRIDABLE = "torch._dynamo.variables.torch:get_overridable_functions", MATRIX, (
        "Dynamo offers `__torch_function__` only the calls in this set, which lacks those that a `Matrix` answers.")
    REFLECTED_MATMUL = "torch._dynamo.variables.builtin:BUILTIN_TO_TENSOR_RFN_MAP", MATRIX, (
        "Without an entry here, Dynamo hands `__torch_function__` the operands of `matrix @ x` as `x @ matrix`.")
    STATIC_BUFFERS = "torch._dynamo.variables.builder:VariableBuilder.mark_static_input", MATRIX, (
        "Dynamo marks the address of each of a module's buffers, and fails on one that is a `Matrix`.")
    PACKAGING = "torch._inductor.compile_fx:compile_fx_aot", SWITCH, "Routes AOTInductor."
    COMPILE_FX = "torch._inductor.compile_fx:compile_fx", COMPILE, "AOTInductor cannot be given decompositions."
    COMPOSITES = "torch._ops:OperatorBase.py_impl", COMPILE, (
        "The kernels that this registers take upsample ops apart above autograd, before any table sees them.")
    SUBGRAPHS = "torch._inductor.compile_fx:_recursive_joint_graph_passes", COMPILE, (
        "A pass is not told whose subgraph it has, and flex_attention's can hold no kernel.")
    DONATION = "torch._functorch._aot_autograd.graph_compile:collect_bw_donated_buffer_idxs", COMPILE, (
        "A backward that may overwrite what our rewrites save would refuse `retain_graph=True`, unlike stock's.")
    CPP_FUSION = "torch._inductor.codegen.cpp:CppScheduling.can_fuse_vertical", COMPILE, (
        "Stock fuses into a template consumers that ours cannot take.")
    TEMPLATE_LOOPS = "torch._inductor.codegen.cpp_template_kernel:CppKernelProxy", COMPILE, (
        "A template cannot choose the class that writes its loops, and some of torch's vector calls are slow.")
    CPP_LOOPS = "torch._inductor.codegen.cpp:CppScheduling.kernel_proxy_cls", COMPILE, (
        "torch's hook for the class that writes its loops. Those that inline a primitive get the faster calls too.")
    CPP_THREADS = "torch._inductor.codegen.cpp:LoopNest.max_parallel_depth", COMPILE, (
        "Stock counts a loop shorter than a vector as no steps, and then starts its threads for each edge.")
    CPP_VECTORS = "torch._inductor.codegen.cpp:TilingSelect.select_tiling", COMPILE, (
        "Stock takes its vectors along a dense axis of two or three numbers, which is slower than scalar code.")
    CPP_SPLITS = "torch._inductor.codegen.cpp:CppScheduling.try_loop_split", COMPILE, (
        "Stock splits no loop that has a remainder or a reduction, and so divides for each tap of an `unfold`.")
    SCALAR_OPS = "torch._inductor.codegen.cpp:CppKernel.overrides", COMPILE, (
        "Stock's scalar code branches on a relu's sign and on a new maximum, and mispredicts half of the time.")
    INDEX_CHECKS = "torch._inductor.codegen.common:CSEProxy.indirect_indexing", COMPILE, (
        "Stock's error for a bad index does not say what the index was.")
    CPP_KERNELS = "torch._inductor.codegen.cpp:CppScheduling.define_kernel", COMPILE, (
        "Stock builds each kernel by itself, at a second each, and a bad index in its parallel loops ends the process.")
    EARLY_INDEXING = "torch._inductor.ir:FlexibleLayout.allow_indexing", COMPILE, (
        "Lets a lowering look at what an operand reads before its layout is fixed, as Inductor's own do.")
    CPP_NAMES = "torch._inductor.codegen.cpp:get_fused_kernel_name", COMPILE, "Names a kernel after its primitive."
    TRITON_NAMES = "torch._inductor.codegen.triton:get_fused_kernel_name", COMPILE, "As for CPP_NAMES."
    OUTPUT_CODE = "torch._inductor.graph:GraphLowering.save_output_code", REPORT, "torch's hook for a graph's source."
    TRITON_KERNELS = "torch._inductor.codegen.triton:TritonScheduling.define_kernel", REPORT, "Collects kernels."
    CPP_BUILDS = "torch._inductor.cpp_builder:CppBuilder.build", REPORT, "Tells a build from a hit in the disk cache."
    SHAPE_HISTORY = "torch._dynamo.pgo:_CODE_STATE", REPORT, "Keeps the user's own function from turning dynamic."
    TRITON_HASH = "torch.utils._triton:triton_hash_with_backend", REPORT, "It asks the driver of a GPU."
    DEVICE = "torch._inductor.runtime.hints:DeviceProperties.create", REPORT, "Describes an H100 where there is none."
    DRIVERS = "torch._inductor.runtime.triton_helpers", REPORT, "There is no driver to select."
    AUTOTUNERS = "torch._inductor.runtime.triton_heuristics", REPORT, "Kernels go to Triton's interpreter."
    TRITON_BUILD = "torch._inductor.async_compile:AsyncCompile.triton", REPORT, "Kernels are loaded, and not built."
    # fmt: on

    def __init__(self, target: str, lifetime: Lifetime, why: str) -> None:
        self.target, self.lifetime, self.why = target, lifetime, why


# Takes torch's own function, and then that function's arguments.
Wrapper = Callable[..., Any]

_installed: dict[Any, contextlib.ExitStack] = {}


def replaced(patch: Patch, new: Any) -> contextlib.AbstractContextManager[Any]:
    return mock.patch(patch.target.replace(":", "."), new)


def updated(patch: Patch, attributes: Mapping[str, Any]) -> contextlib.AbstractContextManager[Any]:
    return mock.patch.multiple(pkgutil.resolve_name(patch.target), create=True, **attributes)


@contextlib.contextmanager
def wrapped(wrappers: Mapping[Patch, Wrapper]) -> Iterator[None]:
    def around(wrapper: Wrapper, stock: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(stock)(lambda *args, **kwargs: wrapper(stock, *args, **kwargs))

    with contextlib.ExitStack() as stack:
        for patch, wrapper in wrappers.items():
            stack.enter_context(replaced(patch, around(wrapper, pkgutil.resolve_name(patch.target))))
        yield


def set_installed(key: Any, is_wanted: bool, patches: Callable[[], contextlib.AbstractContextManager[Any]]) -> None:
    """Makes or undoes patches that outlast a block. `key` names them."""
    if is_wanted and key not in _installed:
        with contextlib.ExitStack() as stack:
            stack.enter_context(patches())
            _installed[key] = stack.pop_all()
    elif not is_wanted and key in _installed:
        _installed.pop(key).close()


@atexit.register
def _undo_installed() -> None:
    """Left to the garbage collector, they would be undone after torch's modules are gone."""
    while _installed:
        _installed.popitem()[1].close()
