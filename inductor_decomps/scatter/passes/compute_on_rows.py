"""Moves work from edges to rows where that changes no bit."""

from torch import Tensor
from torch.fx import Graph, Node, map_arg

from ... import decisions
from ...graph.builder import Builder
from ...graph.nodes import calls, example, is_pointwise, same, tensor_inputs, value
from ...graph.safety import can_move
from ..ops import Gather, GatherElements, Scatter
from ..strategy import EDGES_THAT_REPAY_A_ROW
from . import indices


def combine_before_gathering(graph: Graph) -> None:
    """`a[i] / b[i]` becomes `(a / b)[i]`. Only for floats, which raise nothing on a row that no edge reads."""
    for node in filter(is_pointwise, list(graph.nodes)) if calls(graph, Gather, GatherElements) else ():
        origins = {operand: indices.without_reshapes(operand) for operand in tensor_inputs(node)}
        if len({*origins.values()}) < 2 or any(
            o.target not in (Gather.op, GatherElements.op) for o in origins.values()
        ):
            continue
        gathers = {operand: Gather.read(origin) for operand, origin in origins.items()}
        first, *others = gathers.values()
        floats = all(
            value(each).is_floating_point() and same(value(each).shape, value(node).shape) for each in (node, *gathers)
        )
        if not floats or not all(_pick_alike(first, other) for other in others):
            continue
        repays = example(value(node).numel()) >= EDGES_THAT_REPAY_A_ROW * example(value(first.source).numel())
        if repays and can_move(origins.values(), node):
            decisions.applied("scatter", "computed on rows, before the gather", node)
            builder, sources = Builder(node), {operand: gather.source for operand, gather in gathers.items()}
            args, kwargs = map_arg((node.args, node.kwargs), lambda each, sources=sources: sources.get(each, each))
            rows = builder.primitive(first.replace(source=builder.call(node.target, *args, **kwargs)))
            builder.replace(builder.reshape(rows, value(node).shape))
    graph.eliminate_dead_code()


def _pick_alike(a: Gather[Node], b: Gather[Node]) -> bool:
    return a.replace(source=None).args == b.replace(source=None).args and same(
        value(a.source).shape, value(b.source).shape
    )


def scatter_once_for_all_channels(graph: Graph) -> None:
    """Where the base, the index and the values all repeat along a dimension, as in a count, so does the result."""
    for node in calls(graph, Scatter):
        job = Scatter.read(node)
        operands = [job.base, job.values, *[job.index] * (value(job.index).dim() > 1)]
        dims = [dim for dim, size in enumerate(value(node).shape) if dim != job.dim and not same(size, 1)]
        if dims := [dim for dim in dims if all(indices.is_constant_along(each, dim) for each in operands)]:
            builder = Builder(node)
            builder.replace(builder.trace(_narrowed, job, dims))


def _narrowed(job: Scatter[Tensor], dims: list[int]) -> Tensor:
    first = tuple(slice(1) if dim in dims else slice(None) for dim in range(job.base.dim()))
    return job.replace(base=job.base[first], values=job.values[first]).run().expand(job.base.shape)
