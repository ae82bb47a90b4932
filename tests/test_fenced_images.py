"""Kernels that read whole vectors of bytes, on images that begin or end at a page which cannot be read."""

import ctypes
import mmap
import random

import pytest
import torch
import torch.nn.functional as F

from harness.compare import assert_matches, channels_last
from inductor_decomps import decisions
from tests.conftest import full


def fenced(tensor, at_end):
    """A copy of a dense tensor. Reading past one of its ends kills the process."""
    page, size = mmap.PAGESIZE, tensor.nbytes
    room = -(-size // page) * page
    memory = torch.frombuffer(mmap.mmap(-1, room + 2 * page), dtype=torch.uint8)
    for fence in (0, page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.data_ptr() + fence), ctypes.c_size_t(page), 0) == 0
    first = page + (room - size) * at_end
    inside = torch.from_dlpack(memory[first : first + size]).view(tensor.dtype)
    return inside.as_strided(tensor.shape, tensor.stride()).copy_(tensor)


def check_fenced(fn, cases, fires):
    torch._dynamo.reset()
    compiled = torch.compile(fn, backend="inductor_decomps", fullgraph=True)
    with decisions.collected() as made:
        for n, (image, other) in enumerate(cases):
            for tensor in (image := fenced(image, n % 2), other):
                torch._dynamo.maybe_mark_dynamic(tensor, [2, 3] if tensor is image else [1, 2])
            assert_matches([compiled(image, other)], [fn(image, other)])
    assert made and all(decision.applied and fires in decision.detail for decision in made)


@pytest.mark.parametrize(
    ("channels", "mode", "antialias"),
    [
        (3, "bilinear", False),
        (1, "bicubic", True),
        pytest.param(1, "bilinear", False, marks=full),
        pytest.param(2, "bicubic", False, marks=full),
        pytest.param(3, "bilinear", True, marks=full),
        pytest.param(4, "bicubic", True, marks=full),
    ],
)
def test_a_resize_of_bytes_is_exact_at_any_ratio(channels, mode, antialias):
    def fn(x, like):
        return F.interpolate(x, like.shape[1:], mode=mode, antialias=antialias)

    pick = random.Random(0)
    length = lambda: pick.randint(2, pick.choice([20, 90, 900]))
    # The first sizes differ from each other, so that none are taken to be equal.
    sizes = [
        (41, 43, 29, 31),
        (17, 9000, 3, 40),
        (5, 70, 4, 12000),
        *([length() for _ in range(4)] for _ in range(150)),
    ]
    image = lambda h, w: channels_last(torch.randint(256, (2, channels, h, w), dtype=torch.uint8))
    check_fenced(fn, ((image(h, w), torch.empty(0, *size)) for h, w, *size in sizes), "fixed point")


@pytest.mark.parametrize(
    ("dtype", "channels", "mode"),
    [
        (torch.uint8, 3, "bilinear"),
        pytest.param(torch.uint8, 1, "bicubic", marks=full),
        pytest.param(torch.uint8, 3, "nearest", marks=full),
        pytest.param(torch.int16, 2, "bilinear", marks=full),
        pytest.param(torch.float16, 3, "bicubic", marks=full),
        pytest.param(torch.bfloat16, 1, "bilinear", marks=full),
        pytest.param(torch.float32, 3, "bilinear", marks=full),
    ],
)
@pytest.mark.parametrize("flipped", [[], [2], pytest.param([1, 3], marks=full)], ids=str)
def test_a_warp_with_whole_vectors_inside_the_image_at_its_edge_and_outside(dtype, channels, mode, flipped):
    def fn(x, grid):
        return F.grid_sample((x.flip(flipped) if flipped else x).float(), grid, mode, align_corners=True)

    def case(h, w, zoom):
        theta = torch.tensor([[1.0, 0.02, 0], [-0.03, 1, 0]]).expand(2, 2, 3) * zoom
        grid = F.affine_grid(theta, (2, 1, h + 7, 2 * w + 31), align_corners=True)
        return channels_last(torch.randint(256, (2, channels, h, w)).to(dtype)), grid

    cases = (case(h, w, zoom) for h, w in ((19, 37), (5, 6), (9, 70)) for zoom in (0.9, 0.99, 1, 1, 3, 3))
    check_fenced(fn, cases, "C++ sampling")
