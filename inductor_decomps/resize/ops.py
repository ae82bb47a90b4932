"""The resize family's primitives."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..codegen.devices import compute_dtype
from ..codegen.layouts import empty_image
from ..codegen.primitives import Primitive, Size, T, Yields, linear
from ..hooks.internals import filtered_memory_format, suggest_memory_format
from . import programs
from .filters import FILTERS
from .placements import Axis
from .slides import Slide

# Eager's CPU kernel for channels-last images also takes those whose output height plus width is at most this.
SMALL_OUTPUT = 128


def result_format(name: str, image: Tensor) -> torch.memory_format:
    """Eager's, by the name of a filter or of its op."""
    return suggest_memory_format(image) if "nearest" in name else filtered_memory_format(image)


def uncropped(size: Any) -> dict[str, Any]:
    """The fields of a `Resample` that gives all of a result of this size."""
    return {"size": [*size], "crop_start": [0] * len(size), "crop_size": [*size], "crop_step": [1] * len(size)}


class Resample(Primitive[T]):
    """Part of `image` resized to `size`. If it is `transposed`, `image` is the gradient of a resize from `size`."""

    image: T
    filter: str
    scales: list[float]  # the user's scale factors, or zeros
    align_corners: bool
    transposed: bool
    general_kernel: bool  # see Axis; holds only for an output that is not small
    size: list[Size]
    crop_start: list[Size]
    crop_size: list[Size]
    crop_step: list[int]
    excess: list[Size]  # see Axis

    @property
    def picks(self) -> bool:
        """Whether each output is a copy of one input."""
        return self.filter.startswith("nearest") and not self.transposed

    @property
    def yields(self) -> Yields:
        return Yields.COPIES if self.picks else Yields.COMPUTED

    def steps(self, shape: Any, example: Callable[[Any], int]) -> list[float]:
        """About how many pixels of an image of this shape there are for each output, along each axis."""
        each = zip(shape[2:], self.size, self.crop_step)
        return [step * example(source) / example(size) for source, size, step in each]

    def axes(self, shape: Any, dtype: torch.dtype) -> list[Axis]:
        """For an image of this shape and dtype."""
        sources, targets = (self.size, shape[2:]) if self.transposed else (shape[2:], self.size)
        general = sum(targets) - SMALL_OUTPUT if self.general_kernel and len(targets) == 2 else int(self.general_kernel)
        fixed_point = dtype == torch.uint8 and not self.picks
        how = (self.align_corners, self.transposed, fixed_point, torch.float64 if fixed_point else compute_dtype(dtype))
        margin = FILTERS[self.filter].margin
        each = zip(self.scales, sources, targets, self.excess, self.crop_start, self.crop_size, self.crop_step)
        return [
            Axis(self.filter, scale, margin, *how, source, target, general, *rest)
            for scale, source, target, *rest in each
        ]

    def transposed_resize(self, gradient: T, source: Any) -> "Resample[T]":
        how = (self.filter, self.scales, self.align_corners, True, False)
        return Resample(gradient, *how, **uncropped(source), excess=self.excess)

    def run_with_gradient(self: "Resample[Tensor]") -> Tensor:
        transposed = self.transposed_resize(self.image, self.image.shape[2:])
        return linear(self.image, lambda x: self.replace(image=x).run(), lambda x: transposed.replace(image=x).run())

    def fake(self: "Resample[Tensor]") -> Tensor:
        image, shape = self.image, (*self.image.shape[:2], *self.crop_size)
        layout = result_format(self.filter, image)
        return torch.empty(shape, dtype=image.dtype, device=image.device, memory_format=layout)


class ReduceResampled(Resample[T]):
    """Some steps of a program on the resized image. None is as large as that, and all are contiguous."""

    program: str  # see programs.py
    operands: list[T]  # each has no dimensions, broadcasts to the resized image, or is resized to its size
    numbers: list[Size]
    results: list[int]

    returns = "Tensor[]"
    yields = Yields.COMPUTED

    # The fields in which a resized operand may differ from the image. Its step has them as keywords.
    OWN_FIELDS = ("filter", "scales", "align_corners", "general_kernel")

    def resize_of(self, step: programs.Step) -> "ReduceResampled[T]":
        """What a `RESIZED` step computes."""
        return self.replace(image=self.operands[step.args[0]], **step.kwargs) if step.args else self

    def shape_of(self, step: programs.Step, image: Any) -> list[Any]:
        shapes = {programs.GRADIENT: image, programs.TOTAL: image[:2]}
        return list(shapes.get(step.op, (image[0], 1, *self.crop_size)))

    def fake(self: "ReduceResampled[Tensor]") -> list[Tensor]:  # type: ignore[override]
        image, steps = self.image, programs.decode(self.program)
        return [image.new_empty(self.shape_of(steps[n], image.shape), dtype=steps[n].dtype) for n in self.results]


class SeparableFilter(Primitive[T]):
    """`image` filtered along each of `dims`. The other lists have an entry for each, as `Slide` describes them.

    If it is `transposed`, `image` is the gradient of such a filter's result. On a GPU, its padding is constant.
    """

    image: T
    dims: list[int]
    taps: list[T]
    lengths: list[Size]  # of the result
    strides: list[int]
    before: list[Size]
    after: list[Size]
    modes: list[str]
    divisors: list[str]
    transposed: bool
    channels_last: bool
    yields = Yields.COMPUTED

    BY_DIM = ("dims", "taps", "lengths", "strides", "before", "after", "modes", "divisors")

    def slides(self, shape: Any) -> list[Slide]:
        """One for each spatial axis of an image of this shape."""
        found = {dim: Slide(None, size, size) for dim, size in enumerate(shape[2:], 2)}
        for dim, taps, length, *how in zip(*(getattr(self, name) for name in self.BY_DIM)):
            source, windows = (length, shape[dim]) if self.transposed else (shape[dim], length)
            found[dim] = Slide(taps, source, windows, *how)._replace(transposed=self.transposed)
        return [*found.values()]

    def size(self, shape: Any) -> list[Any]:
        """The result's, for an image of this shape."""
        lengths = dict(zip(self.dims, self.lengths))
        return [lengths.get(dim, size) for dim, size in enumerate(shape)]

    def run_with_gradient(self: "SeparableFilter[Tensor]") -> Tensor:
        """The taps get none."""
        transposed = self.replace(lengths=[self.image.shape[dim] for dim in self.dims], transposed=True)
        return linear(self.image, lambda x: self.replace(image=x).run(), lambda x: transposed.replace(image=x).run())

    def fake(self: "SeparableFilter[Tensor]") -> Tensor:
        return empty_image(self.image, self.size(self.image.shape), self.channels_last)


class Prefilter(Primitive[T]):
    """`splines.spline_prefilter`. An empty entry of `outside` stands for zeros beyond that axis."""

    values: T
    dims: list[int]  # negative
    outside: list[T]
    pole: float
    yields = Yields.COMPUTED

    def fake(self: "Prefilter[Tensor]") -> Tensor:
        return self.values.new_empty(self.values.shape)
