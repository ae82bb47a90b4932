"""The rewrites of resizes."""

import pytest
import torch
import torch.nn.functional as F
from expecttest import assert_expected_inline

from harness.compare import LAYOUTS, check
from tests.rewrites.support import changes, image, rand


def test_fold_crop():
    found = changes("fold_crop", lambda x: F.interpolate(x, scale_factor=2).relu()[..., 2:7] + 1, image())
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 2, 5, 6]
- v0 = Resample(image=in0, filter=nearest, scales=[2.0, 2.0], align_corners=False, transposed=False, general_kernel=True, size=[10, 12], crop_start=[0, 0], crop_size=[10, 12], crop_step=[1, 1], excess=[0, 0])
- v1 = relu(v0)
- v2 = slice(v1, 3, 2, 7)
+ v3 = Resample(image=in0, filter=nearest, scales=[2.0, 2.0], align_corners=False, transposed=False, general_kernel=True, size=[10, 12], crop_start=[0, 2], crop_size=[10, 5], crop_step=[1, 1], excess=[0, 0])
+ v4 = relu(v3)""",
    )


def stacked(x):
    return torch.stack([F.interpolate(x, (7, 9)), F.interpolate(x.flip(-1), (7, 9))])


def test_add_stacked_resizes():
    found = changes("add_stacked_resizes", lambda x: stacked(x).mean(0), image())
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 2, 5, 6]
  v0 = Resample(image=in0, filter=nearest, scales=[0.0, 0.0], align_corners=False, transposed=False, general_kernel=True, size=[7, 9], crop_start=[0, 0], crop_size=[7, 9], crop_step=[1, 1], excess=[0, 0])
  v1 = rev(in0, [3])
  v2 = Resample(image=v1, filter=nearest, scales=[0.0, 0.0], align_corners=False, transposed=False, general_kernel=True, size=[7, 9], crop_start=[0, 0], crop_size=[7, 9], crop_step=[1, 1], excess=[0, 0])
- v3 = cat([v0, v2])
- v4 = view(v3, [2, 1, 2, 7, 9])
- v5 = mean(v4, [0])
+ v6 = add(v0, v2)
+ v7 = div(v6, 2)""",
    )


@pytest.mark.parametrize(
    ("fn", "dtype"),
    [
        (lambda x: stacked(x).mean(0), torch.bfloat16),
        (lambda x: stacked(x).mean(2), torch.float32),
        (lambda x: stacked(x).sum(0, dtype=torch.float64), torch.float32),
        (lambda x: ((y := stacked(x)).mean(0), y), torch.float32),
    ],
)
def test_a_stack_that_stays(fn, dtype):
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("add_stacked_resizes", fn, image().to(dtype))


def test_fuse_reductions():
    found = changes(
        "fuse_reductions", lambda x: F.interpolate(x, scale_factor=2, mode="bilinear").exp().sum(1), image()
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 2, 5, 6]
- v0 = Resample(image=in0, filter=linear, scales=[2.0, 2.0], align_corners=False, transposed=False, general_kernel=False, size=[10, 12], crop_start=[0, 0], crop_size=[10, 12], crop_step=[1, 1], excess=[0, 0])
- v1 = exp(v0)
- v2 = sum(v1, [1])
+ v3 = ReduceResampled(image=in0, filter=linear, scales=[2.0, 2.0], align_corners=False, transposed=False, general_kernel=False, size=[10, 12], crop_start=[0, 0], crop_size=[10, 12], crop_step=[1, 1], excess=[0, 0], operands=[], numbers=[], results=[step2])
        step0 = resized()
        step1 = exp(step0)
        step2 = sum(step1)
+ v4 = v3[0]
+ v5 = clone(v4)
+ v6 = view(v5, [1, 10, 12])""",
    )


def test_follow_memory_order():
    found = changes("follow_memory_order", lambda x: F.interpolate(x.mT, (3, 2), mode="bilinear"), image())
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 2, 5, 6]
  v0 = permute(in0, [0, 1, 3, 2])
- v1 = Resample(image=v0, filter=linear, scales=[0.0, 0.0], align_corners=False, transposed=False, general_kernel=False, size=[3, 2], crop_start=[0, 0], crop_size=[3, 2], crop_step=[1, 1], excess=[0, 0])
+ v2 = permute(v0, [0, 1, 3, 2])
+ v3 = Resample(image=v2, filter=linear, scales=[0.0, 0.0], align_corners=False, transposed=False, general_kernel=False, size=[2, 3], crop_start=[0, 0], crop_size=[2, 3], crop_step=[1, 1], excess=[0, 0])
+ v4 = permute(v3, [0, 1, 3, 2])
+ v5 = clone(v4)""",
    )


def deepened(x, size=(14, 3, 5), align_corners=False):
    return F.interpolate(x, size, mode="trilinear", align_corners=align_corners)


def test_shrink_planes_first():
    assert "size=[4, 3, 5]" in changes("shrink_planes_first", deepened, rand(2, 3, 4, 9, 20))


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_planes_are_shrunk_first_for_a_crop_and_with_aligned_corners(layout, dynamic):
    fn = lambda x: (deepened(x)[:, :, 2:9] * 2, deepened(x * 3, align_corners=True))
    found = changes("shrink_planes_first", fn, LAYOUTS[layout](rand(2, 3, 4, 9, 20)), dynamic=dynamic)
    assert sum(line.startswith("+") and "= Resample(" in line for line in found.splitlines()) == 4


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_infinity_spreads_no_further_in_two_steps(dynamic):
    x = rand(2, 3, 4, 9, 20)
    x[0, 1, 1, 3, 9], x[1, 2, 3, 1, 1] = torch.inf, torch.nan
    result = check(lambda x: deepened(x, (14, 4, 7)), x, fires="planes shrunk", dynamic=dynamic)
    assert result.results[0].isinf().any() and result.results[0].isnan().any()


@pytest.mark.parametrize(
    ("size", "dtype"),
    [((4, 3, 5), torch.float32), ((14, 9, 20), torch.float32), ((14, 3, 5), torch.bfloat16)],
    ids=["no deeper", "no smaller", "rounded"],
)
def test_volumes_that_are_resized_in_one_step(size, dtype):
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("shrink_planes_first", lambda x: deepened(x, size), rand(2, 3, 4, 9, 20).to(dtype))


def test_resize_along_long_axis():
    found = changes("resize_along_long_axis", lambda x: F.interpolate(x, (50, 2), mode="bilinear"), rand(1, 2, 40, 1))
    assert "- v0 = Resample(image=in0" in found and "size=[2, 50]" in found


@pytest.mark.parametrize(
    "x", [rand(1, 2, 40, 9), rand(1, 2, 9, 1), rand(1, 2, 40, 1).byte()], ids=["wide", "low", "rounded"]
)
def test_images_that_are_not_tall_and_narrow_floats_keep_their_axes(x):
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("resize_along_long_axis", lambda x: F.interpolate(x, (50, 2), mode="bilinear"), x)
