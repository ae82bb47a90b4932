"""Puts the channels innermost where rows are made from planes, which C++ would read a lane at a time.

A bird's-eye-view splat multiplies each pixel's features by a weight for every depth, and scatters the products as rows.
A point network gathers rows of a (batch, channels, points) tensor. Each has the other in its backward.
Only the layouts of floats change. What is rewritten is read later than before, so no write may lie between.
"""

import math

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ... import decisions
from ...codegen.devices import FLOATS, uses_triton
from ...graph.builder import Builder
from ...graph.nodes import RESHAPES, arguments, calls, example, is_view, same, tensor_inputs, users, value, view_chain
from ...graph.safety import can_move, only_feed
from ..ops import Gather, Scatter, Stored
from ..strategy import WIDE_ROW
from . import indices
from .plan_scatters import reads_out_of_order

aten = torch.ops.aten

# A tensor that is read this many times repays a transposed copy.
FEWEST_READS = 2
TURNED = "planes read with their channels innermost"


def turn_planes(graph: Graph) -> None:
    for node in calls(graph, Scatter):
        job = Scatter.read(node)
        if job.dim == 0 and value(job.index).dim() == 1 and _has_wide_rows(job.values):
            _turn_operand(node, job.values)
    for node in filter(indices.is_row_gather, calls(graph, Gather)):
        if _has_wide_rows(source := Gather.read(node).source) and _repays_a_copy(source, node):
            _turn_operand(node, source)
    for total in calls(graph, aten.sum.dim_IntList):
        _turn_sum(total)
    graph.eliminate_dead_code()


def _is_wide_on_cpu(tensor: Tensor, dim: int) -> bool:
    return example(tensor.shape[dim]) >= WIDE_ROW and tensor.dtype in FLOATS and not uses_triton(tensor.device)


def _has_wide_rows(node: Node) -> bool:
    return value(node).dim() == 2 and _is_wide_on_cpu(value(node), 1)


def _is_planar(tensor: Tensor, dim: int) -> bool:
    """Whether `tensor` varies along `dim`, which counts from the end, and its elements lie apart there."""
    return tensor.dim() >= -dim and not same(tensor.shape[dim], 1) and example(tensor.stride(dim)) > 1


def _is_thin(factor: Tensor, product: Tensor) -> bool:
    varying = math.prod(example(size) for size, stride in zip(factor.shape, factor.stride()) if example(stride))
    return FEWEST_READS * varying <= example(product.numel())


def _repays_a_copy(source: Node, gathered: Node) -> bool:
    """A later call may gather few rows of a large input. A copy of what the graph computes costs no more than that."""
    origin = source
    while is_view(origin) or origin.target is aten.clone.default:
        origin = indices.operand(origin)
    if origin.op == "call_function":
        return _is_thin(value(source), value(gathered))
    return statically_known_true(FEWEST_READS * value(source).numel() <= value(gathered).numel())


def _turned(planes: Tensor, dim: int) -> Tensor:
    varying = planes[tuple(slice(1 if same(stride, 0) else None) for stride in planes.stride())]
    return Stored(varying.movedim(dim, -1), False).run().movedim(-1, dim).expand(planes.shape)


def _turn_operand(node: Node, rows: Node) -> None:
    if turned := _from_turned(Builder(node), rows, 1):
        decisions.applied("scatter", TURNED, node)
        node.replace_input_with(rows, turned)


def _from_turned(builder: Builder, node: Node, dim: int) -> Node | None:
    """`node` again, from copies of the planes that its channels come from. They are its dimension `dim`."""
    tensor, reader = value(node), builder.anchor
    if not can_move([node], reader):
        return None
    if reader.target is Gather.op and node.target is aten.clone.default and len(users(node)) > 1:
        return None  # the gather has this copy made, and its other readers gain by that
    if node.target is aten.permute.default:
        dims = arguments(node).dims
        turned = _from_turned(builder, indices.operand(node), dims[dim] % tensor.dim())
        return turned and builder.call(aten.permute.default, turned, dims)
    if node.target in (*RESHAPES, aten.clone.default):
        old = value(indices.operand(node)).shape
        place = lambda sizes, d: (sizes[d], math.prod(sizes[d + 1 :]))
        whole = next((d for d in range(len(old)) if same(place(old, d), place(tensor.shape, dim))), None)
        if whole is not None:
            turned = _from_turned(builder, indices.operand(node), whole)
            return turned and builder.reshape(turned, tensor.shape)
    dim -= tensor.dim()
    if node.target is aten.mul.Tensor and all(_is_thin(value(each), tensor) for each in tensor_inputs(node)):
        planes = [each for each in tensor_inputs(node) if _is_planar(value(each), dim)]
        copies = {each: builder.trace(_turned, each, dim) for each in planes}
        return builder.call(aten.mul.Tensor, *(copies.get(each, each) for each in node.args)) if planes else None
    if not _is_planar(tensor, dim) or indices.gathers_behind(node):
        return None
    # A copy of every edge pays only if each would otherwise miss the cache in every plane.
    return builder.trace(_turned, node, dim) if reader.target is Gather.op or reads_out_of_order(reader) else None


def _turn_sum(total: Node) -> None:
    """For a sum of gathered rows, seen as planes, times a thinner tensor."""
    call = arguments(total)
    product, terms = call.input, value(call.input)
    if product.target is not aten.mul.Tensor or not call.dim or len(factors := tensor_inputs(product)) != 2:
        return
    if value(total).dtype != terms.dtype or not only_feed([product], [total]) or not can_move([product], total):
        return
    for rows, factor in (factors, factors[::-1]):
        dim = _moved_channels(rows) if same(value(rows).shape, terms.shape) else None
        if dim is not None and _is_wide_on_cpu(terms, dim) and _is_thin(value(factor), terms):
            decisions.applied("scatter", TURNED, total)
            builder, dims = Builder(total), [d % terms.dim() for d in call.dim]
            builder.replace(builder.trace(_summed, rows, factor, dim, dims, call.keepdim))
            return


def _moved_channels(rows: Node) -> int | None:
    """Where a view of gathered rows has their channels, unless they are still innermost."""
    gathered, view = view_chain(rows)[-1], value(rows)
    if not indices.is_row_gather(gathered) or value(gathered).dim() != 2:
        return None
    axes = [d for d in range(view.dim()) if not same(view.shape[d], 1)]
    return next((d for d in axes[:-1] if same((view.shape[d], view.stride(d)), (value(gathered).shape[1], 1))), None)


def _summed(rows: Tensor, factor: Tensor, dim: int, dims: list[int], keeps_dims: bool) -> Tensor:
    factor = _turned(factor, dim - rows.dim()) if _is_planar(factor, dim - rows.dim()) else factor
    order = [*(d for d in range(rows.dim()) if d != dim), dim]
    sums = (rows * factor).permute(order).sum([order.index(d) for d in dims], keepdim=True)
    sums = Stored(sums, False).run().movedim(-1, dim)
    return sums if keeps_dims else sums.squeeze(dims)
