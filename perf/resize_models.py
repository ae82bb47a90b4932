"""Segmentation as it is trained and exported: a resize that feeds a loss, a label map or a `cat`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Case, pixels, register


def segformer_with_loss(side: int = 512, classes: int = 19) -> Case:
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    model = SegformerForSemanticSegmentation(SegformerConfig(depths=[1, 1, 1, 1], num_labels=classes)).eval()
    args = pixels(1, 3, side, side), torch.randint(classes, (1, side, side))
    return Case(lambda x, labels: model(x, labels=labels).loss, args, parameters=tuple(model.parameters()))


def unet_3d_with_loss(side: int = 64, classes: int = 14) -> Case:
    """MONAI's U-Net, with interpolation in its decoder, predicts at half the resolution of the labels."""
    from monai.networks.nets import BasicUNet

    model = BasicUNet(3, 1, classes, features=(8, 8, 16, 32, 64, 8), upsample="nontrainable").eval()

    def loss(scan: Tensor, labels: Tensor) -> Tensor:
        logits = F.interpolate(model(scan), labels.shape[1:], mode="trilinear")
        p, hit = logits.softmax(1), F.one_hot(labels, classes).movedim(-1, 1)
        dice = 2 * (p * hit).sum((2, 3, 4)) / (p.sum((2, 3, 4)) + hit.sum((2, 3, 4)))
        return F.cross_entropy(logits, labels) + 1 - dice.mean()

    args = pixels(1, 1, *[side // 2] * 3), torch.randint(classes, (1, side, side, side))
    return Case(loss, args, parameters=tuple(model.parameters()))


def label_volume(size: tuple[int, int, int]) -> Case:
    """nnU-Net's export. At 300x512x512, eager holds 4.4 GB of logits, and as much again of probabilities."""

    def export(logits: Tensor) -> Tensor:
        return F.interpolate(logits, size, mode="trilinear").softmax(1).argmax(1).to(torch.uint8)

    return Case(export, (pixels(1, 14, *(length // 2 for length in size)) * 20,))


register("models/transformers/segformer/loss/train", segformer_with_loss, needs="transformers")
register("models/monai/unet_3d/loss/train", unet_3d_with_loss, needs="monai")
register("models/nnunet/export", label_volume, (300, 512, 512))
register("models/nnunet/export/small", label_volume, (76, 256, 256))
