"""Compiles one of Dynamo's graphs with a set of rules, or as stock where that cannot be done."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from . import decisions, rules
from .hooks import compatibility, dynamo

if TYPE_CHECKING:
    from .hooks.compiler import Overlay


def _or_stock(with_rules: Callable[[], Any], stock: Callable[[], Any], module: torch.fx.GraphModule) -> Any:
    earlier = decisions.count()

    def note(cause: str) -> None:
        decisions.withdraw(earlier)
        for node in module.graph.nodes:
            op = node.meta.get("original_aten") or getattr(node.target, "__name__", node.target)
            if node.op.startswith("call") and (rule := rules.rule_for(str(op))):
                reason = f"its graph went to stock: {cause.splitlines()[0]}"
                decisions.declined(rule, op, reason, "This is a fault of the plugin; please report it.", node)

    return compatibility.or_stock(with_rules, stock, note)


def overlay_of(names: Sequence[str]) -> "Overlay":
    """Every pass, in order."""
    # These import Inductor, and must wait for the probe.
    from .codegen import neighbours
    from .codegen.devices import thread_count
    from .graph import inlining, recompute, references
    from .hooks.compiler import Overlay

    loaded = [rules.load(name) for name in names]
    return Overlay(
        # Generated loops step by the vector's width, and torch's own key leaves the vector unit out.
        key=" ".join(
            [rules.source_hash(), *names, f"{thread_count()} threads", torch.backends.cpu.get_cpu_capability()]
        ),
        decompositions={op: function for rule in loaded for op, function in rule.decompositions.items()},
        composites={op: kernel for rule in loaded for op, kernel in rule.composites.items()},
        joint_passes=[
            recompute.note_saved_tensors,
            *(step for rule in loaded for step in rule.joint_passes),
            recompute.note_unsaved_inputs,
            recompute.snapshot_new_reads,
        ],
        post_grad_passes=[
            recompute.snapshot_saved_inputs,
            *(step for rule in loaded for step in rule.post_grad_passes),
            inlining.keep_inlined,
        ],
        to_plain_aten=references.use_references,
        or_stock=_or_stock,
        wrappers=neighbours.WRAPPERS,
    )


def compile_graph(
    names: Sequence[str], stock: Callable[..., Any], inductor: Any, graph: Any, inputs: Any, **kwargs: Any
) -> Any:
    """`stock(inductor, graph, inputs, **kwargs)` is the compile that plain `torch.compile` would do."""

    def with_rules() -> Any:
        from .codegen.devices import DEVICES
        from .hooks.compiler import compile_with

        if others := {value.device.type for value in inputs if isinstance(value, torch.Tensor)} - DEVICES:
            for name in names:
                reason = f"it runs on {min(others)}"
                decisions.declined(name, "the whole graph", reason, "Only CPU and CUDA are supported.")
            return None
        settings = {**inductor.config, **(kwargs.get("config_patches") or {})}
        compiled = compile_with(overlay_of(names), graph, inputs, settings, getattr(inductor, "name", None))
        dynamo.omit_profiler_marker()
        return compiled

    as_stock = lambda: stock(inductor, graph, inputs, **kwargs)
    return _or_stock(with_rules, as_stock, graph) if names else as_stock()


def package_graph(names: Sequence[str], stock: Callable[..., Any], graph: Any, *args: Any, **kwargs: Any) -> Any:
    """`stock(graph, *args, **kwargs)` is AOTInductor's compile."""
    from .hooks.packaging import package_with

    as_stock = lambda: stock(graph, *args, **kwargs)
    return _or_stock(lambda: package_with(overlay_of(names), as_stock), as_stock, graph)
