"""The rewrites of warps."""

import pytest
import torch
import torch.nn.functional as F
from expecttest import assert_expected_inline

from tests.rewrites.support import changes, grid, image, leaf, rand, warp


def test_sample_constant_image():
    found = changes("sample_constant_image", lambda x, grid: warp(torch.ones_like(x), grid), image(), grid())
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 3, 4, 2]
- v0 = full([1, 2, 5, 6], 1)
- v1 = Sample(grid=[in0], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=v0, channels_last=False)
+ v2 = Coverage(grid=[in0], points=[3, 4], mode=bilinear, padding=zeros, units=edges, size=[1, 1, 5, 6], dtype=float32)
+ v3 = expand(v2, [1, 2, 3, 4])
+ v4 = clone(v3)""",
    )


def test_read_piece_of_samples():
    found = changes(
        "read_piece_of_samples",
        lambda x, grid: warp(torch.cat([x, torch.ones_like(x[:, :1])], 1), grid)[:, :-1] + 1,
        image(),
        grid(),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 3, 4, 2]
  in1: float32[1, 2, 5, 6]
- v0 = Coverage(grid=[in0], points=[3, 4], mode=bilinear, padding=zeros, units=edges, size=[1, 1, 5, 6], dtype=float32)
- v1 = expand(v0, [1, 1, 3, 4])
  v2 = Sample(grid=[in0], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in1, channels_last=False)
- v3 = cat([v2, v1], 1)
- v4 = slice(v3, 1, 0, -1)""",
    )


def test_compute_one_channel():
    found = changes(
        "compute_one_channel", lambda x, grid: x[..., :3, :4] * (warp(torch.ones_like(x), grid) > 0.9), image(), grid()
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 3, 4, 2]
  v0 = Coverage(grid=[in0], points=[3, 4], mode=bilinear, padding=zeros, units=edges, size=[1, 1, 5, 6], dtype=float32)
- v1 = expand(v0, [1, 2, 3, 4])
- v2 = clone(v1)
- v3 = gt(v2, 0.9)
+ v4 = gt(v0, 0.9)
+ v5 = expand(v4, [1, 2, 3, 4])
+ v6 = clone(v5)""",
    )


def test_fuse_theta_gradient():
    found = changes(
        "fuse_theta_gradient",
        lambda x, theta: warp(x, F.affine_grid(theta, [1, 2, 3, 4], False)),
        image().double(),
        leaf(1, 2, 3, dtype=torch.float64),
    )
    assert_expected_inline(
        found,
        """\
  in0: float64[1, 2, 3]
  in1: float64[1, 2, 5, 6]
  in2: float64[1, 2, 3, 4]
  v0 = unsqueeze(in0, 1)
  v1 = unsqueeze(v0, 2)
  v2 = unbind(v1, -1)
  v3 = v2[2]
  v4 = v2[1]
  v5 = iota(3, start=0, step=1)
  v6 = convert_element_type(v5, float64)
  v7 = sub(v6, 1.0)
  v8 = mul(v7, 0.6666666666666666)
  v9 = view(v8, [3, 1])
  v10 = unsqueeze(v9, 2)
  v11 = mul(v4, v10)
  v12 = add(v3, v11)
  v13 = v2[0]
  v14 = iota(4, start=0, step=1)
  v15 = convert_element_type(v14, float64)
  v16 = sub(v15, 1.5)
  v17 = mul(v16, 0.5)
  v18 = unsqueeze(v17, 1)
  v19 = mul(v13, v18)
  v20 = add(v12, v19)
- v21 = SampleGridGradient(grid=[v20], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in1, weight=in2)
- v22 = permute(v21, [0, 2, 3, 1])
- v23 = clone(v22)
- v24 = ThetaGradient(grad=v23, align_corners=False)
+ v25 = iota(4, start=0, step=1)
+ v26 = convert_element_type(v25, float64)
+ v27 = sub(v26, 1.5)
+ v28 = mul(v27, 0.5)
+ v29 = view(v28, [4])
+ v30 = iota(3, start=0, step=1)
+ v31 = convert_element_type(v30, float64)
+ v32 = sub(v31, 1.0)
+ v33 = mul(v32, 0.6666666666666666)
+ v34 = view(v33, [3, 1])
+ v35 = expand(v29, [3, 4])
+ v36 = expand(v34, [3, 4])
+ v37 = SampleThetaGradient(grid=[v20], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in1, weight=in2, centres=[v35, v36])""",
    )


def test_spell_out_products():
    found = changes("spell_out_products", lambda x, grid, w: warp(x, grid) @ w, image(), grid(), rand(1, 2, 4, 1))
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 3, 4, 2]
  in1: float32[1, 2, 5, 6]
  in2: float32[1, 2, 4, 1]
  v0 = Sample(grid=[in0], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in1, channels_last=False)
  v1 = expand(v0, [1, 2, 3, 4])
  v2 = view(v1, [2, 3, 4])
  v3 = expand(in2, [1, 2, 4, 1])
  v4 = view(v3, [2, 4, 1])
- v5 = bmm(v2, v4)
+ v6 = unsqueeze(v2, 3)
+ v7 = unsqueeze(v4, 1)
+ v8 = mul(v6, v7)
+ v9 = sum(v8, [2])""",
    )


def test_fuse_weighted_sums():
    found = changes(
        "fuse_weighted_sums", lambda x, grid, w: (warp(x, grid) * w).sum(-1), image(), grid(), rand(1, 1, 3, 4)
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 3, 4, 2]
  in1: float32[1, 2, 5, 6]
  in2: float32[1, 1, 3, 4]
- v0 = Sample(grid=[in0], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in1, channels_last=False)
- v1 = mul(v0, in2)
- v2 = sum(v1, [-1])
+ v3 = expand(in2, [1, 2, 3, 4])
+ v4 = SampleSum(grid=[in0], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in1, weight=v3)
+ v5 = clone(v4)
+ v6 = view(v5, [1, 2, 3])""",
    )


def test_share_weighted_sum_gradients():
    found = changes(
        "share_weighted_sum_gradients",
        lambda x, grid, w: (warp(x, grid) * w).sum(-1),
        image(),
        grid().requires_grad_(),
        leaf(1, 1, 3, 4),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 2, 3]
  in1: float32[1, 1, 3, 4]
  in2: float32[1, 3, 4, 2]
  in3: float32[1, 2, 5, 6]
- v0 = unsqueeze(in0, -1)
- v1 = expand(v0, [1, 2, 3, 4])
- v2 = mul(v1, in1)
- v3 = SampleDot(grid=[in2], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in3, weight=v1)
- v4 = SampleGridGradient(grid=[in2], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in3, weight=v2)
+ v5 = unsqueeze(in0, -1)
+ v6 = expand(v5, [1, 2, 3, 4])
+ v7 = expand(v6, [1, 2, 3, 4])
+ v8 = SampleGridGradientAndDot(grid=[in2], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in3, weight=v7)
+ v9 = slice(v8, 1, 2, 3)
+ v10 = expand(in1, [1, 2, 3, 4])
+ v11 = slice(v8, 1, 0, 2)
+ v12 = slice(v10, 1, 0, 1)
+ v13 = mul(v11, v12)
+ v14 = clone(v9)""",
    )


def test_split_grids():
    found = changes(
        "split_grids", lambda x, u, v: warp(x, torch.stack([u, v], -1)), image(), rand(1, 3, 4), rand(1, 3, 4)
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 3, 4]
  in1: float32[1, 3, 4]
  in2: float32[1, 2, 5, 6]
  v0 = unsqueeze(in0, 3)
  v1 = unsqueeze(in1, 3)
- v2 = cat([v0, v1], -1)
- v3 = Sample(grid=[v2], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in2, channels_last=False)
+ v4 = Sample(grid=[v0, v1], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in2, channels_last=False)""",
    )


def test_prefer_channels_last():
    found = changes("prefer_channels_last", lambda x, grid: warp(x, grid).movedim(1, -1).contiguous(), image(), grid())
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 3, 4, 2]
  in1: float32[1, 2, 5, 6]
- v0 = Sample(grid=[in0], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in1, channels_last=False)
+ v1 = Sample(grid=[in0], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in1, channels_last=True)""",
    )


def test_join_before_reshaping():
    found = changes(
        "join_before_reshaping",
        lambda x, grid: torch.cat([warp(x, grid).view(1, -1), warp(x + 1, grid).view(1, -1)], 1),
        image(),
        grid(),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 3, 4, 2]
  in1: float32[1, 2, 5, 6]
  v0 = Sample(grid=[in0], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in1, channels_last=False)
- v1 = reshape(v0, [1, -1])
  v2 = add(in1, 1)
  v3 = Sample(grid=[in0], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=v2, channels_last=False)
- v4 = reshape(v3, [1, -1])
- v5 = cat([v1, v4], 1)
+ v6 = cat([v0, v3], 1)
+ v7 = reshape(v6, [1, 48])""",
    )


def test_sample_by_formula():
    found = changes("sample_by_formula", lambda x, grid: warp(x.sigmoid(), grid), rand(1, 2, 50, 60), grid())
    assert "= Sample(" in found and found.count("= gather(") == 1 and found.count("= Stored(") == 2


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, grid: warp(x, grid),
        lambda x, grid: warp(x.double(), grid.double()),
        lambda x, grid: warp(x.flip(3), grid),
        lambda x, grid: warp(x[..., :9, :9].sigmoid(), grid),
        lambda x, grid: (warp(image := x.sigmoid(), grid), image),
        lambda x, grid: F.grid_sample(x.sigmoid(), grid, "bicubic", align_corners=False),
    ],
    ids=["stored", "cast", "flipped", "small", "also returned", "bicubic"],
)
def test_samples_that_keep_their_kernel(fn):
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("sample_by_formula", fn, rand(1, 2, 50, 60), grid())
