"""What the Triton kernels assemble to for sm_90, and how they cover their points. Nothing is run."""

import pytest
import torch

from harness.compare import channels_last
from harness.fake_cuda import lowered
from tests.conftest import full, needs_triton
from tests.warp.test_fusion import affine, warp

pytestmark = needs_triton


def launches(fn, *args):
    """Of our kernels."""
    result = lowered(fn, args)
    ours = {k.name for graph in result.graphs for k in graph.kernels if "INDEX_DTYPE" in k.source}
    assert ours
    return [launch for launch in result.launches[90] if launch.kernel in ours]


def leaf(*shape, layout=torch.clone):
    return layout(torch.zeros(shape)).requires_grad_()


def flow(x, offsets):
    return warp(x, (offsets * 0.1).movedim(1, -1), padding_mode="border").relu()


@pytest.mark.parametrize(
    ("fn", "args"),
    [
        (flow, lambda: (leaf(2, 64, 32, 64), leaf(2, 2, 32, 64))),
        pytest.param(
            lambda x, grid: warp(x, grid, mode="bicubic"), lambda: (leaf(2, 3, 9, 9), leaf(2, 45, 57, 2)), marks=full
        ),
        pytest.param(flow, lambda: (leaf(1, 2, 8, 32, 32), leaf(1, 3, 8, 32, 32)), marks=full),
        pytest.param(affine, lambda: (torch.zeros(2, 3, 64, 96), torch.zeros(2, 2, 3)), marks=full),
    ],
    ids=["flow", "bicubic", "volume", "affine"],
)
def test_planar_kernels_have_no_barrier_and_no_spill(fn, args):
    assert {(each.spilled_bytes, each.barriers) for each in launches(fn, *args())} == {(0, 0)}


@full
def test_roi_pooling_has_no_barrier_in_its_loops():
    vision = pytest.importorskip("torchvision.ops")
    found = launches(lambda x, boxes: vision.roi_align(x, boxes, 7, 0.5), leaf(2, 64, 32, 32), torch.zeros(50, 5))
    assert {(each.spilled_bytes, each.barriers_in_loops) for each in found} == {(0, 0)}


def attention(x, grid, weight):
    return (warp(x, grid) * weight).sum(-1)


@pytest.mark.parametrize(
    ("fn", "args"),
    [
        (attention, lambda: (leaf(8, 32, 16, 16, layout=channels_last), leaf(8, 300, 4, 2), leaf(8, 1, 300, 4))),
        pytest.param(flow, lambda: (leaf(2, 64, 32, 64, layout=channels_last), leaf(2, 2, 32, 64)), marks=full),
    ],
    ids=["attention", "flow"],
)
def test_channels_last_kernels_change_no_layout_in_a_loop(fn, args):
    assert {(each.spilled_bytes, each.barriers_in_loops) for each in launches(fn, *args())} == {(0, 0)}


@pytest.mark.parametrize(
    "shape", [(1, 4096, 1, 1), *(pytest.param(s, marks=full) for s in [(1, 1, 1, 4096), (512, 2, 2, 2)])]
)
def test_programs_follow_the_number_of_points(shape):
    (launch,) = launches(warp, torch.zeros(shape[0], 1, 4, 4, 4), torch.zeros(*shape, 3))
    assert launch.programs == 32


@pytest.mark.parametrize(("step", "index_type"), [(2**29, "int64"), pytest.param(2**8, "int32", marks=full)])
def test_indices_are_as_wide_as_a_fused_consumer_needs(step, index_type):
    large = torch.empty_strided((1, 5, 4, 8), (0, step, 8, 1), device="meta")
    args = torch.zeros(1, 5, 4, 4), torch.zeros(1, 4, 8, 2), large
    (kernel,) = lowered(lambda x, grid, y: warp(x, grid) + y, args).graphs[0].kernels
    assert f"tl.constexpr = tl.{index_type}" in kernel.source
