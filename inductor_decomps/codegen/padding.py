"""The primitive of padding. The window rule has its kernel, and the resize rule folds it into a filter."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .layouts import empty_image
from .primitives import Primitive, Size, T, Yields


class Pad(Primitive[T]):
    """On the CPU, `boundaries.padded`. If it is `transposed`, `image` is the gradient of the padded image."""

    image: T
    before: list[Size]
    after: list[Size]
    mode: str
    transposed: bool
    channels_last: bool

    @property
    def yields(self) -> Yields:
        return Yields.COMPUTED if self.transposed else Yields.COPIES

    def size(self, shape: Sequence[Any]) -> list[Any]:
        """The result's, for an image of this shape."""
        sign = -1 if self.transposed else 1
        return [*shape[:2], *(size + sign * (a + b) for size, a, b in zip(shape[2:], self.before, self.after))]

    def fake(self: "Pad[Tensor]") -> Tensor:
        return empty_image(self.image, self.size(self.image.shape), self.channels_last)


def window_count(length: Any, span: Any, stride: int, padding: int, ceil_mode: bool = False) -> Any:
    """How many windows that are `span` long fit an axis, with `padding` at both of its ends."""
    room = length + 2 * padding - span
    if ceil_mode:  # but no window starts in the padding beyond the image
        return torch.sym_min(room + stride - 1, length + padding - 1) // stride + 1
    return room // stride + 1
