"""Routes Dynamo's graphs to the plugin or to stock Inductor, following the switch."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from .. import switch
from . import compatibility, tracing


def _guarded_rules(flag: str) -> list[str]:
    """Reads one of the switch's flags, and makes Dynamo recompile the current frame when it changes."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource, ImportSource

    if torch._guards.TracingContext.try_get() is not None:
        module = AttrSource(ImportSource("inductor_decomps"), "switch")
        install_guard(AttrSource(module, flag).make_guard(GuardBuilder.EQUALS_MATCH))
    return getattr(switch, flag).split()


def _route(flag: str, stock: Callable[..., Any], wrapper: Any, graph: Any, inputs: Any, **kwargs: Any) -> Any:
    def with_plugin() -> Any:
        names = _guarded_rules(flag)
        if not names:
            return None
        from .compiler import compile_with_rules

        settings = {**wrapper.config, **(kwargs.get("config_patches") or {})}
        return compile_with_rules(graph, inputs, names, settings, getattr(wrapper, "name", None))

    return compatibility.or_stock(with_plugin, lambda: stock(wrapper, graph, inputs, **kwargs))


@functools.cache
def _stock_call() -> Callable[..., Any]:
    return torch._TorchCompileInductorWrapper.__call__


@functools.cache
def install() -> None:
    """Puts the switch in front of plain `torch.compile`. It stays, and passes through while no rule is on."""
    import torch._dynamo

    tracing.install()
    stock = _stock_call()

    @functools.wraps(stock)
    def call(wrapper: Any, graph: Any, inputs: Any, **kwargs: Any) -> Any:
        return _route("for_default_backend", stock, wrapper, graph, inputs, **kwargs)

    torch._TorchCompileInductorWrapper.__call__ = call
    torch._dynamo.reset_code_caches()  # what was compiled before has no guard on the switch


def compile_for_named_backend(
    graph: Any, inputs: Any, mode: str | None, options: dict[str, Any] | None, name: str | None
) -> Any:
    wrapper = torch._TorchCompileInductorWrapper(mode, options, None, *([name] if name else []))
    return _route("for_named_backend", _stock_call(), wrapper, graph, inputs)


def reset_cuda_graphs() -> None:
    if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
        trees.reset_cudagraph_trees()
