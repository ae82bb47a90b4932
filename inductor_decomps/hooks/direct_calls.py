"""Calls a CPU inference graph's generated code directly, where the layers around it would have nothing to do.

A kernel pushes those layers out of the cache, so each call of them is slow.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._functorch._aot_autograd.runtime_wrappers import SerializableCompiledFunction
from torch._inductor.output_code import CompiledFxGraph
from torch.autograd import profiler


def _only_returns(metadata: Any) -> bool:
    """Whether a graph's results are ready as they are, and it changes nothing else."""
    return not (
        any(each.mutates_data or each.mutates_metadata for each in metadata.input_info)
        or metadata.num_mutated_inp_runtime_indices
        or metadata.num_outputs_aliased
        or metadata.num_intermediate_bases
        or metadata.dynamic_outputs
        or metadata.grad_enabled_mutation is not None
    )


def direct_where_possible(stock: Callable[..., Any], compiled: Any, **options: Any) -> Callable[..., Any]:
    """Stands in for the function that puts AOTAutograd's run-time wrapper around `compiled`."""
    wrapped = stock(compiled, **options)
    graph = compiled.compiled_fn if isinstance(compiled, SerializableCompiledFunction) else compiled
    if (
        options["trace_joint"]
        or options["disable_amp"]
        or not _only_returns(options["runtime_metadata"])
        or not isinstance(graph, CompiledFxGraph)
        or set(graph.device_types) != {"cpu"}
    ):
        return wrapped
    is_first = True

    @functools.wraps(wrapped)
    def call_directly(inputs: list[Any]) -> Any:
        nonlocal is_first
        # torch checks custom ops on the first call, and marks each layer in a profiler's trace.
        if is_first or profiler._is_profiler_enabled:
            is_first = False
            return wrapped(inputs)
        records = torch.is_grad_enabled()
        try:
            torch._C._set_grad_enabled(False)
            return list(graph.current_callable(inputs))
        finally:
            torch._C._set_grad_enabled(records)

    return call_directly
