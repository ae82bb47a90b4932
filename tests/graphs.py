"""Graphs as short text, for the tests that show what a rewrite does."""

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
    policy = {"MUST_RECOMPUTE": "  # recomputed", "MUST_SAVE": "  # saved"}
    return f"{names[node]} = {call}{policy.get(getattr(node.meta.get('recompute'), 'name', None), '')}"


def lines(graph, names=None):
    names = Names() if names is None else names
    for node in graph.find_nodes(op="placeholder"):
        names[node]
    return [_line(node, names) for node in graph.nodes if node.op != "placeholder"]


def signature(graph):
    names, kind = Names(), lambda v: f"{str(v.dtype)[6:]}{list(v.shape)}" if isinstance(v, torch.Tensor) else "size"
    return ", ".join(f"{names[node]}: {kind(node.meta['val'])}" for node in graph.find_nodes(op="placeholder"))


@contextlib.contextmanager
def changes():
    """Yields a list that gains (a rewrite's name, the lines before, the lines after) whenever one changes a graph."""
    found, stock = [], driver._run_rewrite

    def watched(rule, rewrite, graph):
        before = lines(graph, names := Names())
        stock(rule, rewrite, graph)
        if (after := lines(graph, names)) != before:
            found.append((rewrite.name, before, after))

    with mock.patch.object(driver, "_run_rewrite", watched):
        yield found
