"""The rewrites of filters."""

import pytest
import torch
import torch.nn.functional as F
from expecttest import assert_expected_inline

from harness.compare import channels_last, check
from tests import graphs
from tests.programs.compare import compiling
from tests.rewrites.support import changes, leaf, rand


def test_filter_separably():
    fn = lambda x, a, b: F.conv2d(x, (a[:, None] * b)[None, None], padding=1)
    assert_expected_inline(
        changes("filter_separably", fn, rand(2, 1, 6, 20), rand(3), rand(5)),
        """\
  in0: float32[3]
  in1: float32[5]
  in2: float32[2, 1, 6, 20]
- v0 = unsqueeze(in0, 1)
- v1 = mul(v0, in1)
- v2 = unsqueeze(v1, 0)
- v3 = unsqueeze(v2, 1)
- v4 = convolution(in2, v3, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1)
+ v5 = clone(in0)
+ v6 = view(v5, [3, 1])
+ v7 = expand(v6, [3, 5])
+ v8 = clone(v7)
+ v9 = view(v8, [1, 3, 5])
+ v10 = clone(v9)
+ v11 = view(v10, [1, 1, 3, 5])
+ v12 = slice(v11, 3, 0, 1)
+ v13 = clone(v12)
+ v14 = view(v13, [1, 3])
+ v15 = expand(in1, [3, 5])
+ v16 = clone(v15)
+ v17 = view(v16, [1, 3, 5])
+ v18 = clone(v17)
+ v19 = view(v18, [1, 1, 3, 5])
+ v20 = slice(v19, 2, 0, 1)
+ v21 = clone(v20)
+ v22 = view(v21, [1, 5])
+ v23 = SeparableFilter(image=in2, dims=[2, 3], taps=[v14, v22], lengths=[6, 18], strides=[1, 1], before=[1, 1], after=[1, 1], modes=[constant, constant], divisors=[none, none], transposed=False, channels_last=False)""",
    )


def test_join_passes():
    fn = lambda x: F.avg_pool2d(F.avg_pool2d(x, (3, 1), 1), (1, 5), 1)
    assert_expected_inline(
        changes("join_passes", fn, rand(1, 2, 6, 20)),
        """\
  in0: float32[1, 2, 6, 20]
  v0 = full([1, 3], 1)
- v1 = SeparableFilter(image=in0, dims=[2], taps=[v0], lengths=[4], strides=[1], before=[0], after=[0], modes=[constant], divisors=[padded], transposed=False, channels_last=False)
  v2 = full([1, 5], 1)
- v3 = SeparableFilter(image=v1, dims=[3], taps=[v2], lengths=[16], strides=[1], before=[0], after=[0], modes=[constant], divisors=[padded], transposed=False, channels_last=False)
+ v4 = SeparableFilter(image=in0, dims=[2, 3], taps=[v0, v2], lengths=[4, 16], strides=[1, 1], before=[0, 0], after=[0, 0], modes=[constant, constant], divisors=[padded, padded], transposed=False, channels_last=False)""",
    )


def test_fold_padding():
    fn = lambda x: F.avg_pool2d(F.pad(x, (1, 1, 0, 0), "reflect"), (1, 3), 1)
    assert_expected_inline(
        changes("fold_padding", fn, rand(1, 2, 6, 20)),
        """\
  in0: float32[1, 2, 6, 20]
- v0 = Pad(image=in0, before=[0, 1], after=[0, 1], mode=reflect, transposed=False, channels_last=False)
  v1 = full([1, 3], 1)
- v2 = SeparableFilter(image=v0, dims=[3], taps=[v1], lengths=[20], strides=[1], before=[0], after=[0], modes=[constant], divisors=[padded], transposed=False, channels_last=False)
+ v3 = SeparableFilter(image=in0, dims=[3], taps=[v1], lengths=[20], strides=[1], before=[1], after=[1], modes=[reflect], divisors=[padded], transposed=False, channels_last=False)""",
    )


def test_fold_gradient_of_padding():
    fn = lambda x: F.avg_pool2d(F.pad(x, (1, 1, 0, 0), "reflect"), (1, 3), 1)
    assert_expected_inline(
        changes("fold_gradient_of_padding", fn, leaf(1, 2, 6, 20)),
        """\
  in0: float32[1, 2, 6, 20]
  v0 = full([1, 3], 1)
- v1 = SeparableFilter(image=in0, dims=[3], taps=[v0], lengths=[22], strides=[1], before=[0], after=[0], modes=[constant], divisors=[padded], transposed=True, channels_last=False)
- v2 = Pad(image=v1, before=[0, 1], after=[0, 1], mode=reflect, transposed=True, channels_last=False)
+ v3 = SeparableFilter(image=in0, dims=[3], taps=[v0], lengths=[20], strides=[1], before=[1], after=[1], modes=[reflect], divisors=[padded], transposed=True, channels_last=False)""",
    )


def test_few_taps_at_a_stride_are_added_by_stock():
    assert "avg_pool2d(in0, [3, 3], [2, 2])" in changes(
        "add_few_taps", lambda x: F.avg_pool2d(x, 3, 2), leaf(2, 3, 9, 40)
    )


def test_add_few_taps():
    found = changes("add_few_taps", lambda x: F.avg_pool2d(x, (2, 3), (2, 1)), leaf(2, 3, 9, 30))
    assert "avg_pool2d(in0, [2, 3], [2, 1])" in found


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("padding", "first"), [(0, 0), (0, 3), (2, 1)])
def test_a_short_crop_of_means_is_added_by_stock(padding, first, dynamic):
    fn = lambda x: F.avg_pool1d(x, 5, 3, padding)[..., first : first + 8] + 1
    assert "avg_pool2d(" in changes("add_few_taps", fn, leaf(2, 3, 90), dynamic=dynamic)


def test_far_windows_of_a_line_with_gaps_are_added_by_stock():
    fn = lambda x: F.avg_pool2d(x[..., ::2], (3, 5), (2, 5))
    assert "avg_pool2d(" in changes("add_few_taps", fn, rand(2, 3, 9, 600))


def test_a_moving_average_along_one_axis_is_added_by_stock():
    assert "avg_pool2d(" in changes("add_few_taps", lambda x: F.avg_pool1d(x, 13, 1), rand(2, 3, 600))


def test_means_whose_last_window_may_be_cut_compile_once():
    fn = lambda x: F.avg_pool2d(x, 2, (2, 1), ceil_mode=True)
    result = check(fn, rand(2, 3, 20, 91), also=[(rand(2, 3, 21, 92),)], fires="separable filter", dynamic=True)
    assert len(result.graphs) == 1


def test_add_padded_tiles():
    fn = lambda x: F.avg_pool2d(x.relu(), (7, 5), (7, 5), (3, 1))
    assert "[7, 5], [7, 5], [3, 1]" in changes("add_padded_tiles", fn, channels_last(leaf(2, 16, 15, 43)))


OTHER_TILES = {
    "a costly image": lambda x: F.avg_pool2d(x.sigmoid(), 7, 7, 3),
    "a cut window": lambda x: F.avg_pool2d(x, 7, 7, 1, ceil_mode=True),
    "a divisor without the padding": lambda x: F.avg_pool2d(x, 7, 7, 3, count_include_pad=False),
    "overlap": lambda x: F.avg_pool2d(x, 7, 6, 3),
}


@pytest.mark.parametrize("case", OTHER_TILES)
def test_other_padded_means_of_wide_pixels_keep_the_kernel(case):
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("add_padded_tiles", OTHER_TILES[case], channels_last(rand(2, 16, 15, 43)))


@pytest.mark.parametrize("crop", [slice(1, None), slice(None, -1), slice(None, None, 2)])
def test_a_crop_of_padded_tiles_keeps_its_windows(crop):
    check(lambda x: F.avg_pool2d(x, 7, 7, 3)[..., crop] + 1, channels_last(rand(2, 16, 15, 43)), fires=None)


def test_store_costly_image():
    fn = lambda x: F.avg_pool2d(x.tanh(), 3, 1, 1)
    assert "Stored(" in changes("store_costly_image", fn, channels_last(rand(2, 16, 5, 9)))


def test_a_costly_image_is_not_stored_for_a_small_crop():
    with pytest.raises(AssertionError, match="changed nothing"):
        changes(
            "store_costly_image", lambda x: F.avg_pool2d(x.tanh(), 3, 1, 1)[:1] * 2, channels_last(rand(4, 16, 5, 9))
        )


def test_filter_in_memory_order():
    fn = lambda x: F.avg_pool3d(x.permute(0, 1, 4, 2, 3), (5, 1, 3), (1, 1, 2), (2, 0, 1), count_include_pad=False)
    assert "dims=[3, 4]" in changes("filter_in_memory_order", fn, leaf(2, 2, 4, 37, 20))


def test_channels_are_summed_before_a_filter_that_they_share():
    assert "sum(in0" in changes("reduce_first", lambda x: F.avg_pool2d(x, 5, 1, 2).sum(1), leaf(2, 3, 9, 30))


NOT_REWRITTEN = {
    "a last window that is cut": ("add_few_taps", lambda x: F.avg_pool2d(x, (2, 3), (2, 1), ceil_mode=True)),
    "a crop that has padding": ("add_few_taps", lambda x: F.avg_pool2d(x, (1, 5), (1, 3), (0, 2))[..., :8] + 1),
    "far windows of a dense line": ("add_few_taps", lambda x: F.avg_pool2d(x, (1, 13), (1, 5))),
    "many taps of a line": ("add_few_taps", lambda x: F.avg_pool2d(x, (1, 17), 1)),
    "a dozen taps that separate": ("add_few_taps", lambda x: F.avg_pool2d(x, (3, 4), 1)),
    "padded taps": ("add_few_taps", lambda x: F.avg_pool2d(x, (1, 3), 1, (0, 1))),
    "taps at a long stride": ("add_few_taps", lambda x: F.avg_pool2d(x, (1, 6), (1, 5))),
    "taps of a costly image": ("add_few_taps", lambda x: F.avg_pool2d(x.tanh(), (1, 3), 1)),
    "another divisor": ("add_few_taps", lambda x: F.avg_pool2d(x, (1, 3), 1, divisor_override=2)),
    "windows that do not overlap": ("store_costly_image", lambda x: F.avg_pool2d(x.tanh(), 2, 8)),
    "lines in order": ("filter_in_memory_order", lambda x: F.avg_pool2d(x, 5, 1)),
    "the maximum of means": ("reduce_first", lambda x: F.avg_pool2d(x, 5, 1).amax(1)),
    "taps for each channel": (
        "reduce_first",
        lambda x: F.conv2d(x, torch.arange(9.0).view(3, 1, 1, 3), groups=3).sum(1),
    ),
    "a resize that skips most pixels": ("reduce_first", lambda x: F.interpolate(x, (2, 9), mode="bilinear").sum(1)),
}


@pytest.mark.parametrize("case", NOT_REWRITTEN)
def test_what_a_rewrite_of_means_leaves_alone(case):
    with pytest.raises(AssertionError, match="changed nothing"):
        changes(*NOT_REWRITTEN[case], rand(2, 3, 19, 90))


@pytest.mark.parametrize(
    ("fn", "shape"),
    [
        (lambda x: F.avg_pool2d(x.relu(), 7), (2, 8, 40, 33)),
        (lambda x: F.avg_pool2d(x, 5, 8), (2, 8, 40, 33)),
        (lambda x: F.avg_pool2d(x, (3, 5), (2, 4)), (2, 8, 40, 33)),
    ],
    ids=["tiles", "gaps", "a little overlap"],
)
def test_short_lines_that_are_read_about_once_are_added_by_stock(fn, shape):
    assert "avg_pool2d(" in changes("add_few_taps", fn, rand(*shape))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: F.avg_pool2d(x.sigmoid(), 7),
        lambda x: F.avg_pool2d(x, 7, 8),
        lambda x: F.avg_pool2d(x, 5, 5, 2),
        lambda x: F.avg_pool2d(x, 5, 2),
    ],
    ids=["a costly image", "too many taps to unroll", "padding", "much overlap"],
)
def test_other_short_lines_are_left_to_the_kernel(fn):
    with compiling("generated"), graphs.changes("add_few_taps") as found:
        check(fn, rand(2, 8, 40, 33), fires="short lines")
    assert not found
