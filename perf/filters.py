"""Blurs and window means, alone and in a loss."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from inductor_decomps import ndimage

from .case import Case, pixels, register
from .windows import layer


def _bell(taps: int, device: torch.device) -> Tensor:
    return (torch.arange(taps, device=device) - taps // 2).square().div(-2 * (taps / 6) ** 2).softmax(0)


def blurred(x: Tensor, taps: int) -> Tensor:
    bell = _bell(taps, x.device)
    kernel = torch.outer(bell, bell).expand(x.shape[1], 1, taps, taps)
    return F.conv2d(F.pad(x, [taps // 2] * 4, "reflect"), kernel, groups=x.shape[1])


def photo(dtype: torch.dtype, taps: int) -> Case:
    """Interleaved, as OpenCV holds it."""
    image = pixels(1, 3, 1080, 1920, dtype=dtype, channels_last=True)

    def opencv() -> Callable[[], Any]:
        import cv2

        cv2.setNumThreads(torch.get_num_threads())
        array = image[0].movedim(0, -1).numpy()
        return lambda: cv2.GaussianBlur(array, (taps, taps), taps / 6)

    def blur(x: Tensor) -> Tensor:
        return blurred(x, taps) if x.is_floating_point() else blurred(x.float(), taps).round().byte()

    return Case(blur, (image,), {"cv2": opencv}, tolerance=1e-3 if dtype.is_floating_point else 1 / 200)


def scan(sigma: float) -> Case:
    volume = pixels(1, 1, 160, 192, 176)[0, 0]

    def scipy() -> Callable[[], Any]:
        from scipy.ndimage import gaussian_filter

        return lambda: gaussian_filter(volume.numpy(), sigma)

    return Case(lambda x: ndimage.gaussian_filter(x, sigma), (volume,), {"scipy": scipy})


def local_correlation() -> Case:
    def loss(x: Tensor, y: Tensor) -> Tensor:
        a, b, aa, bb, ab = (F.avg_pool3d(each, 7, 1, 3) for each in (x, y, x * x, y * y, x * y))
        return ((ab - a * b).square() / ((aa - a * a) * (bb - b * b) + 1e-3)).mean()

    return Case(loss, (torch.rand(1, 1, 64, 80, 72, requires_grad=True), torch.rand(1, 1, 64, 80, 72)))


def mobilenet() -> Case:
    from torchvision.models import mobilenet_v2

    model = mobilenet_v2(dropout=0)
    return Case(
        lambda x: model(x), (torch.randn(8, 3, 160, 160),), parameters=tuple(model.parameters()), tolerance=5e-2
    )


register("filter/photo/float32", photo, torch.float32, 13)
register("filter/photo/uint8", photo, torch.uint8, 13)
register("filter/scan", scan, 2.0)
register("filter/local_correlation/train", local_correlation)
register("filter/moving_average/train", layer, lambda x: F.avg_pool1d(x, 25, 1, 12), 32, 21, 720)
register("filter/halving_mean/train", layer, lambda x: F.avg_pool2d(x.relu(), 2), 8, 64, 56, 56)
register("models/torchvision/mobilenet/train", mobilenet, needs="torchvision")
