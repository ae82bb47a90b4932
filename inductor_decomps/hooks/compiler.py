"""One Inductor compile with the plugin's rules laid over it. Its settings do not outlive the call."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock
from torch._inductor import compile_fx, config, custom_graph_pass
from torch._inductor.decomposition import select_decomp_table

from .. import decisions, rules
from ..codegen.devices import DEVICES, thread_count
from . import dispatch, neighbours

# torch 2.11 has no passes that ask whether they run for inference.
_AWARE = getattr(custom_graph_pass, "CustomInferenceAwareGraphPass", None)


class _Chain(custom_graph_pass.CustomGraphPass):
    """The user's own passes, then ours."""

    def __init__(self, theirs: Any, ours: Sequence[rules.GraphPass], key: str) -> None:
        self.theirs = list(theirs) if isinstance(theirs, list | tuple) else [theirs] if theirs else []
        self.ours, self.key = ours, key

    def __call__(self, graph: torch.fx.Graph) -> None:
        self.run(graph, {})

    def run(self, graph: torch.fx.Graph, extra: dict[str, bool]) -> None:
        for step in self.theirs:
            step(graph, **(extra if _AWARE and isinstance(step, _AWARE) else {}))
        for step in self.ours:
            step(graph)

    def uuid(self) -> Any:
        """None, which turns caching off as in stock, if one of the user's passes cannot be identified."""
        keys = [step.uuid() if hasattr(step, "uuid") else None for step in self.theirs]
        return (self.key, *keys) if all(keys) else None


if _AWARE:

    class _PostGradChain(_Chain, _AWARE):  # type: ignore[valid-type, misc]
        def __call__(self, graph: torch.fx.Graph, is_inference: bool = False) -> None:
            self.run(graph, {"is_inference": is_inference})

else:
    _PostGradChain = _Chain  # type: ignore[misc, assignment]


def _compile_inner(*args: Any, **kwargs: Any) -> Any:
    kwargs.pop("get_decomp_fn", None)  # with it, torch 2.14 and later cache nothing
    return compile_fx.compile_fx_inner(*args, **kwargs)


def compile_with_rules(
    graph: torch.fx.GraphModule, inputs: Sequence[Any], names: Sequence[str], settings: dict[str, Any], name: str | None
) -> Any:
    """The compiled graph, or None if no rule can be used on it."""
    if others := {value.device.type for value in inputs if isinstance(value, torch.Tensor)} - DEVICES:
        for each in names:
            decisions.declined(each, "the whole graph", f"it runs on {min(others)}", "Only CPU and CUDA are supported.")
        return None
    loaded = [rules.load(rule) for rule in names]
    neighbours.install()
    key = " ".join([rules.source_hash(), *names, f"{thread_count()} threads"])

    def setting(option: str) -> Any:
        return settings.get(option, getattr(config, option))

    joint, post_grad = "joint_custom_post_pass", "post_grad_custom_post_pass"
    marks = "unsafe_marked_cacheable_functions"
    patches = settings | {
        # Decomposition tables and Python kernels are in no cache key, and this setting is in all of them.
        marks: {**setting(marks), "inductor_decomps": key},
        joint: _Chain(setting(joint), [step for rule in loaded for step in rule.joint_passes], key),
        post_grad: _PostGradChain(setting(post_grad), [s for rule in loaded for s in rule.post_grad_passes], key),
    }
    with config.patch({k: v for k, v in settings.items() if k == "fallback_random"}):
        table = dict(select_decomp_table())
    for rule in loaded:
        table |= rule.decompositions
    with compile_lock, dispatch.composites({op: k for rule in loaded for op, k in rule.composites.items()}):
        return compile_fx.compile_fx(
            graph,
            inputs,
            inner_compile=_compile_inner,
            config_patches=patches,
            decompositions=table,
            **({"compile_region_name": name} if name else {}),
        )
