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
    return Case(function, (x.requires_grad_(train),), peers, tolerance=tolerance)


def preprocess() -> Case:
    def prepare(x: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
        y = F.interpolate(x.float(), (256, 341), mode="bilinear", antialias=True)
        return (y[..., 16:240, 58:282] / 255 - mean) / deviation

    x = pixels(4, 3, 768, 1024, dtype=torch.uint8, channels_last=True)
    return Case(prepare, (x, torch.rand(3, 1, 1), torch.rand(3, 1, 1) + 0.2))


def labels() -> Case:
    return Case(lambda x: F.interpolate(x, scale_factor=8, mode="bilinear").argmax(1), (torch.rand(1, 21, 64, 64),))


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
