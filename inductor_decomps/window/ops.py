"""The primitives of windows that slide over an image. An image is (batch, channels, *size)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..codegen.layouts import empty_image
from ..codegen.primitives import Primitive, Size, T, Yields
from ..graph.cost import static_size
from ..graph.nodes import value_of


def _pooled(image: Tensor, windows: Sequence[Any], channels_last: bool) -> tuple[Tensor, Tensor]:
    size = [*image.shape[:2], *windows]
    return empty_image(image, size, channels_last), empty_image(image, size, channels_last, torch.int32)


class Axis(NamedTuple):
    """Tap t of window w lies at w * stride + t * dilation - padding."""

    size: Any
    windows: Any
    kernel: int
    stride: int
    dilation: int
    padding: int

    @property
    def span(self) -> int:
        """From a window's first tap to its last."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def is_tiled(self) -> bool:
        """Whether each pixel lies in exactly one window."""
        is_plain = (self.kernel, self.dilation, self.padding) == (self.stride, 1, 0)
        return is_plain and statically_known_true(self.windows * self.kernel == self.size)


class Windows(Primitive[T]):
    size: list[Size]
    windows: list[Size]
    kernel: list[int]
    stride: list[int]
    dilation: list[int]
    padding: list[int]

    @property
    def axes(self) -> list[Axis]:
        return [*map(Axis, self.size, self.windows, self.kernel, self.stride, self.dilation, self.padding)]

    @property
    def geometry(self) -> tuple[Any, Any, Any, Any, Any, Any]:
        """The first arguments of each primitive below."""
        return self.size, self.windows, self.kernel, self.stride, self.dilation, self.padding

    @property
    def is_dynamic(self) -> bool:
        return any(static_size(value_of(count)) is None for count in self.windows)

    @property
    def overlap(self) -> float:
        """The number of windows that a pixel lies in, on average."""
        return math.prod(self.kernel) / math.prod(self.stride)


class Unfold(Windows[T]):
    """On the CPU, every tap of every window: (batch, channels, *kernel, *windows), with zeros for padding."""

    image: T
    yields = Yields.COPIES

    def fake(self: "Unfold[Tensor]") -> Tensor:
        return self.image.new_empty(*self.image.shape[:2], *self.kernel, *self.windows)


class Fold(Windows[T]):
    """The transpose of `Unfold`: each pixel sums the taps that lie on it."""

    taps: T
    channels_last: bool
    inlined = ("taps",)
    yields = Yields.COMPUTED

    def fake(self: "Fold[Tensor]") -> Tensor:
        return empty_image(self.taps, [*self.taps.shape[:2], *self.size], self.channels_last)


class MaxPool(Windows[T]):
    """On the CPU, each window's maximum, and the flat position in its channel at which eager finds it."""

    image: T
    channels_last: bool
    returns = "(Tensor, Tensor)"
    yields = Yields.EXTREMES

    def fake(self: "MaxPool[Tensor]") -> tuple[Tensor, Tensor]:
        return _pooled(self.image, self.windows, self.channels_last)


class ScannedMaxPool(MaxPool[T]):
    """The same for windows that are few or far apart, of which only the taps are read."""

    inlined = ("image",)

    def fake(self: "ScannedMaxPool[Tensor]") -> tuple[Tensor, Tensor]:
        return MaxPool.fake(self)


class Unpool(Primitive[T]):
    """On the CPU, the gradient of any max pooling: each pixel sums the `values` whose `index` is its flat position."""

    values: T
    index: T
    size: list[Size]
    channels_last: bool
    inlined = ("values", "index")
    yields = Yields.COMPUTED

    def fake(self: "Unpool[Tensor]") -> Tensor:
        return empty_image(self.values, [*self.values.shape[:2], *self.size], self.channels_last)


class AdaptiveMaxPool(Primitive[T]):
    """`MaxPool` for windows that divide each axis as evenly as they can."""

    image: T
    windows: list[Size]
    channels_last: bool
    returns = MaxPool.returns
    yields = Yields.EXTREMES

    def fake(self: "AdaptiveMaxPool[Tensor]") -> tuple[Tensor, Tensor]:
        return _pooled(self.image, self.windows, self.channels_last)
