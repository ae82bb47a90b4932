"""A computed image is stored before it is sampled, unless it is only flipped."""

import re

import pytest
import torch
import torch.nn.functional as F

from harness.compare import LAYOUTS, check
from tests.conftest import full


@pytest.mark.parametrize("size", [(9, 20), (4, 9, 20)], ids=str)
def test_a_transposed_one_is_stored_as_it_lies(size):
    fn = lambda x, grid: F.grid_sample(x.mT.sigmoid(), grid, align_corners=False)
    x, grid = torch.randn(2, 3, *size, requires_grad=True), torch.rand(2, *size, len(size)) * 2.2 - 1.1
    result = check(fn, x, grid.requires_grad_(), fires="C++ sampling")
    assert not re.search(r"transpose_(mxn|tile)<(float,)?static_cast", result.graphs[0].source)


def is_one_kernel(result):
    return len(result.graphs[0].kernels) == 1 and result.graphs[0].source.count("empty_strided_cpu((") == 1


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=full)])
@pytest.mark.parametrize(
    ("shape", "layout", "dims", "mode"),
    [
        ((2, 3, 9, 20), "contiguous", [3], "bilinear"),
        ((2, 19, 9, 20), "channels_last", [0, 2, 3], "bilinear"),
        pytest.param((2, 3, 9, 20), "channels_last", [1], "nearest", marks=full),
        pytest.param((2, 3, 9, 20), "channels_last", [2], "bicubic", marks=full),
        pytest.param((2, 19, 9, 20), "channels_last", [1, 3], "bicubic", marks=full),
        pytest.param((2, 3, 4, 9, 20), "contiguous", [2, 3, 4], "bilinear", marks=full),
    ],
)
def test_a_flipped_one_is_read_in_place(shape, layout, dims, mode, dynamic):
    fn = lambda x, grid: F.grid_sample(x.flip(dims), grid, mode, align_corners=False)
    x, grid = LAYOUTS[layout](torch.randn(shape)), torch.rand(2, *shape[2:], len(shape) - 2) * 2.2 - 1.1
    grid[0] *= 0.5  # so that whole vectors fall inside
    assert is_one_kernel(check(fn, x, grid, fires="C++ sampling", dynamic=dynamic))
    if mode != "nearest":
        check(fn, x.requires_grad_(), grid.requires_grad_(), fires="grid gradient", dynamic=dynamic)


def test_the_gradient_of_a_few_points_is_not_transposed():
    fn = lambda x, grid: F.grid_sample(x, grid, align_corners=False).softmax(1)
    result = check(fn, torch.randn(2, 16, 20, 30, requires_grad=True), torch.rand(2, 1, 1, 2), fires="image gradient")
    assert not re.search(r"transpose_(mxn|tile)<(float,)?static_cast", result.graphs[1].source)
