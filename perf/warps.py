import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Case, pixels, register


def opencv(x: Tensor, theta: Tensor, mode: str, align: bool) -> Callable[[], Any]:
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
    peers = {} if train or shape[1] > 4 else {"cv2": lambda: opencv(x, theta, mode, align)}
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


def attention_heads() -> Case:
    """As detection transformers write it: the heads of each item move from its channels into the batch."""
    levels, batch, heads, queries = [(48, 64), (24, 32), (12, 16)], 3, 8, 1500

    def attend(value: Tensor, where: Tensor, scores: Tensor) -> Tensor:
        samples = []
        for level, (tokens, size) in enumerate(zip(value.split([h * w for h, w in levels], 1), levels)):
            image = tokens.mT.reshape(batch * heads, -1, *size)
            samples.append(
                F.grid_sample(image, where[:, :, :, level].transpose(1, 2).flatten(0, 1), align_corners=False)
            )
        weight = scores.softmax(-1).transpose(1, 2).reshape(batch * heads, 1, queries, -1)
        return (torch.cat(samples, -1) * weight).sum(-1).view(batch, -1, queries).mT.contiguous()

    value = torch.randn(batch, sum(h * w for h, w in levels), heads * 32)
    where, scores = torch.rand(batch, queries, heads, 3, 4, 2) * 2 - 1, torch.randn(batch, queries, heads, 12)
    return Case(attend, tuple(t.requires_grad_() for t in (value, where, scores)))


def _pixel_places(x: Tensor) -> Tensor:
    rows, columns = torch.meshgrid([torch.arange(n, device=x.device) for n in x.shape[-2:]], indexing="ij")
    return torch.stack([columns, rows]).float()


def masked_flow(spelling: str, train: bool) -> Case:
    """The ways that flow models normalise their coordinates, and find the pixels that came from outside."""
    sample = lambda x, grid: F.grid_sample(x, grid, align_corners=True)

    def warp(x: Tensor, offsets: Tensor) -> Tensor:
        at, (height, width) = _pixel_places(x) + offsets, x.shape[2:]
        if spelling == "assigned":
            at[:, 0, :, :] = 2 * at[:, 0, :, :].clone() / (width - 1) - 1
            at[:, 1, :, :] = 2 * at[:, 1, :, :].clone() / (height - 1) - 1
            grid = at.permute(0, 2, 3, 1)
            mask = sample(torch.ones(x.size(), device=x.device), grid)
            mask[mask < 0.999] = 0
            mask[mask > 0] = 1
            return sample(x, grid) * mask
        u, v = at.permute(0, 2, 3, 1).split([1, 1], -1)
        grid = torch.cat([2 * u / (width - 1) - 1, 2 * v / (height - 1) - 1], -1)
        if spelling == "one_channel":
            return sample(x, grid) * (sample(x.new_ones(len(x), 1, height, width), grid) > 0.999)
        both = sample(torch.cat([x, torch.ones_like(x[:, :1])], 1), grid)
        return torch.where(both[:, -1:] > 0.999, both[:, :-1], 0)

    x, offsets = pixels(2, 32, 128, 160), (pixels(2, 2, 128, 160) - 0.5) * 12
    return Case(warp, (x.requires_grad_(train), offsets.requires_grad_(train)))


def scan(dtype: torch.dtype) -> Case:
    """A volume as the scanner stored it, and its labels, by one grid."""

    def warp(volume: Tensor, labels: Tensor, theta: Tensor) -> tuple[Tensor, Tensor]:
        grid = F.affine_grid(theta, volume.shape, align_corners=False)
        moved = F.grid_sample(labels.float(), grid, "nearest", align_corners=False)
        return F.grid_sample(volume.float() / 1000, grid, align_corners=False), moved.to(labels.dtype)

    volume, theta = (pixels(1, 1, 96, 112, 112) * 200).to(dtype), torch.eye(3, 4)[None] + torch.randn(1, 3, 4) / 10
    return Case(warp, (volume, torch.ones_like(volume, dtype=torch.uint8), theta))


def photos(channels_last: bool) -> Case:
    def warp(x: Tensor, theta: Tensor) -> Tensor:
        y = F.grid_sample(x.float(), F.affine_grid(theta, x.shape, align_corners=False), align_corners=False)
        layout = torch.channels_last if channels_last else torch.contiguous_format
        return y.round().clamp(0, 255).to(torch.uint8).contiguous(memory_format=layout)

    x = pixels(8, 3, 480, 640, dtype=torch.uint8, channels_last=channels_last)
    return Case(warp, (x, torch.eye(2, 3) + torch.randn(8, 2, 3) / 5), tolerance=5e-3)  # a rounding of uint8


def feature_planes(spelling: str, train: bool) -> Case:
    def read(planes: Tensor, points: Tensor) -> Tensor:
        pairs = [points[:, pair] for pair in ([0, 1], [0, 2], [1, 2])]
        if spelling == "stacked":
            return F.grid_sample(planes, torch.stack(pairs)[:, :, None], align_corners=True)[..., 0].mT.sum(0)
        each = [F.grid_sample(p[None], at[None, None], align_corners=True)[0, :, 0].T for p, at in zip(planes, pairs)]
        return torch.cat(each, 1) if spelling == "concatenated" else each[0] * each[1] * each[2]

    return Case(read, (torch.randn(3, 32, 128, 128, requires_grad=train), torch.rand(50_000, 3) * 2 - 1))


def roi_pooling(shape: tuple[int, ...], count: int, bins: int, samples: int, train: bool, last: bool = False) -> Case:
    from torchvision.ops import roi_align

    corners = torch.rand(shape[0], count // shape[0], 4) * shape[2] * 2
    corners[..., 2:] = corners[..., :2] + 8 + corners[..., 2:] / 2
    pool = lambda x, corners: roi_align(x, list(corners), bins, 1 / 4, samples)
    return Case(pool, (pixels(*shape, channels_last=last).requires_grad_(train), corners))


def deformable(channels: int, side: int, train: bool, groups: int = 1, stride: int = 1, masked: bool = True) -> Case:
    from torchvision.ops import deform_conv2d

    def convolve(x: Tensor, moves: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        offset, mask = moves.split([18 * groups, 9 * groups], 1)
        return deform_conv2d(x, offset, weight, bias, stride, 1, mask=mask.sigmoid() if masked else None)

    shapes = (2, channels, side, side), (2, 27 * groups, side // stride, side // stride)
    shapes += (channels, channels // groups, 3, 3), (channels,)
    return Case(convolve, tuple(torch.randn(shape, requires_grad=train) for shape in shapes))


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
register("warp/attention/heads/train", attention_heads)
register("tiny/warp", affine, (1, 3, 8, 8), "bilinear")
for _channels, _last in itertools.product((1, 3, 21, 256), (False, True)):
    _shape = (1, _channels, *([131, 97] if _channels > 21 else [401, 397]))
    register(f"sweep/warp/{_channels}{'/channels_last' * _last}", flow, _shape, _last, train=True)
register("sweep/warp/float64", flow, (4, 3, 256, 256), train=True, dtype=torch.float64)
register("warp/photos/uint8", photos, False)
register("warp/photos/uint8/channels_last", photos, True)
register("warp/scan/int16", scan, torch.int16)
register("warp/scan/uint8", scan, torch.uint8)
for _train in (False, True):
    _end, _vision = "/train" * _train, {"train": _train, "needs": "torchvision"}
    for _spelling in ("assigned", "one_channel", "extra_channel"):
        register(f"warp/masked_flow/{_spelling}{_end}", masked_flow, _spelling, _train)
    for _spelling in ("stacked", "concatenated", "multiplied"):
        register(f"warp/feature_planes/{_spelling}{_end}", feature_planes, _spelling, _train)
    register(f"warp/roi_align/adaptive{_end}", roi_pooling, (2, 256, 64, 64), 256, 7, -1, **_vision)
    register(f"warp/roi_align/few_boxes{_end}", roi_pooling, (2, 256, 200, 200), 16, 14, 2, **_vision)
    register(f"warp/roi_align/channels_last{_end}", roi_pooling, (2, 128, 96, 96), 256, 7, 2, last=True, **_vision)
    register(f"warp/deform_conv/grouped{_end}", deformable, 64, 48, groups=4, **_vision)
    register(f"warp/deform_conv/strided{_end}", deformable, 128, 64, stride=2, masked=False, **_vision)
    register(f"warp/deform_conv/blocks{_end}", deformable, 32, 128, **_vision)
register("warp/roi_align/mask_targets", roi_pooling, (16, 1, 512, 512), 64, 28, -1, False, needs="torchvision")
