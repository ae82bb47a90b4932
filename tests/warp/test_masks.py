"""Validity masks: warps of ones, or of an extra channel of ones."""

import pytest
import torch

from harness.compare import check
from tests.conftest import full, full_on
from tests.warp.test_fusion import smooth, warp

FIRES = "from the coordinates"


def thresholded(x, grid):
    return warp(x, grid) * (warp(torch.ones_like(x), grid) >= 0.999)


def assigned(x, grid):
    mask = warp(torch.ones(x.size()).to(x), grid)
    mask[mask < 0.999] = 0
    mask[mask > 0] = 1
    return warp(x, grid) * mask


def extra_channel(x, grid):
    """As torchvision fills the border."""
    y, mask = warp(torch.cat([x, torch.ones_like(x[:, :1])], 1), grid).tensor_split((-1,), 1)
    return y.sub_(0.3).mul_(mask.expand_as(y)).add_(0.3).contiguous()


def split_channel(x, grid):
    mask, y = warp(torch.cat([torch.full_like(x[:, :1], 2), x], 1), grid, mode="nearest").split([1, 5], 1)
    return torch.where(mask > 1, y, -1)


@pytest.mark.parametrize(
    ("fn", "train", "dynamic"),
    [
        (thresholded, True, False),
        pytest.param(extra_channel, False, False, marks=full_on("triton")),
        pytest.param(thresholded, False, True, marks=full),
        *(pytest.param(fn, False, False, marks=full) for fn in (assigned, split_channel)),
    ],
)
def test_a_mask_costs_no_second_warp(target, fn, train, dynamic):
    x, grid = smooth(2, 5, 6, 7).requires_grad_(train), (torch.rand(2, 9, 11, 2) * 2.6 - 1.3).requires_grad_(train)
    result = check(fn, x, grid, fires=FIRES, target=target, dynamic=dynamic)
    assert sum("sampling" in strategy for strategy in result.strategies) == 1
    assert result.graphs[0].intermediate_bytes <= grid.nbytes


@full
@pytest.mark.parametrize("rank", [2, 3])
def test_a_mask_has_eagers_values_and_slopes(target, rank):
    def fn(grid):
        ones = grid.new_ones(2, 2, *(3, 1, 4)[:rank])
        options = [{"mode": "nearest"}, {"align_corners": True}, {}, {"padding_mode": "border"}]
        return [warp(ones, grid, **each) for each in options + [{"mode": "bicubic"}] * (rank == 2)]

    grid = torch.rand(2, *(4, 5, 6)[:rank], rank, dtype=torch.float64) * 4 - 2
    check(fn, grid.requires_grad_(), fires=FIRES, target=target)


@pytest.mark.parametrize("fill", [None, pytest.param(torch.inf, marks=full)])
def test_an_image_that_is_not_one_finite_number_is_sampled(fill):
    def fn(grid):
        image = grid.new_full((1, 1, 4, 4), fill or 1)
        image[..., 0] = fill or 0
        return warp(image, grid, mode="nearest")

    result = check(fn, torch.rand(1, 5, 6, 2) * 2 - 1, fires="sampling")
    assert not any(FIRES in strategy for strategy in result.strategies)
