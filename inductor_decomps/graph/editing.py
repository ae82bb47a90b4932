"""Reading and rewriting ATen graphs whose nodes carry fake tensors."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._inductor.decomposition import select_decomp_table
from torch.fx import Graph, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._sympy.functions import FloorDiv, Max, Min

aten = torch.ops.aten
CAST = torch.ops.prims.convert_element_type.default
RESHAPES = (aten.view.default, aten.reshape.default, aten._unsafe_view.default)

# These describe one node's value. The rest of a node's metadata says where it came from.
_OWN_METADATA = {"val", "tensor_meta", "unbacked_bindings", "eager_input_vals", "example_value"}
_SIZE_OPERATORS = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Pow: operator.pow,
    FloorDiv: operator.floordiv,
    Min: torch.sym_min,
    Max: torch.sym_max,
}


def value(node: Any) -> Any:
    """The fake value of a node. Constants stand for themselves."""
    return node.meta.get("val") if isinstance(node, Node) else node


def calls(graph: Graph, *targets: Any) -> list[Node]:
    return sorted(node for target in targets for node in graph.find_nodes(op="call_function", target=target))


def users(node: Node) -> set[Node]:
    """Those that read its values, not just its shape."""
    return {user for user in node.users if user.target is not aten.sym_size.int}


def argument(node: Node, position: int, name: str, default: Any = None) -> Any:
    return node.args[position] if position < len(node.args) else node.kwargs.get(name, default)


def is_pointwise(node: Node) -> bool:
    """Whether `node` is a deterministic function of its operands' corresponding elements."""
    tags = getattr(node.target, "tags", ())
    if not isinstance(value(node), torch.Tensor) or torch.Tag.nondeterministic_seeded in tags:
        return False
    return node.target is CAST or (torch.Tag.pointwise in tags and not node.target._schema.is_mutable)


def is_view(node: Node) -> bool:
    """Whether `node` picks or rearranges the elements of its first argument."""
    if node.target in (aten.view.dtype, aten.as_strided.default) or not isinstance(value(node), torch.Tensor):
        return False
    return node.target in RESHAPES or getattr(node.target, "is_view", False)


def same(a: Any, b: Any) -> bool:
    """Whether two sizes, or two shapes, are equal for every input. Adds no guard."""
    if isinstance(a, Sequence):
        return len(a) == len(b) and all(map(same, a, b))
    return statically_known_true(a == b)


def example(size: Any) -> int:
    """A size's example value, for choices that are right either way. Adds no guard."""
    if not isinstance(size, torch.SymInt):
        return size
    hint = size.node.hint
    return UNKNOWN_SIZE if hint is None else int(hint)


# A size that depends on data is taken to be large: such tensors are usually edge lists.
UNKNOWN_SIZE = 2**20


def reached(roots: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """`roots`, and every node that repeated steps to `neighbours` lead to."""
    found = set(roots)
    stack = list(found)
    while stack:
        fresh = set(neighbours(stack.pop())) - found
        found |= fresh
        stack += fresh
    return found


def tensor_inputs(node: Node) -> list[Node]:
    return [n for n in node.all_input_nodes if isinstance(value(n), torch.Tensor)]


def is_fresh(node: Node) -> bool:
    """Whether `node` is computed from sizes and constants alone."""
    return all(
        n.op == "call_function" and torch.Tag.nondeterministic_seeded not in getattr(n.target, "tags", ())
        for n in reached([node], tensor_inputs)
    )


class Builder:
    """Inserts nodes just before `anchor`, as if they came from the same line of the user's code."""

    def __init__(self, anchor: Node) -> None:
        self.anchor, self.graph = anchor, anchor.graph
        self.fake_mode = detect_fake_mode([value(n) for n in (anchor, *anchor.all_input_nodes)])

    def _adopt(self, node: Node, fake: Any, like: Node | None = None) -> Node:
        origin = (like or self.anchor).meta
        node.meta = {key: item for key, item in origin.items() if key not in _OWN_METADATA} | {"val": fake}
        return node

    def call(self, target: Any, *args: Any, like: Node | None = None, **kwargs: Any) -> Node:
        """With `like`, the new node counts as coming from where that one does."""
        fake_args, fake_kwargs = torch.fx.map_arg((args, kwargs), value)
        with self.fake_mode, enable_python_dispatcher():
            fake = target(*fake_args, **fake_kwargs)
        with self.graph.inserting_before(self.anchor):
            return self._adopt(self.graph.call_function(target, args, kwargs), fake, like)

    def trace(self, function: Callable[..., Any], *args: Any) -> Any:
        """The nodes that `function` computes from `args`, which may be nodes, constants or lists of them."""
        inputs: list[Node] = []
        torch.fx.map_arg(args, lambda node: inputs.append(node) if node not in inputs else None)

        def flat(*fakes: Any) -> Any:
            return function(*torch.fx.map_arg(args, dict(zip(inputs, fakes)).__getitem__))

        with self.fake_mode, enable_python_dispatcher(), torch.no_grad(), torch._C._DisableAutocast():
            # Two nodes may share one fake tensor, and the tracer tells its inputs apart by identity.
            fakes = [v.detach() if isinstance(v := value(node), torch.Tensor) else v for node in inputs]
            traced = make_fx(flat, select_decomp_table())(*fakes).graph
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
        for node in nodes:
            for dim, length in enumerate(value(node).shape if isinstance(value(node), torch.Tensor) else ()):
                if isinstance(length, torch.SymInt) and length.node.expr == expr:
                    return self.call(aten.sym_size.int, node, dim)
        if type(expr) not in _SIZE_OPERATORS:
            raise LookupError(f"no node of the graph has the size {size}")
        return functools.reduce(functools.partial(self.call, _SIZE_OPERATORS[type(expr)]), map(self.size, expr.args))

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

    def replace(self, result: Node) -> None:
        """Puts `result` in the anchor's place, with the anchor's strides so that later views stay valid."""
        want = value(self.anchor)
        if isinstance(want, torch.Tensor) and not same(want.stride(), value(result).stride()):
            result = self.trace(_with_order, result, want.dim_order())
        self.anchor.replace_all_uses_with(result)
        self.graph.erase_node(self.anchor)


def _with_order(tensor: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return tensor.permute(order).clone(memory_format=torch.contiguous_format).permute(inverse)
