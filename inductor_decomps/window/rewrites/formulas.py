"""Gives a padding or an `unfold` back to stock, whose loops compute it inside its readers and never store it."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Graph, Node

from ...codegen.boundaries import source_of
from ...codegen.padding import Pad
from ...codegen.primitives import Primitive
from ...codegen.short_lines import LONGEST_SHORT_LINE, SHORT_LINE
from ...graph.builder import Builder
from ...graph.cost import at_most, estimate, has_a_costly_step, is_wide, static_size
from ...graph.crops import is_cropped, readers_of_all, share_read
from ...graph.layouts import pixel_width
from ...graph.nodes import (
    REDUCTIONS,
    calls,
    consumers,
    is_cheap,
    is_pointwise,
    is_view,
    same,
    users,
    value,
    value_of,
)
from ...graph.rewrite import Miss, Outcome, Replacement, graph_rewrite
from ...graph.slices import SPLITS, sliced
from ...hooks.internals import unsafe_index
from .. import claims
from ..cpu.schedule import WIDE_PIXEL
from ..ops import Unfold
from . import columns

aten = torch.ops.aten

# Besides pointwise ops and views, Inductor computes the operands of these inside their loops.
_INLINING = (*REDUCTIONS, *SPLITS, aten.max.dim, aten.min.dim, aten.var.correction, aten.var_mean.correction)
_INLINING += (aten.index.Tensor, aten.gather.default)
_STOCK_PADDINGS = {"reflect": "reflection", "replicate": "replication"}


def _is_stored_anyway(node: Node) -> bool:
    """Whether all of it, or of what is computed from it element by element, is returned or goes to a kernel."""
    return any(not is_cheap(user) and user.target not in _INLINING for user in readers_of_all(node))


def _is_read_flat(node: Node, windows: list[Any]) -> bool:
    """Whether an op reads an `unfold` with its windows in one dimension, as `F.unfold` gives them."""
    read = (view for view in consumers([node], is_view) if not all(map(is_view, users(view))))
    return any(not same(value(view).shape[-2:], [*map(value_of, windows)]) for view in read)


def _is_read_in_steps(node: Node) -> bool:
    """A loop over every other window cannot be split into lines and columns."""
    return any((span := sliced(view)) and not same(span.step, 1) for view in consumers([node], is_cheap))


def _only_transposes(call: Any) -> bool:
    """Of an `unfold` that reads each pixel once, from an image whose lines the kernel would have to gather."""
    is_plain = isinstance(call, Unfold) and call.overlap <= 1 and not any(call.padding) and not call.is_dynamic
    return is_plain and pixel_width(value(call.image)) > 1


def _has_wide_pixels(call: Any) -> bool:
    """Of a padding. Stock's loop then finds each pixel once, and copies it in whole vectors."""
    return isinstance(call, Pad) and call.channels_last and estimate(value(call.image).shape[1]) >= WIDE_PIXEL


def _turns_a_ring(call: Any) -> bool:
    """Of a circular padding of a sequence of wide pixels, whose result is planar. The kernel would gather each line."""
    if not isinstance(call, Pad) or call.mode != "circular" or len(call.before) > 1 or call.channels_last:
        return False
    image = value_of(call.image)
    wraps_once = lambda: all(at_most(value_of(width), image.shape[2]) for width in (*call.before, *call.after))
    return is_wide(pixel_width(image)) and wraps_once()


def _has_short_lines(call: Any, node: Node) -> bool:
    """Of a padding whose width never changes, so that the compiler works out where each column comes from."""
    is_planar = isinstance(call, Pad) and not call.channels_last
    return is_planar and (static_size(value(node).shape[-1]) or SHORT_LINE) < SHORT_LINE


def _is_copied_transposed(node: Node) -> bool:
    """Whether all that reads a padding of planes is `.mT.contiguous()`, perhaps after pointwise steps."""
    rank = value(node).dim()
    swapped = [*range(rank - 2), rank - 1, rank - 2]
    last = [user for step in consumers([node], is_pointwise) for user in users(step) if not is_pointwise(user)]
    is_swap = lambda user: user.target is aten.permute.default and user.args[1] == swapped
    is_copy = lambda user: user.target is aten.clone.default and value(user).is_contiguous()
    return all(is_swap(user) and all(map(is_copy, user.users)) for user in last)


def _is_slow_as_a_formula(call: Any, node: Node) -> bool:
    """If most of it is read. The formula would divide, reflect, or compute much, for each element."""
    if isinstance(call, Pad):
        if call.mode != "circular" and pixel_width(value(call.image)) >= WIDE_PIXEL:  # its channels fill the vectors
            return False
        *_, height, width = value(node).shape
        is_plain = call.mode != "circular" and not call.channels_last and not has_a_costly_step(call.image)
        if is_plain and static_size(height) is not None and _is_copied_transposed(node):
            # Its loop runs down the columns, and finds each line again unless it is unrolled.
            return len(call.before) > 1 and estimate(height) > SHORT_LINE and estimate(width) >= SHORT_LINE
        is_gathered = (static_size(width) is None or call.mode != "replicate") and estimate(width) >= LONGEST_SHORT_LINE
        is_read_much = share_read(node) > claims.MOST_GATHERED
        return call.mode == "circular" or (is_gathered and is_read_much) or has_a_costly_step(call.image)
    is_cheaper_stored = (call.is_dynamic and _is_read_in_steps(node)) or has_a_costly_step(call.image)
    return is_cheaper_stored and _is_read_flat(node, call.windows) and not columns.with_axes_apart(node)


def _padded(pad: Pad[Tensor], shape: list[Any]) -> Tensor:
    # Stock's formula reflects only once, and `ndimage` may pad by more than an image's length.
    sides = zip(pad.before, pad.after, pad.image.shape[2:])
    if pad.mode in _STOCK_PADDINGS and all(at_most(width, size - 1) for *widths, size in sides for width in widths):
        widths = [width for pair in zip(pad.before[::-1], pad.after[::-1]) for width in pair]
        return getattr(aten, f"{_STOCK_PADDINGS[pad.mode]}_pad{len(pad.before)}d")(pad.image, widths)
    if _turns_a_ring(pad):  # under masks, since Inductor would divide for each position
        (before,), (after,), length = pad.before, pad.after, pad.image.shape[2]
        result = F.pad(pad.image, [before, after]).slice_scatter(pad.image[..., length - before :], 2, 0, before)
        return result.slice_scatter(pad.image[..., :after], 2, before + length).contiguous()
    result = pad.image
    for dim, (before, after) in enumerate(zip(pad.before, pad.after), 2):
        size = result.shape[dim]
        positions = torch.arange(-before, size + after, device=result.device)
        if pad.mode == "circular" and at_most(before, size):  # Inductor puts an `fmod` into the address, and no `%`
            sources = (positions + size).fmod(size)
        else:
            sources = source_of(positions, size, pad.mode)
        result = unsafe_index(result, [*[None] * dim, sources])
    return result


def _why_a_formula(call: Any, node: Node) -> str | None:
    if _has_wide_pixels(call):
        return "stock copies its wide pixels as fast"
    transposes = _turns_a_ring(call) or (_only_transposes(call) and _is_stored_anyway(node))
    if transposes and not has_a_costly_step(call.image):
        return "stock transposes its pixels by tiles"
    if not _is_stored_anyway(node) and (is_cropped(node) or not _is_slow_as_a_formula(call, node)):
        return "its readers can compute it in place, so it is never stored"
    return (
        "stock unrolls its short lines"
        if _has_short_lines(call, node) and not _is_slow_as_a_formula(call, node)
        else None
    )


def _as_a_formula(call: Any, node: Node) -> Replacement:
    repeats_much = estimate(value(node).numel()) > claims.MOST_RECOMPUTED * estimate(value(call.image).numel())
    stores_image = repeats_much and has_a_costly_step(call.image) and not is_cropped(node)
    old, function = (node, _padded) if isinstance(call, Pad) else columns.formula_of(node)

    def build(builder: Builder) -> Node:
        image = builder.stored(call.image) if stores_image else call.image
        return builder.trace(function, call.replace(image=image), [*value(old).shape])

    return Replacement(old, build)


@graph_rewrite(Pad, Unfold)
def keep_as_formula(graph: Graph) -> Iterator[Outcome]:
    """Pad(x)[..., a:b] * 2  ->  x[..., sources][..., a:b] * 2, which reads only the crop.

    Not for a gradient, nor where computing most of it in place costs more than storing it.
    """
    for node in calls(graph, Pad, Unfold):
        call: Any = Primitive.read(node)
        if isinstance(call, Pad) and call.transposed:
            continue
        if reason := _why_a_formula(call, node):
            yield Miss(reason, node, "Stock compiles it.")
            yield _as_a_formula(call, node)
