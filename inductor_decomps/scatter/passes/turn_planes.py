"""Puts the channels innermost where planes of an image are lifted to rows, as in a bird's-eye-view splat.

There each pixel's features are multiplied by its weight for every depth, and the products are scattered as rows.
C++ would read the features, and in the backward the gathered rows, a lane at a time.
Only the layouts of floats change. A gradient's sum moves the product before it, so no write may lie between the two.
"""

import math

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ... import decisions
from ...codegen.devices import FLOATS, uses_triton
from ...graph.builder import Builder
from ...graph.nodes import RESHAPES, arguments, calls, example, same, tensor_inputs, value, view_chain
from ...graph.safety import can_move, only_feed
from ..ops import Scatter, Stored
from ..strategy import WIDE_ROW
from . import indices

aten = torch.ops.aten

# A factor that is read this many times repays a transposed copy.
FEWEST_READS = 4
_TURNED = "planes read with their channels innermost"


def turn_planes(graph: Graph) -> None:
    for node in calls(graph, Scatter):
        job = Scatter.read(node)
        rows = value(job.values)
        if rows.dim() == 2 and job.dim == 0 and value(job.index).dim() == 1 and _is_wide_on_cpu(rows, 1):
            _turn_factors(job.values, 1)
    for total in calls(graph, aten.sum.dim_IntList):
        _turn_sum(total)
    graph.eliminate_dead_code()


def _is_wide_on_cpu(tensor: Tensor, dim: int) -> bool:
    return example(tensor.shape[dim]) >= WIDE_ROW and tensor.dtype in FLOATS and not uses_triton(tensor.device)


def _is_planar(factor: Tensor, product: Tensor, dim: int) -> bool:
    """Whether `factor` varies along dimension `dim` of `product`, and its elements lie apart there."""
    own = dim - product.dim()
    return factor.dim() >= -own and not same(factor.shape[own], 1) and example(factor.stride(own)) > 1


def _is_thin(factor: Tensor, product: Tensor) -> bool:
    return FEWEST_READS * example(factor.numel()) <= example(product.numel())


def _turned(factor: Tensor, dim: int) -> Tensor:
    return Stored(factor.movedim(dim, -1), False).run().movedim(-1, dim)


def _turn_factors(node: Node, dim: int) -> None:
    """Follows the channels, which are dimension `dim` of `node`, up to a product."""
    shape = value(node).shape
    if node.target is aten.permute.default:
        _turn_factors(indices.operand(node), arguments(node).dims[dim] % len(shape))
    elif node.target in (*RESHAPES, aten.clone.default):
        old = value(indices.operand(node)).shape
        place = lambda sizes, d: (sizes[d], math.prod(sizes[d + 1 :]))
        for whole in (d for d in range(len(old)) if same(place(old, d), place(shape, dim))):
            _turn_factors(indices.operand(node), whole)
    elif node.target is aten.mul.Tensor:
        for factor in tensor_inputs(node):
            if _is_planar(value(factor), value(node), dim) and _is_thin(value(factor), value(node)):
                decisions.applied("scatter", _TURNED, node)
                builder = Builder(node)
                turned = builder.trace(_turned, factor, dim - len(shape))
                return builder.replace(builder.call(node.target, *(turned if a is factor else a for a in node.args)))


def _turn_sum(total: Node) -> None:
    call = arguments(total)
    product = call.input
    if product.target is not aten.mul.Tensor or not call.dim or not only_feed([product], [total]):
        return
    for rows, factor in (factors, factors[::-1]) if len(factors := tensor_inputs(product)) == 2 else ():
        gathered, terms = view_chain(rows)[-1], value(product)
        if not (
            indices.is_row_gather(gathered) and value(gathered).dim() == 2 and same(value(rows).shape, terms.shape)
        ):
            continue
        axes = [d for d in range(terms.dim()) if not same(terms.shape[d], 1)]
        channels = value(gathered).shape[1], 1
        found = [d for d in axes[:-1] if same((terms.shape[d], value(rows).stride(d)), channels)]
        fits = found and _is_wide_on_cpu(terms, found[0]) and _is_thin(value(factor), terms)
        if fits and value(total).dtype == terms.dtype and can_move([product], total):
            decisions.applied("scatter", _TURNED, total)
            builder, dims = Builder(total), [d % terms.dim() for d in call.dim]
            return builder.replace(builder.trace(_summed, rows, factor, found[0], dims, call.keepdim))


def _summed(rows: Tensor, factor: Tensor, dim: int, dims: list[int], keeps_dims: bool) -> Tensor:
    factor = _turned(factor, dim - rows.dim()) if _is_planar(factor, rows, dim) else factor
    order = [*(d for d in range(rows.dim()) if d != dim), dim]
    sums = (rows * factor).permute(order).sum([order.index(d) for d in dims], keepdim=True)
    sums = Stored(sums, False).run().movedim(-1, dim)
    return sums if keeps_dims else sums.squeeze(dims)
