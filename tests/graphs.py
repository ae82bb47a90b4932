"""Graphs as short text, for the tests that show what a rewrite does. The text is the same on every torch."""

import collections
import contextlib
import operator
import re
import sys
from typing import NamedTuple
from unittest import mock

import torch
from torch.fx import Node

from inductor_decomps.codegen.primitives import PRIMITIVES, Primitive
from inductor_decomps.graph import driver
from inductor_decomps.resize import programs
from inductor_decomps.resize.ops import ReduceResampled
from inductor_decomps.warp import ops as warp

# The fields of a warp that are numbers only because an op's schema has no enums.
WARP_NAMES = {
    "mode": {warp.BILINEAR: "bilinear", warp.NEAREST: "nearest", warp.BICUBIC: "bicubic"}
    | {mode: f"spline{order}" for mode, order in warp.SPLINE_ORDERS.items()},
    "padding": {warp.ZEROS: "zeros", warp.BORDER: "border", warp.REFLECTION: "reflection"},
    "units": {warp.EDGES: "edges", warp.CORNERS: "corners", warp.PIXELS: "pixels"},
}
POLICIES = {"MUST_RECOMPUTE": "recomputed", "MUST_SAVE": "saved"}
SHOWN_KEYWORDS = ("alpha", "start", "step")
NEUTRAL = {torch.ops.aten.mul.Tensor: 1, torch.ops.aten.add.Tensor: 0, torch.ops.aten.sub.Tensor: 0}


def _does_nothing(node):
    """`x * 1`, `x + 0` and `x - 0` of integers, which torch 2.11 keeps in a graph and later versions do not."""
    if node.target not in NEUTRAL or type(node.args[1]) is not int or node.args[1] != NEUTRAL[node.target]:
        return False
    dtype = node.meta["val"].dtype
    return isinstance(node.args[0], Node) and node.args[0].meta["val"].dtype == dtype and not dtype.is_floating_point


def _shown(node):
    return _shown(node.args[0]) if _does_nothing(node) else node


def _argument(argument):
    """A node is a token such as `%v:123`, until `_numbered` has seen the whole text."""
    if isinstance(argument, list | tuple):
        return f"[{', '.join(map(_argument, argument))}]"
    if isinstance(argument, Node):
        return f"%{'in' if _shown(argument).op == 'placeholder' else 'v'}:{id(_shown(argument))}"
    return "end" if isinstance(argument, int) and argument == sys.maxsize else str(argument).removeprefix("torch.")


def _numbered(text):
    """Numbers the nodes as they are first printed. torch's own names change with every unrelated node."""
    numbers = collections.defaultdict(dict)

    def name(match):
        kind, identity = match.groups()
        return f"{kind}{numbers[kind].setdefault(identity, len(numbers[kind]))}"

    return re.sub(r"%(in|v|n):(\d+)", name, text)


def _step_argument(argument):
    if not isinstance(argument, tuple):
        return _argument(argument)
    kind, item = argument
    return {"step": f"step{item}", "number": f"numbers[{item}]"}.get(kind, item)


def _program(text):
    """The steps of a fused reduction, each on a line of its own."""
    lines = []
    for number, step in enumerate(programs.decode(text)):
        given = [*map(_step_argument, step.args), *(f"{key}={_step_argument(v)}" for key, v in step.kwargs.items())]
        op = step.op.removeprefix("aten.").partition(".")[0]
        lines.append(f"\n        step{number} = {op}({', '.join(given)})")
    return lines


def _call_of_primitive(record):
    fields = {name: _argument(each) for name, each in vars(record).items()}
    steps = []
    if isinstance(record, warp.Warp):
        fields |= {name: names[getattr(record, name)] for name, names in WARP_NAMES.items()}
    if isinstance(record, ReduceResampled):
        del fields["program"]
        fields["results"] = _argument([f"step{number}" for number in record.results])
        steps = _program(record.program)
    return f"{type(record).__name__}({', '.join(f'{name}={each}' for name, each in fields.items())})", steps


def _type(value):
    text = f"{_argument(value.dtype)}{list(value.shape)}" if isinstance(value, torch.Tensor) else f"size {value}"
    return re.sub(r"\b[su](\d+)\b", r"%n:\1", text)


class Line(NamedTuple):
    """A node as it is now. A rewrite may erase it, which clears its arguments."""

    statement: str
    policy: str = ""  # what the partitioner is told to do with it
    steps: tuple = ()
    inputs: tuple = ()

    def text(self, with_policy=True):
        comment = f"  # {self.policy}" if self.policy and with_policy else ""
        return "".join([self.statement, comment, *self.steps])


def _line(node):
    if node.op == "placeholder":
        return Line(f"{_argument(node)}: {_type(node.meta['val'])}")
    if node.op == "output":
        return Line(f"return {_argument(node.args[0])}")
    steps = []
    if node.target in PRIMITIVES:
        call, steps = _call_of_primitive(Primitive.read(node))
    elif node.target is operator.getitem:
        call = f"{_argument(node.args[0])}[{node.args[1]}]"
    else:
        keywords = [f"{name}={_argument(each)}" for name, each in node.kwargs.items() if name in SHOWN_KEYWORDS]
        op = getattr(node.target, "__name__", "constant").partition(".")[0]
        call = f"{op}({', '.join([*map(_argument, node.args), *keywords])})"
    policy = POLICIES.get(getattr(node.meta.get("recompute"), "name", ""), "")
    return Line(f"{_argument(node)} = {call}", policy, tuple(steps), tuple(map(_shown, node.all_input_nodes)))


def _lines(graph):
    return {node: _line(node) for node in graph.nodes if not _does_nothing(node)}


def text(graph):
    lines = _lines(graph)
    inputs = ", ".join(line.text() for node, line in lines.items() if node.op == "placeholder")
    body = [line.text() for node, line in lines.items() if node.op != "placeholder"]
    return _numbered("\n    ".join([f"def graph({inputs}):", *body]))


def _with_all_they_read(nodes, lines):
    """Each value comes just before its first reader, since torch's own order of them changes between versions."""
    found = {}

    def visit(node):
        if node not in found:
            for each in lines[node].inputs:
                visit(each)
            found[node] = None

    for node in filter(nodes.__contains__, lines):
        visit(node)
    return list(found)


def _difference(before, after):
    """The nodes that are gone, then those that are new or marked, each after the unchanged ones that it reads."""
    removed = before.keys() - after.keys()
    added = {node for node, line in after.items() if node not in before or before[node].policy != line.policy}
    old = _with_all_they_read(removed, before)
    new = [node for node in _with_all_they_read(added, after) if node in added or node not in old]
    rows = [(node, "-" if node in removed else " ", before[node]) for node in old]
    rows += [(node, "+" if node in added else " ", after[node]) for node in new]
    rows.sort(key=lambda row: row[0].op != "placeholder")
    # A new node inherits `recomputed` from the old one, so that is shown only for a rewrite that marks nodes.
    marks = any(node in before for node in added)
    return _numbered(
        "\n".join(
            f"{sign} {line.text(with_policy=sign == '+' and (marks or line.policy == 'saved'))}"
            for _, sign, line in rows
        )
    )


@contextlib.contextmanager
def changes(name):
    """Yields a list, which gains a text each time that the named rewrite changes a graph."""
    found, stock = [], driver._run_rewrite

    def watched(rule, rewrite, graph):
        if rewrite.name != name:
            return stock(rule, rewrite, graph)
        before = _lines(graph)
        stock(rule, rewrite, graph)
        if difference := _difference(before, _lines(graph)):
            found.append(difference)

    with mock.patch.object(driver, "_run_rewrite", watched):
        yield found
