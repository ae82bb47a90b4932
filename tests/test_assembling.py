"""Programs of every family run in Triton's interpreter, and their kernels assemble."""

import pytest
import torch
import torch.nn.functional as F

from harness.compare import channels_last, check
from tests.conftest import full, needs_triton


def leaf(*shape):
    return torch.rand(shape, requires_grad=True)


def warp(x, theta):
    return F.grid_sample(x, F.affine_grid(theta, x.shape, align_corners=True), align_corners=True)


def scatter(x, source, target):
    return torch.zeros_like(x).index_add(0, target, x[source])


def everything(x, theta, weight, source, target):
    y = warp(x, theta).relu()
    grid = theta[:, None, None, :, 0] * weight.movedim(1, -1)
    deep = F.grid_sample(channels_last(x.repeat(1, 3, 1, 1)), grid, "bicubic", "reflection", False)
    z = F.interpolate(y, scale_factor=2, mode="bicubic").flatten(0, 2)
    top = z.scatter_reduce(0, target[:, None].expand(-1, z.shape[1]), z[source], "amax")
    return (deep * weight).sum(-1), scatter(z, source, target), top


@needs_triton
@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, False), pytest.param(torch.float64, True, marks=full)])
def test_every_triton_kernel_assembles_for_sm_90(dtype, dynamic):
    x, theta, weight = (
        leaf(*shape).to(dtype).detach().requires_grad_(not dynamic) for shape in ((2, 3, 7, 8), (2, 2, 3), (2, 1, 5, 4))
    )
    result = check(
        everything,
        x,
        theta,
        weight,
        *torch.randint(9, (2, 30)),
        fires="Triton",
        target="triton",
        assemble=True,
        dynamic=dynamic,
    )
    assert {decision.rule for decision in result.decisions} >= {"warp", "resize", "scatter"}


@full
@needs_triton
def test_half_precision_and_deterministic_kernels_assemble_for_sm_90(deterministic):
    def fn(x, grid, bytes_):
        small = F.interpolate(bytes_, size=(3, 3), mode="bilinear", antialias=True)
        return F.grid_sample(x, grid, "nearest", "border", False), small

    x, grid = leaf(1, 2, 3, 4, 5).bfloat16(), torch.rand(1, 2, 3, 4, 3).bfloat16()
    check(fn, x, grid, torch.randint(256, (1, 3, 9, 9)).byte(), fires="fixed-point", target="triton", assemble=True)
