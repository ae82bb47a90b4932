"""What the plugin asks of Dynamo. Importing this imports none of it."""

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from . import patches

Function = TypeVar("Function", bound=Callable[..., object])


def never_traced(function: Function, reason: str = "it takes sparse tensors") -> Function:
    """Like `torch.compiler.disable`, whose wrapper takes as long as a small selection and imports all of Dynamo."""
    try:
        frames = torch._C._dynamo.eval_frame
        skip = torch._C._dynamo.eval_frame._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, torch._C._dynamo.eval_frame._FrameExecStrategy(skip, skip))
    except AttributeError:  # this runs on import, before the probe
        return torch.compiler.disable(function)
    vars(function).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=reason)
    return function


def is_exporting() -> bool:
    """Dynamo calls this for real. In torch 2.11 it takes `torch.compiler.is_exporting` itself to be always true."""
    return torch.compiler.is_exporting()


vars(is_exporting)["_dynamo_marked_constant"] = True


def guard_on(module: str, name: str) -> None:
    """Makes Dynamo compile the current frame again when a module's variable changes."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource, ImportSource

    if torch._guards.TracingContext.try_get() is not None:
        package, *path = module.split(".")
        graph = _graph_being_traced()
        is_precompiling = graph and graph.root_tx.package is not None  # torch 2.11 cannot load an `ImportSource` back
        root = graph.root_tx.import_source(package) if is_precompiling else ImportSource(package)
        source = functools.reduce(AttrSource, [*path, name], root)
        install_guard(source.make_guard(GuardBuilder.EQUALS_MATCH))


def forget_compiled_code() -> None:
    torch._dynamo.reset_code_caches()


def _graph_being_traced() -> Any:
    from torch._dynamo.symbolic_convert import tls

    translator = getattr(tls, "current_tx", None)
    return translator and translator.output


def guard_on_arrays() -> None:
    """Dynamo guards on a NumPy array as if it were a tensor, so its frame would also take a tensor for it.

    This covers the arrays that the frame has looked at so far.
    """
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import NumpyTensorSource

    if graph := _graph_being_traced():
        for source in graph.input_source_to_var:
            if isinstance(source, NumpyTensorSource):
                install_guard(source.base.make_guard(GuardBuilder.TYPE_MATCH))


vars(guard_on_arrays)["_dynamo_marked_constant"] = True


def ddp_optimizer_of(backend: Any) -> Any:
    """Under DDP, Dynamo calls a method of this object, which splits the graph and calls the user's backend."""
    owner = getattr(inspect.unwrap(backend), "__self__", None)
    return owner if hasattr(owner, "backend_compile_fn") else None


def _name_of(backend: Any) -> str | None:
    optimizer = ddp_optimizer_of(backend)
    return getattr(optimizer.backend_compile_fn if optimizer else backend, "_compiler_name", None)


def backend_being_traced_for() -> str | None:
    graph = _graph_being_traced()
    return _name_of(graph and graph.compiler_fn)


def backend_of_frame(arguments: Sequence[Any]) -> str | None:
    """From the arguments of `Patch.FRAME`."""
    return _name_of(arguments[5])


def named(backend: Callable[..., Any], name: str | None) -> Callable[..., Any]:
    """A new backend that calls `backend`, and that Dynamo knows by `name`."""
    wrapper = lambda graph, inputs: backend(graph, inputs)
    wrapper.__name__ = name or wrapper.__name__
    return wrapper


def default_backend(mode: str | None, options: dict[str, Any] | None, name: str | None) -> tuple[Any, Any]:
    """The object behind `backend="inductor"`, and the unpatched function that calls it."""
    inductor = torch._TorchCompileInductorWrapper(mode, options, None, *([name] if name else []))
    return inductor, inspect.unwrap(type(inductor).__call__)


def as_aot_compile_wants(compiled: Any) -> Any:
    """In torch 2.11, `aot_compile` wraps what it can save only if the backend is Inductor itself."""
    from torch._dynamo.aot_compile_types import BundledAOTAutogradSerializableCallable

    is_asked = torch._functorch.config.force_autograd_cache and _graph_being_traced() is None
    is_plain = inspect.isfunction(compiled) and getattr(compiled, "serialize", None)
    return BundledAOTAutogradSerializableCallable(compiled) if is_asked and is_plain else compiled


def reset_cuda_graphs() -> None:
    if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
        trees.reset_cudagraph_trees()


def vary_length(vector: torch.Tensor) -> None:
    torch._dynamo.maybe_mark_dynamic(vector, 0)


@functools.cache
def trace_sparse_stand_ins(kind: type) -> None:
    """`Patch.OVERRIDABLE`, `Patch.REFLECTED_MATMUL` and `Patch.STATIC_BUFFERS`."""
    from torch._dynamo.variables.builtin import BUILTIN_TO_TENSOR_RFN_MAP
    from torch._dynamo.variables.torch import get_overridable_functions

    sparse = torch.sparse
    get_overridable_functions().update([torch.spmm, sparse.mm, sparse.addmm, sparse.sampled_addmm])
    get_overridable_functions().update([sparse.softmax, sparse.log_softmax])
    BUILTIN_TO_TENSOR_RFN_MAP.setdefault(operator.matmul, torch.Tensor.__rmatmul__)

    def mark_static(stock: Callable[..., None], builder: Any, value: Any, *args: Any, **kwargs: Any) -> None:
        if not isinstance(value, kind):
            stock(builder, value, *args, **kwargs)

    patches.set_installed(kind, True, lambda: patches.wrapped({patches.Patch.STATIC_BUFFERS: mark_static}))
