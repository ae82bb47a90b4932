"""Compiles one of Dynamo's graphs with a set of rules, or as stock where that cannot be done."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from . import decisions, rules
from .hooks import compatibility

if TYPE_CHECKING:
    from .graph.rewrite import Stages
    from .hooks.compiler import Overlay

# In a report, the rule of a rewrite that belongs to no family.
SHARED = "all"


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


def pipeline(names: Sequence[str]) -> tuple[list[tuple[str, "Stages"]], list[tuple[str, "Stages"]]]:
    """Every rewrite in order, under the name of its rule: those of the joint graph, and those after partitioning."""
    # These import Inductor, and must wait for the probe.
    from .graph import comparisons, inlining, snapshots

    first = {"What eager guarantees is noted": (snapshots.note_saved_tensors, comparisons.pin_compared_values)}
    last = {"The backward reads nothing that the caller may overwrite": (snapshots.snapshot_new_reads,)}
    results = {"No result shares an input's memory unlike in eager": (snapshots.snapshot_results,)}
    merging = {"Producers stay inside the kernels": (inlining.merge_producers,)}
    joint = [(name, rules.load(name).joint) for name in names]
    post_grad = [(name, rules.load(name).post_grad) for name in names]
    return [(SHARED, first), *joint, (SHARED, last)], [(SHARED, results), *post_grad, (SHARED, merging)]


def overlay_of(names: Sequence[str]) -> "Overlay":
    from .codegen import stock_loops
    from .codegen.devices import thread_count
    from .graph import driver, references
    from .hooks.compiler import Overlay

    loaded, (joint, post_grad) = [rules.load(name) for name in names], pipeline(names)
    return Overlay(
        # Generated loops step by the vector's width, and torch's own key leaves the vector unit out.
        key=" ".join(
            [rules.source_hash(), *names, f"{thread_count()} threads", torch.backends.cpu.get_cpu_capability()]
        ),
        decompositions={op: function for rule in loaded for op, function in rule.decompositions.items()},
        composites={op: kernel for rule in loaded for op, kernel in rule.composites.items()},
        joint_passes=[functools.partial(driver.run, *each) for each in joint],
        post_grad_passes=[functools.partial(driver.run, *each) for each in post_grad],
        to_plain_aten=functools.partial(driver.run, SHARED, {"No kernel can run": (references.use_reference,)}),
        or_stock=_or_stock,
        wrappers=stock_loops.WRAPPERS,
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
        return compile_with(overlay_of(names), graph, inputs, settings, getattr(inductor, "name", None))

    as_stock = lambda: stock(inductor, graph, inputs, **kwargs)
    return _or_stock(with_rules, as_stock, graph) if names else as_stock()


def package_graph(names: Sequence[str], stock: Callable[..., Any], graph: Any, *args: Any, **kwargs: Any) -> Any:
    """`stock(graph, *args, **kwargs)` is AOTInductor's compile."""
    from .hooks.packaging import package_with

    as_stock = lambda: stock(graph, *args, **kwargs)
    return _or_stock(lambda: package_with(overlay_of(names), as_stock), as_stock, graph)
