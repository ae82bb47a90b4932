"""Takes a scatter's values apart until a kernel can compute them with full vectors, and none needs storing."""

import math

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ... import decisions
from ...codegen.devices import uses_triton
from ...graph.builder import Builder
from ...graph.nodes import (
    arguments,
    calls,
    example,
    fixed,
    is_pointwise,
    is_view,
    reached,
    same,
    tensor_inputs,
    users,
    value,
)
from ...graph.safety import can_move, has_one_dtype, only_feed
from ..ops import Gather, Scatter, Stored
from ..strategy import WIDE_ROW
from . import indices

aten = torch.ops.aten

# Each piece is a kernel to build, and another pass over the index.
MOST_PIECES = 8
# An edge's matrix product is multiplied out if its inner size is up to this, or else if its result is up to this large.
LONGEST_UNROLLED_PRODUCT, MOST_SUMS = 9, 32


def reduce_piece_by_piece(graph: Graph) -> None:
    """A `cat` along the features that only scatters read becomes a `cat` of their results."""
    for node in calls(graph, Scatter):
        job = Scatter.read(node)
        if job.values.target is not aten.cat.default or value(job.index).dim() > 1:
            continue
        call, shape = arguments(job.values), value(job.values).shape
        dim, pieces = call.dim % len(shape), call.tensors
        is_wide = example(math.prod(shape[job.dim + 1 :])) >= WIDE_ROW * len(pieces)
        is_plain = all(value(each).dim() == len(shape) and not same(value(each).numel(), 0) for each in pieces)
        if dim <= job.dim or not (is_wide and is_plain and len(pieces) <= MOST_PIECES and has_one_dtype(node, *pieces)):
            continue
        if only_feed([job.values], calls(graph, Scatter)) and can_move([job.values], node):
            decisions.applied("scatter", "a cat reduced piece by piece", node)
            builder = Builder(node)
            builder.replace(builder.trace(_in_pieces, job, pieces, dim))
    graph.eliminate_dead_code()


def _in_pieces(job: Scatter[Tensor], pieces: list[Tensor], dim: int) -> Tensor:
    starts = [sum(piece.shape[dim] for piece in pieces[:n]) for n in range(len(pieces))]
    bases = [job.base.narrow(dim, start, piece.shape[dim]) for start, piece in zip(starts, pieces)]
    return torch.cat([job.replace(base=base, values=piece).run() for base, piece in zip(bases, pieces)], dim)


def multiply_out_small_products(graph: Graph) -> None:
    """A small float `bmm` for each edge becomes pointwise, if it reads gathered rows or goes straight to a scatter."""
    for node in calls(graph, aten.bmm.default) if calls(graph, Gather, Scatter) else ():
        call, (edges, rows, columns) = arguments(node), value(node).shape
        is_short = 0 < (fixed(value(call.input).shape[2]) or 0) <= LONGEST_UNROLLED_PRODUCT
        if value(node).dtype not in (torch.float32, torch.float64) or not (
            is_short or example(rows * columns) <= MOST_SUMS
        ):
            continue
        readers = {user for view in reached([node], lambda each: filter(is_view, each.users)) for user in view.users}
        per_edge = [Scatter.read(user).values for user in readers if user.target is Scatter.op]
        per_edge += [
            *filter(indices.is_row_gather, indices.gathers_behind(call.input) + indices.gathers_behind(call.mat2))
        ]
        if any(same(value(each).shape[0], edges) for each in per_edge):
            decisions.applied("scatter", "small products computed for each edge", node)
            builder = Builder(node)
            builder.replace(builder.trace(_multiplied_out, call.input, call.mat2, is_short))


def _multiplied_out(left: Tensor, right: Tensor, is_short: bool) -> Tensor:
    if not is_short:
        return (left[:, :, None] * right.mT[:, None]).sum(-1)
    first, *others = (left[:, :, k : k + 1] * right[:, k : k + 1] for k in range(left.shape[2]))
    return sum(others, first)


def _is_wide_then_narrow(shape: torch.Size) -> bool:
    return (
        len(shape) == 3
        and example(shape[1]) > max(example(shape[2]), WIDE_ROW - 1)
        and example(shape[2]) < 2 * WIDE_ROW
    )


def _is_outer_product(node: Node) -> bool:
    """Whether no operand of a pointwise (edges, a, b) tensor is stored in that shape."""
    is_thin = lambda each: value(each).dim() < 3 or any(indices.is_constant_along(each, dim) for dim in (1, 2))
    return is_pointwise(node) and all(is_thin(each) or _is_outer_product(each) for each in tensor_inputs(node))


def unflatten_messages(graph: Graph) -> None:
    """An outer product is reduced in its own shape, and in C++ with its wide axis innermost."""
    for node in calls(graph, Scatter):
        job = Scatter.read(node)
        origin = indices.without_reshapes(job.values)
        shape = value(origin).shape
        by_rows = job.dim == 0 and value(job.index).dim() == 1 and len(shape) == 3
        if by_rows and same(shape[0], value(job.values).shape[0]) and _is_outer_product(origin):
            swaps = _is_wide_then_narrow(shape) and not uses_triton(value(node).device)
            if swaps or not same(shape, value(job.values).shape):
                builder = Builder(node)
                builder.replace(builder.trace(_unflattened, job, origin, swaps))


def _unflattened(job: Scatter[Tensor], values: Tensor, swaps: bool) -> Tensor:
    turned = lambda tensor: tensor.mT if swaps else tensor
    base = job.base.reshape(job.base.shape[0], *values.shape[1:])
    return turned(job.replace(base=turned(base), values=turned(values)).run()).reshape(job.base.shape)


def transpose_gathered_rows(graph: Graph) -> None:
    """An outer product's gradient gathers (wide, narrow) rows to contract them. C++ reads a transposed copy."""
    for gathered in filter(indices.is_row_gather, calls(graph, Gather)):
        gather = Gather.read(gathered)
        if uses_triton(value(gathered).device) or example(value(gathered).numel()) < example(
            value(gather.source).numel()
        ):
            continue
        is_block = lambda each: each.target is aten.slice.Tensor and arguments(each).dim == 1
        views = reached([gathered], lambda each: filter(is_view, each.users))
        whole = [
            each
            for each in views
            if indices.without_reshapes(each) is gathered and same(value(each).shape, value(gathered).shape)
        ]
        for block in [
            gathered,
            *sorted(user for each in whole for user in each.users if is_block(user) and user not in whole),
        ]:
            for node in sorted(each for each in views if indices.without_reshapes(each) is block):
                shape = value(node).shape
                fits = (
                    _is_wide_then_narrow(shape) and same(shape[0], value(gathered).shape[0]) and not same(shape[2], 1)
                )
                if fits and _is_only_contracted(node) and can_move([gathered], node):
                    builder = Builder(node.next)
                    source = (
                        gather.source
                        if block is gathered
                        else builder.call(block.target, gather.source, *block.args[1:])
                    )
                    result = builder.trace(
                        _from_transposed, gather.replace(source=source), *map(builder.size, shape[1:])
                    )
                    node.replace_all_uses_with(result)
                    break
    graph.eliminate_dead_code()


def _varying_elements(node: Node) -> int:
    lengths = enumerate(value(node).shape)
    return math.prod(example(length) for dim, length in lengths if not indices.is_constant_along(node, dim))


def _is_only_contracted(node: Node) -> bool:
    """Whether `node` is only multiplied by thinner tensors and summed, so that no other layout is at stake."""
    size, views = example(value(node).numel()), reached([node], lambda each: filter(is_view, each.users))

    def contracts(user: Node) -> bool:
        others = [each for each in tensor_inputs(user) if each not in views]
        if user.target is not aten.mul.Tensor or any(_varying_elements(each) >= size for each in others):
            return False
        is_slice = all(example(value(each).numel()) < size for each in tensor_inputs(user))
        return is_slice or all(reader.target is aten.sum.dim_IntList for reader in users(user))

    return all(contracts(user) for view in views for user in users(view) - views)


def _from_transposed(gather: Gather[Tensor], wide: int, narrow: int) -> Tensor:
    rows = gather.source.reshape(gather.source.shape[0], wide, narrow)
    return gather.replace(source=Stored(rows.mT, False).run()).run().mT
