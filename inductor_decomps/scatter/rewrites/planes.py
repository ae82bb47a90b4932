"""Turns planes into rows, so that C++ moves a vector of channels for each index and not one element.

Point networks, splats and bilinear sampling by hand keep their channels first, as convolutions do. A GPU reads such
planes as fast as rows. These rewrites change only where elements lie, so they hold for any values.
"""

import functools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ...codegen.copies import Stored
from ...codegen.devices import FLOATS, uses_triton
from ...graph.builder import Builder, inverse
from ...graph.cost import at_most, distinct_elements, estimate, is_wide, repays, static_size
from ...graph.nodes import (
    arguments,
    base_of,
    calls,
    consumers,
    is_pointwise,
    is_view,
    operand,
    producers,
    reduced_dims,
    same,
    tensor_inputs,
    users,
    value,
)
from ...graph.rewrite import Outcome, Replacement, graph_rewrite, rewrite, traced, wrapped
from ...graph.slices import sliced
from ...graph.views import (
    REGROUPING,
    axis_after,
    axis_before,
    is_constant_along,
    long_axes,
    with_the_same_columns,
    without_repeats,
    without_reshapes,
)
from ..ops import AddRows, EdgeSums, Gather, Scatter, SegmentReduce, StreamReduce, Transposed
from .batches import flattened, rows_of_batches
from .planning.expansions import three_dimensional
from .queries import is_row_gather, values_of

aten = torch.ops.aten

CHANNELS_LAST = "planes read with their channels innermost"
# Reading a row from planes touches a cache line in each. Copying this many rows costs no more.
COPIED_ROWS_FOR_A_READ = 4
# Gathering fewer elements than this takes less time than calling two kernels to transpose them.
FEWEST_TRANSPOSED = 2**12

_REDUCTIONS = (aten.sum.dim_IntList, aten.mean.dim, aten.amax.default, aten.amin.default)
_ROW_KERNELS = (SegmentReduce.op, StreamReduce.op, AddRows.op, EdgeSums.op, Transposed.op)


def _is_wide_on_cpu(tensor: Tensor, axis: int) -> bool:
    return is_wide(tensor.shape[axis]) and tensor.dtype in FLOATS and not uses_triton(tensor.device)


def _is_planar(node: Node, axis: int) -> bool:
    """Whether a vector's worth of elements of other axes lies between those of `axis`."""
    shape, strides = value(node).shape, [*map(estimate, value(node).stride())]
    inside = (size for size, stride in zip(shape, strides) if 0 < stride < strides[axis])
    return is_wide(*inside) and not is_constant_along(node, axis % len(shape))


def _is_step(node: Node) -> bool:
    """Whether a kernel computes `node` in place, and reads every element of its operands to do so."""
    return is_pointwise(node) or node.target in (*REGROUPING, aten.permute.default, aten.expand.default)


def _planes_behind(root: Node, axis: int) -> dict[Node, int]:
    """The stored tensors that `root` is computed from, whose channels lie apart, each with its axis of channels."""
    axes, is_computed = {root: axis}, lambda node: _is_step(node) and is_pointwise(base_of(node))
    planes = {}
    for node in sorted(producers([root], is_computed), reverse=True):
        if node in axes:
            before = {each: axis_before(node, axes[node], each) for each in tensor_inputs(node) if is_computed(node)}
            axes |= (found := {each: own for each, own in before.items() if own is not None})
            if not found and _is_planar(node, axes[node]):
                planes[node] = axes[node]
    return planes


def _channel_axes(nodes: Iterable[Node]) -> dict[Node, int]:
    """Those that are computed from wide gathered rows, element by element, each with its axis of channels."""
    axes: dict[Node, int] = {}
    for node in nodes:
        if is_row_gather(node) and value(node).dim() == 2 and _is_wide_on_cpu(value(node), 1):
            axes[node] = 1
        for each in filter(axes.__contains__, tensor_inputs(node)) if _is_step(node) else ():
            own = axis_after(node, axes[each], each)
            if own is not None and same(value(each).numel(), value(node).numel()):
                axes[node] = own
    return axes


def channel_axis(root: Node) -> int | None:
    return _channel_axes(sorted(producers([root], _is_step))).get(root)


def _shared_axis(planes: Node, dim: int, index: Node) -> int | None:
    """The widest axis that shares an index along the last one."""
    shape = value(planes).shape
    shared = [axis for axis in range(dim) if value(index).dim() == 1 or same(value(index).shape[axis], 1)]
    axis = max(shared, key=lambda axis: estimate(shape[axis]), default=None)
    return axis if axis is not None and dim == len(shape) - 1 and _is_wide_on_cpu(value(planes), axis) else None


def _elements_gathered(source: Node) -> Any:
    """By all the gathers that could share a copy of `source`."""
    owner = lambda node: base_of(without_reshapes(node))
    return sum(value(node).numel() for node in calls(source.graph, Gather) if owner(operand(node)) is owner(source))


@rewrite(Gather)
def gather_rows_of_planes(node: Node) -> Outcome:
    """x.gather(2, i[:, None].expand(-1, C, -1))  ->  Gather(x.mT.flatten(0, 1), b * N + i).view(B, E, C).mT

    The gathers from `x` must together take enough to repay a copy of it, and most of this one must be read.
    """
    gather: Gather[Node] = Gather.read(node)
    if (axis := _shared_axis(gather.source, gather.dim, gather.index)) is None:
        return None
    pays = not _is_cropped(node) and repays(value(gather.source).numel(), _elements_gathered(gather.source))
    return Replacement(node, traced(_gathered_rows, gather, axis), CHANNELS_LAST) if pays else None


def _is_cropped(node: Node) -> bool:
    """Whether slices read little of it. Their loops then gather only that, but a transposed copy is made whole."""
    if sliced(Gather.read(node).index) and 0 < (static_size(value(node).numel()) or 0) < FEWEST_TRANSPOSED:
        return True  # the slice has already moved to the index
    read = sum(estimate(value(user if sliced(user) else node).numel()) for user in users(node))
    return COPIED_ROWS_FOR_A_READ * read <= estimate(value(node).numel())


def _gathered_rows(gather: Gather[Tensor], axis: int) -> Tensor:
    rows = gather.source.movedim(axis, -1)
    index = rows_of_batches(gather.index if gather.index.dim() == 1 else gather.index.squeeze(axis), rows.shape[:-1])
    return Gather(rows.flatten(0, -2), 0, index.flatten()).run().unflatten(0, index.shape).movedim(-1, axis)


@rewrite(Scatter)
def scatter_rows_of_planes(node: Node) -> Outcome:
    """Scatter(base, 2, i, x * w)  ->  Scatter(base.mT.flatten(0, 1), 0, b * N + i, (x * w).mT.flatten(0, 1)).mT

    The scatters of `x` must together move enough to repay a copy of it, and one of their result.
    """
    scatter: Scatter[Node] = Scatter.read(node)
    if (axis := _shared_axis(node, scatter.dim, scatter.index)) is None:
        return None
    planes = _planes_behind(scatter.values, axis)
    gathers_rows = channel_axis(scatter.values) == axis
    if not (planes or gathers_rows or same(value(scatter.values).stride(axis), 1)):
        return None
    others = [Scatter.read(each).values for each in calls(node.graph, Scatter)]
    moved = sum(value(each).numel() for each in others if planes.keys() <= producers([each], _is_step))
    copied = sum(distinct_elements(value(each)) for each in planes)
    # Left in planes, the scatter would gather those rows a lane at a time.
    if not ((at_most if gathers_rows else repays)(copied, moved) and repays(value(node).numel(), moved)):
        return None

    def build(builder: Builder) -> Node:
        order = [*(dim for dim in range(scatter.dim + 1) if dim != axis), axis]
        base, values = builder.permute(scatter.base, order), builder.permute(scatter.values, order)
        if (origin := without_reshapes(scatter.base)).target is Transposed.op and axis == scatter.dim - 1:
            is_alike = same(value(origin).shape[1:], value(node).shape[-2:])  # it may be an earlier scatter's rows
            base = builder.trace(torch.reshape, operand(origin), value(base).shape) if is_alike else base
        index = scatter.index if value(scatter.index).dim() == 1 else builder.permute(scatter.index, order)
        rows = flattened(scatter.replace(base=base, dim=scatter.dim - 1, index=index, values=values), builder)
        return builder.trace(lambda rows: _planar(rows.movedim(-1, axis), axis), rows)

    return Replacement(node, build, CHANNELS_LAST)


@rewrite(*_REDUCTIONS, needs=[Gather])
def reduce_with_channels_innermost(node: Node) -> Outcome:
    """(x[i].mT * w).sum(-1)  ->  (x[i] * w.mT).sum(-2), for a reduction that keeps the channels."""
    values, dims = operand(node), reduced_dims(node)
    if (axis := channel_axis(values)) is None or axis in dims or axis == long_axes(value(values).shape)[-1]:
        return None

    def reduced(values: Tensor) -> Tensor:
        moved = [dim - (dim > axis) for dim in dims]
        result = node.target(values.movedim(axis, -1), moved, True, **node.kwargs)  # type: ignore[operator]
        result = Stored(result).run().movedim(-1, axis)
        return result if arguments(node).keepdim else result.squeeze(dims)

    return Replacement(node, traced(reduced, values), CHANNELS_LAST)


@graph_rewrite(Gather)
def transpose_gathered_planes(graph: Graph) -> Iterator[Outcome]:
    """Gather(x.T, i)  ->  Gather(Transposed(x), i), unless few of its rows are read. Gathers of `x` share the copy."""
    copies: dict[Hashable, Node] = {}

    def from_copy(gather: Gather[Node], planes: Node, builder: Builder) -> Node:
        is_moved = planes.target is aten.permute.default  # each gather may have a chain of views of its own
        key = (without_reshapes(operand(planes)), str((planes.args[1], value(planes).shape))) if is_moved else planes
        if key not in copies or not copies[key].users:  # the driver may have refused it
            rows = lambda planes: _channels_last(planes, planes.dim() - 1).flatten(0, -2)
            copies[key] = builder.trace(rows, planes)
        return builder.primitive(gather.replace(source=copies[key]))

    for node in filter(is_row_gather, calls(graph, Gather)):
        gather: Gather[Node] = Gather.read(node)
        source, planes = value(gather.source), with_the_same_columns(gather.source)
        if source.dim() != 2 or not _is_wide_on_cpu(source, 1):
            continue
        gathered = _elements_gathered(gather.source)
        if _is_planar(planes, -1):
            pays = at_most(source.numel(), COPIED_ROWS_FOR_A_READ * gathered)
        else:  # short planes share their cache lines, but are still loaded a lane at a time
            pays = estimate(value(planes).stride(-1)) > 1 and repays(source.numel(), gathered)
        if pays:
            yield Replacement(node, functools.partial(from_copy, gather, planes), CHANNELS_LAST)


@graph_rewrite(Gather)
def store_rows_as_planes(graph: Graph) -> Iterator[Outcome]:
    """(x[i] * w).mT.contiguous()  ->  Transposed(x[i] * w), where stock's loop would gather a lane at a time."""
    axes, found = _channel_axes(graph.nodes), []
    for node in filter(is_pointwise, axes):
        readers = {user for view in consumers([node], lambda n: n in axes and is_view(n)) for user in users(view)}
        leaves = any(user not in axes and user.target not in (*_REDUCTIONS, *_ROW_KERNELS) for user in readers)
        if leaves and value(node).is_contiguous() and value(node).dtype in FLOATS and _is_planar(node, axes[node]):
            found.append(node)
    for node in found:
        yield wrapped(node, traced(_planar, node, axes[node]), CHANNELS_LAST)


@graph_rewrite(Gather, SegmentReduce, StreamReduce, AddRows)
def transpose_reduced_planes(graph: Graph) -> Iterator[Outcome]:
    """SegmentReduce(x[i] * w.T)  ->  SegmentReduce(x[i] * Transposed(w)), and likewise for a sum over channels."""
    readers: dict[tuple[Node, int], set[Node]] = {}
    for reader in calls(graph, *_ROW_KERNELS, *_REDUCTIONS):
        is_ours = reader.target in _ROW_KERNELS
        for values in values_of(reader) if is_ours else [operand(reader)]:
            axis = value(values).dim() - 1 if is_ours else channel_axis(values)
            steps = {reader, *filter(is_pointwise, producers([values], _is_step))}
            if axis is not None and _is_wide_on_cpu(value(values), axis):
                for planes, own in _planes_behind(values, axis).items():
                    readers.setdefault((planes, own), set()).update(steps.intersection(planes.users))
    for (planes, axis), steps in readers.items():
        if steps := steps.intersection(planes.users):
            yield Replacement(planes, traced(_channels_last, planes, axis), CHANNELS_LAST, min(steps), steps)


def _planar(rows: Tensor, axis: int) -> Tensor:
    """A contiguous copy, computed with `axis` across the lanes."""
    return Transposed(three_dimensional(rows, axis).mT).run().view(rows.shape)


def _channels_last(planes: Tensor, axis: int) -> Tensor:
    """A copy in which `axis` is innermost. What is broadcast stays so."""
    order = sorted(range(planes.dim()), key=lambda dim: -estimate(planes.stride(dim)))
    distinct = without_repeats(planes).permute(order)
    if (at := order.index(axis)) == planes.dim() - 1:  # it is innermost already, with gaps
        rows = Stored(distinct).run()
    else:
        rows = Transposed(three_dimensional(distinct, at)).run().view(distinct.movedim(at, -1).shape)
    return rows.movedim(-1, at).permute(inverse(order)).expand(planes.shape)
