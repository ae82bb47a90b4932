"""Whole models that sample: torchvision's, unmodified, with random weights."""

import torch
from torch import Tensor, nn

from .case import Case, pixels, register


def _case(module: nn.Module, function: object, *args: Tensor, train: bool) -> Case:
    module.eval().requires_grad_(train)  # eval keeps batch statistics out of the comparison with eager
    return Case(function, args, parameters=tuple(module.parameters()) * train)  # type: ignore[arg-type]


def raft(train: bool, height: int = 256, width: int = 320, updates: int = 4) -> Case:
    from torchvision.models.optical_flow import raft_small

    model = raft_small()
    frames = pixels(1, 3, height, width), pixels(1, 3, height, width)
    return _case(model, lambda first, second: model(first, second, updates)[-1], *frames, train=train)


def roi_heads(side: int = 384, boxes: int = 128, masks: int = 16) -> Case:
    """Mask R-CNN's box and mask heads with their losses, on proposals that have been sampled already."""
    from torchvision.models.detection import MaskRCNN
    from torchvision.models.detection.roi_heads import fastrcnn_loss, maskrcnn_loss

    backbone = nn.Identity()
    backbone.out_channels = 256  # type: ignore[assignment]
    heads, sizes = MaskRCNN(backbone, 5).roi_heads, [(side, side)] * 2
    corners = torch.rand(2, boxes, 4) * side / 2
    corners[..., 2:] += corners[..., :2] + 8
    labels, moves = torch.randint(1, 5, (2, boxes)), torch.randn(2, boxes, 4)
    truth, matches = pixels(2, 4, side, side) > 0.5, torch.randint(4, (2, masks))

    def losses(*levels: Tensor) -> Tensor:
        features, positive = {str(n): level for n, level in enumerate(levels)}, list(corners[:, :masks])
        scores, boxed = heads.box_predictor(heads.box_head(heads.box_roi_pool(features, list(corners), sizes)))
        logits = heads.mask_predictor(heads.mask_head(heads.mask_roi_pool(features, positive, sizes)))
        mask_loss = maskrcnn_loss(logits, positive, list(truth), list(labels[:, :4]), list(matches))
        return mask_loss + sum(fastrcnn_loss(scores, boxed, list(labels), list(moves)))

    levels = [torch.randn(2, 256, side >> n, side >> n, requires_grad=True) for n in range(2, 6)]
    return _case(heads, losses, *levels, train=True)


class DeformableBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        from torchvision.ops import DeformConv2d

        super().__init__()
        self.moves, self.norm = nn.Conv2d(channels, 27, 3, padding=1), nn.BatchNorm2d(channels)
        self.convolution = DeformConv2d(channels, channels, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        offset, mask = self.moves(x).split([18, 9], 1)
        return (x + self.norm(self.convolution(x, offset, mask.sigmoid()))).relu()


def deformable_network(train: bool, side: int = 192, channels: int = 64, depth: int = 3) -> Case:
    model = nn.Sequential(nn.Conv2d(3, channels, 7, 4, 3), *(DeformableBlock(channels) for _ in range(depth)))
    return _case(model, lambda x: model(x), pixels(2, 3, side, side), train=train)


register("models/torchvision/roi_heads/train", roi_heads, needs="torchvision")
for _train in (False, True):
    register(f"models/torchvision/raft{'/train' * _train}", raft, _train, needs="torchvision")
    register(f"models/torchvision/deformable{'/train' * _train}", deformable_network, _train, needs="torchvision")
