"""Adding nodes to an ATen graph."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx

from ..codegen.primitives import Primitive
from ..hooks.internals import FloorDiv, Max, Min, fake_tensors, stock_decompositions
from .nodes import SAVED_BY_EAGER, same, value, view_chain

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


class Builder:
    """Inserts nodes just before `anchor`, as if they came from the same line of the user's code."""

    def __init__(self, anchor: Node) -> None:
        self.anchor, self.graph = anchor, anchor.graph
        self._on_fakes = fake_tensors([value(n) for n in (anchor, anchor.prev, *anchor.all_input_nodes)])

    def _adopt(self, node: Node, fake: Any, like: Node | None = None) -> Node:
        origin = (like or self.anchor).meta
        node.meta = {key: item for key, item in origin.items() if key not in _OWN_METADATA} | {"val": fake}
        return node

    def call(self, target: Any, *args: Any, like: Node | None = None, **kwargs: Any) -> Node:
        """With `like`, the new node counts as coming from where that one does."""
        fake_args, fake_kwargs = torch.fx.map_arg((args, kwargs), value)
        with self._on_fakes():
            fake = target(*fake_args, **fake_kwargs)
        with self.graph.inserting_before(self.anchor):
            return self._adopt(self.graph.call_function(target, args, kwargs), fake, like)

    def primitive(self, record: Primitive[Node], like: Node | None = None) -> Node:
        return self.call(record.op, *record.args, like=like)

    def constant(self, tensor: torch.Tensor) -> Node:
        module = self.graph.owning_module
        name = next(name for n in itertools.count() if not hasattr(module, name := f"_tensor_constant{n}"))
        module.register_buffer(name, tensor)
        with self._on_fakes():
            fake = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)
        with self.graph.inserting_before(self.anchor):
            return self._adopt(self.graph.get_attr(name), fake)

    def trace(self, function: Callable[..., Any], *args: Any) -> Any:
        """The nodes that `function` computes from `args`, which may be nodes, constants, lists or records of them."""
        kinds = [type(arg) if isinstance(arg, Primitive) else None for arg in args]
        args = tuple(arg.args if kind else arg for kind, arg in zip(kinds, args))
        inputs: list[Node] = []
        torch.fx.map_arg(args, lambda node: inputs.append(node) if node not in inputs else None)

        def flat(*fakes: Any) -> Any:
            given = torch.fx.map_arg(args, dict(zip(inputs, fakes)).__getitem__)
            return function(*(kind(*arg) if kind else arg for kind, arg in zip(kinds, given)))

        with self._on_fakes():
            # Two nodes may share one fake tensor, and the tracer tells its inputs apart by identity.
            fakes = [v.detach() if isinstance(v := value(node), torch.Tensor) else v for node in inputs]
            traced = make_fx(flat, stock_decompositions())(*fakes).graph
        traced.eliminate_dead_code()
        copies = dict(zip(traced.find_nodes(op="placeholder"), inputs))
        with self.graph.inserting_before(self.anchor):
            for node in traced.nodes:
                if node.op == "call_function":
                    copies[node] = self._adopt(self.graph.node_copy(node, copies.__getitem__), value(node))
        return torch.fx.map_arg(traced.output_node().args[0], copies.__getitem__)

    def size(self, size: Any) -> Any:
        """A size as an argument: an int, or nodes that compute it from the sizes that the graph already has."""
        expr = size.node.expr if isinstance(size, torch.SymInt) else sympy.sympify(size)
        if expr.is_number:
            return int(expr)
        # The forward cannot ask a tangent for its size.
        earlier = itertools.takewhile(lambda node: node is not self.anchor, self.graph.nodes)
        nodes = [node for node in earlier if not (node.op == "placeholder" and "tangents" in node.name)]
        for node in nodes:
            if isinstance(known := value(node), torch.SymInt) and known.node.expr == expr:
                return node
        holders = [
            (node, dim)
            for node in nodes
            for dim, length in enumerate(value(node).shape if isinstance(value(node), torch.Tensor) else ())
            if isinstance(length, torch.SymInt) and length.node.expr == expr
        ]
        # Asking a computed tensor would keep it alive.
        is_given = bool(holders) and holders[0][0].op == "placeholder"
        if not is_given and type(expr) in _SIZE_OPERATORS:
            with contextlib.suppress(LookupError):
                parts = [*map(self.size, expr.args)]
                return functools.reduce(functools.partial(self.call, _SIZE_OPERATORS[type(expr)]), parts)
        if not holders:
            raise LookupError(f"no node of the graph has the size {size}")
        return self.call(aten.sym_size.int, *holders[0])

    def has_size(self, size: Any) -> bool:
        try:
            self.size(size)
        except LookupError:
            return False
        return True

    def add(self, a: Any, b: Any) -> Any:
        """The sum of two size arguments."""
        return self.call(operator.add, a, b) if isinstance(a, Node) or isinstance(b, Node) else a + b

    def expand(self, node: Node, shape: Sequence[Any]) -> Node:
        return (
            node if same(value(node).shape, shape) else self.call(aten.expand.default, node, [*map(self.size, shape)])
        )

    def reshape(self, node: Node, shape: Sequence[Any]) -> Node:
        if same(value(node).shape, shape):
            return node
        dense = self.call(aten.clone.default, node, memory_format=torch.contiguous_format)  # free once it is inlined
        return self.call(aten.view.default, dense, [*map(self.size, shape)])

    def replace(self, result: Node | Sequence[Node]) -> None:
        """Puts `result` in the anchor's place, with the anchor's strides so that later views stay valid."""
        if isinstance(result, list | tuple):
            for item in list(self.anchor.users):
                Builder(item).replace(result[item.args[1]])
            self.graph.erase_node(self.anchor)
            return
        want = value(self.anchor)
        assert not isinstance(want, torch.Tensor) or value(result).dtype == want.dtype, "a rewrite changed a dtype"
        if isinstance(want, torch.Tensor) and not same(want.stride(), value(result).stride()):
            result = self.trace(_with_order, result, want.dim_order())
        if SAVED_BY_EAGER in self.anchor.meta and (base := view_chain(result)[-1]).op == "call_function":
            base.meta[SAVED_BY_EAGER] = True
        self.anchor.replace_all_uses_with(result)
        self.graph.erase_node(self.anchor)


def _with_order(tensor: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return tensor.permute(order).clone(memory_format=torch.contiguous_format).permute(inverse)
