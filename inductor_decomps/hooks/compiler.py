"""One Inductor compile with an overlay of decompositions and passes. Its settings do not outlive the call."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from torch._dynamo.convert_frame import compile_lock
from torch._inductor import compile_fx, config, custom_graph_pass
from torch.fx import Graph, GraphModule

from . import dispatch, patches
from .internals import stock_decompositions
from .patches import Patch

GraphPass = Callable[[Graph], None]

_JOINT, _POST_GRAD = "joint_custom_post_pass", "post_grad_custom_post_pass"
# Decomposition tables and Python kernels are in no cache key, and this setting is in all of them.
_CACHE_KEY = "unsafe_marked_cacheable_functions"
# These ops compile their subgraphs as whole graphs. Others, such as flex_attention, take only pointwise code.
_HOLD_KERNELS = ("cond", "while_loop", "while_loop_stack_output", "invoke_subgraph", "scan", "map_impl")
_FOREIGN = "inductor_decomps_foreign"
# torch 2.11 has no passes that ask whether they run for inference.
_AWARE = getattr(custom_graph_pass, "CustomInferenceAwareGraphPass", None)


@dataclass(frozen=True)
class Overlay:
    key: str  # changes whenever the rest does
    decompositions: Mapping[Any, Callable[..., Any]]
    composites: Mapping[Any, Callable[..., Any] | None]
    joint_passes: Sequence[GraphPass]
    post_grad_passes: Sequence[GraphPass]
    to_plain_aten: GraphPass  # leaves a graph that stock can compile
    or_stock: Callable[..., Any]  # given two ways to compile a graph, takes the second if the first fails
    generating: Callable[[], AbstractContextManager[None]]  # entered for the length of code generation


class _Chain(custom_graph_pass.CustomGraphPass):
    """The user's own passes, then ours."""

    def __init__(self, theirs: Any, ours: Sequence[GraphPass], overlay: Overlay) -> None:
        self.theirs = list(theirs) if isinstance(theirs, list | tuple) else [theirs] if theirs else []
        self.ours, self.to_plain_aten, self.key = ours, overlay.to_plain_aten, overlay.key

    def __call__(self, graph: Graph) -> None:
        self.run(graph, {})

    def run(self, graph: Graph, extra: dict[str, bool]) -> None:
        for step in self.theirs:
            step(graph, **(extra if _AWARE and isinstance(step, _AWARE) else {}))
        for step in [self.to_plain_aten] if _FOREIGN in getattr(graph.owning_module, "meta", ()) else self.ours:
            step(graph)

    def uuid(self) -> Any:
        """None, which turns caching off as in stock, if one of the user's passes cannot be identified."""
        keys = [step.uuid() if hasattr(step, "uuid") else None for step in self.theirs]
        return (self.key, *keys) if all(keys) else None


if _AWARE:

    class _PostGradChain(_Chain, _AWARE):  # type: ignore[valid-type, misc]
        def __call__(self, graph: Graph, is_inference: bool = False) -> None:
            self.run(graph, {"is_inference": is_inference})

else:
    _PostGradChain = _Chain  # type: ignore[misc, assignment]


def _mark_foreign_subgraphs(stock: Callable[..., Any], module: GraphModule, *args: Any, **kwargs: Any) -> Any:
    for node in module.graph.find_nodes(op="get_attr"):
        subgraph = getattr(module, node.target, None)
        owners = [getattr(user.target, "__name__", "") for user in node.users]
        if isinstance(subgraph, GraphModule) and (_FOREIGN in module.meta or not set(owners) <= set(_HOLD_KERNELS)):
            subgraph.meta[_FOREIGN] = True
    return stock(module, *args, **kwargs)


def _copy_of(module: GraphModule) -> GraphModule:
    """With graphs of its own. Constants and fake values are shared."""
    copied = GraphModule(module, copy.deepcopy(module.graph))
    copied.meta = dict(module.meta)
    for name, child in module.named_children():
        if isinstance(child, GraphModule):
            setattr(copied, name, _copy_of(child))
    return copied


def _generate(overlay: Overlay, theirs: Any, generate: Any, module: GraphModule, inputs: Any, **kwargs: Any) -> Any:
    """Compiles a forward or a backward. By the time of a backward, it is too late to start again as stock."""
    kwargs.pop("get_decomp_fn", None)  # with it, torch 2.14 and later cache nothing
    spare = _copy_of(module) if kwargs.get("is_backward") else None

    def with_kernels() -> Any:
        with overlay.generating():
            return generate(module, inputs, **kwargs)

    def with_references(spare: GraphModule) -> Any:
        for each in spare.modules():
            if isinstance(each, GraphModule):
                overlay.to_plain_aten(each.graph)
                each.recompile()
        with config.patch({_POST_GRAD: theirs, "fx_graph_cache": False, "fx_graph_remote_cache": False}):
            return generate(spare, inputs, **kwargs)

    return overlay.or_stock(with_kernels, lambda: with_references(spare), spare) if spare else with_kernels()


def compile_with(
    overlay: Overlay,
    module: GraphModule,
    inputs: Sequence[Any],
    settings: dict[str, Any],
    name: str | None = None,
    generate: Any = None,
) -> Any:
    def setting(option: str) -> Any:
        return settings.get(option, getattr(config, option))

    ours = {
        _CACHE_KEY: {**setting(_CACHE_KEY), "inductor_decomps": overlay.key},
        _JOINT: _Chain(setting(_JOINT), overlay.joint_passes, overlay),
        _POST_GRAD: _PostGradChain(setting(_POST_GRAD), overlay.post_grad_passes, overlay),
    }
    with config.patch(fallback_random=setting("fallback_random")):
        table = {**stock_decompositions(), **overlay.decompositions}
    with (
        compile_lock,
        dispatch.composites(overlay.composites),
        patches.wrapped({Patch.SUBGRAPHS: _mark_foreign_subgraphs}),
    ):
        return compile_fx.compile_fx(
            module,
            inputs,
            inner_compile=functools.partial(
                _generate, overlay, setting(_POST_GRAD), generate or compile_fx.compile_fx_inner
            ),
            config_patches=settings | ours,
            decompositions=table,
            **({"compile_region_name": name} if name else {}),
        )
