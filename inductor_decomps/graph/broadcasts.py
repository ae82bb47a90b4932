"""Stores a small operand that C++ would otherwise compute, or load a lane at a time, again and again."""

from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..codegen.copies import Stored
from ..codegen.devices import uses_triton
from ..codegen.primitives import PRIMITIVES
from .cost import BROADCAST_RATIO, distinct_elements, estimate, is_wide
from .nodes import consumers, is_cheap, is_pointwise, is_view, producers, same, tensor_inputs, value
from .rewrite import Outcome, Replacement, Rewrite, graph_rewrite, rewrite, traced, wrapped
from .views import without_repeats

# An operand that is this many times smaller than its reader, and takes this many steps, is computed once.
STORED_RATIO, FEWEST_STORED_STEPS = 32, 6
# A loop over narrow rows is scalar. So a weight for each row takes fewer steps to repay a loop of its own, in vectors.
FEWEST_STEPS_BESIDE_NARROW_ROWS = 5


def _stored(part: Tensor) -> Tensor:
    return Stored(without_repeats(part)).run().expand(part.shape)


def storing_broadcast_operands(kinds: Collection[Any]) -> Rewrite:
    """For graphs that have one of these primitives."""

    @rewrite(where=is_pointwise, needs=kinds)
    def store_broadcast_operand(node: Node) -> Outcome:
        """scores + table[i].permute(2, 0, 1)  ->  scores + Stored(table[i].permute(2, 0, 1))

        Only where C++ would load it a lane at a time, and again for each item of a batch or each place in a window.
        """
        return _store_operand(node)

    return store_broadcast_operand


def _store_operand(node: Node) -> Replacement | None:
    whole = value(node)
    if not (whole.dim() and is_wide(whole.shape[-1])) or uses_triton(whole.device):
        return None
    parts = [part for part in tensor_inputs(node) if same(value(part).shape[-1:], whole.shape[-1:])]
    for part in parts:
        source = min(producers([part], lambda each: is_view(each) or each.target is torch.ops.aten.clone.default))
        if _is_gather(source):
            is_by_lane = not same(value(source).shape[-1:], whole.shape[-1:]) or value(source).dim() == 1
        else:
            is_by_lane = estimate(value(part).stride(-1)) > 1 and any(value(each).is_contiguous() for each in parts)
        if is_by_lane and BROADCAST_RATIO * estimate(distinct_elements(value(part))) <= estimate(whole.numel()):
            readers = [*filter(is_pointwise, part.users)]
            return wrapped(part, traced(_stored, part), "a broadcast operand stored", readers)
    return None


def _is_gather(node: Node) -> bool:
    return node.target in PRIMITIVES and PRIMITIVES[node.target].gathers


@graph_rewrite()
def store_costly_broadcasts(graph: Graph) -> Iterator[Outcome]:
    """Gather(x, i) * weights(box)[..., None, :]  ->  Gather(x, i) * Stored(weights(box))[..., None, :]

    As in an interpolation by hand. Inductor would compute a line's weights again for each vector of each line.
    """
    gathers = [node for node in graph.nodes if _is_gather(node) and not uses_triton(value(node).device)]
    yield from with_stored_broadcasts(consumers(gathers, is_cheap))


def with_stored_broadcasts(steps: set[Node]) -> Iterator[Outcome]:
    """Stores the small, costly operands that come into these steps from outside."""
    for node in sorted(filter(is_pointwise, steps)):
        for part in (each for each in tensor_inputs(node) if each not in steps):
            if _repays_storing(part, value(node)):
                yield wrapped(part, traced(_stored, part), "a broadcast operand stored", steps.intersection(part.users))


def _repays_storing(part: Node, whole: Tensor) -> bool:
    if not value(part).dim():
        return False
    ratio = estimate(whole.numel()) // max(estimate(distinct_elements(value(part))), 1)
    steps = sum(map(is_pointwise, producers([part], is_cheap)))
    if same(value(part).shape[-1], 1) and not is_wide(whole.shape[-1]):
        return ratio > 1 and steps >= FEWEST_STEPS_BESIDE_NARROW_ROWS
    return ratio >= STORED_RATIO and steps >= FEWEST_STORED_STEPS
