"""Lowers a chain of pointwise nodes as one, which Inductor then has no reason to store."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch._inductor import ir, lowering
from torch._inductor.virtualized import V
from torch.fx import Node, map_arg


class _Unstored(ir.TensorBox):
    """Inductor still stores it past 100 ops, where its loader would nest too deep."""

    def has_exceeded_max_reads(self) -> bool:
        return False


def has_lowering(node: Node) -> bool:
    """Whether Inductor generates code for `node`, and does not call ATen."""
    generated = node.target in lowering.lowerings and node.target not in lowering.fallbacks
    return generated and not lowering.fallback_node_due_to_unsupported_type(node)


def merged_producer(steps: Sequence[Node], operands: Sequence[Node]) -> Callable[..., Any]:
    """The target of a node that takes `operands`, and computes the last of `steps`."""
    program = [(step, step.target, step.args, step.kwargs) for step in steps]

    def run(functions: Callable[[Any], Any], *given: Any) -> Any:
        results = dict(zip(operands, given))
        for step, target, args, kwargs in program:
            args, kwargs = map_arg((args, kwargs), results.__getitem__)
            results[step] = functions(target)(*args, **kwargs)
        return results[steps[-1]]

    on_tensors = functools.partial(run, lambda target: target)

    def inlined_producer(*given: Any) -> Any:
        being_lowered = getattr(V.graph, "current_node", None)
        if getattr(being_lowered, "target", None) is not inlined_producer:  # torch 2.14 runs a `cond`'s branches
            return on_tensors(*given)
        return _Unstored(run(lowering.lowerings.__getitem__, *given).data)

    # The way that Inductor's own patterns put a lowering straight into the graph.
    vars(inlined_producer).update(_inductor_lowering_function=True, _inductor_lowering_output_metadata_fn=on_tensors)
    return inlined_producer
