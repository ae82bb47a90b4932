"""Multiplies by a weight matrix on the rows and not on the edges, in the forward and in both gradients.

    x[i] @ W  =  (x @ W)[i]          x[i].T @ G  =  x.T @ scatter(G, i)          scatter(G @ W, i)  =  scatter(G, i) @ W

`x[i]` may be any sum or `cat` of gathers, and `G @ W` any sum of blocks of such products. This changes rounding, so it
is for float32 and float64, and for wide rows: narrow ones are often positions, whose differences must be taken first.
"""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Graph, Node

from ... import decisions
from ...graph.builder import Builder
from ...graph.nodes import arguments, calls, example, is_view, reached, same, value
from ...graph.safety import can_move, only_feed
from ..ops import CheckedIndex, Gather, Scatter
from ..strategy import EDGES_THAT_REPAY_A_ROW, WIDE_ROW
from . import indices
from .linear_terms import LINEAR, Reader, Term, columns

aten = torch.ops.aten

MOVED = "matrix product moved from edges to rows"
_PRODUCTS = (aten.mm.default, aten.addmm.default)


def move_linear_layers(graph: Graph) -> None:
    if not calls(graph, Gather, Scatter):
        return
    mover = _Mover()
    for node in calls(graph, *_PRODUCTS):
        if _is_product(node):
            mover.before_gather(node) or mover.weight_gradient(node)
    for node in calls(graph, Scatter):
        mover.after_scatter(node)
    graph.eliminate_dead_code()
    for node in calls(graph, aten.slice.Tensor) if mover.bypassed else ():
        mover.remaining_columns(node)
    graph.eliminate_dead_code()


def _factors(product: Node) -> tuple[Node, Node]:
    call = arguments(product)
    return (call.input if product.target is aten.mm.default else call.mat1), call.mat2


def _is_product(node: Node) -> bool:
    if node.target not in _PRODUCTS or value(node).dtype not in (torch.float32, torch.float64):
        return False
    call = arguments(node)
    has_plain_bias = node.target is aten.mm.default or (call.alpha == call.beta == 1 and value(call.input).dim() == 1)
    return has_plain_bias and min(map(example, (*value(node).shape, columns(_factors(node)[0])))) >= WIDE_ROW


def _repays(edges: Any, rows: Any) -> bool:
    return example(edges) >= EDGES_THAT_REPAY_A_ROW * example(rows)


def _is_gather(node: Node) -> bool:
    if not indices.is_row_gather(node) or value(node).dim() < 2 or example(columns(node)) < WIDE_ROW:
        return False
    return _repays(value(node).shape[0], value(Gather.read(node).source).shape[0])


def _only_scattered(product: Node) -> bool:
    is_step = lambda node: is_view(node) or node.target in (*LINEAR, aten.clone.default)
    steps = reached([product], lambda node: filter(is_step, node.users))
    return only_feed(steps, calls(product.graph, Scatter))


def _transposed(node: Node) -> Node | None:
    return indices.operand(node) if node.target is aten.permute.default and arguments(node).dims == [1, 0] else None


def _block(matrix: Tensor, start: int, width: int) -> Tensor:
    return matrix.reshape(math.prod(matrix.shape[:-1]), matrix.shape[-1]).narrow(1, start, width)


def _times(scale: float, tensor: Tensor) -> Tensor:
    return tensor if scale == 1 else tensor * scale


def _placed(block: Tensor, offset: int, width: int) -> Tensor:
    return block if same(block.shape[1], width) else F.pad(block, (offset, width - offset - block.shape[1]))


class _Mover:
    def __init__(self) -> None:
        self.sums: dict[Hashable, Node] = {}
        self.summed: set[Node] = set()
        self.bypassed: set[Node] = set()  # products that a scatter no longer reads

    def _gathered_terms(self, matrix: Node, anchor: Node) -> dict[Hashable, list[Term]]:
        """Its terms, grouped by the block that they read, if that moves most of the product's work to the rows."""
        terms = Reader(_is_gather).terms(matrix)
        groups: dict[Hashable, list[Term]] = {}
        for term in terms:
            leaf = Gather.read(term.leaf).args if _is_gather(term.leaf) else term.leaf
            groups.setdefault((leaf, str(term.start), str(term.width)), []).append(term)
        left = sum(example(term.width) for term, *_ in groups.values() if not _is_gather(term.leaf))
        is_safe = can_move({user for term in terms for user in (term.leaf, *term.leaf.users) if user < anchor}, anchor)
        return groups if 2 * left <= example(columns(matrix)) and is_safe else {}

    def _block(self, builder: Builder, matrix: Node, start: Any, width: Any) -> Node:
        return builder.trace(_block, matrix, builder.size(start), builder.size(width))

    def _sum(self, builder: Builder, parts: Sequence[Node]) -> Node:
        return functools.reduce(functools.partial(builder.call, aten.add.Tensor), parts)

    def _scattered(self, builder: Builder, values: Node, like: Node, index: Node, rows: Any, wraps: bool) -> Node:
        """The sum of a matrix's rows by `index`. As in `like`, an edge may have several. Both gradients share it."""
        if index.target is CheckedIndex.op:
            index, wraps = CheckedIndex.read(index).index, CheckedIndex.read(index).wraps
        key = indices.without_reshapes(values), indices.identity(index, rows, columns(values)), wraps
        if key not in self.sums or self.sums[key] > builder.anchor:

            def summed(values: Tensor, index: Tensor, rows: int, *middle: int) -> Tensor:
                values = values.reshape(index.shape[0], *middle, values.shape[1]) if middle else values
                zeros = values.new_zeros(rows, *values.shape[1:])
                return Scatter(zeros, 0, index, values, "sum", True, wraps).run().flatten(0, -2)

            middle = [builder.size(size) for size in value(like).shape[1:-1] if not same(size, 1)]
            made = builder.trace(summed, values, index, builder.size(rows), *middle)
            if key in self.sums:
                self.sums[key].replace_all_uses_with(made)
            self.sums[key] = made
            self.summed.add(indices.without_reshapes(values))
        return self.sums[key]

    def before_gather(self, node: Node) -> bool:
        matrix, weight = _factors(node)
        if not (groups := self._gathered_terms(matrix, node)):
            return False
        builder, parts = Builder(node), []
        bias = arguments(node).input if node.target is aten.addmm.default else None
        for terms in groups.values():
            leaf, _, start, width, _ = terms[0]
            rows = lambda weight, scale, offset, width: _times(scale, weight.narrow(0, offset, width))
            sizes = lambda term: (builder.size(term.offset), builder.size(term.width))
            own = self._sum(builder, [builder.trace(rows, weight, term.scale, *sizes(term)) for term in terms])
            gather = Gather.read(leaf) if _is_gather(leaf) else None
            block = self._block(builder, gather.source if gather else leaf, start, width)
            product = builder.call(aten.mm.default, block, own)
            if gather:
                product, bias = builder.call(aten.add.Tensor, product, bias) if bias else product, None
                product = builder.trace(_gathered_like, gather, product)
            parts.append(product)
        decisions.applied("scatter", MOVED, node)
        builder.replace(self._sum(builder, parts))
        return True

    def weight_gradient(self, node: Node) -> bool:
        left, right = _transposed(_factors(node)[0]), _factors(node)[1]
        if node.target is not aten.mm.default or not left:
            return False
        matrix, other = (right, left) if self._gathered_terms(right, node) else (left, right)
        if not (groups := self._gathered_terms(matrix, node)):
            return False
        builder, parts = Builder(node), []
        for terms in groups.values():
            leaf, _, start, width, _ = terms[0]
            factor = other
            if _is_gather(leaf):
                gather = Gather.read(leaf)
                factor = self._scattered(builder, other, leaf, gather.index, value(gather.source).shape[0], False)
                leaf = gather.source
            product = builder.trace(lambda a, b: a.T @ b, factor, self._block(builder, leaf, start, width))
            parts += [self._placed(builder, product, term, columns(matrix)) for term in terms]
        total = self._sum(builder, parts)
        decisions.applied("scatter", MOVED, node)
        builder.replace(total if matrix is right else builder.call(aten.permute.default, total, [1, 0]))
        return True

    def _placed(self, builder: Builder, block: Node, term: Term, width: Any) -> Node:
        placed = lambda block, offset, width: _placed(_times(term.scale, block), offset, width)
        return builder.trace(placed, block, builder.size(term.offset), builder.size(width))

    def after_scatter(self, node: Node) -> None:
        job = Scatter.read(node)
        values, rows = value(job.values), value(job.base).shape[job.dim]
        is_sum = job.reduce == "sum" and job.include_self and job.dim == 0 and value(job.index).dim() == 1
        if not is_sum or values.dim() < 2 or not _repays(values.shape[0], rows):
            return
        terms = Reader(_is_product).terms(job.values)
        products = {term.leaf for term in terms if _is_product(term.leaf)}
        if not products or not can_move({user for t in terms for user in (t.leaf, *t.leaf.users) if user < node}, node):
            return
        if not all(
            _only_scattered(each) or indices.without_reshapes(_factors(each)[0]) in self.summed for each in products
        ):
            return  # the product would stay, beside a new sum
        builder, moved, left = Builder(node), [], []
        scattered = lambda matrix: self._scattered(builder, matrix, job.values, job.index, rows, job.wraps)
        for term in terms:
            if term.leaf not in products:
                left.append(
                    self._placed(
                        builder, self._block(builder, term.leaf, term.start, term.width), term, values.shape[-1]
                    )
                )
                continue
            matrix, weight = _factors(term.leaf)
            part = builder.call(
                aten.mm.default, scattered(matrix), self._block(builder, weight, term.start, term.width)
            )
            if term.leaf.target is aten.addmm.default:
                counts = scattered(builder.trace(lambda matrix: matrix.new_ones(matrix.shape[0], 1), matrix))
                bias = self._block(
                    builder,
                    builder.trace(lambda b, w: b.expand(w.shape[1]), arguments(term.leaf).input, weight),
                    term.start,
                    term.width,
                )
                part = builder.trace(lambda p, c, b: p + c * b, part, counts, bias)
            moved.append(self._placed(builder, part, term, values.shape[-1]))
        result = builder.trace(lambda base, total: base + total.view(base.shape), job.base, self._sum(builder, moved))
        if left:
            result = builder.primitive(
                job.replace(base=result, values=builder.reshape(self._sum(builder, left), values.shape))
            )
        decisions.applied("scatter", MOVED, node)
        self.bypassed |= products
        builder.replace(result)

    def remaining_columns(self, node: Node) -> None:
        """What else reads a block of such a product, like the gradient of edge features, computes only that block."""
        term, *others = Reader(self.bypassed.__contains__).terms(node) if value(node).dim() else [None]
        if others or not term or term.leaf not in self.bypassed or term.leaf.target is not aten.mm.default:
            return
        if term.scale == 1 and same(term.width, columns(node)) and can_move([term.leaf], node):
            builder, (matrix, weight) = Builder(node), _factors(term.leaf)
            block = builder.call(aten.mm.default, matrix, self._block(builder, weight, term.start, term.width))
            node.replace_all_uses_with(builder.reshape(block, value(node).shape))


def _gathered_like(gather: Gather[Tensor], rows: Tensor) -> Tensor:
    middle = math.prod(gather.source.shape[1:-1])
    source = rows if same(middle, 1) else rows.view(gather.source.shape[0], middle, rows.shape[1])
    return gather.replace(source=source).run().flatten(0, -2)
