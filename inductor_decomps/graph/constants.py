"""Computes, while compiling, a small tensor that is the same on every call."""

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_aggregate

from ..hooks.internals import fixed_constant, real_tensors, schema
from .nodes import is_random, is_tensor, reached, value
from .safety import is_overwritten

LARGEST_EVALUATED = 2**16


def _can_evaluate(node: Node) -> bool:
    if not is_tensor(node) or not isinstance(count := value(node).numel(), int) or count > LARGEST_EVALUATED:
        return False
    if node.op != "call_function":
        return fixed_constant(node) is not None and not is_overwritten(node)
    declared = schema(node.target)
    is_torchs = declared is not None and declared.name.startswith(("aten::", "prims::"))
    return is_torchs and "empty" not in declared.name and not (declared.is_mutable or is_random(node))


def constant_value(node: Node) -> Tensor | None:
    """On the CPU. None if `node` depends on an input, a dynamic size or chance, or if a step towards it is large."""
    steps = sorted(reached([node], lambda each: each.all_input_nodes if _can_evaluate(each) else ()))
    if not all(map(_can_evaluate, steps)):
        return None
    values: dict[Node, Tensor] = {}

    def on_the_cpu(argument: object) -> object:
        if isinstance(argument, Node):
            return values[argument]
        return torch.device("cpu") if isinstance(argument, torch.device) else argument

    with real_tensors():
        for step in steps:
            if (stored := fixed_constant(step)) is not None:
                values[step] = stored.cpu()
            else:
                args, kwargs = map_aggregate((step.args, step.kwargs), on_the_cpu)  # type: ignore[arg-type,misc]
                values[step] = step.target(*args, **kwargs)  # type: ignore[operator,arg-type]
    return values[node]
