"""Which of Inductor's C++ loops do work of ours, and so may differ from stock's. A node is the scheduler's."""

from collections.abc import Collection
from typing import Any

import torch
from torch._inductor.dependencies import MemoryDep
from torch._inductor.ir import ComputedBuffer, ExternKernel
from torch._inductor.virtualized import V

from .. import rules
from ..codegen.declining import AtenKernel
from ..codegen.devices import float_lanes
from ..codegen.inductor import hint
from ..codegen.kernel import KernelNode
from ..codegen.loops import SLOW_AS_SCALARS, step_of
from ..codegen.primitives import PRIMITIVES
from ..codegen.trace import COSTLY_FUNCTIONS
from ..graph.nodes import ADDED, MISSED, base_of, consumers, is_cheap, is_view, operand

# In a line of this many vectors, the last one's cost no longer shows.
FEW_VECTORS = 8


def are_ours(nodes: Any, rule_names: Collection[str]) -> bool:
    """Of the nodes of one loop nest, given the rules that are on."""
    if any(_does_our_work(node) or _rearranges_our_result(node, rule_names) for node in nodes):
        return True
    is_rewritten = any(ADDED in each.meta and not is_view(each) for node in nodes for each in node.node.get_origins())
    is_a_formula = any(has_a_formula(node.node, rule_names) or _is_unfolded(node, rule_names) for node in nodes)
    return (is_rewritten or is_a_formula) and _is_slow_in_stock(nodes)


def _does_our_work(node: Any) -> bool:
    """Whether a primitive, such as a gather, is computed inside one of the scheduler's nodes."""
    has_a_primitive = any(origin.target in PRIMITIVES for origin in node.node.get_origins())
    return has_a_primitive or _saves_a_mask_for_us(node) or _masks_our_gradient(node)


def _saves_a_mask_for_us(node: Any) -> bool:
    """Of what an op of ours takes or gives, as in `pool(x.relu())`. Stock stores masks many times slower than floats.

    ATen's gradient keeps the relu's result and ours does not, so it is our doing that a mask is saved.
    """
    if node.node.get_dtype() != torch.bool:
        return False
    compared = [each for origin in node.node.get_origins() for each in origin.all_input_nodes]
    sources = [base_of(operand(each)) for each in compared if each.target is torch.ops.aten.relu.default]
    readers = [user for view in consumers(compared, is_view) for user in view.users]
    return any(map(_is_of_our_families, [*compared, *sources, *readers]))


def _masks_our_gradient(node: Any) -> bool:
    """The backward's half of `_saves_a_mask_for_us`. Stock loads masks as slowly as it stores them."""
    if not V.graph.is_backward or not any(
        V.graph.get_dtype(read.name) == torch.bool for read in node.read_writes.reads
    ):
        return False
    origins = node.node.get_origins()
    sources = [base_of(each) for origin in origins for each in origin.all_input_nodes]
    # A source's other readers count too: the gradient of a `cat` is cut into a part for ours and a part for this.
    readers = [user for view in consumers([*origins, *sources], is_view) for user in view.users]
    if node.node.get_reduction_type() == "sum":  # the gradient of a maximum is divided by the number of its ties
        readers += [user for step in consumers(origins, is_cheap) for user in step.users]
    return any(map(_is_of_our_families, [*origins, *sources, *readers]))


def _is_of_our_families(node: torch.fx.Node) -> bool:
    is_ours = node.target in PRIMITIVES or MISSED in node.meta or ADDED in node.meta
    has_our_gradient = node.target is torch.ops.aten.unfold.default
    return is_ours or has_our_gradient or bool(rules.rule_for(str(node.meta.get("original_aten"))))


def _innermost_step(move: Any) -> Any:
    if not isinstance(move, MemoryDep) or move.is_indirect():
        return None
    return step_of(move.index, move.var_names[-1]) if move.var_names else 0


def _has_gaps(move: Any) -> bool:
    return _innermost_step(move) not in (0, 1)


def _is_slow_in_stock(nodes: Any) -> bool:
    """Whether a loop moves with gaps or short lines, or has a step that scalar code turns into a branch or a call."""
    steps = {step for node in nodes for step in (*node._body.op_counts, node.node.get_reduction_type())}
    has_gaps = any(_has_gaps(move) for node in nodes for move in node.read_writes.reads_and_writes())
    return has_gaps or any(map(_has_short_lines, nodes)) or bool(steps & {*SLOW_AS_SCALARS, "max", "min", "masked"})


def _has_short_lines(node: Any) -> bool:
    """Each ends in part of a vector. Stock stores that under a mask, which is many times slower on AMD's cores."""
    *outer, length = [1, *map(hint, node._body.sizes[0])]
    return len(outer) > 1 and length < FEW_VECTORS * float_lanes() and length % float_lanes() != 0


def _is_unfolded(node: Any, rule_names: Collection[str]) -> bool:
    """Inductor stores what `Tensor.unfold` takes in a loop of its own. One with an `exp` keeps stock's."""
    readers = (user for origin in node.node.get_origins() for user in origin.users)
    is_read = "window" in rule_names and any(user.target is torch.ops.aten.unfold.default for user in readers)
    return is_read and node._body.op_counts.keys().isdisjoint(COSTLY_FUNCTIONS)


def has_a_formula(buffer: Any, rule_names: Collection[str]) -> bool:
    """Whether a window, a padding or a resize is computed inside it, by stock's formula, with its rule on."""
    ops = (str(origin.meta.get("original_aten")) for origin in buffer.get_origins())
    owners = {"window" if op == "aten.unfold.default" else rules.rule_for(op) for op in ops}
    return any(name in owners for name in ("resize", "window") if name in rule_names)


def _rearranges_our_result(node: Any, rule_names: Collection[str]) -> bool:
    """Such a loop reads with gaps because of how a kernel or a formula stored. One with an `exp` keeps stock's."""
    if not node._body.op_counts.keys().isdisjoint(COSTLY_FUNCTIONS):
        return False
    reads_ours = any(_is_our_result(read.name, rule_names) for read in node.read_writes.reads)
    return reads_ours and any(map(_has_gaps, node.read_writes.reads_and_writes()))


def _is_our_result(name: str, rule_names: Collection[str]) -> bool:
    buffer = V.graph.name_to_buffer.get(name)
    if isinstance(buffer, ComputedBuffer):
        return has_a_formula(buffer, rule_names)
    is_left_to_aten = isinstance(buffer, ExternKernel) and any(
        each.target is AtenKernel.op for each in buffer.get_origins()
    )
    return isinstance(buffer, KernelNode) or is_left_to_aten
