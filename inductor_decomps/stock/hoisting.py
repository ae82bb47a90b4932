"""Takes what is computed from changing Python numbers out of Dynamo's graph, so that it compiles once.

    def graph(x, angle):                           def prologue(x, angle):
        return warp(x, tensor([cos(angle)]))   ->      return tensor([cos(angle)])
                                                   def graph(x, angle, theta):
                                                       return warp(x, theta)

Stock compiles again for each value that reaches `torch.tensor`, and for each length of a `linspace`. The prologue is
plain Python and eager torch, so its values and its errors are exactly theirs.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from ..codegen.devices import compute_dtype
from ..resize import changing_scale
from . import tracing
from .tracing import STAND_IN_SHAPE, has_changed

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
# These give the same result for a 0-d tensor as for a number. In-place forms are named alike.
_TAKE_TENSORS = {"add", "sub", "mul", "div", "truediv", "iadd", "isub", "imul", "itruediv", "lerp"}
_TAKE_TENSORS |= {"lt", "le", "gt", "ge", "eq", "ne", "where", "fill", "masked_fill"}
_TAKE_TENSORS |= {"clamp", "clip", "clamp_min", "clamp_max"}
_OPERAND_NAMES = ("other", "min", "max", "weight", "value")
_FILLS = {torch.full: 1, torch.full_like: 1, "new_full": 2}  # the position of the value


def _linspace(start: Any = None, end: Any = None, steps: Any = None, **options: Any) -> Tensor | None:
    numbers = start, end, steps
    is_known = all(
        isinstance(n, _NUMBERS) and getattr(getattr(n, "node", None), "hint", 0) is not None for n in numbers
    )
    is_changing = isinstance(steps, torch.SymInt) or any(map(has_changed, numbers))
    if not (is_known and is_changing and options.keys() <= {"dtype", "device"} and steps > 1):
        return None
    return torch.empty(steps, **options)


def _interpolate(*args: Any, **kwargs: Any) -> Tensor | None:
    image = args[0] if args else kwargs["input"]
    call = changing_scale.Interpolation.read(image.dim() - 2, args, kwargs)
    has_size = (args[1] if len(args) > 1 else kwargs.get("size")) is not None
    return changing_scale.stand_in(image, call) if any(map(has_changed, call.scales)) and not has_size else None


def stand_ins(rules: Sequence[str]) -> dict[Any, tracing.StandIn]:
    """The fake results of calls that would fix a changing number before any backend sees the graph."""
    return {torch.linspace: _linspace} | ({F.interpolate: _interpolate} if "resize" in rules else {})


def _example(argument: Any) -> Any:
    return argument.meta.get("example_value") if isinstance(argument, Node) else argument


class _Prologue:
    """A graph that takes the inputs of Dynamo's, and computes some of its nodes."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.results = Graph(), list[Node]()
        self.copies = {node: self.graph.placeholder(node.name) for node in graph.find_nodes(op="placeholder")}
        self.numbers: dict[Node, Any] = {}  # the copies of those that are numbers
        self.by_expression: dict[Any, Node] = {}
        self.changing: set[Node] = set()
        self.floats: dict[Node, Any] = {}  # the inputs
        for node in graph.nodes:
            self.take_number(node)

    def take_number(self, node: Node) -> None:
        number, operands = _example(node), node.all_input_nodes
        if not isinstance(number, _NUMBERS) or getattr(getattr(number, "node", None), "hint", 0) is None:
            return
        symbolic = getattr(number, "node", None)
        expr = symbolic and symbolic.expr
        copy: Any
        is_input = node.target == "item" and operands[0].op == "placeholder" and isinstance(number, torch.SymFloat)
        if node.op == "placeholder":
            copy = self.copies[node]
        elif is_input or (operands and self.has(operands)):
            copy = self.graph.node_copy(node, (self.copies | self.numbers).__getitem__)
            self.changing |= {node} if has_changed(number) or self.changing.intersection(operands) else set()
        elif expr is None or expr.is_number:  # a size of a tensor, like the next two
            copy = symbolic.hint if symbolic else number
        elif expr in self.by_expression:
            copy = self.by_expression[expr]
        elif expr.free_symbols <= self.by_expression.keys():
            copy = tracing.computed(expr, self.by_expression)
        else:
            return
        self.numbers[node] = copy
        self.floats |= {node: number} if is_input else {}
        if isinstance(copy, Node):
            self.by_expression.setdefault(expr, copy)

    def has(self, nodes: Sequence[Node]) -> bool:
        return all(node in self.numbers for node in nodes)

    def call(self, function: Any, *args: Any, **kwargs: Any) -> Node:
        return self.graph.call_function(function, *map_arg((args, kwargs), self.numbers.__getitem__))


class _Hoisting:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.prologue, self.examples = graph, _Prologue(graph), list[Any]()

    def input(self, made: Node, example: Any) -> Node:
        """A new input of the graph, which the prologue computes."""
        self.prologue.results.append(made)
        self.examples.append(example)
        return tracing.add_input(self.graph, f"hoisted_{len(self.examples)}")

    def integer(self, made: Node) -> Node:
        return self.input(self.prologue.graph.call_function(tracing.DynamicInt, (made,)), 0)

    def scalar(self, number: Any, dtype: torch.dtype) -> Node:
        made = self.prologue.call(torch.scalar_tensor, number, dtype=dtype, device="cpu")
        return self.input(made, tracing.example_input((), dtype, "cpu"))

    def hoist(self, node: Node) -> None:
        """Rewrites a node that makes a tensor from numbers, if it can."""
        result, changing = _example(node), self.prologue.changing.intersection(node.all_input_nodes)
        name = str(getattr(node.target, "__name__", node.target)).strip("_")
        if node.target is F.interpolate and STAND_IN_SHAPE in node.meta:
            self.interpolate(node)
        elif STAND_IN_SHAPE in node.meta or (changing and node.target in tracing.TENSOR_FACTORIES):
            if self.prologue.has(node.all_input_nodes) and not result.requires_grad:
                self.factory(node, result)
        elif not any(isinstance(_example(each), torch.SymFloat) for each in changing):
            return
        elif name in _TAKE_TENSORS and changing <= {*node.args, *map(node.kwargs.get, _OPERAND_NAMES)}:
            self.operands(node, result)
        elif node.target in _FILLS and {*node.args[_FILLS[node.target] :]} >= changing and result.is_floating_point():
            self.fill(node, _FILLS[node.target], result)

    def factory(self, node: Node, result: Tensor) -> None:
        """tensor(numbers)  ->  an input's copy, which may be written to and costs nothing once it is inlined."""
        # An op in place, such as `unsqueeze_`, may since have changed the shape of `result`.
        if node.target is torch.linspace:
            shape = node.meta[STAND_IN_SHAPE]
        else:
            zeros: Any = map_arg(node.kwargs.get("data") or node.args[0], lambda _: 0)
            shape = list(numpy.shape(zeros))
        made = self.prologue.call(
            node.target, *node.args, **node.kwargs | {"dtype": result.dtype, "device": result.device}
        )
        hoisted = self.input(made, tracing.example_input(shape, result.dtype, result.device))
        node.target, node.args, node.kwargs = torch.clone, (hoisted,), {}

    def operands(self, node: Node, result: Tensor) -> None:
        """x * number  ->  x * tensor(number), in the precision that torch computes with."""
        given = [*node.args, *map(node.kwargs.get, _OPERAND_NAMES)]
        dtypes = [each.dtype for each in map(_example, given) if isinstance(each, Tensor)]
        has_others = any(
            isinstance(_example(a), _NUMBERS) and not self.prologue.has([a]) for a in given if type(a) is Node
        )
        if has_others or any(dtype.is_complex for dtype in dtypes) or not any(d.is_floating_point for d in dtypes):
            return
        dtype = compute_dtype(functools.reduce(torch.promote_types, dtypes))
        if dtype != result.dtype != torch.bool and not result.dim():  # a 0-d half would be promoted
            return
        as_tensor = lambda arg: self.scalar(arg, dtype) if isinstance(_example(arg), _NUMBERS) else arg
        node.args = tuple(map(as_tensor, node.args))
        node.kwargs = {name: as_tensor(arg) if name in _OPERAND_NAMES else arg for name, arg in node.kwargs.items()}

    def fill(self, node: Node, position: int, result: Tensor) -> None:
        """full(size, number)  ->  full(size, 0).fill_(tensor(number))"""
        number = self.scalar(node.args[position], result.dtype)
        node.update_arg(position, 0.0)
        with self.graph.inserting_after(node):
            filled = self.graph.call_method("copy_", (node, number))
        node.replace_all_uses_with(filled, lambda user: user is not filled)

    def interpolate(self, node: Node) -> None:
        shape = node.meta[STAND_IN_SHAPE]
        call = changing_scale.Interpolation.read(len(shape) - 2, node.args, node.kwargs)
        image, size, excesses = _example(call.image), [], []
        for dim, scale in enumerate(call.scales, 2):
            with self.graph.inserting_before(node):
                source = self.graph.call_method("size", (call.image, dim))
                length = self.graph.call_function(changing_scale.scaled_length, (source, scale))
            source.meta["example_value"], length.meta["example_value"] = image.shape[dim], shape[dim]
            self.prologue.take_number(source)
            self.prologue.take_number(length)
            size.append(self.integer(self.prologue.numbers[length]))
            excesses.append(self.integer(self.prologue.call(changing_scale.excess, source, scale, image.dtype)))
        node.args, node.kwargs = (call.image, size, *[excesses] * call.needs_scales), call.options
        node.target = changing_scale.resize if call.needs_scales else F.interpolate

    def finish(self) -> None:
        """Passes in the integers that come from changing floats, and drops what the prologue has taken over."""
        for node in reversed([node for node in self.graph.nodes if node in self.prologue.numbers]):
            if node in self.prologue.changing and isinstance(_example(node), torch.SymInt) and node.users:
                node.replace_all_uses_with(self.integer(self.prologue.numbers[node]))
            if not node.users and node.op != "placeholder":
                self.graph.erase_node(node)


class Hoisted(NamedTuple):
    prologue: Callable[..., Sequence[Any]]  # from the graph's old inputs to its new ones
    examples: list[Any] | None  # of the new inputs. None if any is an integer, on which only Dynamo can guard.
    floats: list[torch.SymFloat]  # those that only the prologue reads


def hoist(module: GraphModule) -> Hoisted | None:
    """Changes `module`, unless there is nothing to take out of it."""
    if not any(STAND_IN_SHAPE in node.meta or has_changed(_example(node)) for node in module.graph.nodes):
        return None
    hoisting = _Hoisting(tracing.editable(module))
    for node in list(module.graph.nodes):
        if node.op.startswith("call") and isinstance(_example(node), Tensor):
            hoisting.hoist(node)
    hoisting.finish()
    module.recompile()
    hoisting.prologue.graph.output(tuple(hoisting.prologue.results))
    has_integers = not all(isinstance(each, Tensor) for each in hoisting.examples)
    examples = None if has_integers else hoisting.examples
    left = set(module.graph.nodes)
    floats = [number for node, number in hoisting.prologue.floats.items() if node not in left]
    return Hoisted(GraphModule({}, hoisting.prologue.graph).forward, examples, floats)
