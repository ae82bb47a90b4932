"""`ndimage` beside SciPy's."""

import importlib
from collections.abc import Callable
from typing import Any

import torch

from inductor_decomps import ndimage

from .case import Case, register


def spline(name: str, shape: tuple[int, ...], argument: Callable[[], Any], **options: Any) -> Case:
    scan, given = torch.randn(shape) * 400, argument()

    def scipys() -> Callable[[], Any]:
        function = getattr(importlib.import_module("scipy.ndimage"), name)
        return lambda: torch.from_numpy(function(scan.numpy(), given, **options))

    call = lambda scan: getattr(ndimage, name)(scan, given, **options)
    return Case(call, (scan,), {"scipy": scipys}, plugin=torch.compile(call, backend="inductor_decomps"))


def _displaced(*shape: int) -> torch.Tensor:
    voxels = torch.stack(torch.meshgrid([torch.arange(length) for length in shape], indexing="ij"))
    return voxels + 3 * (voxels.flip(0) / 9).sin()


register("peers/spline/zoom", spline, "zoom", (40, 200, 200), lambda: (3, 0.7, 0.7), mode="nearest", grid_mode=True)
register("peers/spline/defaults", spline, "zoom", (1000, 1200), lambda: 0.8)
register("peers/spline/labels", spline, "zoom", (40, 200, 200), lambda: (3, 0.7, 0.7), order=0, mode="nearest")
register("peers/spline/elastic", spline, "map_coordinates", (64, 100, 100), lambda: _displaced(64, 100, 100))
register("peers/spline/rotation", spline, "affine_transform", (900, 900), lambda: [[0.9, -0.4], [0.4, 0.9]])
register("peers/spline/shift", spline, "shift", (96, 128, 128), lambda: (0.3, -1.2, 2.4))
register("peers/spline/rotate", spline, "rotate", (96, 128, 128), lambda: 25)
register("peers/spline/rotate_slices", spline, "rotate", (96, 128, 128), lambda: 25, axes=(1, 2))
