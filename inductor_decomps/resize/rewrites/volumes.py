"""Orders the axes of a volume's resize. The C++ kernel mixes planes first, and so reads each for every new depth."""

import math

from torch import Tensor
from torch.fx import Node

from ...codegen.devices import compute_dtype, uses_triton
from ...graph.cost import at_most, estimate
from ...graph.nodes import value, value_of
from ...graph.rewrite import Outcome, Replacement, rewrite, traced
from ..ops import Resample, uncropped

# A second kernel is repaid if the depth grows by the first factor, and a plane shrinks by the second.
LEAST_DEEPENED, LEAST_SHRUNK = 1.25, 2


@rewrite(Resample)
def shrink_planes_first(node: Node) -> Outcome:
    """Resample(x, [4 * d, h // 4, w // 4])  ->  Resample(Resample(x, [d, h // 4, w // 4]), [4 * d, ...]), in C++.

    It must be linear and no gradient. Halves and bytes would be rounded once more. The depth may never shrink, or the
    first result could be far larger than the last.
    """
    resize: Resample[Node] = Resample.read(node)
    image, (depth, *plane) = value(resize.image), map(value_of, resize.crop_size)
    is_plain = resize.filter == "linear" and not resize.transposed and image.dtype == compute_dtype(image.dtype)
    if image.dim() != 5 or not is_plain or uses_triton(image.device):
        return None
    deepens = estimate(depth) >= LEAST_DEEPENED * estimate(image.shape[2])
    shrinks = LEAST_SHRUNK * estimate(math.prod(plane)) <= estimate(math.prod(image.shape[3:]))
    if not (deepens and shrinks and at_most(image.shape[2], depth)):
        return None
    return Replacement(node, traced(_in_two_steps, resize), "planes shrunk before the depth is enlarged")


def _keeping(resize: Resample[Tensor], image: Tensor, axes: list[int]) -> Tensor:
    """The resize of `image`, but for some axes that stay as they are."""
    kept = {"scales": [0.0] * 3, "excess": [0] * 3, **uncropped(image.shape[2:])}
    fields = {
        name: [(entries if axis in axes else getattr(resize, name))[axis] for axis in range(3)]
        for name, entries in kept.items()
    }
    return resize.replace(image=image, **fields).run()


def _in_two_steps(resize: Resample[Tensor]) -> Tensor:
    """Each small plane is then one line."""
    planes = _keeping(resize, resize.image, [0])
    return _keeping(resize, planes.flatten(3)[:, :, :, None], [1, 2])[:, :, :, 0].unflatten(3, planes.shape[3:])
