"""Traces `torch.autograd.grad` into the graph, where the result is provably eager's. Elsewhere it is a graph break.

A traced call sees only the graph's own ops. It would miss a hook, a path through an earlier graph, and whatever
Dynamo hides in a subgraph. So the graph must have no subgraph so far, and a guard keeps out the other two.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import compiled_autograd, exc
from torch._dynamo.output_graph import collect_reachable_grad_fns
from torch._dynamo.utils import proxy_args_kwargs
from torch._dynamo.variables import ListVariable, TensorVariable, TupleVariable
from torch._dynamo.variables.builder import wrap_fx_proxy
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node

from ..hooks.internals import is_under_a_transform
from . import attempts
from .attempts import Change
from .guards import guard_on_predicate

_TENSOR_ARGUMENTS = ("outputs", "inputs", "grad_outputs")
_FLAGS = ("retain_graph", "create_graph", "allow_unused", "materialize_grads")


def _edges_behind(tensors: Sequence[Tensor]) -> Iterator[tuple[Any, int]]:
    """Every edge of autograd's graph that a gradient of these tensors would pass along."""
    pending = [tensor.grad_fn for tensor in tensors if tensor.grad_fn is not None]
    seen = set(pending)
    while pending:
        for node, output in pending.pop().next_functions:
            if node is not None:
                yield node, output
                if node not in seen:
                    seen.add(node)
                    pending.append(node)


def is_self_contained(wanted: Collection[int], *given: Tensor) -> bool:
    """Whether the gradients of the tensors numbered `wanted` come only from ops on `given`, and meet no hook."""
    targets = [given[number] for number in wanted]
    if any(target._backward_hooks or target.retains_grad for target in targets):
        return False
    identities = {id(target) for target in targets}
    if sum(id(tensor) in identities for tensor in given) > len(targets):
        return False
    edges = {(target.grad_fn, target.output_nr) for target in targets}
    # Nothing lies behind itself, so a lone target's history is not walked.
    starts = given if len(targets) > 1 else [tensor for tensor in given if tensor is not targets[0]]
    return not any(
        (node, output) in edges or id(getattr(node, "variable", None)) in identities
        for node, output in _edges_behind(starts)
    )


def _example(node: Node) -> Any:
    return node.meta.get("example_value")


def _tensors(variable: Any) -> list[Tensor] | None:
    """The fake tensors of an argument that is a plain tensor, or a list or a tuple of them."""
    variable = variable.realize()
    items = (
        [item.realize() for item in variable.items]
        if isinstance(variable, ListVariable | TupleVariable)
        else [variable]
    )
    if not all(isinstance(item, TensorVariable) for item in items):
        return None
    examples = [_example(item.as_proxy().node) for item in items]
    return examples if all(type(example) is FakeTensor for example in examples) else None


def _obstacle_in_the_call(given: dict[str, Any]) -> str | None:
    if not {"outputs", "inputs"} <= given.keys() <= {*_TENSOR_ARGUMENTS, *_FLAGS}:
        return "it has arguments that are not traced"
    if not (_tensors(given["outputs"]) and _tensors(given["inputs"])):
        return "its outputs or inputs are not plain tensors"
    if not all(given[name].is_python_constant() for name in _FLAGS if name in given):
        return "its options are not constants"
    return None


def _obstacle_in_the_graph(translator: Any) -> str | None:
    output = translator.output
    if translator.speculation_log.graph_break_on_autograd_grad:
        return "it frees the graph of a tensor that is returned; pass retain_graph=True, or detach that tensor"
    is_transformed = is_under_a_transform() or torch.autograd.forward_ad._current_level >= 0
    if is_transformed or compiled_autograd.compiled_autograd_enabled or not output.is_root_tracer():
        return "it runs under another transform"
    if output.side_effects.tensor_hooks:
        return "a hook has been registered"
    for node in output.graph.nodes:
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return (
                "it follows a checkpoint, a hook, control flow or a custom autograd.Function; "
                "decorate such a Function with torch.compiler.allow_in_graph"
            )
        is_trained = isinstance(_example(node), Tensor) and _example(node).requires_grad
        if is_trained and (node.op == "get_attr" or type(_example(node)) is not FakeTensor):
            return "a tensor that needs a gradient is a constant or a subclass"
    return None


def _obstacle_outside(graph: torch.fx.Graph, targets: Sequence[Tensor]) -> str | None:
    """Adds the guard. Nothing outside the graph can depend on a tensor that is made in it, or have hooked one."""
    inputs = [node for node in graph.find_nodes(op="placeholder") if getattr(_example(node), "requires_grad", False)]
    wanted = tuple(n for n, node in enumerate(inputs) if any(_example(node) is target for target in targets))
    if not wanted:
        return None
    arguments, predicate = [node.meta["grapharg"] for node in inputs], functools.partial(is_self_contained, wanted)
    holds = predicate(*(argument.example for argument in arguments))
    meaning = "the hooks or the histories of the inputs of torch.autograd.grad have changed"
    guard_on_predicate(predicate, [argument.source for argument in arguments], holds, meaning)
    return None if holds else "one of its inputs has a hook, or is in the history of another tensor of the graph"


def _note_what_is_freed(output: Any, given: dict[str, Any], targets: Sequence[Tensor]) -> None:
    """Dynamo then starts again, with a graph break, if a result of the graph still needs it."""
    flags = {name: given[name].as_python_constant() for name in _FLAGS if name in given}
    retains = flags.get("create_graph") if flags.get("retain_graph") is None else flags["retain_graph"]
    if not retains:
        roots = [(tensor, None) for tensor in _tensors(given["outputs"]) or ()]
        nodes = collect_reachable_grad_fns(roots, stop_at={target.grad_fn for target in targets} - {None})
        output.autograd_grad_consumed_grad_fns.update(node for node in nodes if not hasattr(node, "variable"))


def call_function(stock: Callable[..., Any], function: Any, translator: Any, args: Any, kwargs: Any) -> Any:
    """`Patch.GRADIENTS`."""
    if function.value is not torch.autograd.grad or not (attempt := attempts.allowing(Change.GRADIENTS)):
        return stock(function, translator, args, kwargs)
    given = dict(zip(inspect.signature(torch.autograd.grad).parameters, args)) | kwargs
    obstacle = _obstacle_in_the_call(given) or _obstacle_in_the_graph(translator)
    if not obstacle:
        proxies = proxy_args_kwargs(args, kwargs)  # which makes inputs of the graph of any that are not yet
        targets = _tensors(given["inputs"]) or []
        obstacle = _obstacle_outside(translator.output.graph, targets)
    if obstacle:
        explanation = f"inductor_decomps does not trace this call, because {obstacle}."
        exc.unimplemented(gb_type="torch.autograd.grad", context="", explanation=explanation, hints=[])
    attempt.made.add(Change.GRADIENTS)
    _note_what_is_freed(translator.output, given, targets)
    return wrap_fx_proxy(translator, translator.output.create_proxy("call_function", torch.autograd.grad, *proxies))


def kept_whole(optimizer: Any) -> Callable[..., Any]:
    """DDP's backend, except that it splits no graph that takes a gradient: each part would be compiled alone."""

    @functools.wraps(optimizer.compile_fn)
    def compile_fn(module: GraphModule, inputs: Any, **settings: Any) -> Any:
        takes_gradient = module.graph.find_nodes(op="call_function", target=torch.autograd.grad)
        return (optimizer.backend_compile_fn if takes_gradient else optimizer.compile_fn)(module, inputs, **settings)

    return compile_fn
