"""Chooses again how to carry out a max pooling, once it is known whether anything reads its positions."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ...codegen.copies import Stored
from ...codegen.declining import AtenExtremes, unpacked
from ...codegen.devices import uses_triton
from ...codegen.primitives import Primitive
from ...codegen.short_lines import LONGEST_SHORT_LINE, SHORT_LINE
from ...codegen.vectors import LONGEST_PICKED_STEP
from ...graph.builder import Builder
from ...graph.cost import estimate, has_a_costly_step, static_size
from ...graph.crops import is_cropped
from ...graph.layouts import pixel_width
from ...graph.nodes import only_result, operand, same, value, value_of
from ...graph.rewrite import Outcome, Replacement, rewrite, traced
from ...graph.small_windows import are_few_strided_taps
from ...hooks.internals import tree_leaves
from .. import claims, reductions
from ..cpu.schedule import WIDE_PIXEL
from ..images import (
    as_eager_pools,
    batched,
    is_channels_last,
    pooled_rank,
    pooled_windows,
    why_no_pixel,
    why_no_positions,
    why_unfit,
)
from ..ops import AdaptiveMaxPool, Fold, MaxPool, ScannedMaxPool, Unpool, Windows
from .layouts import reordered

BY_MAXIMA = "maxima of each window's taps, in its readers' loops"


class _Declined(NamedTuple):
    """A plain max pooling that was left to ATen."""

    op: Any
    image: Node
    args: list[Any]
    kwargs: dict[str, Any]

    @classmethod
    def read(cls, node: Node) -> "_Declined | None":
        """None for adaptive windows, where stock would compile again for each size."""
        op, (image, *args), kwargs = unpacked(AtenExtremes.read(node))
        is_constant = not any(isinstance(each, Node) for each in tree_leaves([args, kwargs]))
        return cls(op, image, args, kwargs) if is_constant and "adaptive" not in op.name() else None

    @property
    def rank(self) -> int:
        return pooled_rank(self.op)

    def windows(self, image: Tensor) -> Windows[Any]:
        return pooled_windows(self.rank, image, *self.args, **self.kwargs)

    def by_stock(self, image: Tensor) -> Any:
        return self.op(image, *self.args, **self.kwargs)

    def by_scanning(self, image: Tensor) -> Any:
        geometry, channels_last = self.windows(image).geometry, is_channels_last(image, self.rank)
        call = ScannedMaxPool(*geometry, batched(image, self.rank + 2), channels_last)
        return as_eager_pools(call.run(), call.image is image)

    def by_tiles(self, image: Tensor) -> Any:
        """Windows that lie side by side are the adaptive windows of the part that they cover."""
        windows = self.windows(image)
        covered = [axis.windows * axis.kernel for axis in windows.axes]
        part: Any = (..., *map(slice, covered))
        values, index = AdaptiveMaxPool(batched(image[part], self.rank + 2), windows.windows, False).run()
        for dim in range(self.rank - 1, 0, -1):  # each line has lost its end, and then each plane
            step = math.prod(windows.size[dim + 1 :])
            index = index + index // (covered[dim] * step) * ((windows.size[dim] - covered[dim]) * step)
        return as_eager_pools((values, index), image.dim() == self.rank + 2)


def _replaced(node: Node, pool: Callable[[Any], Any], image: Any, stores_image: bool = False) -> Replacement:
    """`pool` gives values and positions. Each takes the place of the call's own, if anything reads that."""
    items: list[Any] = sorted(item for item in node.users if item.users)

    def picked(image: Tensor) -> list[Tensor]:
        results = pool(image)
        return [results[item.args[1]] for item in items]

    def build(builder: Builder) -> list[Node]:
        return builder.trace(picked, builder.stored(image) if stores_image else image)

    return Replacement(items, build, at=node)


def _recomputes_much(windows: Windows[Any], image: Node) -> bool:
    """Whether a loop over the taps would compute the pixels of a costly image many times."""
    taps = math.prod(min(axis.kernel, estimate(axis.size)) * estimate(axis.windows) for axis in windows.axes)
    return taps > claims.MOST_RECOMPUTED * estimate(math.prod(windows.size)) and has_a_costly_step(image)


@rewrite(AtenExtremes)
def pool_as_stock_does(node: Node) -> Outcome:
    """AtenExtremes(max_pool2d, x)  ->  stock's loop, if nothing reads the positions, which differ among NaNs."""
    if not (call := _Declined.read(node)) or not (values := only_result(node)) or why_unfit(value(call.image)):
        return None
    windows = call.windows(value(call.image))
    is_mostly_padding = claims.share_inside(windows) < claims.LEAST_INSIDE
    is_slow = is_mostly_padding and math.prod(windows.kernel) > claims.MOST_UNROLLED_TAPS
    stores_image = _recomputes_much(windows, call.image) and not is_cropped(values)
    return None if is_slow else _replaced(node, call.by_stock, call.image, stores_image)


@rewrite(AtenExtremes)
def pool_long_tiles(node: Node) -> Outcome:
    """AtenExtremes(max_pool2d, x, (1, 1000))  ->  AdaptiveMaxPool(x), for long windows that lie side by side.

    They must all be whole, and lie along lines that are dense. The kernel computes in float32.
    """
    if not (call := _Declined.read(node)):
        return None
    image = value(call.image)
    if why_no_positions(image, call.rank) or image.dtype == torch.float64 or is_channels_last(image, call.rank):
        return None
    fits = estimate(image.stride(-1)) == 1 and claims.are_long_tiles(call.windows(image))
    return _replaced(node, call.by_tiles, call.image) if fits else None


@rewrite(AtenExtremes)
def pool_by_scanning(node: Node) -> Outcome:
    """AtenExtremes(max_pool2d, x)  ->  ScannedMaxPool(x), which computes only the taps of a producer.

    No axis may have both padding and dilation, or a window could have no pixel.
    """
    if not (call := _Declined.read(node)):
        return None
    image, windows = value(call.image), call.windows(value(call.image))
    if why_no_positions(image, call.rank) or why_no_pixel(windows):
        return None
    return _replaced(node, call.by_scanning, call.image, _recomputes_much(windows, call.image))


def _is_a_short_sequence(call: MaxPool[Node]) -> bool:
    """With few taps, at a stride that can be picked from whole vectors."""
    *others, length = map(static_size, value(call.image).shape[2:])
    is_short = set(others) <= {1} and 0 < (length or 0) <= claims.LONG_LINE and pixel_width(value(call.image)) == 1
    return is_short and math.prod(call.kernel) <= claims.MOST_MAXIMA and call.stride[-1] <= LONGEST_PICKED_STEP


def _takes_whole_windows(call: MaxPool[Node]) -> bool:
    size, windows = [*map(value_of, call.size)], [*map(value_of, call.windows)]
    example: Any = call.replace(image=value(call.image), size=size, windows=windows)
    return reductions.takes_whole_windows(example)


def _has_short_lines_of_whole_windows(call: MaxPool[Node]) -> bool:
    """Of planes, if a loop would read few pixels again. The kernel would take a transposed copy of them.

    Stock's loop runs a costly step in vectors only if it does not unroll the taps.
    """
    is_short = estimate(value_of(call.windows[-1])) < SHORT_LINE and pixel_width(value(call.image)) == 1
    is_unrolled = math.prod(call.kernel) <= claims.MOST_UNROLLED_TAPS
    if has_a_costly_step(call.image):
        is_transposed = estimate(value_of(call.size[-1])) < LONGEST_SHORT_LINE
        suits = is_transposed and call.overlap <= 1 and math.prod(call.kernel) >= claims.FEWEST_REDUCED_TAPS
    else:
        is_one_run = same(value_of(call.size[-1]), call.kernel[-1]) and call.overlap <= claims.MOST_REREAD_RUNS
        suits = call.overlap <= 1 or is_unrolled or is_one_run
    return is_short and suits and _takes_whole_windows(call)


def _steps_over_narrow_pixels(call: MaxPool[Node]) -> bool:
    """With few taps that overlap little. The kernel would first sort each line, a pixel at a time."""
    is_narrow = 1 < pixel_width(value(call.image)) < WIDE_PIXEL and not call.is_dynamic
    is_light = math.prod(call.kernel) <= claims.MOST_UNROLLED_TAPS and call.overlap <= claims.MOST_REREAD_PIXELS
    return is_narrow and is_light and call.stride[-1] > 1 and not has_a_costly_step(call.image)


@rewrite(MaxPool)
def pool_by_maxima(node: Node) -> Outcome:
    """MaxPool(x)[0]  ->  maximum(x[..., :-1], x[..., 1:]), for few taps, if no position is read.

    Each tap must load whole vectors: of a wide pixel's channels, or of a line with no padding.
    Narrow pixels will do too, in pairs or at a stride, and a short sequence, for which the kernel would start a task.
    So will short lines of windows with no padding. Those, and wide pixels, may have any size if they do not overlap.
    """
    call: MaxPool[Node] = MaxPool.read(node)
    channels = pixel_width(value(call.image))
    has_wide_pixels = channels >= WIDE_PIXEL
    is_plain = not any(call.padding) and not has_a_costly_step(call.image)
    is_a_pair = channels > 1 and math.prod(call.kernel) == 2 and not call.is_dynamic
    loads_vectors = has_wide_pixels or (is_plain and (call.stride[-1] == 1 or is_a_pair))
    masks_slowly = any(call.padding) and (call.is_dynamic or has_a_costly_step(call.image))
    is_flat = is_plain and math.prod(call.kernel[:-1]) == 1  # the kernel would have no axes to separate
    most = claims.MOST_UNROLLED_TAPS if is_flat or (has_wide_pixels and not masks_slowly) else claims.MOST_MAXIMA
    is_strided = not any(call.padding) and are_few_strided_taps(call.image, call.kernel, call.stride)
    is_strided |= _steps_over_narrow_pixels(call)
    is_short = _is_a_short_sequence(call) or _has_short_lines_of_whole_windows(call)
    is_apart = has_wide_pixels and is_plain and call.overlap <= 1 and _takes_whole_windows(call)
    suits = is_strided or is_short or is_apart or (loads_vectors and math.prod(call.kernel) <= most)
    values = only_result(node)
    return Replacement(values, traced(reductions.largest_of_windows, call), BY_MAXIMA) if values and suits else None


@rewrite(MaxPool, repeats=True)
def pool_lines_first(node: Node) -> Outcome:
    """MaxPool(x, (5, 5))[0]  ->  MaxPool(maximum(x[..., 0::5, :], ...), (1, 5))[0], if no position is read.

    The kernel copies each line that it reads, and now reads one for each line of windows. A volume's windows may have
    too many lines for one loop; the maximum over their planes is then stored first.
    """
    call: MaxPool[Node] = MaxPool.read(node)
    if not (values := only_result(node)) or not (call.channels_last or estimate(value(call.image).stride(-1)) == 1):
        return None
    if has_a_costly_step(call.image):  # Inductor would store it for so many readers
        return None
    merged = next((count for count in range(len(call.size) - 1, 0, -1) if claims.skips_many_lines(call, count)), 0)
    return Replacement(values, traced(_lines_first, call, merged)) if merged else None


def _lines_first(call: MaxPool[Tensor], merged: int) -> Tensor:
    lines = reductions.largest_of_lines(call, merged)
    if merged < len(call.size) - 1:
        lines = Stored(lines.movedim(1, -1)).run().movedim(-1, 1) if call.channels_last else Stored(lines).run()
    plain = {"kernel": 1, "stride": 1, "dilation": 1, "padding": 0}
    rest = {name: [entry] * merged + getattr(call, name)[merged:] for name, entry in plain.items()}
    return call.replace(image=lines, size=[*lines.shape[2:]], **rest).run()[0]


@rewrite(MaxPool, Fold)
def pool_sequence_as_a_column(node: Node) -> Outcome:
    """MaxPool(x)  ->  MaxPool(x.mT).mT for a long sequence of wide pixels, and likewise for its gradient.

    The C++ kernels hold a whole line, and give it to one thread. With one line, the flat positions stay the same.
    """
    call: Any = Primitive.read(node)
    source = call.taps if isinstance(call, Fold) else call.image
    channels, size = estimate(value(source).shape[1]), [*map(value_of, call.size)]
    is_one_line = len(size) == 2 and same([size[0], value_of(call.windows[0])], [1, 1]) and call.kernel[0] == 1
    if not (is_one_line and call.channels_last) or uses_triton(value(source).device):
        return None
    if channels < WIDE_PIXEL or estimate(size[1]) * channels <= claims.LONGEST_CACHED_LINE:
        return None
    column = reordered(call, [1, 0])
    if isinstance(call, Fold):
        return Replacement(node, traced(_folded_column, column))
    return _replaced(node, lambda call: [*map(_as_a_line, call.replace(image=call.image.mT).run())], column)


def _folded_column(call: Fold[Tensor]) -> Tensor:
    return _as_a_line(call.replace(taps=call.taps.transpose(2, 3).mT).run())


def _as_a_line(column: Tensor) -> Tensor:
    """Unlike `mT`, this gives the axis of one line the stride that it had, so nothing is copied."""
    return column[..., 0].mT[:, None].movedim(-1, 1)


@rewrite(AdaptiveMaxPool)
def pool_globally_by_amax(node: Node) -> Outcome:
    """AdaptiveMaxPool(x, 1)[0]  ->  x.amax((2, 3)), if no position is read.

    That reads any planes in memory order, and fuses small ones into their readers. The kernel would copy them first.
    """
    call: AdaptiveMaxPool[Node] = AdaptiveMaxPool.read(node)
    is_global = all(same(value_of(count), 1) for count in call.windows)
    if not (values := only_result(node)) or not is_global:
        return None
    return Replacement(values, traced(lambda image: image.amax([*range(2, image.dim())], keepdim=True), call.image))


@rewrite(AdaptiveMaxPool)
def pool_sequence_by_amax(node: Node) -> Outcome:
    """AdaptiveMaxPool(x, 4)[0]  ->  x.unflatten(-1, (4, -1)).amax(-1), for a sequence, if no position is read.

    Its length must be a fixed multiple of the number of windows. The kernel would copy the sequence first.
    """
    call: AdaptiveMaxPool[Node] = AdaptiveMaxPool.read(node)
    *others, length = map(static_size, value(call.image).shape[2:])
    *other_counts, count = (static_size(value_of(each)) for each in call.windows)
    if not (values := only_result(node)) or not (length and count) or {*others, *other_counts} != {1}:
        return None
    fits = count > 1 and length % count == 0 and length // count >= claims.LONG_LINE
    pool = lambda image: image.unflatten(-1, (count, length // count)).amax(-1)
    return Replacement(values, traced(pool, call.image)) if fits and pixel_width(value(call.image)) == 1 else None


@rewrite(Unpool)
def save_narrow_positions(node: Node) -> Outcome:
    """Unpool(grad, positions.long())  ->  Unpool(grad, positions), for the 32-bit positions that our kernels find.

    The forward would otherwise widen them in a loop of its own, and save twice the bytes.
    """
    call: Unpool[Node] = Unpool.read(node)
    is_cast = call.index.target is torch.ops.prims.convert_element_type.default
    if not is_cast or value(operand(call.index)).dtype != torch.int32:
        return None
    return Replacement(node, call.replace(index=operand(call.index)))
