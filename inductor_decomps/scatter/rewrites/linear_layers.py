"""Multiplies by a weight matrix on the rows and not on the edges, in the forward and in both gradients.

These rewrites take the same products as eager, and only add them in another order. They stop short of a sum or a
difference of gathers: `(x[j] - x[i]) @ W` would become a difference of large products. Nor do they move a forward
layer past a scatter, where a bias may cancel an offset that a sum of edges would have multiplied.
A row that no edge reads is masked, not multiplied by zero. Halves are left alone, since each step would round.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ...graph.builder import Builder
from ...graph.cost import estimate, is_wide, repays
from ...graph.nodes import arguments, calls, consumers, is_tensor, is_view, operand, same, users, value
from ...graph.rewrite import Miss, Outcome, Replacement, rewrite, traced
from ...graph.safety import has_one_dtype, only_feed
from ...graph.slices import Span, pieces, sliced
from ...graph.views import fill_value, with_the_same_columns, without_reshapes
from ...hooks.partitioner import is_backward
from ..ops import CheckedIndex, Gather, Scatter
from .queries import is_by_rows, is_plain_sum, is_row_gather, rows_of, view_key

aten = torch.ops.aten

MOVED = "matrix product moved from edges to rows"
# A longer sum would take longer to compile than it is likely to save.
MOST_BLOCKS = 16


def _factors(product: Node) -> tuple[Node, Node] | None:
    """Those of a wide float32 or float64 product, with no bias or a plain one."""
    if product.target not in (aten.mm.default, aten.addmm.default) or value(product).itemsize < 4:
        return None
    call = arguments(product)
    left, has_bias = getattr(call, "mat1", call.input), product.target is aten.addmm.default
    is_plain = not has_bias or (call.alpha == call.beta == 1 and value(call.input).dim() == 1)
    are_wide = all(map(is_wide, (*value(product).shape, value(left).shape[1])))
    return (left, call.mat2) if is_plain and are_wide and value(product).is_floating_point() else None


def _matrix(tensor: Tensor) -> Tensor:
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def _column_blocks(matrix: Node) -> list[tuple[Span, Gather[Node] | None]] | Miss | None:
    """The parts of `cat([x[i], e], 1)`, each with its gather if the product is to be taken before that."""
    whole = with_the_same_columns(matrix)
    blocks = pieces(whole, -1) or [Span(whole, -1, 0, value(whole).shape[-1], 1, whole)]
    origins = [with_the_same_columns(block.part) for block in blocks]
    is_wide_gather = lambda node: is_row_gather(node) and value(node).dim() > 1 and is_wide(value(node).shape[-1])
    if len(blocks) > MOST_BLOCKS or not has_one_dtype(matrix, *origins) or not any(map(is_wide_gather, origins)):
        return None
    moves = lambda node: is_wide_gather(node) and repays(value(operand(node)).shape[0], value(node).shape[0])
    found = [(block, Gather.read(origin) if moves(origin) else None) for block, origin in zip(blocks, origins)]
    if 4 * sum(estimate(block.length) for block, gather in found if gather) < estimate(value(matrix).shape[1]):
        return Miss("its matrix product stays on the edges: there may be few of them, or few columns are gathered")
    return found


@rewrite(aten.mm.default, aten.addmm.default, needs=[Gather])
def multiply_before_gathering(node: Node) -> Outcome:
    """cat([x[i], e], 1) @ W + b  ->  (x @ W[:n] + b)[i] + e @ W[n:]"""
    if not (factors := _factors(node)):
        return None
    if not isinstance(blocks := _column_blocks(factors[0]), list):
        return blocks

    def build(builder: Builder) -> Node:
        terms, bias = [], arguments(node).input if node.target is aten.addmm.default else None
        for block, gather in blocks:
            weight = builder.trace(torch.narrow, factors[1], 0, block.start, block.length)
            if gather:
                terms.append(builder.trace(_gathered_product, gather, weight, bias))
                bias = None
            else:
                terms.append(builder.trace(lambda part, weight: _matrix(part) @ weight, block.part, weight))
        return builder.sum(terms)

    return Replacement(node, build, MOVED)


def _gathered_product(gather: Gather[Tensor], weight: Tensor, bias: Tensor | None) -> Tensor:
    rows, middle = _matrix(gather.source) @ weight, math.prod(gather.source.shape[1:-1])
    rows = rows if bias is None else rows + bias
    rows = rows if same(middle, 1) else rows.view(gather.source.shape[0], middle, weight.shape[1])
    return gather.replace(source=rows).run().flatten(0, -2)


def _sums(builder: Builder, edges: Node, index: Node, wraps: bool, shape: Any) -> tuple[Node, Node]:
    """The rows of a matrix summed by `index` into `shape`, and which rows have an edge. Both gradients share these."""
    if index.target is CheckedIndex.op:
        index, wraps = CheckedIndex.read(index).index, CheckedIndex.read(index).wraps
    rows, middle = shape[0], [size for size in shape[1:-1] if not same(size, 1)]

    def summed(values: Tensor, index: Tensor, rows: int, *middle: int) -> Tensor:
        values = values.reshape(index.shape[0], *middle, values.shape[1]) if middle else values
        return Scatter(values.new_zeros(rows, *values.shape[1:]), 0, index, values, "sum", True, wraps).run()

    def has_edges(index: Tensor, rows: int, middle: int) -> Tensor:
        ones = index.new_ones(index.shape[0], 1, dtype=torch.float32)
        return (summed(ones, index, rows) > 0).expand(rows, middle).reshape(rows * middle, 1)

    key = view_key(index, rows, *middle, value(edges).shape[1]), wraps
    earlier = (each for each in _sums_of(edges) if each < builder.at)
    found = (n for n in earlier if key == (view_key((s := Scatter.read(n)).index, *value(n).shape), s.wraps))
    sums = next(found, None) or builder.trace(summed, edges, index, rows, *middle)
    return builder.trace(_matrix, sums), builder.trace(has_edges, index, rows, math.prod(middle))


def _sums_of(edges: Node) -> list[Node]:
    scatters = {node: Scatter.read(node) for node in calls(edges.graph, Scatter)}
    is_sum = lambda each: is_by_rows(each) and is_plain_sum(each) and fill_value(each.base) == 0
    return [
        n for n, each in scatters.items() if is_sum(each) and without_reshapes(each.values) is without_reshapes(edges)
    ]


@rewrite(aten.mm.default, needs=[Gather])
def sum_before_weight_gradient(node: Node) -> Outcome:
    """G.T @ cat([x[i], e], 1)  ->  cat([scatter_add(G, i).T @ x, G.T @ e], 1), and likewise transposed."""
    factors = _factors(node)
    if not factors or factors[0].target is not aten.permute.default or arguments(factors[0]).dims != [1, 0]:
        return None
    left, right = operand(factors[0]), factors[1]
    is_right = isinstance(blocks := _column_blocks(right), list)
    gradient, blocks = (left, blocks) if is_right else (right, _column_blocks(left))
    if not isinstance(blocks, list):
        return None  # the forward has given the reason

    def product(builder: Builder, block: Span, gather: Gather[Node] | None) -> Node:
        if not gather:
            return builder.trace(lambda gradient, part: gradient.T @ _matrix(part), gradient, block.part)
        sums, is_read = _sums(builder, gradient, gather.index, False, value(gather.source).shape)
        return builder.trace(
            lambda sums, x, is_read: sums.T @ _matrix(x).where(is_read, 0), sums, gather.source, is_read
        )

    def build(builder: Builder) -> Node:
        parts = [product(builder, *each) for each in blocks]
        total = builder.call(aten.cat.default, parts, 1) if len(parts) > 1 else parts[0]
        return builder.permute(total, [0, 1] if is_right else [1, 0])

    return Replacement(node, build, MOVED)


class _Term(NamedTuple):
    """`scale * node`, where `node` may be the columns of a backward's `product` from `start` on."""

    node: Node
    scale: float = 1
    product: Node | None = None
    start: Any = 0


def _columns_of_product(node: Node) -> tuple[Node, Any] | None:
    node, start = with_the_same_columns(node), 0
    if (span := sliced(node)) and span.dim == value(node).dim() - 1 == value(span.whole).dim() - 1 and span.step == 1:
        node, start = with_the_same_columns(span.whole), span.start
    return (node, start) if node.target is aten.mm.default and is_backward(node) and _factors(node) else None


def _terms(node: Node, scale: float = 1, depth: int = 4) -> list[_Term]:
    """`node` as a sum. It is taken apart only where that leads to a product."""
    if found := _columns_of_product(node):
        return [_Term(node, scale, *found)]
    origin, parts = with_the_same_columns(node), []
    is_alike = lambda each: (
        is_tensor(each) and has_one_dtype(each, node) and same(value(each).shape, value(origin).shape)
    )
    if origin.target is aten.neg.default:
        parts = _terms(operand(origin), -scale, depth)
    elif depth and origin.target in (aten.add.Tensor, aten.sub.Tensor) and arguments(origin).alpha == 1:
        call, sign = arguments(origin), 1 if origin.target is aten.add.Tensor else -1
        if is_alike(call.input) and is_alike(call.other):
            parts = _terms(call.input, scale, depth - 1) + _terms(call.other, sign * scale, depth - 1)
    return parts if any(term.product for term in parts) else [_Term(node, scale)]


@rewrite(Scatter, needs=[aten.mm.default])
def multiply_after_scattering(node: Node) -> Outcome:
    """scatter_add(G @ W + other, i)  ->  scatter_add(G, i) @ W + scatter_add(other, i), in a backward."""
    scatter: Scatter[Node] = Scatter.read(node)
    shape = value(scatter.values).shape
    terms = _terms(scatter.values) if is_by_rows(scatter) and is_plain_sum(scatter) and len(shape) > 1 else []
    products = {term.product for term in terms if term.product}
    is_linear = lambda n: (
        is_view(n) or n.target in (aten.add.Tensor, aten.sub.Tensor, aten.neg.default, aten.clone.default)
    )
    # Otherwise the product would stay, beside a new sum.
    pays = lambda p: _sums_of(operand(p)) or only_feed(consumers([p], is_linear), calls(node.graph, Scatter))
    if not products or not all(map(pays, products)) or not repays(rows_of(scatter), shape[0]):
        return None

    def build(builder: Builder) -> Node:
        result, scaled = scatter.base, lambda part, scale: part if scale == 1 else builder.call(aten.neg.default, part)
        for term, product in ((term, term.product) for term in terms if term.product):
            edges, weight = arguments(product).input, arguments(product).mat2
            sums, has_edges = _sums(builder, edges, scatter.index, scatter.wraps, value(node).shape)
            part = builder.trace(_masked_product, sums, has_edges, weight, term.start, shape[-1])
            result = builder.sum([result, builder.reshape(scaled(part, term.scale), value(node).shape)])
        if others := [builder.reshape(scaled(term.node, term.scale), shape) for term in terms if not term.product]:
            return builder.primitive(scatter.replace(base=result, values=builder.sum(others)))
        return result

    return Replacement(node, build, MOVED)


def _masked_product(sums: Tensor, has_edges: Tensor, weight: Tensor, start: int, width: int) -> Tensor:
    return (sums @ weight.narrow(1, start, width)).where(has_edges, 0)


@rewrite(aten.slice.Tensor, needs=[Scatter])
def multiply_only_used_columns(node: Node) -> Outcome:
    """(G @ W)[:, a:b]  ->  G @ W[:, a:b], such as the gradient of edge features, if nothing reads the other columns."""
    if not value(node).dim() or not (found := _columns_of_product(node)):
        return None
    product, start = found
    views = consumers([product], lambda each: without_reshapes(each) is product)
    readers = {user for view in views for user in users(view)} - views
    if not all(each.target is aten.slice.Tensor and _columns_of_product(each) for each in readers):
        return None
    if sum(estimate(value(each).shape[-1]) for each in readers) >= estimate(value(product).shape[1]):
        return None
    block = lambda edges, weight, start, *shape: (edges @ weight.narrow(1, start, shape[-1])).view(shape)
    return Replacement(node, traced(block, *product.args, start, *value(node).shape))
