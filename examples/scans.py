"""Resamples a CT scan to a new spacing with nnU-Net's settings, beside SciPy."""

import sys
import timeit

import numpy
import scipy.ndimage
import torch

from inductor_decomps import ndimage

side = int(sys.argv[1]) if len(sys.argv) > 1 else 192
scan = (torch.randn(side // 4, side, side) * 400).short()
spacing, wanted = (2.5, 0.8, 0.8), (1.0, 1.0, 1.0)  # millimetres
settings = {"zoom": [old / new for old, new in zip(spacing, wanted)], "order": 3, "mode": "nearest", "grid_mode": True}


@torch.compile(backend="inductor_decomps")
def ours(scan):
    return (ndimage.zoom(scan.float(), **settings).clamp(-1000, 1000) - 40) / 300


def scipys(scan):
    return (scipy.ndimage.zoom(scan.numpy().astype(numpy.float32), **settings).clip(-1000, 1000) - 40) / 300


torch.testing.assert_close(ours(scan), torch.from_numpy(scipys(scan)), atol=1e-5, rtol=0)
for function in (scipys, ours):
    seconds = min(timeit.repeat(lambda function=function: function(scan), number=1, repeat=3))
    print(f"{function.__name__}: {seconds * 1000:.1f} ms")
