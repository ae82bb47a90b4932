"""Which resizes the CPU computes inside their readers' loops, as stock does, and not by a kernel."""

import math

import torch
from torch.fx import Node

from ..codegen.devices import uses_triton
from ..graph.cost import estimate, has_a_costly_step, static_size
from ..graph.layouts import pixel_width
from ..graph.nodes import REDUCTIONS, consumers, is_cheap, is_computed, users, value, value_of
from ..graph.slices import sliced
from .ops import Resample
from .resampling import LANES, MOST_SPLIT_CHANNELS, WIDE_PIXEL

# From this many source pixels for each of its own, a resize reads too little of a line to take it whole.
FEWEST_SKIPPED = 8
# A linear resize that enlarges more than this repays filtering each line only once.
MOST_ENLARGED = 8


def _is_only_reduced(node: Node) -> bool:
    """Whether a loop could compute it, and all that follows from it, without storing any."""
    return all(
        is_cheap(user) or user.target in REDUCTIONS for each in consumers([node], is_cheap) for user in users(each)
    )


def _is_reread(node: Node) -> bool:
    """Whether several loops, as those of a `softmax`, would each compute it."""
    return any(len(users(each)) > 1 for each in consumers([node], is_cheap))


def _has_tables(resize: Resample[Node]) -> bool:
    """Whether its taps are constants of the graph."""
    sizes = (*value(resize.image).shape[2:], *resize.size, *resize.crop_start, *resize.crop_size, *resize.excess)
    return all(static_size(value_of(size)) is not None for size in sizes)


def _can_gather(node: Node) -> bool:
    """The loops read constant tables, or else work out each nearest pixel in float32."""
    resize: Resample[Node] = Resample.read(node)
    image = value(resize.image)
    if uses_triton(image.device) or resize.transposed or not (resize.picks or image.is_floating_point()):
        return False
    is_plain = resize.filter == "nearest" and image.dtype != torch.float64 and all(each == 0 for each in resize.excess)
    return is_plain or _has_tables(resize)


def is_gathered(node: Node) -> bool:
    """Of a call to `Resample`."""
    if not _can_gather(node):
        return False
    resize: Resample[Node] = Resample.read(node)
    image = value(resize.image)
    steps = resize.steps(image.shape, lambda size: estimate(value_of(size)))
    inner = pixel_width(image) if pixel_width(image) > (MOST_SPLIT_CHANNELS if len(steps) == 1 else 1) else 1
    if inner >= LANES and not _has_tables(resize):  # the kernel copies whole pixels
        return False
    if inner >= WIDE_PIXEL and _suits_wide_pixels(node, steps):
        return True
    if resize.picks:
        return _suits_picks(node, steps, inner)
    is_read_in_place = not is_computed(resize.image) and estimate(image.stride(-1)) == inner
    return resize.filter == "linear" and len(steps) < 3 and steps[-1] >= FEWEST_SKIPPED and not is_read_in_place


def _suits_picks(node: Node, steps: list[float], inner: int) -> bool:
    """Of a nearest resize, whose pixels have `inner` elements. The kernel computes whole lines, and must start each."""
    resize: Resample[Node] = Resample.read(node)
    source, width = (estimate(value(each).shape[-1]) * inner for each in (resize.image, node))
    shrinks = math.prod(steps) > 1
    repeats_a_column = source == 1 and width < LANES and not has_a_costly_step(resize.image)
    has_short_lines = min(source, width) < LANES and shrinks and _has_tables(resize)
    picks_few = inner < LANES and (steps[-1] >= FEWEST_SKIPPED or has_short_lines)
    # After these readers a loop would follow the kernel anyway.
    is_stepped = all(span and estimate(span.step) > 1 for span in map(sliced, users(node)))
    is_transposed = len(steps) == 1 and all(user.target is torch.ops.aten.permute.default for user in users(node))
    is_reduced = all(user.target in REDUCTIONS for user in users(node))
    is_reduced &= width < LANES or (shrinks and inner == 1 and not _has_tables(resize))
    return repeats_a_column or (picks_few and not _is_reread(node)) or is_stepped or is_transposed or is_reduced


def _suits_wide_pixels(node: Node, steps: list[float]) -> bool:
    """Each tap is then a load of whole vectors."""
    resize: Resample[Node] = Resample.read(node)
    if static_size(value(node).shape[1]) is None or not value(node).is_floating_point():
        return False
    is_cheap_to_blend = resize.filter == "linear" and len(steps) < 3 and math.prod(steps) * MOST_ENLARGED >= 1
    return (resize.picks or is_cheap_to_blend) and _is_only_reduced(node) and not has_a_costly_step(resize.image)
