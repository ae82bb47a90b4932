"""Gives back to stock what its loops do faster: a padding or an `unfold` that is never stored, and some poolings."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ...codegen.boundaries import source_of
from ...codegen.declining import AtenExtremes, unpacked
from ...codegen.padding import Pad
from ...codegen.primitives import Primitive
from ...graph.cost import at_most, estimate
from ...graph.nodes import REDUCTIONS, calls, consumers, is_cheap, is_view, operand, same, users, value, value_of
from ...graph.rewrite import Miss, Outcome, Replacement, graph_rewrite, rewrite, traced
from ...graph.slices import SPLITS
from ...hooks.internals import tree_leaves, unsafe_index
from .. import claims
from ..cpu.schedule import WIDE_PIXEL
from ..decompose import reductions
from ..decompose.pooling import pooled_by_loops
from ..ops import AdaptiveMaxPool, MaxPool, Unfold

aten = torch.ops.aten

# Besides pointwise ops and views, Inductor computes the operands of these inside their loops.
_INLINING = (*REDUCTIONS, *SPLITS, aten.max.dim, aten.min.dim, aten.var.correction, aten.var_mean.correction)
_INLINING += (aten.index.Tensor, aten.gather.default)
_STOCK_PADDINGS = {"reflect": "reflection", "replicate": "replication"}


def _keeps_all(node: Node) -> bool:
    if is_view(node):
        return estimate(value(node).numel()) >= estimate(value(operand(node)).numel())
    if node.target is aten.clone.default:  # a kernel cannot write its result in another order
        return value(node).dim_order() == value(operand(node)).dim_order()
    return is_cheap(node)


def _is_stored_anyway(node: Node) -> bool:
    """Whether all of it, or of what is computed from it element by element, is returned or goes to a kernel."""
    readers = (user for whole in consumers([node], _keeps_all) for user in users(whole))
    return any(not is_cheap(user) and user.target not in _INLINING for user in readers)


def _is_cropped(node: Node) -> bool:
    readers = (user for whole in consumers([node], _keeps_all) for user in users(whole))
    size = estimate(value(node).numel())
    return any(is_view(user) and estimate(value(user).numel()) <= claims.LARGEST_CROP * size for user in readers)


def _is_read_flat(node: Node, windows: list[Any]) -> bool:
    """Whether an op reads an `unfold` with its windows in one dimension, as `F.unfold` gives them."""
    read = (view for view in consumers([node], is_view) if not all(map(is_view, users(view))))
    return any(not same(value(view).shape[-2:], [*map(value_of, windows)]) for view in read)


def _padded(pad: Pad[Tensor]) -> Tensor:
    # Stock's formula reflects only once, and `ndimage` may pad by more than an image's length.
    sides = zip(pad.before, pad.after, pad.image.shape[2:])
    if pad.mode in _STOCK_PADDINGS and all(at_most(width, size - 1) for *widths, size in sides for width in widths):
        widths = [width for pair in zip(pad.before[::-1], pad.after[::-1]) for width in pair]
        return getattr(aten, f"{_STOCK_PADDINGS[pad.mode]}_pad{len(pad.before)}d")(pad.image, widths)
    result = pad.image
    for dim, (before, after) in enumerate(zip(pad.before, pad.after), 2):
        positions = torch.arange(-before, result.shape[dim] + after, device=result.device)
        result = unsafe_index(result, [*[None] * dim, source_of(positions, result.shape[dim], pad.mode)])
    return result


def _unfolded(call: Unfold[Tensor]) -> Tensor:
    columns = aten.im2col(call.image, call.kernel, call.dilation, call.padding, call.stride)
    return columns.view(*call.image.shape[:2], *call.kernel, *call.windows)


@graph_rewrite(Pad, Unfold)
def keep_as_formula(graph: Graph) -> Iterator[Outcome]:
    """Pad(x)[..., a:b] * 2  ->  x[..., sources][..., a:b] * 2, which reads only the crop.

    Not for a gradient. Nor where a division for each element would cost more than storing it: for most of a circular
    padding, or for an `unfold` of changing sizes that is read flat.
    """
    for node in calls(graph, Pad, Unfold):
        call = Primitive.read(node)
        if isinstance(call, Pad) and (call.transposed or (call.mode == "circular" and not _is_cropped(node))):
            continue
        if isinstance(call, Unfold) and call.is_dynamic and _is_read_flat(node, call.windows):
            continue
        if not _is_stored_anyway(node):
            yield Miss("its readers can compute it in place, so it is never stored", node, "Stock compiles it.")
            yield Replacement(node, traced(_padded if isinstance(call, Pad) else _unfolded, call))


@rewrite(AtenExtremes)
def pool_as_stock_does(node: Node) -> Outcome:
    """AtenExtremes(max_pool2d, x)  ->  stock's loop if nothing reads the positions, or else one that finds eager's.

    Not for adaptive windows, where stock would compile again for each size.
    """
    op, (image, *args), kwargs = unpacked(AtenExtremes.read(node))
    items = sorted(item for item in node.users if item.users)
    if "adaptive" in op.name() or any(isinstance(each, Node) for each in tree_leaves([args, kwargs])):
        return None
    pool = pooled_by_loops(op, any(item.args[1] == 1 for item in items), value(image), *args, **kwargs)
    return pool and Replacement(items, traced(lambda x: _picked(pool(x), items), image), at=node)


def _picked(results: Any, items: list[Node]) -> list[Tensor]:
    return [results[item.args[1]] for item in items]


@rewrite(MaxPool)
def pool_by_maxima(node: Node) -> Outcome:
    """MaxPool(x)[0]  ->  maximum(x[..., :-1], x[..., 1:]), for few taps of wide pixels, if no position is read."""
    call: MaxPool[Node] = MaxPool.read(node)
    values, *others = [item for item in node.users if item.users]
    has_wide_pixels = call.channels_last and estimate(value(call.image).shape[1]) >= WIDE_PIXEL
    if others or values.args[1] != 0 or not has_wide_pixels or math.prod(call.kernel) > claims.MOST_MAXIMA:
        return None
    return Replacement(values, traced(reductions.largest_of_windows, call))


@rewrite(AdaptiveMaxPool)
def pool_transposed_planes(node: Node) -> Outcome:
    """AdaptiveMaxPool(x.mT, 1)[0]  ->  x.mT.amax((2, 3)), which reads in memory order, if no position is read."""
    call: AdaptiveMaxPool[Node] = AdaptiveMaxPool.read(node)
    values, *others = [item for item in node.users if item.users]
    is_global = all(same(value_of(count), 1) for count in call.windows)
    if (
        others
        or values.args[1] != 0
        or not is_global
        or value(call.image).dim_order()[-1] in (1, len(call.windows) + 1)
    ):
        return None
    return Replacement(values, traced(lambda image: image.amax([*range(2, image.dim())], keepdim=True), call.image))
