"""Tensors past 2^31 elements, and batches past a CUDA grid's second and third axes."""

import os

import pytest
import torch
import torch.nn.functional as F

from harness.compare import assert_matches, check, on
from inductor_decomps import decisions
from inductor_decomps.hooks.inspecting.recording import recorded
from tests.conftest import full, needs_gpu

SIDE = 46_400  # its square is just over 2^31
has_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") > 12 * 2**30


@pytest.fixture
def huge(target):
    """Only its last lines are ever touched, so on the CPU it takes no real memory."""
    if not has_memory:
        pytest.skip("needs 12 GB")
    image = torch.empty(1, 1, SIDE, SIDE, dtype=torch.uint8, device="cuda" if target == "cuda" else "cpu")
    image[..., -40:, :] = torch.randint(256, (40, SIDE))
    return image


def compiled(fn, *args, target):
    with on(target), recorded(), decisions.collected() as made:
        result = torch.compile(fn, backend="inductor_decomps", fullgraph=True)(*args).cpu()
    assert made and all(decision.applied for decision in made), made
    return result


def test_a_warp_reads_the_far_corner(target, huge):
    grid = torch.ones(1, 1, 9, 2, device=huge.device)
    got = compiled(lambda x, grid: F.grid_sample(x.float(), grid, align_corners=True), huge, grid, target=target)
    assert got.flatten().tolist() == [huge[0, 0, -1, -1]] * 9


def test_a_resize_reads_the_far_corner(target, huge):
    fn = lambda x: F.interpolate(x.float(), scale_factor=0.25, mode="bilinear")[..., -4:, -16:] + 1
    assert_matches([compiled(fn, huge, target=target)], [fn(huge[..., -16:, -64:].cpu())])


def test_a_scatter_reads_the_far_rows(target, huge):
    fn = lambda x, source, index: x.new_zeros(3, SIDE, dtype=torch.int32).index_add(0, index, x[0, 0][source].int())
    args = (huge, torch.tensor([-1, -2, -30], device=huge.device), torch.tensor([2, 0, 2], device=huge.device))
    assert torch.equal(compiled(fn, *args, target="cuda" if target == "cuda" else "cpp"), fn(*args).cpu())


@pytest.mark.skipif(not has_memory, reason="needs 12 GB")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@full
def test_a_resize_writes_past_2_to_the_31(device):
    x = torch.randint(256, (1, 1, SIDE // 64, SIDE // 64), dtype=torch.uint8, device=device)
    got = compiled(lambda x: F.interpolate(x, scale_factor=64), x, target=device)
    assert torch.equal(got[..., 63::64, 63::64], x.cpu())


@full
@pytest.mark.parametrize("target", ["cpp", pytest.param("cuda", marks=needs_gpu)])
def test_a_batch_of_more_than_65535(target):
    def fn(x, grid):
        return F.interpolate(F.grid_sample(x, grid, align_corners=False), scale_factor=2, mode="bicubic")

    x, grid = torch.rand(70_000, 1, 2, 2, requires_grad=True), torch.rand(70_000, 2, 2, 2)
    result = check(fn, x, grid, fires=None, target=target)
    assert {(decision.rule, decision.applied) for decision in result.decisions} == {("warp", True), ("resize", True)}


def test_an_axis_too_long_for_float32_is_declined():
    fn = lambda x, grid: F.grid_sample(x, grid, "nearest", align_corners=True)
    result = check(fn, torch.rand(1, 1, 1, 2**24 + 2), torch.zeros(1, 1, 1, 2) - 1, fires=None)
    assert result.reasons == [f"an axis is longer than {2**24}"]
