"""What the Triton kernels assemble to for sm_90, and how they cover their points. Nothing is run."""

import re
import subprocess
import tempfile

import pytest
import torch
import torch.nn.functional as F

from inductor_decomps.hooks.emulation import triton_without_gpu
from inductor_decomps.hooks.recording import recorded
from tests.conftest import full, needs_triton
from tests.support import channels_last, outputs_and_gradients
from tests.warp.test_fusion import affine, warp

pytestmark = needs_triton


def generated(fn, *args):
    """Our kernels, and the wrappers that launch them."""
    torch._dynamo.reset()
    with triton_without_gpu(execute=False) as kernels, recorded() as graphs:
        outputs_and_gradients(torch.compile(fn, backend="inductor_decomps", fullgraph=True, dynamic=False), args)
    ours = [kernel for kernel in kernels if "INDEX_DTYPE" in kernel.function.src]
    assert ours
    return ours, "\n".join(graph.source for graph in graphs)


def costs(kernel):
    """Bytes spilled, barriers, and barriers inside loops."""
    from triton import knobs

    assembled = kernel.assemble()
    with tempfile.NamedTemporaryFile() as file:
        file.write(assembled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    loops = re.findall(r"(?ms)^( +)[^\n]*scf\.(?:while|for)\b(.*?)^\1\}(?! do)", assembled.asm["ttgir"])
    in_loops = sum(body.count("convert_layout") + body.count("tt.reduce\"") for _, body in loops)
    return int(re.search(r"STACK:(\d+)", usage)[1]), len(re.findall(r"\bbar(?:rier)?\.sync", assembled.asm["ptx"])), in_loops


def leaf(*shape, layout=torch.clone):
    return layout(torch.zeros(shape)).requires_grad_()


def flow(x, offsets):
    return warp(x, (offsets * 0.1).movedim(1, -1), padding_mode="border").relu()


def roi_align(x, boxes):
    return pytest.importorskip("torchvision.ops").roi_align(x, boxes, 7, 0.5, 2)


@pytest.mark.parametrize(
    ("fn", "args"),
    [
        (flow, lambda: (leaf(2, 64, 32, 64), leaf(2, 2, 32, 64))),
        pytest.param(lambda x, grid: warp(x, grid, mode="bicubic"), lambda: (leaf(2, 3, 9, 9), leaf(2, 45, 57, 2)), marks=full),
        pytest.param(flow, lambda: (leaf(1, 2, 8, 32, 32), leaf(1, 3, 8, 32, 32)), marks=full),
        pytest.param(affine, lambda: (torch.zeros(2, 3, 64, 96), torch.zeros(2, 2, 3)), marks=full),
        pytest.param(roi_align, lambda: (leaf(2, 64, 32, 32), torch.zeros(50, 5)), marks=full),
    ],
    ids=["flow", "bicubic", "volume", "affine", "roi_align"],
)
def test_planar_kernels_have_no_barrier_and_no_spill(fn, args):
    assert {costs(kernel) for kernel in generated(fn, *args())[0]} == {(0, 0, 0)}


def attention(x, grid, weight):
    return (warp(x, grid) * weight).sum(-1)


@pytest.mark.parametrize(
    ("fn", "args"),
    [
        (attention, lambda: (leaf(8, 32, 16, 16, layout=channels_last), leaf(8, 300, 4, 2), leaf(8, 1, 300, 4))),
        pytest.param(flow, lambda: (leaf(2, 256, 32, 64, layout=channels_last), leaf(2, 2, 32, 64)), marks=full),
    ],
    ids=["attention", "flow"],
)
def test_channels_last_kernels_change_no_layout_in_a_loop(fn, args):
    assert {costs(kernel)[::2] for kernel in generated(fn, *args())[0]} == {(0, 0)}


@pytest.mark.parametrize("shape", [(1, 4096, 1, 1), *(pytest.param(s, marks=full) for s in [(1, 1, 1, 4096), (512, 2, 2, 2)])])
def test_programs_follow_the_number_of_points(shape):
    _, source = generated(warp, torch.zeros(shape[0], 1, 4, 4, 4), torch.zeros(*shape, 3))
    assert re.findall(r"\.run\(.*, (\d+), 1, 1,", source) == ["32"]


@pytest.mark.parametrize(("step", "index_type"), [(2**29, "int64"), pytest.param(2**8, "int32", marks=full)])
def test_indices_are_as_wide_as_a_fused_consumer_needs(step, index_type):
    large = torch.empty_strided((1, 5, 4, 8), (0, step, 8, 1), dtype=torch.uint8)  # never touched
    (kernel,), source = generated(lambda x, grid, y: warp(x, grid) + y, torch.zeros(1, 5, 4, 4), torch.zeros(1, 4, 8, 2), large)
    assert source.count(".run(") == 1
    assert f"tl.constexpr = tl.{index_type}" in kernel.function.src
