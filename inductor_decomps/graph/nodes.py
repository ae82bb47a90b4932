"""Reading ATen graphs whose nodes carry fake tensors."""

import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..codegen.primitives import PRIMITIVES, Primitive
from ..hooks.internals import schema, unsafe_view

aten = torch.ops.aten
CAST = torch.ops.prims.convert_element_type.default
RESHAPES = (aten.view.default, aten.reshape.default, unsafe_view.default)

# In the metadata of a tensor whose memory eager's autograd saves, so that no caller may write to it.
SAVED_BY_EAGER = "inductor_decomps_saved_by_eager"
# A size that depends on data is taken to be large: such tensors are usually edge lists.
UNKNOWN_SIZE = 2**20


def value(node: Any) -> Any:
    """The fake value of a node. Constants stand for themselves."""
    return node.meta.get("val") if isinstance(node, Node) else node


def calls(graph: Graph, *targets: Any) -> list[Node]:
    """The nodes that call any of these ops or primitives, in the graph's order."""
    ops = (target.op if isinstance(target, type) and issubclass(target, Primitive) else target for target in targets)
    return sorted(node for op in ops for node in graph.find_nodes(op="call_function", target=op))


def users(node: Node) -> set[Node]:
    """Those that read its values, not just its shape."""
    return {user for user in node.users if user.target is not aten.sym_size.int}


def arguments(node: Node) -> Any:
    """An ATen call's arguments under their schema's names, with defaults filled in. `self` is called `input`."""
    declared = schema(node.target).arguments
    named = {each.name: each.default_value for each in declared}
    named |= dict(zip(named, node.args)) | node.kwargs
    return types.SimpleNamespace(**{"input" if name == "self" else name: given for name, given in named.items()})


def is_backward(node: Node) -> bool:
    """In a joint graph, whether autograd made `node`."""
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def argument(node: Node, position: int, name: str, default: Any = None) -> Any:
    return node.args[position] if position < len(node.args) else node.kwargs.get(name, default)


def is_pointwise(node: Node) -> bool:
    """Whether `node` is a deterministic function of its operands' corresponding elements."""
    tags = getattr(node.target, "tags", ())
    if not isinstance(value(node), torch.Tensor) or torch.Tag.nondeterministic_seeded in tags:
        return False
    return node.target is CAST or (torch.Tag.pointwise in tags and not schema(node.target).is_mutable)


def is_view(node: Node) -> bool:
    """Whether `node` picks or rearranges the elements of its first argument."""
    if node.target in (aten.view.dtype, aten.as_strided.default) or not isinstance(value(node), torch.Tensor):
        return False
    return node.target in RESHAPES or getattr(node.target, "is_view", False)


def view_chain(node: Node) -> list[Node]:
    """`node`, the tensor that it is a view of, and so on to the one that owns the memory."""
    view = node.args[0] if node.target is operator.getitem else node  # such as one piece of a `split`
    is_alias = view.target in RESHAPES or getattr(view.target, "is_view", False)
    return [node, *view_chain(view.args[0])] if is_alias else [node]


def is_cheap(node: Node) -> bool:
    """Whether a kernel can compute `node` in place, an element at a time."""
    return is_pointwise(node) or is_view(node) or (node.target in PRIMITIVES and PRIMITIVES[node.target].is_cheap)


def same(a: Any, b: Any) -> bool:
    """Whether two sizes, or two shapes, are equal for every input. Adds no guard."""
    if isinstance(a, Sequence):
        return len(a) == len(b) and all(map(same, a, b))
    return statically_known_true(a == b)


def fixed(size: Any) -> int | None:
    """A size's value, if it is the same for every input. A symbol can have become so since it was traced."""
    return example(size) if same(size, example(size)) else None


def example(size: Any) -> int:
    """A size's example value, for choices that are right either way. Adds no guard."""
    if not isinstance(size, torch.SymInt):
        return size
    hint = size.node.hint
    return UNKNOWN_SIZE if hint is None else int(hint)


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
        for n in reached([node], lambda n: n.all_input_nodes if n.target is operator.getitem else tensor_inputs(n))
    )
