import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Case, pixels, register


def _opencv(x: Tensor, size: tuple[int, ...], mode: str, antialias: bool) -> Callable[[], Any]:
    import cv2

    cv2.setNumThreads(torch.get_num_threads())
    # OpenCV has no antialiased triangle or cubic; its area filter is the nearest thing.
    flag = cv2.INTER_AREA if antialias else {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}[mode]
    images = x.movedim(1, -1).contiguous().numpy()
    return lambda: [cv2.resize(image, size[::-1], interpolation=flag) for image in images]


def _pillow(x: Tensor, size: tuple[int, ...], mode: str) -> Callable[[], Any]:
    from PIL import Image

    arrays = x.movedim(1, -1).contiguous() if x.dtype == torch.uint8 else x.flatten(0, 1).contiguous()
    images = [Image.fromarray(array) for array in arrays.numpy()]
    return lambda: [image.resize(size[::-1], Image.Resampling[mode.upper()]) for image in images]


def resize(
    shape: tuple[int, ...],
    size: tuple[int, ...],
    mode: str,
    antialias: bool = False,
    dtype: torch.dtype = torch.float32,
    channels_last: bool = False,
    train: bool = False,
) -> Case:
    x = pixels(*shape, dtype=dtype, channels_last=channels_last)
    peers: dict[str, Any] = {}
    if mode in ("bilinear", "bicubic") and shape[1] in (1, 3) and not train:
        peers["cv2"] = lambda: _opencv(x, size, mode, antialias)
        if antialias or size[0] > shape[2]:  # Pillow always antialiases
            peers["PIL"] = lambda: _pillow(x, size, mode)
    tolerance = 2e-2 if dtype in (torch.float16, torch.bfloat16) else 1e-4
    function = lambda x: F.interpolate(x, size, mode=mode, antialias=antialias)
    if dtype == torch.uint8 and x.is_cuda:  # eager has no such kernel there, so users go through floats
        through_floats = lambda x: function(x.float()).round().clamp(0, 255).to(dtype)
        return Case(through_floats, (x,), plugin=torch.compile(function, backend="inductor_decomps"), tolerance=2e-2)
    return Case(function, (x.requires_grad_(train),), peers, tolerance=tolerance)


def preprocess() -> Case:
    def prepare(x: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
        y = F.interpolate(x.float(), (256, 341), mode="bilinear", antialias=True)
        return (y[..., 16:240, 58:282] / 255 - mean) / deviation

    x = pixels(4, 3, 768, 1024, dtype=torch.uint8, channels_last=True)
    return Case(prepare, (x, torch.rand(3, 1, 1), torch.rand(3, 1, 1) + 0.2))


def labels() -> Case:
    return Case(lambda x: F.interpolate(x, scale_factor=8, mode="bilinear").argmax(1), (torch.rand(1, 21, 64, 64),))


def _focal(logits: Tensor, labels: Tensor) -> Tensor:
    loss = F.cross_entropy(logits, labels, reduction="none")
    return ((1 - (-loss).exp()) ** 2 * loss).mean()


def _dice(logits: Tensor, labels: Tensor) -> Tensor:
    p, hit = logits.softmax(1).flatten(2), F.one_hot(labels.flatten(1), logits.shape[1]).mT
    return 1 - (2 * (p * hit).sum(2) / (p + hit).sum(2)).mean()


def _smoothed(logits: Tensor, labels: Tensor) -> Tensor:
    weight = torch.arange(1, logits.shape[1] + 1, device=logits.device) / 10
    return F.cross_entropy(logits, labels, weight, ignore_index=3, label_smoothing=0.1)


CONSUMERS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "nll_loss/train": lambda logits, labels: F.nll_loss(logits.log_softmax(1), labels),
    "smoothed/train": _smoothed,
    "focal/train": _focal,
    "dice/train": _dice,
    "entropy": lambda logits, _: -(logits.softmax(1) * logits.log_softmax(1)).sum(1),
    "confidence": lambda logits, _: logits.softmax(1).amax(1),
}


def reduced(name: str) -> Case:
    x, labels = pixels(2, 21, 65, 65).requires_grad_(name.endswith("train")), torch.randint(21, (2, 513, 513))
    resized = lambda x: F.interpolate(x, labels.shape[1:], mode="bilinear", align_corners=True)
    return Case(lambda x, labels: CONSUMERS[name](resized(x), labels), (x, labels))


def joined(mode: str, shape: tuple[int, ...], channels_last: bool, train: bool) -> Case:
    x = pixels(*shape, channels_last=channels_last).requires_grad_(train)
    skip = pixels(shape[0], shape[1] // 2, *(2 * n for n in shape[2:]), channels_last=channels_last)
    return Case(lambda x, skip: torch.cat([F.interpolate(x, skip.shape[2:], mode=mode), skip], 1), (x, skip))


def pyramid_head() -> Case:
    levels = tuple(pixels(2, 64, 128 >> level, 128 >> level) for level in range(4))
    enlarged = lambda x: F.interpolate(x, (128, 128), mode="bilinear")
    return Case(lambda first, *rest: torch.cat([first, *map(enlarged, rest)], 1), levels)


def pooled(shape: tuple[int, ...], size: tuple[int, ...], channels_last: bool = False, train: bool = False) -> Case:
    pool = getattr(F, f"adaptive_avg_pool{len(size)}d")
    return Case(lambda x: pool(x, size), (pixels(*shape, channels_last=channels_last).requires_grad_(train),))


def scan() -> Case:
    volume = (pixels(1, 1, 120, 256, 256) * 3000 - 1000).short()
    return Case(lambda x: F.interpolate(x.float() / 1000, (128, 128, 128), mode="trilinear").clamp(-1, 1), (volume,))


def fortran_scan() -> Case:
    volume = pixels(1, 1, 200, 240, 150).permute(0, 1, 4, 3, 2)
    return Case(lambda x: F.interpolate(x, (96, 128, 128), mode="trilinear"), (volume,))


def frames() -> Case:
    return Case(lambda x: F.interpolate(x.mT, 450, mode="linear").mT.contiguous(), (torch.randn(8, 750, 384),))


for _name in CONSUMERS:
    register(f"resize/reduced/{_name}", reduced, _name)
register("resize/cat/channels_last/train", joined, "bilinear", (2, 64, 96, 96), True, True)
register("resize/cat/volume/train", joined, "trilinear", (1, 16, 32, 32, 32), False, True)
register("resize/cat/pyramid_head", pyramid_head)
register("resize/pool/1d", pooled, (8, 16, 48000), (1000,))
register("resize/pool/pyramid/train", pooled, (2, 512, 60, 60), (6, 6), train=True)
register("resize/pool/channels_last", pooled, (2, 64, 200, 200), (56, 56), channels_last=True)
register("resize/pool/3d/train", pooled, (1, 4, 90, 120, 120), (32, 32, 32), train=True)
register("resize/int16_scan", scan)
register("resize/fortran_scan", fortran_scan)
register("resize/frames", frames)
for _dtype in (torch.float32, torch.float16, torch.bfloat16):
    register(f"resize/linear/{str(_dtype)[6:]}", resize, (3, 5, 65536), (32768,), "linear", dtype=_dtype)
for _mode, _antialias in itertools.product(("bilinear", "bicubic"), (False, True)):
    register(
        f"resize/halve/{_mode}{'/antialias' * _antialias}", resize, (1, 1, 2048, 2048), (1024, 1024), _mode, _antialias
    )
register("resize/double/bicubic", resize, (2, 3, 360, 480), (720, 960), "bicubic")
register("resize/double/bicubic/train", resize, (2, 3, 360, 480), (720, 960), "bicubic", train=True)
register("resize/volume/train", resize, (1, 4, 40, 40, 40), (80, 80, 80), "trilinear", train=True)
register("resize/uint8/shrink", resize, (2, 3, 768, 1024), (224, 224), "bicubic", True, torch.uint8, True)
register("resize/uint8/enlarge", resize, (2, 3, 224, 224), (768, 1024), "bilinear", False, torch.uint8, True)
register("resize/preprocess", preprocess)
register("resize/labels", labels)
register("tiny/resize", resize, (1, 3, 8, 8), (16, 16), "bilinear")
for _times in (1, 10):
    register(f"scaling/resize/{_times}x", resize, (1, 4, 500 * _times, 1000), (750 * _times, 1500), "bicubic")
for _channels, _last in itertools.product((1, 3, 21, 256), (False, True)):
    _side = 37 if _channels > 21 else 201
    for _mode in ("nearest", "bilinear"):
        _name = f"sweep/resize/{_mode}/{_channels}{'/channels_last' * _last}"
        register(_name, resize, (2, _channels, _side, _side), (2 * _side + 1,) * 2, _mode, channels_last=_last)
register("sweep/resize/from_1x1", resize, (2, 256, 1, 1), (65, 65), "bilinear", train=True)
register("sweep/resize/7_to_14", resize, (8, 512, 7, 7), (14, 14), "nearest", train=True)
register("sweep/resize/by_64", resize, (1, 3, 2048, 2048), (32, 32), "bilinear", True)
register("sweep/resize/by_64/no_antialias", resize, (4, 3, 2048, 2048), (32, 32), "bilinear")
for _name, _shape, _last in (("planar", (4, 3, 1024, 1024), False), ("channels_last", (2, 64, 256, 256), True)):
    register(f"sweep/resize/by_4/{_name}", resize, _shape, (_shape[2] // 4,) * 2, "bilinear", channels_last=_last)
register("sweep/resize/uint8/planar", resize, (2, 3, 768, 1024), (224, 224), "bilinear", True, torch.uint8)
register("sweep/resize/float64", resize, (2, 3, 360, 480), (500, 700), "bilinear", dtype=torch.float64)
