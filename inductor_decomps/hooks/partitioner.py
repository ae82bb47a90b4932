"""How AOTAutograd marks a joint graph, and how its partitioner is told what to save for the backward."""

import torch
from torch._functorch._aot_autograd.schemas import OutputType
from torch._functorch.partitioners import _has_tag_is_backward, _has_tag_must_be_in_backward, _is_tangent
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

is_tangent = _is_tangent

# Entries for a node's metadata. The id is far from those of the user's checkpointed regions, which count from zero.
RECOMPUTE = {"recompute": CheckpointPolicy.MUST_RECOMPUTE, "ac_graph_id": 2**30}
NO_POLICY = dict.fromkeys(RECOMPUTE)
SAVE = {"recompute": CheckpointPolicy.MUST_SAVE}
BACKWARD_ONLY = {"partitioner_tag": "must_be_in_backward"}


def is_backward(node: Node) -> bool:
    """In a joint graph, whether autograd made `node`."""
    return _has_tag_is_backward(node) or _has_tag_must_be_in_backward(node)


def has_policy(node: Node) -> bool:
    """Whether we, or the user's activation checkpointing, have said what happens to `node`."""
    return "recompute" in node.meta


def is_recomputed_by_us(node: Node) -> bool:
    return RECOMPUTE.items() <= node.meta.items()


def saved_positions(graph: Graph) -> list[int]:
    """Which of a forward's results are tensors that the caller does not get. Empty if Inductor has not been told."""
    output = graph.output_node()
    visible = output.meta.get("user_visible_output_idxs")
    return [n for n, result in enumerate(results(graph)) if visible and n > max(visible) and isinstance(result, Node)]


def results(graph: Graph) -> list[Node | None]:
    return torch.utils._pytree.tree_leaves(graph.output_node().args)


def aliasing_positions() -> set[int]:
    """Which results of the forward that is being compiled are views of an input in eager too."""
    metadata = getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None)
    outputs = enumerate(metadata.output_info, metadata.num_mutated_inp_runtime_indices) if metadata else ()
    return {position for position, output in outputs if output.output_type is OutputType.alias_of_input}
