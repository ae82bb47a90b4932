"""A batch of one has tasks for many threads, and they give eager's values."""

import re
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from harness.compare import channels_last, check
from inductor_decomps.codegen import headers
from tests.conftest import full
from tests.programs.compare import compiling

leaf = lambda *shape: torch.randn(shape, dtype=torch.float64, requires_grad=True)


def warp(x, grid):
    return F.grid_sample(x, grid, align_corners=False)


def loss(x, labels):
    return F.cross_entropy(F.interpolate(x, labels.shape[1:], mode="bilinear"), labels)


def layer(x, edges):
    return torch.zeros_like(x).index_add(0, edges[1], x[edges[0]])


def shrink(x):
    return F.interpolate(x, (224, 224), mode="bilinear", antialias=True)


CASES = {
    "planes": (warp, lambda: (leaf(1, 32, 96, 128), torch.rand(1, 96, 128, 2).double().requires_grad_()), 3),
    "pixels": (warp, lambda: (channels_last(leaf(1, 32, 96, 128).detach()), leaf(1, 96, 128, 2).detach()), 1),
    "photo": (shrink, lambda: (channels_last(torch.randint(256, (1, 3, 600, 800), dtype=torch.uint8)),), 1),
    "resize": (shrink, lambda: (leaf(1, 1, 900, 1200),), 2),
    "loss": (loss, lambda: (leaf(1, 5, 128, 128), torch.randint(5, (1, 512, 512))), 2),
    "graph": (layer, lambda: (leaf(2000, 32), torch.randint(2000, (2, 30_000))), 2),
}


@full
@pytest.mark.parametrize(
    ("name", "threads"),
    [(name, 32) for name in ("planes", "photo", "graph")]
    + [pytest.param(name, 32, marks=full) for name in ("pixels", "resize", "loss")]
    + [pytest.param(name, 16, marks=full) for name in CASES],
)
def test_every_thread_has_work(name, threads, capfd):
    fn, make, kernels = CASES[name]
    line, read = "  if (threads <= 0) return;\n", headers.read
    counted = lambda path: read(path).replace(line, line + 'fprintf(stderr, "%d threads\\n", threads);\n')
    torch.set_num_threads(threads)
    with compiling("cpp"), mock.patch.object(headers, "read", counted):
        check(fn, *make(), fires="C++")
    assert re.findall(r"(\d+) threads\n", capfd.readouterr().err).count(str(threads)) >= kernels
