"""Takes a scatter's values apart until a kernel can compute them with full vectors, and none needs storing."""

import itertools
import math

import torch
from torch import Tensor
from torch.fx import Node

from ...graph.cost import WIDE_ROW, at_most, estimate, static_size
from ...graph.nodes import arguments, calls, consumers, is_tensor, is_view, same, value
from ...graph.rewrite import Miss, Outcome, Replacement, rewrite, traced
from ...graph.safety import has_one_dtype, only_feed
from ...graph.slices import Span, assigned, pieces
from ...graph.views import fill_value, without_copies
from ..ops import Gather, Scatter
from .queries import gathers_behind, is_row_gather

aten = torch.ops.aten

# Each piece is a kernel to build, and another pass over the index.
MOST_PIECES = 8
# An edge's matrix product is multiplied out if its inner size is up to this, or else if its result is up to this large.
LONGEST_UNROLLED_PRODUCT, MOST_SUMS = 9, 32


def _padded_pieces(node: Node, whole: Node) -> list[Span] | None:
    """If `node` is a sum of pieces that are padded with zeros to the shape of `whole`."""
    if not is_tensor(node) or not same(value(node).shape, value(whole).shape) or not has_one_dtype(node, whole):
        return None
    node = without_copies(node)
    if node.target is aten.add.Tensor and (call := arguments(node)).alpha == 1:
        left, right = _padded_pieces(call.input, whole), _padded_pieces(call.other, whole)
        return left and right and left + right
    span = assigned(node) if node.target is aten.slice_scatter.default else None
    fits = span and span.positions and span.step == 1 and fill_value(span.whole) == 0 and has_one_dtype(node, span.part)
    return [span] if span and fits else None


@rewrite(Scatter, needs=[aten.slice_scatter.default])
def join_slices(node: Node) -> Outcome:
    """Scatter(pad(a) + pad(b))  ->  Scatter(cat([a, b])), which is the gradient of slices of gathered rows.

    The pieces must have one dtype, and static bounds along one of the features' dimensions.
    """
    scatter: Scatter[Node] = Scatter.read(node)
    spans = sorted(_padded_pieces(scatter.values, scatter.values) or [], key=lambda span: estimate(span.start))
    if not spans or (dim := spans[0].dim) <= scatter.dim or static_size(value(node).shape[dim]) is None:
        return None
    if not all(
        b.dim == dim and estimate(a.start + a.length) <= estimate(b.start) for a, b in itertools.pairwise(spans)
    ):
        return Miss("the slices of its rows overlap")
    starts = [estimate(span.start) for span in spans]
    return Replacement(node, traced(_joined, scatter, [span.part for span in spans], starts, dim))


def _joined(scatter: Scatter[Tensor], given: list[Tensor], starts: list[int], dim: int) -> Tensor:
    parts, end, shape = [], 0, scatter.values.shape
    gap = lambda until: [given[0].new_zeros(*shape[:dim], until - end, *shape[dim + 1 :])] if until > end else []
    for piece, start in zip(given, starts):
        parts += [*gap(start), piece]
        end = start + piece.shape[dim]
    return scatter.replace(values=torch.cat(parts + gap(shape[dim]), dim)).run()


@rewrite(Scatter)
def reduce_piece_by_piece(node: Node) -> Outcome:
    """Scatter(cat([a, b], 1))  ->  cat([Scatter(a), Scatter(b)], 1), if only scatters read the `cat`."""
    scatter: Scatter[Node] = Scatter.read(node)
    spans = pieces(scatter.values)
    parts = [span.part for span in spans if not same(value(span.part).numel(), 0)]
    if not 0 < len(parts) == len(spans) <= MOST_PIECES or value(scatter.index).dim() > 1 or spans[0].dim <= scatter.dim:
        return None
    are_wide = estimate(math.prod(value(node).shape[scatter.dim + 1 :])) >= WIDE_ROW * len(parts)
    if not (are_wide and has_one_dtype(node, *parts) and only_feed([scatter.values], calls(node.graph, Scatter))):
        return None
    if estimate(value(node).numel()) > estimate(value(scatter.values).numel()):  # joining the results would cost more
        return None
    return Replacement(node, traced(_in_pieces, scatter, parts, spans[0].dim), "a cat reduced piece by piece")


def _in_pieces(scatter: Scatter[Tensor], parts: list[Tensor], dim: int) -> Tensor:
    starts = itertools.accumulate((part.shape[dim] for part in parts), initial=0)
    bases = [scatter.base.narrow(dim, start, part.shape[dim]) for start, part in zip(starts, parts)]
    return torch.cat([scatter.replace(base=base, values=part).run() for base, part in zip(bases, parts)], dim)


@rewrite(aten.bmm.default, needs=(Gather, Scatter))
def multiply_out_small_product(node: Node) -> Outcome:
    """bmm(a, b)  ->  a[..., :1] * b[:, :1] + ..., for each edge, if it reads gathered rows or goes to a scatter.

    Halves are left alone, since each step could round.
    """
    (left, right), (edges, rows, columns) = (arguments(node).input, arguments(node).mat2), value(node).shape
    readers = {user for view in consumers([node], is_view) for user in view.users}
    per_edge = [Scatter.read(user).values for user in readers if user.target is Scatter.op]
    per_edge += filter(is_row_gather, gathers_behind(left) + gathers_behind(right))
    if value(node).dtype not in (torch.float32, torch.float64):
        return None
    if not any(same(value(each).shape[0], edges) for each in per_edge):
        return None
    is_short = 0 < (static_size(value(left).shape[2]) or 0) <= LONGEST_UNROLLED_PRODUCT
    if not (is_short or (estimate(rows * columns) <= MOST_SUMS and at_most(rows * columns, MOST_SUMS))):
        return None
    return Replacement(node, traced(_multiplied_out, left, right, is_short), "small products computed for each edge")


def _multiplied_out(left: Tensor, right: Tensor, is_short: bool) -> Tensor:
    if not is_short:
        return (left[:, :, None] * right.mT[:, None]).sum(-1)
    first, *others = (left[:, :, k : k + 1] * right[:, k : k + 1] for k in range(left.shape[2]))
    return sum(others, first)
