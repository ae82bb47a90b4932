"""Compiles a function of ours without Dynamo, which may be switched off, or busy with one of the user's frames."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch import config as autograd_config
from torch._guards import TracingContext, compile_context, tracing
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import _pop_mode_temporarily

from .compiler import Overlay, compile_with
from .internals import real_tensors

# Whatever the user has set for their own graphs. With a cache, no pass and no lowering would run.
_SETTINGS = {
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
    "cpp_wrapper": False,
    "freezing": False,
    "max_autotune": False,
    "max_autotune_pointwise": False,
    "triton.cudagraphs": False,
    "compile_threads": 1,
    "pre_grad_custom_pass": None,
    "joint_custom_pre_pass": None,
    "joint_custom_post_pass": None,
    "post_grad_custom_pre_pass": None,
    "post_grad_custom_post_pass": None,
}


def _unchanged(tensor: Tensor) -> Tensor:
    return tensor


@contextlib.contextmanager
def apart_from_the_caller() -> Iterator[None]:
    """Sets aside the compile that this thread is in, and the modes that the user has put around it."""
    with contextlib.ExitStack() as stack:
        while torch._C._len_torch_function_stack():
            stack.enter_context(_pop_mode_temporarily())
        with (
            tracing(None),
            compile_context(None),
            real_tensors(),
            torch.inference_mode(False),
            torch.enable_grad(),
            # Activation checkpointing counts the tensors that are saved inside it.
            torch.autograd.graph.saved_tensors_hooks(_unchanged, _unchanged),
        ):
            yield


def compiled(
    overlay: Overlay, function: Callable[..., Sequence[Tensor]], args: Sequence[Tensor], results: int, dynamic: bool
) -> Callable[..., Any]:
    """`function` returns as many tensors as `results`. Its backward is compiled at once too."""
    graph = torch.fx.Graph()
    call = graph.call_function(function, tuple(graph.placeholder(f"input{n}") for n in range(len(args))))
    graph.output(tuple(graph.call_function(operator.getitem, (call, n)) for n in range(results)))
    mode = FakeTensorMode(shape_env=ShapeEnv())
    fakes = [mode.from_tensor(arg, static_shapes=not dynamic) for arg in args]
    with (
        tracing(TracingContext(mode)),
        autograd_config.patch(enable_autograd_cache=False, force_non_lazy_backward_lowering=True),
    ):
        return compile_with(overlay, torch.fx.GraphModule({}, graph), fakes, _SETTINGS)
