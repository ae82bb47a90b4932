"""Reading ATen graphs whose nodes carry fake tensors."""

import operator
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..codegen.primitives import PRIMITIVES, Primitive
from ..hooks.internals import FloorDiv, schema, unsafe_view

aten = torch.ops.aten
CAST, IOTA = torch.ops.prims.convert_element_type.default, torch.ops.prims.iota.default
FLIP = torch.ops.prims.rev.default
RESHAPES = (aten.view.default, aten.reshape.default, unsafe_view.default)
# Each gives one tensor, and has its dimensions in `dim` or takes them all.
REDUCTIONS: tuple[Any, ...] = (aten.sum.dim_IntList, aten.sum.default, aten.mean.dim, aten.mean.default)
REDUCTIONS += (aten.amax.default, aten.amin.default, aten.argmax.default, aten.argmin.default)

# In the metadata of a tensor whose memory eager's autograd saves, so that no caller may write to it.
SAVED_BY_EAGER = "inductor_decomps_saved_by_eager"
# In that of an op that a rewrite has recognised and left, such as a convolution that is an image filter.
MISSED = "inductor_decomps_missed"
# In that of an op that a rewrite has added.
ADDED = "inductor_decomps_added"


def value(node: Node) -> Tensor:
    """The fake tensor of a node."""
    return node.meta["val"]


def value_of(argument: Any) -> Any:
    """The fake value of any argument, such as a size that may be dynamic. Constants stand for themselves."""
    return argument.meta.get("val") if isinstance(argument, Node) else argument


def is_tensor(argument: object) -> bool:
    return isinstance(value_of(argument), Tensor)


def calls(graph: Graph, *targets: Any) -> list[Node]:
    """The nodes that call any of these ops or primitives, in the graph's order."""
    ops = (target.op if isinstance(target, type) and issubclass(target, Primitive) else target for target in targets)
    return sorted(node for op in ops for node in graph.find_nodes(op="call_function", target=op))


def old_and_new_calls(graph: Graph, *targets: Any) -> Iterator[Node]:
    """`calls`, and then those that have been added meanwhile."""
    seen: set[Node] = set()
    while pending := [node for node in calls(graph, *targets) if node not in seen]:
        seen.update(pending)
        yield from pending


def users(node: Node) -> set[Node]:
    """Those that read its values, not just its shape."""
    return {user for user in node.users if user.target is not aten.sym_size.int}


def only_result(call: Node) -> Node | None:
    """A call's one tensor. Of a call that also gives positions, its values if nothing reads those."""
    if is_tensor(call):
        return call
    items = [item for item in call.users if item.users]
    return items[0] if len(items) == 1 and items[0].args[1] == 0 else None


def operand(node: Node) -> Node:
    """What a view, a copy or a `getitem` is taken of."""
    return node.all_input_nodes[0]


def tensor_inputs(node: Node) -> list[Node]:
    return [each for each in node.all_input_nodes if is_tensor(each)]


def arguments(node: Node) -> Any:
    """An ATen call's arguments under their schema's names, with defaults filled in. `self` is called `input`."""
    named = {each.name: each.default_value for each in schema(node.target).arguments}
    named |= dict(zip(named, node.args)) | dict(node.kwargs)
    return types.SimpleNamespace(**{"input" if name == "self" else name: given for name, given in named.items()})


def reduced_dims(node: Node) -> list[int]:
    """The dimensions of its input that a reduction takes, in ascending order."""
    dim, rank = getattr(arguments(node), "dim", None), value(operand(node)).dim()
    return sorted(each % rank for each in ([dim] if isinstance(dim, int) else dim or range(rank)) if rank)


def is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def is_pointwise(node: Node) -> bool:
    """Whether `node` is a deterministic function of its operands' corresponding elements."""
    is_tagged = torch.Tag.pointwise in getattr(node.target, "tags", ()) and not schema(node.target).is_mutable
    return (is_tagged or node.target is CAST) and is_tensor(node) and not is_random(node)


def _is_alias(node: Node) -> bool:
    return (node.target in RESHAPES or getattr(node.target, "is_view", False)) and bool(node.all_input_nodes)


def is_view(node: Node) -> bool:
    """Whether `node` picks or rearranges the elements of its first argument."""
    return _is_alias(node) and is_tensor(node) and node.target not in (aten.view.dtype, aten.as_strided.default)


def view_chain(node: Node) -> list[Node]:
    """`node`, the tensor that it is a view of, and so on to the one that owns the memory."""
    view = operand(node) if node.target is operator.getitem else node  # such as one piece of a `split`
    return [node, *view_chain(operand(view))] if _is_alias(view) else [node]


def base_of(node: Node) -> Node:
    return view_chain(node)[-1]


def is_cheap(node: Node) -> bool:
    """Whether a kernel can compute `node` in place, an element at a time."""
    return is_pointwise(node) or is_view(node) or (node.target in PRIMITIVES and PRIMITIVES[node.target].is_cheap)


def is_computed(node: Node) -> bool:
    """Whether it is a view of a tensor that Inductor need not store. A cast alone does not count."""
    base = base_of(node)
    return is_computed(operand(base)) if base.target is CAST else is_pointwise(base) or base.target is FLIP


def is_fresh(node: Node) -> bool:
    """Whether `node` is computed from sizes and constants alone."""
    sources = reached([node], lambda n: n.all_input_nodes if n.target is operator.getitem else tensor_inputs(n))
    return all(each.op == "call_function" and not is_random(each) for each in sources)


def same(a: Any, b: Any) -> bool:
    """Whether two sizes, or two shapes, are equal for every input. Adds no guard."""
    if isinstance(a, Sequence):
        return len(a) == len(b) and all(map(same, a, b))
    return statically_known_true(a == b) or _cancelled(a) == _cancelled(b)


def _cancelled(size: Any) -> Any:
    """Viewing a square as a vector and back leaves a size of `n * n // n`."""
    if not isinstance(size, torch.SymInt):
        return size
    expr = size.node.expr
    return expr.args[0] / expr.args[1] if isinstance(expr, FloorDiv) and expr.args[0] == expr.args[1] ** 2 else expr


def reached(roots: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """`roots`, and every node that repeated steps to `neighbours` lead to."""
    found = set(roots)
    stack = list(found)
    while stack:
        fresh = set(neighbours(stack.pop())) - found
        found |= fresh
        stack += fresh
    return found


def producers(roots: Iterable[Node], through: Callable[[Node], bool]) -> set[Node]:
    """`roots` and the tensors that they are computed from, looking only through nodes that satisfy `through`."""
    return reached(roots, lambda node: tensor_inputs(node) if through(node) else ())


def consumers(roots: Iterable[Node], through: Callable[[Node], bool]) -> set[Node]:
    """`roots`, and what is computed from them by nodes that satisfy `through`."""
    return reached(roots, lambda node: filter(through, node.users))
