"""Makes a value that is compared with its own maximum have the same bits wherever it is computed.

The gradient of a maximum goes to the elements that equal it. But the backward, or any second kernel, computes those
elements again, and scalar and vector code round `exp` differently, as a GPU does `a * b + c`. Then nothing equals
the maximum, and its gradient vanishes or becomes NaN.

So only exact steps are repeated: those that pick a value, and those that IEEE 754 rounds in one way. The last step
that is neither is computed once, stored, and saved for the backward.
"""

import functools
import operator
from collections.abc import Iterator

import torch
from torch.fx import Graph, Node

from ..codegen.copies import Rounded, Stored
from ..codegen.devices import HALVES, fuses_multiply_adds
from ..codegen.primitives import PRIMITIVES, Primitive, Yields
from ..hooks import partitioner
from .builder import Builder
from .nodes import (
    CAST,
    IOTA,
    arguments,
    calls,
    is_pointwise,
    is_tensor,
    is_view,
    operand,
    reached,
    tensor_inputs,
    value,
)
from .rewrite import Outcome, graph_rewrite, required, wrapped

aten = torch.ops.aten

_COMPARISONS = (aten.eq.Tensor, aten.ne.Tensor, aten.ge.Tensor, aten.le.Tensor, aten.gt.Tensor, aten.lt.Tensor)
_EXTREMES = {"amax", "amin", "max", "min", "_low_memory_max_pool_with_offsets", "max_pool2d_with_indices"}
_EXTREMES |= {
    "max_pool3d_with_indices",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "topk",
    "sort",
    "cummax",
    "cummin",
    "median",
}
_PICKING = {"index", "gather", "embedding", "cat", "constant_pad_nd", "clone", "repeat", "flip", "where", "abs", "neg"}
_PICKING |= {"split", "split_with_sizes", "slice_scatter", "select_scatter", "maximum", "minimum", "relu", "clamp_min"}
_PICKING |= {"clamp_max", "_unsafe_index"}
_SUMS = {"add", "sub"}
# A GPU divides approximately.
_QUOTIENTS = (aten.div.Tensor, aten.div.Scalar, aten.reciprocal.default, aten.sqrt.default)
# These have one result however often they run, and Inductor computes none of the products in another kernel.
_SOURCES = (aten.full.default, aten.lift_fresh_copy.default, IOTA, Stored.op)
_LIBRARY_CALLS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.convolution.default)


def _name(node: Node) -> str:
    return getattr(node.target, "__name__", "").split(".")[0]


def _is_extreme(node: Node) -> bool:
    return Primitive.read(node).yields is Yields.EXTREMES if node.target in PRIMITIVES else _name(node) in _EXTREMES


def _picks(node: Node) -> bool:
    """Whether each element of `node` is an element of an operand, apart from its sign and its type."""
    if node.target is operator.getitem:
        return _picks(operand(node))
    is_ours = node.target in PRIMITIVES and Primitive.read(node).yields is Yields.COPIES
    return is_ours or is_view(node) or node.target is CAST or _name(node) in _PICKING or _is_extreme(node)


def _inputs(node: Node) -> list[Node]:
    return node.all_input_nodes[:1] if node.target is operator.getitem else tensor_inputs(node)


def _has_floats(node: Node) -> bool:
    return not is_tensor(node) or value(node).is_floating_point()


def _is_a_product(node: Node) -> bool:
    """Inductor squares by multiplying."""
    return _name(node) == "mul" or (node.target is aten.pow.Tensor_Scalar and arguments(node).exponent == 2)


def _is_exact(node: Node) -> bool:
    """Whether every kernel computes the same bits for `node`, given the same operands."""
    if _picks(node) or (is_pointwise(node) and not _has_floats(node)):
        return True
    if not is_pointwise(node):
        return False
    if not fuses_multiply_adds(value(node).device):
        return _name(node) in _SUMS or _is_a_product(node) or node.target in _QUOTIENTS
    if _name(node) not in _SUMS:
        return _is_a_product(node)
    terms = reached(_inputs(node), lambda each: _inputs(each) if _picks(each) else ())
    return "alpha" not in node.kwargs and not any(map(_is_a_product, terms))


def _compares_with_an_extreme(comparison: Node) -> bool:
    picked = lambda node: {*filter(_has_floats, reached([node], lambda each: _inputs(each) if _picks(each) else ()))}
    sides = [picked(side) for side in tensor_inputs(comparison) if _has_floats(side)]
    return len(sides) == 2 and bool(sides[0] & sides[1]) and any(map(_is_extreme, sides[0] | sides[1]))


@required
@graph_rewrite(*_COMPARISONS)
def pin_compared_values(graph: Graph) -> Iterator[Outcome]:
    """m = x[i] * exp(d); m == m.amax()  ->  m = x[i] * Stored(exp(d)); m == m.amax()"""
    compared = [
        side for node in filter(_compares_with_an_extreme, calls(graph, *_COMPARISONS)) for side in _inputs(node)
    ]
    steps = reached(compared, lambda node: _inputs(node) if _is_exact(node) else ())
    for node in sorted(node for node in steps if node.op == "call_function" and is_tensor(node) and _has_floats(node)):
        is_settled = node.target in _SOURCES or all(user.target in (Rounded.op, Stored.op) for user in node.users)
        stores = not _is_exact(node) and node.target not in _LIBRARY_CALLS
        # A fused kernel skips the rounding of a half that another kernel reads from memory.
        rounds = value(node).dtype in HALVES and (node.target is CAST or not _picks(node))
        if not is_settled and (stores or rounds):
            note = "values that are compared with their maximum are computed once" * stores
            yield wrapped(node, functools.partial(_pinned, node, rounds, stores), note)


def _pinned(node: Node, rounds: bool, stores: bool, builder: Builder) -> Node:
    node = builder.primitive(Rounded(node)) if rounds else node
    return builder.stored(node, **partitioner.SAVE) if stores else node
