import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Case, pixels, register


def _opencv(x: Tensor, theta: Tensor, mode: str, align: bool) -> Callable[[], Any]:
    import cv2

    cv2.setNumThreads(torch.get_num_threads())
    size = torch.tensor(x.shape[:1:-1], dtype=torch.float64)
    to_pixels = torch.eye(3, dtype=torch.float64)
    to_pixels[:2, :2], to_pixels[:2, 2] = ((size - int(align)) / 2).diag(), (size - 1) / 2
    maps = (to_pixels[:2, :2] @ theta.double() @ to_pixels.inverse() + F.pad(to_pixels[:2, 2:], (2, 0))).numpy()
    images = x.movedim(1, -1).contiguous().numpy()
    outputs = images.copy()
    flag = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}[mode]

    def step() -> Tensor:
        for image, matrix, out in zip(images, maps, outputs):
            cv2.warpAffine(image, matrix, image.shape[1::-1], out, flag | cv2.WARP_INVERSE_MAP)
        return torch.from_numpy(outputs).movedim(-1, 1)

    return step


def affine(
    shape: tuple[int, ...], mode: str, align: bool = False, channels_last: bool = False, train: bool = False
) -> Case:
    def warp(x: Tensor, theta: Tensor) -> Tensor:
        return F.grid_sample(x, F.affine_grid(theta, x.shape, align_corners=align), mode, align_corners=align)

    cos, sin = 0.85 * math.cos(0.4), 0.85 * math.sin(0.4)
    x, theta = pixels(*shape, channels_last=channels_last), torch.tensor([[cos, sin, 0.03], [-sin, cos, -0.02]])
    theta = theta.repeat(shape[0], 1, 1)
    peers = {} if train or shape[1] > 4 else {"cv2": lambda: _opencv(x, theta, mode, align)}
    return Case(warp, (x.requires_grad_(train), theta.requires_grad_(train)), peers)


def flow(
    shape: tuple[int, ...], channels_last: bool = False, train: bool = False, dtype: torch.dtype = torch.float32
) -> Case:
    def warp(x: Tensor, offsets: Tensor) -> Tensor:
        axes = torch.meshgrid([torch.linspace(-1, 1, n, device=x.device) for n in x.shape[2:]], indexing="ij")
        return F.grid_sample(x, torch.stack(axes[::-1], -1) + offsets.movedim(1, -1), "bilinear", "border", True)

    x, offsets = pixels(*shape, channels_last=channels_last), (pixels(shape[0], len(shape) - 2, *shape[2:]) - 0.5) / 8
    return Case(warp, (x.to(dtype).requires_grad_(train), offsets.to(dtype).requires_grad_(train)))


def attention(train: bool) -> Case:
    levels, heads, queries = [(64, 64), (32, 32), (16, 16)], 8, 4000

    def attend(value: Tensor, where: Tensor, weight: Tensor) -> Tensor:
        images = [
            v.transpose(1, 2).unflatten(2, size) for v, size in zip(value.split([h * w for h, w in levels], 1), levels)
        ]
        samples = [F.grid_sample(image, where[:, :, i], align_corners=False) for i, image in enumerate(images)]
        return (torch.stack(samples, -2) * weight[:, None]).sum((-2, -1))

    value = torch.randn(heads, sum(h * w for h, w in levels), 32)
    where, weight = torch.rand(heads, queries, 3, 4, 2) * 2 - 1, torch.rand(heads, queries, 3, 4)
    return Case(attend, tuple(t.requires_grad_(train) for t in (value, where, weight)))


# The table of pytorch/pytorch#104710.
for _last, _align, _mode in itertools.product((False, True), (True, False), ("nearest", "bilinear", "bicubic")):
    _name = f"warp/affine/{_mode}{'/aligned' * _align}{'/channels_last' * _last}"
    register(_name, affine, (8, 3, 345, 456), _mode, _align, _last)
register("warp/affine/train", affine, (4, 3, 384, 384), "bilinear", train=True)
register("warp/flow", flow, (2, 32, 160, 192))
register("warp/flow/channels_last", flow, (2, 32, 160, 192), channels_last=True)
register("warp/flow/train", flow, (2, 32, 160, 192), train=True)
register("warp/volume/train", flow, (1, 1, 96, 96, 96), train=True)
register("warp/attention", attention, train=False)
register("warp/attention/train", attention, train=True)
register("tiny/warp", affine, (1, 3, 8, 8), "bilinear")
for _channels, _last in itertools.product((1, 3, 21, 256), (False, True)):
    _shape = (1, _channels, *([131, 97] if _channels > 21 else [401, 397]))
    register(f"sweep/warp/{_channels}{'/channels_last' * _last}", flow, _shape, _last, train=True)
register("sweep/warp/float64", flow, (4, 3, 256, 256), train=True, dtype=torch.float64)
