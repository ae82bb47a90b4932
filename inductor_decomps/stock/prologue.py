"""Python that runs before a graph: the prologue that computes its numbers, and the guard that they can be computed."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._dynamo.source import CallMethodItemSource, FloatTensorSource
from torch.fx import Graph, GraphModule, Node, Proxy
from torch.fx.node import map_arg
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from .attempts import Refused
from .guards import guard_on_predicate
from .numbers import SYMBOLIC, has_changed, is_known


def example(argument: Any) -> Any:
    """The fake value of an argument of one of Dynamo's nodes."""
    return argument.meta.get("example_value") if isinstance(argument, Node) else argument


def _computed(graph: Graph, expr: Any, known: Mapping[Any, Any]) -> Any:
    """Adds the nodes that compute a sympy expression from those of its symbols."""
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    symbols = {symbol: Proxy(known[symbol], tracer) for symbol in expr.free_symbols}
    try:
        result = sympy_interp(PythonReferenceAnalysis, symbols, expr)
    except torch.fx.proxy.TraceError as error:  # torch has no Python for some of its functions, such as `TruncToInt`
        raise Refused(f"{expr} cannot be computed before the graph") from error
    return result.node if isinstance(result, Proxy) else result


class Prologue:
    """A graph that takes the inputs of Dynamo's, and computes those of its nodes that are numbers."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.results = Graph(), list[Node]()
        self.inputs = {node: self.graph.placeholder(node.name) for node in graph.find_nodes(op="placeholder")}
        self.numbers: dict[Node, Any] = {}  # the copy of each that it can compute
        self.changing: set[Node] = set()  # those that it computes from a changing float
        self.floats: list[Node] = []  # those that read a float argument
        self._by_expression: dict[Any, Node] = {}
        for node in graph.nodes:
            self.take_number(node)

    def take_number(self, node: Node) -> None:
        number, operands = example(node), node.all_input_nodes
        if not is_known(number):
            return
        expr = number.node.expr if isinstance(number, SYMBOLIC) else None
        is_float = node.target == "item" and operands[0].op == "placeholder" and isinstance(number, torch.SymFloat)
        copy: Any
        if node.op == "placeholder":
            copy = self.inputs[node]
        elif is_float or (operands and self.has(operands)):
            copy = self.graph.node_copy(node, (self.inputs | self.numbers).__getitem__)
            if has_changed(number) or self.changing.intersection(operands):
                self.changing.add(node)
        elif expr is None or expr.is_number:  # a size of a tensor, like the next two
            copy = number if expr is None else number.node.hint
        elif expr in self._by_expression:
            copy = self._by_expression[expr]
        elif expr.free_symbols <= self._by_expression.keys():
            copy = _computed(self.graph, expr, self._by_expression)
        else:
            return
        self.numbers[node] = copy
        if is_float:
            self.floats.append(node)
        if isinstance(copy, Node):
            self._by_expression.setdefault(expr, copy)

    def has(self, nodes: Sequence[Node]) -> bool:
        return all(node in self.numbers for node in nodes)

    def call(self, function: Any, *args: Any, **kwargs: Any) -> Node:
        """Takes nodes of Dynamo's graph."""
        return self.graph.call_function(function, *map_arg((args, kwargs), self.numbers.__getitem__))

    def function(self) -> Callable[..., Sequence[Any]]:
        self.graph.output(tuple(self.results))
        return GraphModule({}, self.graph).forward


def _are_within(values: Sequence[float], limits: Sequence[float]) -> bool:
    return all(math.isfinite(value) and abs(value) <= limit for value, limit in zip(values, limits))


class Domain:
    """The arguments for which a frame's arithmetic raises nothing, and gives numbers that their tensors can hold.

    A prologue runs outside the program's `try` blocks, and before its side effects. So it must never raise: a guard
    sends any other arguments to be traced afresh, and that trace is stock's.
    """

    def __init__(self, arithmetic: Sequence[tuple[Any, Any, Any]]) -> None:
        self._graph = Graph()
        self._symbols: dict[sympy.Symbol, Any] = {}  # each with its environment
        self._values: dict[Any, Any] = {}  # by expression
        self._limits: dict[Node, float] = {}
        for function, args, result in arithmetic:
            step = self._graph.call_function(function, tuple(map(self._value, args)))
            self._limits[step] = math.inf
            if isinstance(result, SYMBOLIC):
                self._values.setdefault(result.node.expr, step)

    def _value(self, number: Any) -> Any:
        if not isinstance(number, SYMBOLIC):
            return number
        expr = number.node.expr
        for symbol in sorted(expr.free_symbols - self._symbols.keys(), key=str):
            self._symbols[symbol] = number.node.shape_env
            self._values[symbol] = self._graph.placeholder(str(symbol))
        if expr not in self._values:
            self._values[expr] = _computed(self._graph, expr, self._values) if expr.free_symbols else number.node.hint
        return self._values[expr]

    def require_fits(self, number: Any, dtype: torch.dtype) -> None:
        if isinstance(value := self._value(number), Node):
            self._limits[value] = min(self._limits.get(value, math.inf), torch.finfo(dtype).max)

    def guard(self) -> bool:
        """Adds the guard, unless this call's own arguments lie outside."""
        if not self._limits:
            return True
        self._graph.output(self._graph.call_function(_are_within, ([*self._limits], [*self._limits.values()])))
        contains = GraphModule({}, self._graph).forward
        hints = [environment.backed_var_to_val[symbol] for symbol, environment in self._symbols.items()]
        if not contains(*(int(hint) if hint.is_Integer else float(hint) for hint in hints)):
            return False
        sources = [_source_of(symbol, environment) for symbol, environment in self._symbols.items()]
        guard_on_predicate(contains, sources, True, "arithmetic on a changing float raises, or overflows its tensor")
        return True


def _source_of(symbol: sympy.Symbol, environment: Any) -> Any:
    """Of the Python number itself, and not of the tensor in which Dynamo passes a float."""
    source = next(source for source in environment.var_to_sources[symbol] if not source.is_ephemeral())
    while isinstance(source, CallMethodItemSource | FloatTensorSource):
        source = source.base
    return source
