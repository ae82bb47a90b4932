"""Compiles one of Dynamo's graphs with a set of rules, or as stock where that cannot be done."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from . import decisions, rules
from .hooks import compatibility
from .hooks.eager import tree_leaves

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
    from .codegen.devices import thread_count
    from .graph import driver, references
    from .hooks.compiler import Overlay
    from .stock import loops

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
        generating=functools.partial(loops.patched, names),
    )


def _with_usable_rules(names: Sequence[str], inputs: Any, build: Callable[["Overlay"], Any]) -> Any:
    """`build` with the rules that can run on the inputs' devices, or None if none can."""
    from .codegen.devices import why_unsupported
    from .selfcheck.gate import Gate, failed_rules

    devices = {each.device for each in tree_leaves(inputs) if isinstance(each, torch.Tensor)}
    if reason := next(filter(None, map(why_unsupported, devices)), None):
        for name in names:
            decisions.declined(name, "the whole graph", reason, "Only CPUs and NVIDIA's GPUs are supported.")
        return None
    for name, reason in (failed := failed_rules(names, devices)).items():
        decisions.declined(name, "the whole graph", reason, "Please report the output of `inductor-decomps doctor`.")
        compatibility.warn_once(reason)
    usable, earlier = [name for name in names if name not in failed], decisions.count()
    gate = Gate(usable, overlay_of)
    try:
        return build(gate.overlay()) if usable else None
    except Exception:
        if not (gate.run_postponed() or failed_rules(usable, devices)):  # this graph's checks have only now been run
            raise
    decisions.withdraw(earlier)
    return _with_usable_rules(usable, inputs, build)


def compile_graph(
    names: Sequence[str], stock: Callable[..., Any], inductor: Any, graph: Any, inputs: Any, **kwargs: Any
) -> Any:
    """`stock(inductor, graph, inputs, **kwargs)` is the compile that plain `torch.compile` would do."""
    if not names:
        return stock(inductor, graph, inputs, **kwargs)
    from .stock import attempts
    from .stock.hoisting import compile_hoisted

    if not attempts.may_use_rules():
        reason = "Dynamo failed after the rules had compiled it, as it does on a guard that it cannot express"
        decisions.declined(SHARED, "the whole graph", reason, "Stock compiles it. Please report this.")
        return stock(inductor, graph, inputs, **kwargs)
    compiled = compile_hoisted(functools.partial(_compile_tensors, names, stock, inductor, **kwargs), graph, inputs)
    attempts.note_rules_used()
    return compiled


def _compile_tensors(
    names: Sequence[str], stock: Callable[..., Any], inductor: Any, graph: Any, inputs: Any, **kwargs: Any
) -> Any:
    def build(overlay: "Overlay") -> Any:
        from .hooks import patches
        from .hooks.compiler import compile_with
        from .stock.donation import donated_buffers

        settings = {**inductor.config, **(kwargs.get("config_patches") or {})}
        with patches.wrapped({patches.Patch.DONATION: donated_buffers}):
            return compile_with(overlay, graph, inputs, settings, getattr(inductor, "name", None))

    as_stock = lambda: stock(inductor, graph, inputs, **kwargs)
    return _or_stock(lambda: _with_usable_rules(names, inputs, build), as_stock, graph)


def package_graph(names: Sequence[str], stock: Callable[..., Any], graph: Any, *args: Any, **kwargs: Any) -> Any:
    """`stock(graph, *args, **kwargs)` is AOTInductor's compile."""
    from .hooks.packaging import package_with

    as_stock = lambda: stock(graph, *args, **kwargs)
    build = lambda overlay: package_with(overlay, as_stock)
    return _or_stock(lambda: _with_usable_rules(names, args, build), as_stock, graph)
