"""A kernel whose lines are short takes several planes as the channels of a pixel."""

import pytest
import torch
import torch.nn.functional as F

from harness.compare import channels_last, check
from inductor_decomps.codegen.short_lines import images_joined
from tests.conftest import full
from tests.scatter.support import checked_on
from tests.stock.test_loops import HAS_VECTORS
from tests.window.test_values import leaf, special_values

PIXELS = "short lines"


def count(result):
    return sum(PIXELS in strategy for strategy in result.strategies)


def windows(x):
    return (
        *F.max_pool2d(x * 2, 3, 2, 1, return_indices=True),
        *F.adaptive_max_pool2d(x, (4, 3), return_indices=True),
    )


def resizes(x):
    return F.interpolate(x.relu(), (17, 9), mode="bicubic").sin(), F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)


@pytest.mark.parametrize("planes", [(2, 19), pytest.param((8, 4), marks=full), (3, 3)], ids=str)
def test_windows_have_eagers_values_positions_and_gradients(planes):
    assert count(check(windows, special_values(*planes, 59, 5).requires_grad_(), fires=None)) == 2


@pytest.mark.parametrize("dtype", [torch.float32, *(pytest.param(t, marks=full) for t in (torch.float64, torch.half))])
def test_resizes_and_means_have_eagers_values_and_gradients(dtype):
    assert count(check(resizes, leaf(8, 4, 19, 5, dtype=dtype), fires=None)) == 4


@pytest.mark.parametrize(("length", "copies"), [(50, 1), (70, 0)])
def test_adaptive_windows_of_short_sequences(length, copies):
    fn = lambda x: F.adaptive_max_pool1d(x, 7, return_indices=True)
    assert count(check(fn, special_values(30, 19, length).requires_grad_(), fires="max pooling")) == copies


@full
@pytest.mark.parametrize("fn", [windows, resizes])
def test_a_later_call_may_have_long_lines_and_few_planes(fn):
    later = [(torch.randn(2, 2, 11, 70),), (torch.randn(40, 3, 6, 4),)]
    result = check(fn, torch.randn(5, 3, 39, 7), also=later, fires=PIXELS, dynamic=True)
    assert len(result.graphs) == 1


@pytest.mark.parametrize("height", [4, pytest.param(9, marks=full)])
def test_a_transposed_image_is_copied_whatever_the_length_of_its_dense_axis(height):
    assert count(check(windows, special_values(8, 19, 5, height).mT.requires_grad_(), fires=None)) >= 2


def test_volumes_and_images_with_no_batch():
    fn = lambda x: (F.max_pool3d(x, 2), F.avg_pool3d(x, 3, 2, 1))
    assert count(checked_on("generated", fn, leaf(17, 8, 16, 4), fires=None)) == 3


def test_a_padding_copies_its_short_lines_as_they_are():
    result = check(lambda x: F.pad(x.flip(-1), (2, 1, 0, 3), "circular"), leaf(2, 19, 59, 5), fires="circular padding")
    assert count(result) == 0 and len(result.graphs[0].kernels) == 1


@pytest.mark.parametrize(("window", "dynamic"), [((2, 2), True), ((3, 2), False), ((5, 5), False)])
def test_whole_windows_on_short_lines_are_maxima_in_one_loop(window, dynamic):
    image, later = special_values(2, 19, 20, 14), [(special_values(3, 4, 7, 90),)] * dynamic
    result = check(lambda x: F.max_pool2d(x, *window), image, also=later, fires="maxima of each", dynamic=dynamic)
    assert count(result) == 0 and len(result.kernels) == 1


LEFT_ALONE = {
    "few planes": torch.randn(2, 3, 99, 5),
    "few lines": torch.randn(2, 16, 9, 5),
    "long lines": torch.randn(2, 16, 19, 140),
    "pixels already": channels_last(torch.randn(2, 16, 19, 5)),
}


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_what_is_not_copied(name):
    assert count(checked_on("generated", lambda x: (windows(x), resizes(x)), LEFT_ALONE[name], fires=None)) == 0


def test_a_resize_that_skips_most_pixels_or_rounds_bytes_copies_nothing():
    fn = lambda x, photo: (F.interpolate(x, (2, 3), mode="bilinear"), F.interpolate(photo, (47, 9), mode="bilinear"))
    photo = torch.randint(256, (4, 4, 39, 5), dtype=torch.uint8)
    assert count(check(fn, torch.randn(2, 16, 40, 12), photo, fires="linear")) == 0


def test_the_images_that_share_a_pixel_divide_the_batch():
    assert [images_joined(*planes) for planes in [(64, 16), (64, 3), (24, 4), (6, 3), (7, 1)]] == [1, 16, 8, 6, 7]


def test_a_nearest_resize_copies_pixels_unless_it_is_only_reduced():
    x = torch.randn(8, 4, 19, 4)
    check(lambda x: F.interpolate(x, (40, 5)).sin(), x, fires=PIXELS)
    assert len(check(lambda x: F.interpolate(x, (40, 5)).amax(-1), x, fires="C++ gather").kernels) == 1


@pytest.mark.parametrize("channels", [3, 16])
def test_a_batch_that_depends_on_data_may_be_empty(channels):
    fn = lambda x, keep: F.interpolate(x[keep], (40, 9), mode="bilinear")
    x, keep = torch.randn(20, channels, 30, 7), torch.arange(20) % 3 > 0
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert count(check(fn, x, keep, also=[(x, keep & False)], fires="linear")) == (channels == 16)


def test_a_result_may_feed_a_cat():
    fn = lambda x, skip: torch.cat([F.interpolate(x, scale_factor=2, mode="bilinear"), F.avg_pool2d(skip, 3, 1, 1)], 1)
    assert count(check(fn, leaf(4, 24, 7, 7), leaf(4, 12, 14, 14), fires=None)) == 4


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=full)])
def test_a_transposed_image_is_copied_by_tiles(dynamic):
    fn = lambda x: F.max_pool2d(x.mT, 3, 2, 1, return_indices=True)
    result = check(fn, special_values(2, 19, 5, 59), fires=PIXELS, dynamic=dynamic)
    assert ("transpose_tile" in result.kernels[0].source) == HAS_VECTORS


def test_a_flipped_plane_with_one_window_is_copied_once_and_taken_as_one_line():
    fn = lambda x: F.adaptive_max_pool2d(x.flip(-1), 1, return_indices=True)
    assert count(check(fn, special_values(2, 16, 90, 7), fires="C++ max pooling")) == 0


def test_an_area_resize_by_a_whole_factor_is_not_transposed():
    result = check(lambda x: F.interpolate(x, (20, 7), mode="area"), torch.randn(2, 8, 40, 14), fires=None)
    assert count(result) == 0 and result.intermediate_bytes == 0


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", ["constant", "reflect", "circular"])
def test_a_filter_down_short_lines_transposes_nothing(mode, dynamic):
    def blurred(x, taps):
        return F.conv2d(F.pad(x.relu(), (0, 0, 2, 2), mode), taps[:, None].expand(16, 1, -1, -1), groups=16) + 1

    x, other, taps = torch.randn(2, 16, 41, 7), torch.randn(3, 16, 9, 5), torch.rand(5)
    also = [(other.requires_grad_(), taps)] * dynamic
    result = check(blurred, x.requires_grad_(), taps, fires="each line as a pixel", also=also, dynamic=dynamic)
    assert not any("planes taken together" in each for each in result.strategies)


def test_a_filter_down_a_few_short_lines_takes_planes_together():
    check(lambda x: F.avg_pool2d(x, (5, 1), 1, (2, 0)), torch.randn(8, 16, 9, 7), fires="planes taken together")
