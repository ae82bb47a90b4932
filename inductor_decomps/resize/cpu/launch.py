"""Launches the C++ kernels of resizes and filters."""

from typing import Any, NamedTuple

import sympy
import torch

from ...codegen.cpp import cpp_kernel
from ...codegen.inductor import FloorDiv, Max, TensorBox, current_node, hint, static
from ...codegen.kernel import dense_layout
from ...codegen.operand import Operand, Strided
from ...codegen.short_lines import SHORT_LINE
from .. import formulas, gather
from ..placements import Axis
from ..readers import is_gathered
from ..resampling import LANES, TAP_GROUP, Filtering, Resampling, Separable, StoredTable, constant_table
from ..slides import NO_DIVISOR, Slide
from ..tables import is_normalised, most_taps
from . import schedule
from .schedule import Passes

# As resample.cpp.jinja names them.
_AXIS_SYMBOLS = sympy.symbols("line_step column_step line_taps column_taps")


class BoundTable(NamedTuple):
    """A table as tables.cpp.jinja binds it: a constant, or the placement that fills it."""

    axis: Axis
    constant: StoredTable | None
    placement: str
    normalised: bool
    taps: int  # or 0 if that varies
    tap_group: int


def bound(axis: Axis, constant: StoredTable | None, is_last: bool) -> BoundTable:
    group = TAP_GROUP if is_last else 1
    if constant:
        return BoundTable(axis, constant, "", False, int(constant.weight.size[0]), group)
    taps = 0 if axis.transposed else static(most_taps(axis)) or 0  # a gradient's bound is loose
    taps += -taps % group if taps > 2 else 0
    return BoundTable(axis, None, formulas.printed(axis, formulas.CPP), is_normalised(axis), taps, group)


def tables_of(r: Resampling) -> list[BoundTable]:
    return [bound(axis, constant, axis is r.axes[-1]) for axis, constant in zip(r.axes, r.constants)]


def transposed_columns(r: Resampling) -> BoundTable:
    axis = r.axes[-1]._replace(transposed=True, first=0, length=r.source[-1], stride=1)
    return bound(axis, constant_table(axis, r.device, True), True)


def _addressable(r: Separable) -> Strided | None:
    """The image, if its lines can be read in place."""
    source = Strided.find(r.image)
    dense = source and source.strides[-1] == r.inner and (not r.interleaved or source.is_unit_stride(1))
    if source and dense and not (source.scalings and r.fixed_point):
        return source if not r.fixed_point or source.stored_dtype == torch.uint8 else None
    held = sympy.prod(r.taps(dim) for dim in range(len(r.size) - 1))
    is_copied = (static(held) or 0) > schedule.MOST_HELD_LINES or _is_large_and_transposed(Operand(r.image))
    return Strided.copy_of(r.image, r.interleaved) if is_copied else None


def _is_large_and_transposed(image: Operand) -> bool:
    """Each element of a line would miss the cache. A copy moves tiles."""
    *_, lines, columns = map(hint, image.size)
    is_large = (
        len(image.size) > 3 and min(lines, columns) >= 2 * LANES and lines * columns > schedule.LARGEST_GATHERED_PLANE
    )
    return is_large and image.is_dense_along(len(image.size) - 2)


def _copy_pixels(r: Resampling, may_fuse: bool) -> TensorBox:
    """Inductor's own loop fuses into anything, but is slow unless it knows the number of channels."""
    has_consumers = any(user.op != "output" for user in current_node().users)
    if may_fuse and has_consumers and static(r.channels) and all(r.constants):
        return gather.resample(r, r.constants)[0]
    return _by_tables("pixels", r)


def _by_tables(name: str, r: Resampling) -> TensorBox:
    arguments: Any = {"image": Operand(r.image), "tables": tables_of(r), "size": r.size, "dtype": r.dtype}
    return cpp_kernel(f"resize/cpu/{name}.cpp.jinja", r.layout(), **arguments)


def _reading(image: TensorBox) -> tuple[bool, bool]:
    """Whether its lines are dense, and whether they are costly."""
    source = Operand(image)
    return source.is_dense_along(len(source.size) - 1), source.trace().is_costly()


def _in_passes(r: Separable, source: Strided | None, passes: Passes, elements: int, **arguments: Any) -> TensorBox:
    """`elements` is the length of a tile's lines."""
    tile = Max(FloorDiv(elements, r.inner * LANES), 1) * LANES
    line_dtype = torch.uint8 if r.fixed_point else r.dtype
    return cpp_kernel(
        "resize/cpu/resample.cpp.jinja",
        r.layout(),
        image=source or Operand(r.image),
        direct=source is not None,
        size=r.size,
        inner=r.inner,
        static_inner=static(r.inner) or 0,
        interleaved=r.interleaved,
        channels_last=r.channels_last,
        dtype=r.dtype,
        line_dtype=line_dtype,
        source_dtype=source.stored_dtype if source else line_dtype,
        algorithm=passes.name.lower(),
        tile=tile,
        one_tile=0 < (static(r.size[-1]) or 0) <= (static(tile) or 0),
        **arguments,
    )


def resample(r: Resampling, may_fuse: bool = True) -> tuple[TensorBox, str]:
    """If it `may_fuse`, it can be computed inside its readers' loops."""
    shape = r.shape()
    is_tabled = all(r.constants)
    if may_fuse and (is_tabled or r.resize.filter == "nearest") and is_gathered(current_node()):
        return gather.resample(r, r.constants if is_tabled else None)[0], "C++ gather of the pixels that are read"
    is_picked = shape.picks and not r.interleaved and schedule.picks_each(shape, *_reading(r.image))
    source = None if is_picked or (shape.picks and shape.inner >= LANES) else _addressable(r)
    passes = schedule.passes(shape, source is not None, r.keeps(-1) and r.axes[-1].stride == 1, is_picked)
    if passes is Passes.PICKS:
        return _by_tables("picks", r), f"C++ {passes.value}"
    if passes is Passes.PIXELS:
        return _copy_pixels(r, may_fuse), f"C++ {passes.value}"
    tiles = schedule.tiles(shape, passes)
    result = _in_passes(
        r,
        source,
        passes,
        tiles.elements,
        slides=False,
        wraps=False,
        tables=tables_of(r),
        byte_channels=schedule.byte_channels(shape),
        mixing_first_is_cheaper=sympy.cxxcode(schedule.mixing_first_is_cheaper(shape.inner, *_AXIS_SYMBOLS)),
        enlarges=shape.steps[-1] <= 1 or not shape.is_static,
        averages=shape.filter == "area" and not shape.transposed,
        prefetched_from=tiles.prefetched_from,
    )
    return result, f"C++ {'fixed point, ' * r.fixed_point}{passes.value}"


class BoundSlide(NamedTuple):
    """An axis of a filter as slides.cpp.jinja binds it."""

    slide: Slide  # with no circular padding
    shift: Any  # see `Slide.unwrapped`
    taps: int  # of its table, or 0 if that varies
    tap_group: int


def _bound_slide(slide: Slide, is_last: bool) -> BoundSlide:
    (slide, shift), group = slide.unwrapped(), TAP_GROUP if is_last else 1
    taps = static(slide.most_taps) or 0
    taps += -taps % group if taps > 2 else 0
    return BoundSlide(slide if slide.taps is None else slide._replace(taps=Operand(slide.taps)), shift, taps, group)


def _spreads_over_short_lines(r: Filtering) -> bool:
    """Of the gradient of a mean whose windows do not overlap. The passes would mostly start lines."""
    columns, size = r.slides[-1], [static(length) or 0 for length in r.size]
    is_planar_mean = columns.transposed and columns.divisor != NO_DIVISOR and not r.interleaved
    has_one_tap = all(slide.mode == "constant" and static(slide.most_taps) == 1 for slide in r.slides)
    longest = schedule.SHORTEST_PICKED_LINE if columns.stride <= schedule.LONGEST_SPREAD_STRIDE else SHORT_LINE
    return is_planar_mean and has_one_tap and all(size) and size[-1] < longest


def separable_filter(r: Filtering) -> tuple[TensorBox, str]:
    if _spreads_over_short_lines(r):
        return gather.separable_filter(r)[0], "C++ gather of each pixel's one window"
    columns, wraps = r.slides[-1], any(slide.mode == "circular" for slide in r.slides)
    source = None if wraps else _addressable(r)
    if source and source.stored_dtype != r.dtype and len(r.size) < 3:  # or each tap would convert it again
        source = None
    steps = [1 / slide.stride if slide.transposed else slide.stride for slide in r.slides]
    passes = schedule.sliding_passes(steps, [r.keeps(dim) for dim in range(len(steps))])
    result = _in_passes(
        r,
        source,
        passes,
        schedule.sliding_tile(steps[-1], hint(r.taps(-2)) if len(steps) > 1 else 1),
        slides=True,
        wraps=wraps,
        tables=[_bound_slide(slide, dim == len(steps)) for dim, slide in enumerate(r.slides, 1)],
        byte_channels=0,
        enlarges=steps[-1] <= 1,
        averages=columns.divisor != NO_DIVISOR and columns.mode == "constant" and not columns.transposed,
        prefetched_from=schedule.FEWEST_PREFETCHED,
    )
    return result, f"C++ {passes.value}"


def prefilter(values: TensorBox, **arguments: Any) -> None:
    unused = dense_layout(values.get_device(), torch.int32, [1])  # a kernel must have a result of its own
    template = "resize/cpu/prefilter.cpp.jinja"
    cpp_kernel(template, unused, writes=[values], fuses_epilogue=False, values=values, **arguments)
