"""Steers the partitioner, which splits a joint graph into a forward and a backward and does not know our ops.

The caller may write to an input or an output before the backward, unless eager's autograd has saved it. So where a
rewrite makes the backward read one that eager's does not, the backward reads a snapshot.
"""

from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from ..codegen.primitives import PRIMITIVES
from ..codegen.snapshot import Snapshot, StridedSnapshot
from ..hooks.internals import dense_strides, saved_positions
from .builder import Builder
from .nodes import (
    SAVED_BY_EAGER,
    calls,
    example,
    is_backward,
    is_cheap,
    reached,
    same,
    tensor_inputs,
    users,
    value,
    view_chain,
)
from .safety import shows_its_memory, writes

aten = torch.ops.aten

# Far from the ids of the user's own checkpointed regions, which count up from zero.
_REGION = 2**30
# In the metadata of an input that eager does not save, in a graph that has our ops and a backward.
_UNSAVED = "inductor_decomps_unsaved"


def _stored_bytes(node: Node) -> int:
    tensor = value(node)
    count = 8 if tensor.dtype == torch.bool else tensor.itemsize  # stock's loops store a mask slower than floats
    for size, stride in zip(tensor.shape, tensor.stride()):
        count *= example(size) if example(stride) else 1
    return count


def _is_forward_tensor(node: Node) -> bool:
    is_tangent = node.op == "placeholder" and "tangents" in node.name
    return isinstance(value(node), torch.Tensor) and not is_backward(node) and not is_tangent


def _is_recomputed(node: Node) -> bool:
    return node.meta.get("ac_graph_id") == _REGION


def note_saved_tensors(graph: Graph) -> None:
    """The first joint pass: until a rewrite has run, the backward reads what eager's does."""
    for node in filter(_is_forward_tensor, graph.nodes):
        if any(is_backward(user) or "recompute" in user.meta for user in users(node)):
            view_chain(node)[-1].meta[SAVED_BY_EAGER] = True


def recompute(roots: Iterable[Node], also_cheap: Collection[Any] = ()) -> None:
    """Has the backward recompute each root, and its producers, where that saves fewer bytes."""
    costs: dict[Node, int] = {}
    chosen: set[Node] = set()

    def can_recompute(node: Node) -> bool:
        if node.op != "call_function" or "recompute" in node.meta:
            return _is_recomputed(node)
        return is_cheap(node) or node.target in also_cheap

    # The fewest bytes to save for each node, in topological order.
    roots = list(roots)
    for node in sorted(reached(roots, lambda node: tensor_inputs(node) if can_recompute(node) else ())):
        chain = view_chain(node)
        is_free = chain[-1].op == "get_attr" or (chain[-1].op == "placeholder" and SAVED_BY_EAGER in chain[-1].meta)
        costs[node] = 0 if is_free else _stored_bytes(node)
        only_moves = len(chain) > 1 or node.target is aten.clone.default
        instead = sum(costs[each] for each in tensor_inputs(node)) if can_recompute(node) else None
        if instead is not None and instead < max(costs[node] + only_moves, 1):
            costs[node] = instead
            chosen.add(node)

    for node in chosen & reached(roots, lambda node: tensor_inputs(node) if node in chosen else ()):
        node.meta.update(recompute=CheckpointPolicy.MUST_RECOMPUTE, ac_graph_id=_REGION)


def keep_in_its_phase(node: Node) -> None:
    """Stops the partitioner from running a node of the backward in the forward too."""
    if is_backward(node):
        node.meta["partitioner_tag"] = "must_be_in_backward"


def note_unsaved_inputs(graph: Graph) -> None:
    """For `snapshot_saved_inputs`, which no longer sees the backward."""
    if calls(graph, *PRIMITIVES) and any(map(is_backward, graph.nodes)):
        for node in graph.find_nodes(op="placeholder"):
            if _is_forward_tensor(node) and SAVED_BY_EAGER not in node.meta:
                node.meta[_UNSAVED] = True


def _stop_recomputing(views: Iterable[Node]) -> None:
    """Taken again in the backward, a view would be of the memory that the caller has."""
    for view in views:
        if _is_recomputed(view) and not _is_recomputed(view_chain(view)[-1]):
            del view.meta["recompute"], view.meta["ac_graph_id"]


def snapshot_new_reads(graph: Graph) -> None:
    """The last joint pass."""
    results = [node for node in graph.output_node().all_input_nodes if not is_backward(node)]
    writers = [node for node, _ in writes(graph) if not is_backward(node)]
    forward = reached([*results, *writers], lambda node: node.all_input_nodes)
    written = [tensor_inputs(writer)[-1] for writer in writers]  # Inductor keeps a new value in the input's memory
    aliased = {view for node in (*results, *written) for view in view_chain(node)}
    _stop_recomputing(aliased)
    # The partitioner leaves to the backward whatever the forward has no need of.
    runs_late = lambda node: node.op == "call_function" and (_is_recomputed(node) or node not in forward)
    late = reached(filter(is_backward, graph.nodes), lambda node: filter(runs_late, node.all_input_nodes))
    reads: dict[Node, list[Node]] = {}  # the views of each tensor that someone may overwrite
    for node in filter(_is_forward_tensor, forward - late):
        if (base := view_chain(node)[-1]).op == "get_attr" or SAVED_BY_EAGER in base.meta or not users(node) & late:
            continue
        if base.op == "placeholder" or base in aliased:
            reads.setdefault(base, []).append(node)
        else:  # or the partitioner could compute it again from such a tensor
            base.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)
    for source in sorted(source for views in reads.values() for source in _fewest_bytes(views, aliased)):
        # The forward reads it too, or it would be taken late. Writes, and views that are returned, keep the original.
        aliases = [user for user in users(source) if user in aliased and source in view_chain(user)]
        readers = users(source) - {graph.output_node(), *writers, *aliases}
        if not shows_its_memory(source):
            snapshot = _snapshot(source)
            for reader in readers:
                reader.replace_input_with(source, snapshot)


def snapshot_saved_inputs(graph: Graph) -> None:
    """After partitioning. Our ops change the partitioner's costs, so it may save inputs that it does not for stock."""
    output = graph.output_node()
    results, snapshots = list(output.args[0]), dict[Node, Node]()
    for position in saved_positions(graph):
        node = results[position]
        if _UNSAVED in view_chain(node)[-1].meta:
            kind = Snapshot if same(value(node).stride(), dense_strides(value(node))) else StridedSnapshot
            results[position] = snapshots[node] = snapshots.get(node) or _snapshot(node, kind)
    output.args = (type(output.args[0])(results),)


def _fewest_bytes(views: list[Node], aliased: set[Node]) -> set[Node]:
    """What to copy for these views of one tensor: the smallest that each is a view of, or one that holds them all."""

    def candidates(view: Node) -> list[Node]:
        """An `aliased` view keeps the original, so a copy of what it views would not reach its readers."""
        chain = view_chain(view)
        return chain[: sum(node not in aliased for node in chain) + 1][::-1]

    chains = [candidates(view) for view in views]
    apart = {min(chain, key=_stored_bytes) for chain in chains}
    if not (common := [node for node in chains[0] if all(node in chain for chain in chains)]):
        return apart
    whole = min(common, key=_stored_bytes)
    return {whole} if _stored_bytes(whole) <= sum(map(_stored_bytes, apart)) else apart


def _snapshot(source: Node, kind: type[Snapshot[Node]] = Snapshot) -> Node:
    following = source.next
    while following.op == "placeholder":
        following = following.next
    snapshot = Builder(following).primitive(kind(source), like=source)
    snapshot.meta = {"val": value(snapshot), "recompute": CheckpointPolicy.MUST_SAVE}
    return snapshot
