"""Runs rewrites. This is the only code that changes or removes a node."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from .. import decisions
from ..codegen.primitives import Primitive
from ..hooks import partitioner
from ..hooks.internals import dense_strides, storage, tree_leaves
from . import safety
from .builder import Builder, MissingSize, evaluate
from .cost import estimate
from .nodes import MISSED, SAVED_BY_EAGER, base_of, calls, consumers, is_tensor, is_view, same, value, value_of
from .rewrite import Mark, Miss, Replacement, Rewrite, Stages
from .views import geometry


def run(rule: str, stages: Stages, graph: Graph) -> None:
    """Each rewrite is a pass to torch: it shows in graph dumps, and `disabled_passes` skips an optional one."""
    for each in (rewrite for stage in stages.values() for rewrite in stage):
        if not each.needs or calls(graph, *each.needs):
            observer = GraphTransformObserver(graph.owning_module, f"decomps_{each.name}")  # type: ignore[arg-type]
            if each.is_required:
                with observer:
                    _run_rewrite(rule, each, graph)
            else:
                observer.apply_graph_pass(functools.partial(_run_rewrite, rule, each))


def _run_rewrite(rule: str, rewrite: Rewrite, graph: Graph) -> None:
    writes, count = safety.writes(graph), 0
    for outcome in rewrite.outcomes(graph):
        if isinstance(outcome, Replacement):
            olds = [outcome.old] if isinstance(outcome.old, Node) else list(outcome.old)
            builder = Builder(outcome.at or max(olds), like=max(olds))
            if reason := _replace(outcome, olds, builder, writes):
                outcome = Miss(reason, olds[0])
            else:
                count += 1
                for note in filter(None, [outcome.note, *builder.notes]):
                    decisions.applied(rule, note, max(olds))
            if not rewrite.holds_nodes:
                _remove_unused([*olds, *builder.added])
        if isinstance(outcome, Miss) and (node := outcome.node):
            op = node.meta.get("original_aten") or node.target
            decisions.declined(rule, op, outcome.reason, outcome.advice, node)
            node.meta[MISSED] = True
        elif isinstance(outcome, Mark):
            for node in outcome.nodes:
                node.meta.update(outcome.entries)
                for key in (key for key, entry in outcome.entries.items() if entry is None):
                    del node.meta[key]
    if count:
        decisions.log.debug("%s made %d replacements", rewrite.name, count)
        graph.eliminate_dead_code()
        graph.lint()


def _replace(replacement: Replacement, olds: list[Node], builder: Builder, writes: dict[Node, int]) -> str | None:
    """Makes the edit, or returns why it must not be made."""
    given = [builder.graph.output_node()] if replacement.result is not None else replacement.readers
    readers = [[user for user in old.users if user not in olds and (given is None or user in given)] for old in olds]
    early = (user for each in readers for user in each if user < builder.at)
    waiting = sorted(consumers(early, lambda user: user < builder.at and user not in olds))
    try:
        by = replacement.by
        made = builder.primitive(by) if isinstance(by, Primitive) else by if isinstance(by, Node) else by(builder)
    except MissingSize as error:
        return str(error)
    news: list[Node] = made if isinstance(made, list) else [made]
    if any(_kind(old) != _kind(new) for old, new in zip(olds, news, strict=True)):
        return "its rewrite would change a shape or a dtype"
    news = [_with_strides_of(old, new, builder) for old, new in zip(olds, news)]
    if reason := _hazard(list(zip(olds, news, readers)), builder, waiting, writes):
        return reason

    for node in waiting:
        builder.at.prepend(node)
    for old, new, own_readers in zip(olds, news, readers):
        if SAVED_BY_EAGER in old.meta and given is None and base_of(new).op == "call_function":
            base_of(new).meta[SAVED_BY_EAGER] = True
        if replacement.result is None:
            old.replace_all_uses_with(new, own_readers.__contains__)
            _update_views(new)
        else:
            results, output = partitioner.results(builder.graph), builder.graph.output_node()
            results[replacement.result] = new
            output.args = (tuple(results),)
    return None


def _update_views(base: Node) -> None:
    """Their fake tensors say whose memory they share, and where in it they lie."""
    for view in sorted(consumers([base], lambda node: is_view(node) and not node.meta.get("unbacked_bindings")))[1:]:
        view.meta["val"] = evaluate(view.target, *view.args, **view.kwargs)


def _kind(node: Node) -> list[Any]:
    tensors = (each for each in tree_leaves(value_of(node)) if isinstance(each, torch.Tensor))
    return [(tensor.dtype, *map(estimate, tensor.shape)) for tensor in tensors]


def _with_strides_of(old: Node, new: Node, builder: Builder) -> Node:
    """Views of the old tensor must stay valid."""
    if not is_tensor(old) or same(strides := value(new).stride(), value(old).stride()):
        return new
    return new if same(strides, dense_strides(value(old))) else builder.in_order(new, value(old).dim_order())


def _hazard(
    edits: Sequence[tuple[Node, Node, list[Node]]], builder: Builder, waiting: list[Node], writes: dict[Node, int]
) -> str | None:
    overwritten = lambda before: {memory for writer, memory in writes.items() if writer < before}
    read_already = safety.memory_read([max(old for old, _, _ in edits)])
    is_stale = overwritten(builder.at) & (safety.memory_read([*builder.added, *waiting]) - read_already)
    for old, new, readers in (edit for edit in edits if is_tensor(edit[0]) and edit[2] and edit[0] is not edit[1]):
        is_stale |= overwritten(max(readers)) & ({storage(value(new))} - {storage(value(old))})
        if base_of(new) is not base_of(old) and _is_returned(old) and _is_the_callers(base_of(new)):
            return "its rewrite would return memory that the caller already has"
        if safety.shows_its_memory(old) and (base_of(old) is not old or not same(geometry(old), geometry(new))):
            return "`as_strided` depends on where the tensor lies in memory"
    if is_stale or any(node.is_impure() for node in waiting):
        return "its rewrite would move a read past a write in place"
    return None


def _is_returned(node: Node) -> bool:
    return any(node.graph.output_node() in view.users for view in consumers([node], is_view))


def _is_the_callers(base: Node) -> bool:
    return base.op != "call_function" or _is_returned(base)


def _remove_unused(nodes: Iterable[Node]) -> None:
    pending = set(nodes)
    while pending:
        node = max(pending)
        pending.remove(node)
        if not node.users and not node.is_impure():
            pending.update(node.all_input_nodes)
            node.graph.erase_node(node)
