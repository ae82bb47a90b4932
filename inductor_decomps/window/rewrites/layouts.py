"""Pads a permuted image, such as a volume in Fortran order, with its axes in the order that they have in memory."""

from torch import Tensor
from torch.fx import Node

from ...codegen.padding import Pad
from ...codegen.short_lines import SHORT_LINE
from ...graph.builder import inverse
from ...graph.cost import estimate
from ...graph.nodes import value
from ...graph.rewrite import Outcome, Replacement, rewrite, traced


@rewrite(Pad)
def pad_in_memory_order(node: Node) -> Outcome:
    """Pad(x.mT)  ->  Pad(x).mT, and likewise for its gradient.

    The kernel would read its lines an element at a time. Now Inductor transposes the result by tiles, or not at all.
    """
    pad: Pad[Node] = Pad.read(node)
    image = value(pad.image)
    sizes, strides = [*map(estimate, image.shape[2:])], [*map(estimate, image.stride()[2:])]
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    if min(sizes) == 1 or min(strides) != 1 or order[-1] == len(order) - 1:
        return None
    if sizes[order[-1]] < min(SHORT_LINE, sizes[-1] // 4):  # its lines would be far shorter
        return None
    return Replacement(node, traced(_in_order, pad, order), "axes taken in memory order")


def _in_order(pad: Pad[Tensor], order: list[int]) -> Tensor:
    dims = [0, 1, *(2 + axis for axis in order)]
    before, after = ([widths[axis] for axis in order] for widths in (pad.before, pad.after))
    return pad.replace(image=pad.image.permute(dims), before=before, after=after).run().permute(inverse(dims))
