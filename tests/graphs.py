"""Graphs as short text, for the tests that show what a rewrite does."""

import collections
import contextlib
import itertools
import operator
from unittest import mock

import torch
from torch.fx import Node

from inductor_decomps.codegen.primitives import PRIMITIVES, Primitive
from inductor_decomps.graph import driver


class Names(dict):
    """Numbers a graph's nodes as they are first printed. torch's own names change with every unrelated node."""

    def __init__(self):
        self.counters = {"placeholder": itertools.count(), "other": itertools.count()}

    def __missing__(self, node):
        is_input = node.op == "placeholder"
        self[node] = f"{'in' if is_input else 'v'}{next(self.counters['placeholder' if is_input else 'other'])}"
        return self[node]


def _argument(argument, names):
    if isinstance(argument, list | tuple):
        return f"[{', '.join(_argument(each, names) for each in argument)}]"
    if isinstance(argument, str) and len(argument) > 60:  # a program of steps, or an ATen call
        return "..."
    return names[argument] if isinstance(argument, Node) else str(argument).removeprefix("torch.")


def _line(node, names):
    if node.op == "output":
        return f"return {_argument(node.args[0], names)}"
    if node.target in PRIMITIVES:
        record = Primitive.read(node)
        op, given = type(record).__name__, [f"{name}={_argument(each, names)}" for name, each in vars(record).items()]
    else:
        op = getattr(node.target, "__name__", "constant").partition(".")[0]
        kwargs = {name: each for name, each in node.kwargs.items() if name in ("alpha", "start", "step")}
        given = [_argument(each, names) for each in node.args] + [f"{name}={each}" for name, each in kwargs.items()]
    call = f"{given[0]}[{given[1]}]" if node.target is operator.getitem else f"{op}({', '.join(given)})"
    policy = {"MUST_RECOMPUTE": "recomputed", "MUST_SAVE": "saved"}.get(getattr(node.meta.get("recompute"), "name", ""))
    return f"{names[node]} = {call}" + f"  # {policy}" * bool(policy)


def lines(graph, names):
    for node in graph.find_nodes(op="placeholder"):
        names[node]
    return {node: _line(node, names) for node in graph.nodes if node.op != "placeholder"}


def text(graph):
    names, kind = Names(), lambda v: f"{str(v.dtype)[6:]}{list(v.shape)}" if isinstance(v, torch.Tensor) else "size"
    inputs = ", ".join(f"{names[node]}: {kind(node.meta['val'])}" for node in graph.find_nodes(op="placeholder"))
    return "\n    ".join([f"def graph({inputs}):", *lines(graph, names).values()])


@contextlib.contextmanager
def changes():
    """Yields each rewrite's changes so far, by its name: the nodes that it removed, added or marked."""
    found, stock = collections.defaultdict(list), driver._run_rewrite

    def watched(rule, rewrite, graph):
        before = lines(graph, names := Names())
        stock(rule, rewrite, graph)
        after, policy = lines(graph, names), lambda line: line.partition("#")[2]
        found[rewrite.name] += [f"- {line}" for node, line in before.items() if node not in after]
        is_new = lambda node: node not in before or policy(before[node]) != policy(after[node])
        found[rewrite.name] += [f"+ {line}" for node, line in after.items() if is_new(node)]

    with mock.patch.object(driver, "_run_rewrite", watched):
        yield found
