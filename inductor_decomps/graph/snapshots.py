"""Copies what the caller could overwrite while we still need it.

The caller may write to an input or an output before the backward, unless eager's autograd has saved it. So where a
rewrite makes the backward read one that eager's does not, the backward reads a snapshot.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from ..codegen.copies import Snapshot, StridedSnapshot
from ..codegen.primitives import PRIMITIVES, Primitive
from ..hooks import partitioner
from ..hooks.internals import dense_strides
from ..hooks.partitioner import has_policy, is_backward, is_recomputed_by_us, is_tangent
from .builder import Builder
from .cost import at_most, distinct_elements, is_costly, stored_bytes
from .nodes import (
    SAVED_BY_EAGER,
    base_of,
    calls,
    is_pointwise,
    is_tensor,
    is_view,
    operand,
    reached,
    same,
    tensor_inputs,
    users,
    value,
    view_chain,
)
from .rewrite import Mark, Outcome, graph_rewrite, required, wrapped
from .safety import shows_its_memory, writes
from .slices import ASSIGNMENTS

aten = torch.ops.aten

# In the metadata of an input that eager does not save, in a graph that has our ops and a backward.
_UNSAVED = "inductor_decomps_unsaved"
# Inductor may carry these out in the memory of their first operand.
_UPDATES: tuple[Any, ...] = (*ASSIGNMENTS, aten.as_strided_scatter.default, aten.diagonal_scatter.default)
_UPDATES += (aten.index_put.default, aten.copy.default)


def _is_forward_tensor(node: Node) -> bool:
    return is_tensor(node) and not is_backward(node) and not is_tangent(node)


def _snapshot(source: Node, builder: Builder, keeps_strides: bool = False) -> Node:
    is_strided = keeps_strides and not same(value(source).stride(), dense_strides(value(source)))
    builder.origin = dict(partitioner.SAVE)
    return builder.primitive((StridedSnapshot if is_strided else Snapshot)(source))


@required
@graph_rewrite()
def note_saved_tensors(graph: Graph) -> Iterator[Outcome]:
    """Marks what eager saves. It runs first: until a rewrite has run, the backward reads what eager's does."""
    # Of a checkpoint, only the part that the backward needs is run again.
    late = reached(filter(is_backward, graph.nodes), lambda node: filter(has_policy, node.all_input_nodes))
    saved = [base_of(node) for node in graph.nodes if _is_forward_tensor(node) and users(node) & late]
    yield Mark(saved, {SAVED_BY_EAGER: True})


@required
@graph_rewrite()
def snapshot_new_reads(graph: Graph) -> Iterator[Outcome]:
    """backward(x)  ->  backward(Snapshot(x)), for an input or an output that eager does not save. It runs last."""
    if not any(map(is_tangent, graph.find_nodes(op="placeholder"))):
        return
    if calls(graph, *PRIMITIVES):  # for `snapshot_saved_inputs`, which no longer sees the backward
        inputs = filter(_is_forward_tensor, graph.find_nodes(op="placeholder"))
        yield Mark([node for node in inputs if SAVED_BY_EAGER not in node.meta], {_UNSAVED: True})
    results = [node for node in graph.output_node().all_input_nodes if not is_backward(node)]
    writers = [node for node in writes(graph) if not is_backward(node)]
    forward = reached([*results, *writers], lambda node: node.all_input_nodes)
    written = [tensor_inputs(writer)[-1] for writer in writers]  # Inductor keeps a new value in the input's memory
    aliased = {view for node in (*results, *written) for view in view_chain(node)}
    # Taken again in the backward, a view would be of the memory that the caller has.
    views = [view for view in aliased if is_recomputed_by_us(view) and not is_recomputed_by_us(base_of(view))]
    yield Mark(views, partitioner.NO_POLICY)
    # The partitioner leaves to the backward whatever the forward has no need of.
    runs_late = lambda node: node.op == "call_function" and (is_recomputed_by_us(node) or node not in forward)
    late = reached(filter(is_backward, graph.nodes), lambda node: filter(runs_late, node.all_input_nodes))
    reads: dict[Node, list[Node]] = {}  # the views of each tensor that someone may overwrite
    for node in sorted(filter(_is_forward_tensor, forward - late)):
        if (base := base_of(node)).op == "get_attr" or not users(node) & late:
            continue
        if SAVED_BY_EAGER in base.meta:
            if _is_cheaper_to_save(base):
                yield Mark([base], partitioner.SAVE)
                # Or the forward could compute a derivative from it, and store that too.
                yield Mark([*filter(is_backward, users(node) - forward)], partitioner.BACKWARD_ONLY)
        elif base.op == "placeholder" or base in aliased:
            reads.setdefault(base, []).append(node)
        elif not has_policy(base):  # or the partitioner could compute it again from such a tensor
            yield Mark([base], partitioner.SAVE)
    for source in sorted(source for views in reads.values() for source in _fewest_bytes(views, aliased)):
        # The forward reads it too, or it would be taken late. Writes, and views that are returned, keep the original.
        aliases = [user for user in users(source) if user in aliased and source in view_chain(user)]
        readers = users(source) - {graph.output_node(), *writers, *aliases}
        if not shows_its_memory(source):
            yield wrapped(source, functools.partial(_snapshot, source), readers=readers)


def _is_cheaper_to_save(node: Node) -> bool:
    """Of `x.sigmoid()`. The partitioner would save `x` as if that were free, but it must be copied."""
    if not is_pointwise(node) or has_policy(node) or not is_costly(node):
        return False
    return any(_UNSAVED in each.meta and stored_bytes(each) >= stored_bytes(node) for each in tensor_inputs(node))


def _fewest_bytes(views: list[Node], aliased: set[Node]) -> set[Node]:
    """What to copy for these views of one tensor: the smallest that each is a view of, or one that holds them all."""
    # An `aliased` view keeps the original, so a copy of what it views would not reach its readers.
    chains = [chain[: sum(node not in aliased for node in chain) + 1] for chain in map(view_chain, views)]

    def smallest(chain: list[Node]) -> Node:
        """Of equal ones, the one nearest to the base, which more readers share."""
        best = min(chain, key=stored_bytes)
        return [node for node in chain if same(*(distinct_elements(value(each)) for each in (node, best)))][-1]

    apart = {smallest(chain) for chain in chains}
    if len(apart) > 1 and (common := [node for node in chains[0] if all(node in chain for chain in chains)]):
        whole = smallest(common)
        if at_most(distinct_elements(value(whole)), sum(distinct_elements(value(node)) for node in apart)):
            return {whole}
    return apart


@required
@graph_rewrite()
def snapshot_results(graph: Graph) -> Iterator[Outcome]:
    """return x  ->  return Snapshot(x), after partitioning, where `x` would share an input's memory unlike in eager.

    Our ops change the partitioner's costs, so it may save an input that eager does not. And Inductor drops the
    `clone` of an update of an input, and then computes that update in the input's own memory.
    """
    overwritten = {base_of(operand(node)) for node in calls(graph, aten.copy_.default)}
    saved, aliases = partitioner.saved_positions(graph), partitioner.aliasing_positions() if overwritten else set()
    for position, node in enumerate(partitioner.results(graph)):
        if isinstance(node, Node) and is_tensor(node):
            base = base_of(node)
            is_update = base.op == "call_function" and position not in aliases and _first_version(base) in overwritten
            if is_update or (position in saved and _UNSAVED in base.meta):
                strided = functools.partial(_snapshot, node, keeps_strides=True)
                yield dataclasses.replace(wrapped(node, strided), result=position)


def _first_version(node: Node) -> Node:
    """The tensor at the start of a chain of views and updates, in whose memory all of them may come to lie."""
    while True:
        if node.target in PRIMITIVES and (field := PRIMITIVES[node.target].updates):
            node = getattr(Primitive.read(node), field)
        elif is_view(node) or node.target in _UPDATES:
            node = operand(node)
        else:
            return node
