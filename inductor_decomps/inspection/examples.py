"""One small, real use of each rule, for the demo and the doctor."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Example = tuple[Callable[..., Tensor], tuple[Tensor, ...]]

_ROTATION = [[0.8, 0.3, 0.0], [-0.3, 0.8, 0.1]]


def rotate(images: Tensor, theta: Tensor) -> Tensor:
    return F.grid_sample(images, F.affine_grid(theta, [*images.shape], align_corners=False), align_corners=False)


def enlarge(images: Tensor) -> Tensor:
    return F.interpolate(images, scale_factor=2, mode="bicubic")


def graph_layer(nodes: Tensor, source: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return torch.zeros_like(nodes).index_add(0, target, nodes[source] * weight[:, None]).relu()


def pool(features: Tensor) -> Tensor:
    return F.max_pool2d(F.pad(features, (1, 1, 1, 1), mode="reflect"), 3, stride=2)


# Each takes a factor for the size.
EXAMPLES: dict[str, Callable[[int], Example]] = {
    "warp": lambda n: (rotate, (torch.rand(8 * n, 3, 360, 480), torch.tensor(_ROTATION).repeat(8 * n, 1, 1))),
    "resize": lambda n: (enlarge, (torch.rand(2 * n, 3, 360, 480),)),
    "scatter": lambda n: (
        graph_layer,
        (torch.rand(10_000 * n, 64), *torch.randint(10_000 * n, (2, 200_000 * n)), torch.rand(200_000 * n) / 20),
    ),
    "window": lambda n: (pool, (torch.rand(2 * n, 32, 180, 240),)),
}


def example(rule: str, device: Any) -> Example:
    with torch.device(device):
        return EXAMPLES[rule](8 if device == "cuda" else 1)  # a GPU kernel must outlast its launch
