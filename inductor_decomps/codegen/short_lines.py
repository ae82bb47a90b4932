"""Fills the vectors of a C++ kernel whose lines are short, by giving it several planes as the channels of a pixel.

A line of a few elements costs more to start than to compute. Transposing the image, and then the result, costs less.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor.ir import FixedLayout

from .. import decisions
from .copies import Stored, lower_stored
from .devices import uses_triton
from .inductor import FloorDiv, TensorBox, current_node, hint, known, lower, pointwise, static, stored
from .kernel import dense_layout
from .operand import Operand

aten = torch.ops.aten

NOTE = "planes taken together, since they have short lines"
# The shorter of the image's lines and the result's has fewer elements than the first, and the longer than the second.
SHORT_LINE, LONGEST_SHORT_LINE = 16, 32
# The images of a batch are joined until a pixel has the first number of planes. With under the second, it is no use.
PLANES_OF_A_PIXEL, FEWEST_PLANES = 16, 8
# Fewer lines than this do not repay calling two more kernels.
FEWEST_LINES = 512
# A shorter line leaves most of a transposed tile empty.
SHORTEST_TILED_LINE = 7


def images_joined(batch: Any, channels: int) -> Any:
    """How many images give their planes to one pixel. `batch` is an int unless it may change."""
    if channels >= PLANES_OF_A_PIXEL:
        return 1
    few = math.gcd(batch, PLANES_OF_A_PIXEL) if isinstance(batch, int) else 1
    return few if few * channels >= PLANES_OF_A_PIXEL else batch


def suits_pixels(shape: Sequence[int], width: int, start_cost: int = 1) -> bool:
    """Given examples of the image's shape and the result's width. `start_cost` is a line's, against a pooling's."""
    shorter, longer = sorted([shape[-1] / start_cost, width / start_cost])
    is_large = shape[0] * shape[1] >= FEWEST_PLANES and math.prod(shape[:-1]) >= FEWEST_LINES
    return is_large and shorter < SHORT_LINE and longer < LONGEST_SHORT_LINE


def takes_pixels(image: TensorBox, width: Any, start_cost: int = 1) -> bool:
    """While lowering, when it is known whether the image's channels lie side by side already."""
    batch, channels, *_ = size = image.get_size()
    has_planes = known(batch > 0) or hint(channels) >= PLANES_OF_A_PIXEL  # an empty batch must not become a pixel
    fits = has_planes and suits_pixels([*map(hint, size)], hint(width), start_cost)
    return fits and not uses_triton(image.get_device()) and not Operand(image).is_dense_along(1)


def in_pixels(rule: str, image: TensorBox, kernel: Callable[[TensorBox], Sequence[Any]]) -> list[Any]:
    """The results of `kernel` for a channels-last copy of `image`, with their planes back in their own images."""
    decisions.applied(rule, NOTE, current_node())
    batch, channels, *size = image.get_size()
    joined = images_joined(static(batch) or batch, hint(channels))
    results = kernel(_as_pixels(lower(aten.view.default, image, [FloorDiv(batch, joined), joined * channels, *size])))
    return [_apart(each, batch, channels) if isinstance(each, TensorBox) and joined != 1 else each for each in results]


def has_gaps(planes: Operand) -> bool:
    """Whether neither its lines nor its columns are dense, as in a flipped or a stepped image."""
    *_, lines, columns = range(len(planes.size))
    return planes.varies_along(columns) and not any(map(planes.is_dense_along, (lines, columns)))


def _as_pixels(image: TensorBox) -> TensorBox:
    """The loops go in the planes' order, and so read few of them at a time.

    Inductor tiles only a dense inner loop, so an image with gaps is first copied without them. If that loop is too
    short for a tile, the pixels keep their order too, so that it merges with the others.
    """
    planes = Operand(lower_stored(Stored(image)) if has_gaps(Operand(image)) else image)
    *outer, lines, columns = range(len(planes.size))
    order = [*outer, columns, lines] if lines > 1 and planes.is_dense_along(lines) else [*outer, lines, columns]
    in_order = lambda items: [items[dim] for dim in order]
    device, dtype, size = planes.device, planes.dtype, in_order(planes.size)
    layout = dense_layout(device, dtype, size, True)
    if hint(size[-1]) >= SHORTEST_TILED_LINE:
        layout = FixedLayout(device, dtype, size, in_order(dense_layout(device, dtype, planes.size, True).stride))
    copy = stored(pointwise(device, dtype, size, lambda at: planes.load(in_order(at))), layout)
    return lower(aten.permute.default, copy, order)


def _apart(joined: TensorBox, batch: Any, channels: Any) -> TensorBox:
    """It is transposed first, since a reader's loop would take only one image's channels at a time."""
    return lower(aten.view.default, lower_stored(Stored(joined)), [batch, channels, *joined.get_size()[2:]])
