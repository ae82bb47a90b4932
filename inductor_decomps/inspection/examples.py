"""One small, real use of each rule, for the demo and the doctor."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Example = tuple[Callable[..., Tensor], tuple[Tensor, ...]]


def rotate(images: Tensor, theta: Tensor) -> Tensor:
    return F.grid_sample(images, F.affine_grid(theta, images.shape, align_corners=False), align_corners=False)


def enlarge(images: Tensor) -> Tensor:
    return F.interpolate(images, scale_factor=2, mode="bicubic")


def graph_layer(nodes: Tensor, source: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return torch.zeros_like(nodes).index_add(0, target, nodes[source] * weight[:, None]).relu()


def example(rule: str, device: Any) -> Example:
    scale = 8 if device == "cuda" else 1  # a GPU kernel must outlast its launch
    with torch.device(device):
        if rule == "warp":
            theta = torch.tensor([[0.8, 0.3, 0.0], [-0.3, 0.8, 0.1]]).repeat(8 * scale, 1, 1)
            return rotate, (torch.rand(8 * scale, 3, 360, 480), theta)
        if rule == "resize":
            return enlarge, (torch.rand(2 * scale, 3, 360, 480),)
        nodes, edges = 10_000 * scale, 200_000 * scale
        return graph_layer, (torch.rand(nodes, 64), *torch.randint(nodes, (2, edges)), torch.rand(edges) / 20)
