"""Moves pointwise work from the edges to the rows, of which there are fewer."""

import torch
from torch import Tensor
from torch.fx import Node

from ...codegen.devices import uses_triton
from ...graph.builder import Builder
from ...graph.cost import estimate, is_costly, repays
from ...graph.nodes import arguments, is_pointwise, producers, same, tensor_inputs, value, view_chain
from ...graph.rewrite import Outcome, Replacement, rewrite, traced
from ...graph.safety import has_one_dtype, only_feed
from ...graph.views import fill_value, is_constant_along, long_axes, without_reshapes
from ..ops import Gather, Scatter
from ..strategy import FEW_EDGES_FOR_A_ROW

aten = torch.ops.aten


@rewrite(where=is_pointwise, needs=[Gather])
def combine_before_gathering(node: Node) -> Outcome:
    """a[i] / b[i]  ->  (a / b)[i]

    Only for floats, which raise nothing on a row that no edge reads.
    """
    origins = {each: without_reshapes(each) for each in tensor_inputs(node)}
    if len({*origins.values()}) < 2 or any(o.target is not Gather.op for o in origins.values()):
        return None
    gathers: dict[Node, Gather[Node]] = {each: Gather.read(origin) for each, origin in origins.items()}
    first, shape = next(iter(gathers.values())), value(node).shape
    are_floats = all(value(each).is_floating_point() and same(value(each).shape, shape) for each in (node, *gathers))
    pick_alike = all(
        each.replace(source=first.source).args == first.args
        and same(value(each.source).shape, value(first.source).shape)
        for each in gathers.values()
    )
    if not (are_floats and pick_alike and repays(value(first.source).numel(), value(node).numel())):
        return None

    def build(builder: Builder) -> Node:
        combined = builder.again(node, {each: gather.source for each, gather in gathers.items()})
        return builder.reshape(builder.primitive(first.replace(source=combined)), shape)

    return Replacement(node, build, "computed on rows, before the gather")


@rewrite(where=lambda node: is_pointwise(node) and is_costly(node), needs=[Gather])
def compute_before_gathering(node: Node) -> Outcome:
    """exp(x[i] - m)  ->  exp(x - m)[i], if every other operand is the same for all edges.

    Only for floats, which raise nothing on a row that no edge reads. In C++, where such a step bounds the loop.
    """
    shape = value(node).shape
    is_a_step = lambda each: is_pointwise(each) and same(value(each).shape, shape)
    found = producers([node], is_a_step)
    steps, gathers = sorted(filter(is_a_step, found)), [each for each in found if each.target is Gather.op]
    if len(gathers) != 1 or not same(value(gathers[0]).shape, shape) or uses_triton(value(node).device):
        return None
    gather: Gather[Node] = Gather.read(gathers[0])
    is_shared = lambda each: same(([1] * len(shape) + [*value(each).shape])[gather.dim - len(shape)], 1)
    are_floats = all(value(each).is_floating_point() for each in found)
    if not (are_floats and all(map(is_shared, found - {*steps, *gathers}))):
        return None
    if not repays(value(gather.source).numel(), value(node).numel()):
        return None

    def build(builder: Builder) -> Node:
        on_rows = {gathers[0]: gather.source}
        for step in steps:
            on_rows[step] = builder.again(step, on_rows)
        return builder.primitive(gather.replace(source=on_rows[node]))

    return Replacement(node, build, "computed on rows, before the gather")


@rewrite(Scatter)
def scatter_once_for_all_channels(node: Node) -> Outcome:
    """Scatter(zeros(N, F), i, ones(E, F))  ->  Scatter(zeros(N, 1), i, ones(E, 1)).expand(N, F)

    The base, the index and the values must all repeat along that dimension.
    """
    scatter: Scatter[Node] = Scatter.read(node)
    operands = [scatter.base, scatter.values, *[scatter.index] * (value(scatter.index).dim() > 1)]
    repeats = lambda dim: dim != scatter.dim and all(is_constant_along(each, dim) for each in operands)
    dims = [*filter(repeats, long_axes(value(node).shape))]
    return Replacement(node, traced(_narrowed, scatter, dims)) if dims else None


def _narrowed(scatter: Scatter[Tensor], dims: list[int]) -> Tensor:
    first = tuple(slice(1) if dim in dims else slice(None) for dim in range(scatter.base.dim()))
    return scatter.replace(base=scatter.base[first], values=scatter.values[first]).run().expand(scatter.base.shape)


@rewrite(aten.add.Tensor, needs=[Scatter])
def chain_scatters(node: Node) -> Outcome:
    """scatter_add(zeros, i, a) + scatter_add(zeros, j, b)  ->  scatter_add(scatter_add(zeros, i, a), j, b)

    This is the gradient of several gathers from one tensor. It saves a pass over the rows, which matters if each has
    few edges. The second scatter `sums_apart`, so that the first one's sum swamps no long run of small terms. Only C++
    can do that cheaply. Halves, whose sums would round, are left alone.
    """
    call = arguments(node)
    is_wide_float = value(node).dtype in (torch.float32, torch.float64) and not uses_triton(value(node).device)
    if len(terms := tensor_inputs(node)) != 2 or call.alpha != 1 or not is_wide_float:
        return None
    first, last = map(without_reshapes, sorted(terms, key=without_reshapes))
    if first.target is not Scatter.op or last.target is not Scatter.op or not has_one_dtype(node, first, last):
        return None
    scatter: Scatter[Node] = Scatter.read(last)
    are_alike = all(same(value(each).shape, value(node).shape) for each in terms)
    is_sum = scatter.reduce == "sum" and scatter.include_self and fill_value(scatter.base) == 0
    are_few = estimate(value(scatter.values).numel()) <= FEW_EDGES_FOR_A_ROW * estimate(value(node).numel())
    if not (are_alike and is_sum and are_few and only_feed({n for each in terms for n in view_chain(each)}, [node])):
        return None
    return Replacement(node, traced(_chained, scatter, first, *value(node).shape), "sums chained")


def _chained(scatter: Scatter[Tensor], base: Tensor, *shape: int) -> Tensor:
    return scatter.replace(base=base.view_as(scatter.base), sums_apart=True).run().view(shape)
