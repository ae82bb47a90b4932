"""Adding nodes to an ATen graph."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate, map_arg

from ..codegen.copies import Stored
from ..codegen.primitives import Primitive
from ..hooks.internals import FloorDiv, Max, Min, fake_tensors, stock_decompositions
from ..hooks.partitioner import is_tangent
from .nodes import ADDED, CAST, SAVED_BY_EAGER, is_tensor, same, value, value_of

aten = torch.ops.aten

# These describe one node's value. The rest of a node's metadata says where it came from.
_OWN_METADATA = {"val", "tensor_meta", "unbacked_bindings", "eager_input_vals", "example_value", SAVED_BY_EAGER}
_SIZE_OPERATORS = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Pow: operator.pow,
    FloorDiv: operator.floordiv,
    Min: torch.sym_min,
    Max: torch.sym_max,
}


class MissingSize(LookupError):
    """A dynamic size cannot be computed from those that the graph has at this point."""


def evaluate(target: Any, *args: Any, **kwargs: Any) -> Any:
    """The fake result of a call. Its arguments may be nodes."""
    args, kwargs = map_arg((args, kwargs), value_of)
    with fake_tensors([args, kwargs]):
        return target(*args, **kwargs)


class Builder:
    """Adds nodes just before `at`, as if they came from the same line of the user's code as `like`.

    Arguments may be nodes, constants, dynamic sizes, or lists of them.
    """

    def __init__(self, at: Node, like: Node) -> None:
        self.at, self.graph, self.origin = at, at.graph, dict(like.meta)
        self.added: list[Node] = []
        self.notes: list[str] = []  # for `inspect`, on choices that are made while building
        self._examples = [value_of(node) for node in (like, *like.all_input_nodes)]

    def _adopt(self, node: Node, fake: Any, like: Node | None = None) -> Node:
        origin = like.meta if like else self.origin
        node.meta = {key: item for key, item in origin.items() if key not in _OWN_METADATA} | {"val": fake, ADDED: True}
        self.added.append(node)
        return node

    def _with_sizes(self, args: Any) -> Any:
        return map_aggregate(args, lambda arg: self.size(arg) if isinstance(arg, torch.SymInt) else arg)

    def call(self, target: Any, *args: Any, like: Node | None = None, **kwargs: Any) -> Node:
        """With `like`, the new node counts as coming from where that one does."""
        args, kwargs = self._with_sizes(([[*arg] if isinstance(arg, torch.Size) else arg for arg in args], kwargs))
        with fake_tensors(self._examples):
            fake = evaluate(target, *args, **kwargs)
        with self.graph.inserting_before(self.at):
            return self._adopt(self.graph.call_function(target, tuple(args), kwargs), fake, like)

    def primitive(self, record: Primitive[Node], like: Node | None = None) -> Node:
        return self.call(record.op, *record.args, like=like)

    def again(self, node: Node, operands: Mapping[Node, Node], like: Node | None = None) -> Node:
        """The op of `node`, with some of its operands exchanged."""
        args, kwargs = map_arg((node.args, node.kwargs), lambda each: operands.get(each, each))
        return self.call(node.target, *args, like=like, **kwargs)

    def constant(self, tensor: torch.Tensor) -> Node:
        module = cast(torch.nn.Module, self.graph.owning_module)
        name = next(name for n in itertools.count() if not hasattr(module, name := f"_tensor_constant{n}"))
        module.register_buffer(name, tensor)
        with fake_tensors(self._examples):
            fake = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)
        with self.graph.inserting_before(self.at):
            return self._adopt(self.graph.get_attr(name), fake)

    def trace(self, function: Callable[..., Any], *args: Any) -> Any:
        """The nodes for `function(*args)`. It sees tensors in place of nodes, also inside a primitive's record."""
        kinds = [type(arg) if isinstance(arg, Primitive) else None for arg in args]
        args = self._with_sizes([arg.args if kind else arg for kind, arg in zip(kinds, args)])
        inputs: dict[Node, None] = {}
        map_arg(args, inputs.setdefault)

        def flat(*fakes: Any) -> Any:
            given = map_arg(args, dict(zip(inputs, fakes)).__getitem__)
            return function(*(kind(*arg) if kind else arg for kind, arg in zip(kinds, given)))

        with fake_tensors(self._examples):
            # Two nodes may share one fake tensor, and the tracer tells its inputs apart by identity.
            fakes = [value(node).detach() if is_tensor(node) else value(node) for node in inputs]
            traced = make_fx(flat, stock_decompositions())(*fakes).graph
        traced.eliminate_dead_code()
        copies = dict(zip(traced.find_nodes(op="placeholder"), inputs))
        with self.graph.inserting_before(self.at):
            for node in traced.nodes:
                if node.target is aten.sym_size.int:  # as one more reader, it could make Inductor store the tensor
                    copies[node] = self.size(value_of(node))
                elif node.op == "call_function":
                    copies[node] = self._adopt(self.graph.node_copy(node, copies.__getitem__), value_of(node))
        return map_arg(traced.output_node().args[0], copies.__getitem__)

    def size(self, size: Any) -> Any:
        """A size as an argument: an int, or nodes that compute it from the sizes that the graph already has."""
        expr = size.node.expr if isinstance(size, torch.SymInt) else sympy.sympify(size)
        if expr.is_number:
            return int(expr)
        is_it = lambda other: isinstance(other, torch.SymInt) and other.node.expr == expr
        # The forward cannot ask a tangent for its size.
        nodes = [*itertools.filterfalse(is_tangent, itertools.takewhile(lambda n: n is not self.at, self.graph.nodes))]
        if found := next((node for node in nodes if is_it(value_of(node))), None):
            return found
        holders = [(n, dim) for n in filter(is_tensor, nodes) for dim, own in enumerate(value(n).shape) if is_it(own)]
        # Asking a computed tensor would keep it alive.
        is_given = bool(holders) and holders[0][0].op == "placeholder"
        if not is_given and type(expr) in _SIZE_OPERATORS:
            with contextlib.suppress(MissingSize):
                parts = [*map(self.size, expr.args)]
                return functools.reduce(functools.partial(self.call, _SIZE_OPERATORS[type(expr)]), parts)
        if not holders:
            raise MissingSize(f"its rewrite needs the size {size}, which the graph computes only later")
        return self.call(aten.sym_size.int, *holders[0])

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        return node if value(node).dtype == dtype else self.call(CAST, node, dtype)

    def expand(self, node: Node, shape: Sequence[Any]) -> Node:
        return node if same(value(node).shape, shape) else self.call(aten.expand.default, node, shape)

    def permute(self, node: Node, order: Sequence[int]) -> Node:
        return node if list(order) == sorted(order) else self.call(aten.permute.default, node, list(order))

    def contiguous(self, node: Node) -> Node:
        """The copy is free once it is inlined."""
        return self.call(aten.clone.default, node, memory_format=torch.contiguous_format)

    def reshape(self, node: Node, shape: Sequence[Any]) -> Node:
        return node if same(value(node).shape, shape) else self.call(aten.view.default, self.contiguous(node), shape)

    def in_order(self, node: Node, order: Sequence[int]) -> Node:
        """A copy whose dimensions lie in memory in `order`, outermost first."""
        return self.permute(self.contiguous(self.permute(node, order)), inverse(order))

    def stored(self, node: Node, **marks: Any) -> Node:
        """A copy that is really made, in the same layout. `marks` go in its metadata."""
        order = value(node).dim_order()
        copy = self.primitive(Stored(self.permute(node, order)))
        copy.meta.update(marks)
        return self.permute(copy, inverse(order))

    def sum(self, terms: Iterable[Node]) -> Node:
        return functools.reduce(functools.partial(self.call, aten.add.Tensor), terms)


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes `order`."""
    return sorted(range(len(order)), key=order.__getitem__)
