"""Which unpadded windows a loop of Inductor's takes as fast as a C++ kernel, by unrolling their taps.

Such a loop stages no lines, and fuses into any reader. Max pooling and means share these measurements.
"""

import math
from collections.abc import Sequence

from torch.fx import Node

from ..codegen.vectors import LONGEST_PICKED_STEP
from .cost import estimate, has_a_costly_step, static_size
from .layouts import pixel_width
from .nodes import FLIP, is_cheap, producers, value

# The second is for windows that hardly overlap, in lines that a kernel would first have to gather.
MOST_STRIDED_TAPS, MOST_GATHERED_TAPS = 9, 16
# Overlapping windows need this many in a line. With fewer, a kernel gains by taking several planes together.
FEWEST_WINDOWS = 16


def _least_step(image: Node) -> int:
    """Between neighbours in the memory that it is computed from. A result's own strides have no gaps."""
    sources = map(value, producers([image], lambda node: is_cheap(node) or node.target is FLIP))
    whole = (each for each in sources if estimate(each.numel()) == estimate(value(image).numel()))
    steps = ([estimate(step) for size, step in zip(each.shape, each.stride()) if estimate(size) > 1] for each in whole)
    return max(min(filter(None, each), default=1) for each in steps)


def are_few_strided_taps(image: Node, kernel: Sequence[int], strides: Sequence[int]) -> bool:
    """Of windows on planes. Each tap must be picked from whole vectors, or else the kernel would gather too."""
    tensor = value(image)
    axes = [axis for axis in range(len(kernel)) if estimate(tensor.shape[2 + axis]) > 1]
    if not axes or pixel_width(tensor) > 1:
        return False
    line = min(axes, key=lambda axis: estimate(tensor.stride(2 + axis)))
    gap = _least_step(image)
    if math.prod(kernel) > MOST_STRIDED_TAPS:
        is_far = strides[line] > LONGEST_PICKED_STEP and math.prod(kernel) <= 2 * math.prod(strides)
        return is_far and gap > 1 and math.prod(kernel) <= MOST_GATHERED_TAPS and not has_a_costly_step(image)
    is_picked = gap * strides[line] <= LONGEST_PICKED_STEP and None not in map(static_size, tensor.shape[2:])
    if all(length <= stride for length, stride in zip(kernel, strides)):
        return is_picked or gap > 1
    is_long = estimate(tensor.shape[2 + line]) - kernel[line] >= (FEWEST_WINDOWS - 1) * strides[line]
    return is_picked and is_long and gap * strides[line] > 1 and not has_a_costly_step(image)
