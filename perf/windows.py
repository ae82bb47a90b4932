"""Pooling, padding and patches, whose gradients follow from the sizes, and networks that have them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .case import Case, register


def layer(function: Callable[[Tensor], Tensor], *shape: int) -> Case:
    return Case(function, (torch.randn(shape, requires_grad=True),))


def _training(model: nn.Module, *shape: int) -> Case:
    """In float32, a relu or a maximum that falls the other way moves a deep network's gradients by this much."""
    return Case(lambda x: model(x), (torch.randn(shape),), parameters=tuple(model.parameters()), tolerance=5e-2)


def resnet() -> Case:
    from torchvision.models import resnet18

    return _training(resnet18(), 8, 3, 224, 224)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (3, 16, 32, 64)) -> None:
        super().__init__()
        options: Any = {"padding": 1, "padding_mode": "reflect"}
        block = lambda a, b: nn.Sequential(nn.Conv2d(a, b, 3, **options), nn.ReLU(), nn.Conv2d(b, b, 3, **options))
        self.down = block(*widths[:2])
        self.inner = UNet(widths[1:]) if len(widths) > 2 else None
        self.up = block(sum(widths[1:3]), widths[1]) if self.inner else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x).relu()
        if not (self.inner and self.up):
            return x
        coarse = F.interpolate(self.inner(F.max_pool2d(x, 2)), scale_factor=2, mode="bilinear")
        return self.up(torch.cat([x, coarse], 1))


register("scatter/max_pool/train", layer, lambda x: F.max_pool2d(x.relu(), 3, 2, 1), 8, 32, 96, 128)
register("scatter/adaptive_max_pool/train", layer, lambda x: F.adaptive_max_pool2d(x, 7), 8, 128, 30, 30)
register("scatter/circular_padding/train", layer, lambda x: F.pad(x, (2, 2, 1, 1), "circular"), 4, 32, 90, 180)
register("scatter/unfold/train", layer, lambda x: F.unfold(x, 5, 2, 4).square(), 1, 16, 60, 77)
register("scatter/fold/train", layer, lambda x: F.fold(x, (28, 28), 3, padding=1, stride=2), 8, 192 * 9, 196)
register("models/torchvision/resnet18/train", resnet, needs="torchvision")
register("models/reflecting_unet/train", lambda: _training(UNet(), 4, 3, 128, 128))
