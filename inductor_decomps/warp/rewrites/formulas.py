"""On the CPU, samples a few points of a computed image without storing that image."""

import functools
from collections.abc import Callable

from torch import Tensor
from torch.fx import Node

from ...codegen.copies import Stored
from ...codegen.devices import uses_triton
from ...graph.cost import has_a_costly_step, repays
from ...graph.nodes import FLIP, base_of, is_computed, operand, value, view_chain
from ...graph.rewrite import Outcome, Replacement, rewrite, traced
from ...graph.safety import only_feed
from ..ops import BILINEAR, NEAREST, TAPS, Sample
from ..reference import in_pixel_coordinates, sample_by_one_gather

# Inductor's loops store this many pixels in the time that they take longer than the kernel to gather one.
STORES_FOR_A_TAP = 4


def _must_be_stored(image: Node) -> bool:
    """For the kernel, which reads a flipped tensor in place."""
    base = base_of(image)
    return _must_be_stored(operand(base)) if base.target is FLIP else is_computed(image)


def _from_stored_coordinates(formula: Callable[[Sample[Tensor]], Tensor], sample: Sample[Tensor]) -> Tensor:
    """Inductor would otherwise give each tap's index, mask and weight a buffer, and a call allocates each."""
    sample = in_pixel_coordinates(sample)
    return formula(sample.replace(grid=[Stored(part).run() for part in sample.grid]))


@rewrite(Sample)
def sample_by_formula(node: Node) -> Outcome:
    """Sample(x.sigmoid(), points)  ->  a weighted sum of x[taps].sigmoid(), as in stock, if there are few points.

    Nothing else may read the image. Bicubic samples and volumes have so many taps that the loop compiles slowly.
    """
    sample: Sample[Node] = Sample.read(node)
    if len(sample.points) != 2 or sample.mode not in (NEAREST, BILINEAR) or uses_triton(value(node).device):
        return None
    if not _must_be_stored(sample.image) or not only_feed(view_chain(sample.image), [node]):
        return None
    taps = value(node).numel() * TAPS[sample.mode] ** 2
    if not repays(STORES_FOR_A_TAP * taps, value(base_of(sample.image)).numel()):
        return None
    formula = sample_by_one_gather if has_a_costly_step(sample.image) else Sample.reference
    return Replacement(
        node,
        traced(functools.partial(_from_stored_coordinates, formula), sample),
        "few points, each computed where it is read",
    )
