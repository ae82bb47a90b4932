"""Has a primitive take a permuted image, such as a volume in Fortran order, with its axes as they lie in memory.

A C++ kernel would read its lines an element at a time. Now Inductor transposes the result by tiles, or not at all.
"""

from collections.abc import Callable

from torch import Tensor

from .builder import inverse
from .cost import estimate

IN_MEMORY_ORDER = "axes taken in memory order"
# A line this long is worth starting, however long the others are.
LONG_ENOUGH = 16


def pixel_width(image: Tensor) -> int:
    """An estimate of how many channels lie side by side in its memory."""
    return estimate(image.shape[1]) if estimate(image.stride(1)) == 1 else 1


def memory_order(image: Tensor) -> list[int] | None:
    """Of the spatial axes, outermost first, if that gives dense lines where the last axis does not."""
    sizes, strides = [*map(estimate, image.shape[2:])], [*map(estimate, image.stride()[2:])]
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    if min(sizes) == 1 or min(strides) != 1 or order[-1] == len(order) - 1:
        return None
    is_far_shorter = sizes[order[-1]] < min(LONG_ENOUGH, sizes[-1] // 4)
    return None if is_far_shorter else order


def with_axes_in(order: list[int], function: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
    """`function` sees the spatial axes in `order`. Its result has them put back."""
    dims = [0, 1, *(2 + axis for axis in order)]
    return function(image.permute(dims)).permute(inverse(dims))
