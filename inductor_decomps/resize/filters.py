"""The resize modes. Each is one entry of FILTERS: a weight function, and a way to place it on an axis.

A weight function may use the ops that formulas.py can print.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..ndimage.splines import SPLINES
from . import placements
from .placements import Axis, Tap, Weight


class Filter(NamedTuple):
    ops: tuple[str, ...]  # ATen's names; those that this torch lacks are skipped
    place: Callable[[Axis, int, Weight, Tensor, Tensor], Tap]
    support: int = 1  # the distance, in source pixels, beyond which the weight is zero
    weight: Weight = torch.ones_like  # of a distance that is not negative
    uint8_ranks: tuple[int, ...] = (2,)  # where CPU eager takes uint8
    margin: int = 0  # see Axis


def triangle(d: Tensor) -> Tensor:
    return (1 - d).clamp(min=0)


def cubic(a: float) -> Weight:
    def weight(d: Tensor) -> Tensor:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
        return torch.where(d < 1, near, torch.where(d < 2, far, 0))

    return weight


def lanczos(d: Tensor) -> Tensor:
    angle = d * math.pi
    return torch.where(d == 0, 1, torch.where(d < 3, (angle.sin() / angle) * ((angle / 3).sin() / (angle / 3)), 0))


def _each_rank(name: str) -> tuple[str, ...]:
    return tuple(f"{name}{rank}d" for rank in (1, 2, 3))


FILTERS = {
    "nearest": Filter(_each_rank("upsample_nearest"), placements.nearest, uint8_ranks=(1, 2, 3)),
    "nearest-exact": Filter(_each_rank("_upsample_nearest_exact"), placements.nearest_exact, uint8_ranks=(1, 2, 3)),
    "linear": Filter(
        ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), placements.clamped, 1, triangle
    ),
    "cubic": Filter(("upsample_bicubic2d",), placements.clamped, 2, cubic(-0.75)),
    "antialiased linear": Filter(("_upsample_bilinear2d_aa",), placements.stretched, 1, triangle),
    "antialiased cubic": Filter(("_upsample_bicubic2d_aa",), placements.stretched, 2, cubic(-0.5)),
    "lanczos": Filter(("_upsample_lanczos2d_aa",), placements.stretched, 3, lanczos),
    "inter-area": Filter(("_upsample_inter_area2d",), placements.overlapping, uint8_ranks=()),
    "area": Filter(("_adaptive_avg_pool2d", "_adaptive_avg_pool3d"), placements.pooled, uint8_ranks=()),
    "nearest spline": Filter((), placements.nearest_spline),
    "linear spline": Filter((), placements.spline, 1, triangle),
    "padded linear spline": Filter((), placements.spline, 1, triangle, margin=1),
    "quadratic spline": Filter((), placements.even_spline, 2, SPLINES[2].weight, margin=2),
    "cubic spline": Filter((), placements.spline, 2, SPLINES[3].weight, margin=2),
    "quartic spline": Filter((), placements.even_spline, 3, SPLINES[4].weight, margin=3),
    "quintic spline": Filter((), placements.spline, 3, SPLINES[5].weight, margin=3),
}
