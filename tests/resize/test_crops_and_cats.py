import re

import pytest
import torch
import torch.nn.functional as F

from harness.compare import check
from tests import graphs
from tests.conftest import full, full_on
from tests.resize.support import AS_IF_LARGE, image, only_full
from tests.scatter.support import checked_on


def double(x):
    return F.interpolate(x, scale_factor=2, mode="bilinear")


@full_on("triton")
def test_preprocessing_is_one_pass_over_the_crop(target):
    def fn(x, mean, std):
        y = F.interpolate(x.float(), size=(20, 36), mode="bilinear", antialias=True)
        return ((y / 255)[..., 1:19, -26:26] - mean) / std

    x = image(2, 3, 45, 80, dtype=torch.uint8, layout="channels_last")
    result = check(fn, x, torch.rand(3, 1, 1), torch.rand(3, 1, 1) + 1, fires="antialiased", target=target)
    assert result.intermediate_bytes <= (0 if target == "cpp" else 2 * 3 * 45 * 16 * 4)
    assert len(result.kernels) == (1 if target == "cpp" else 2)


@full
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_crop_has_a_gradient(target, dynamic):
    fn = lambda x: double(x)[:, :, -7:, 1:-2] + 1
    check(fn, image(2, 3, 5, 7, train=True), fires="linear", target=target, dynamic=dynamic)


@pytest.mark.parametrize(
    ("mode", "size", "dtype", "dynamic"),
    [
        ("bilinear", (31, 80), torch.float32, True),
        ("bilinear", (31, 45), torch.float32, False),  # the width is kept, so each column would only be copied
        only_full("bicubic", (12, 80), torch.uint8, True),
        only_full("nearest", (31, 80), torch.float32, True),
        only_full("area", (12, 30), torch.float32, False),
    ],
)
def test_only_the_pixels_that_a_slice_steps_on_are_computed(target, mode, size, dtype, dynamic):
    fn = lambda x: F.interpolate(x, size, mode=mode)[..., 1::2, 2::2][..., 1::3] * 2
    with graphs.changes("fold_crop") as found:
        check(fn, image(2, 3, 20, 45, dtype=dtype), fires=mode.removeprefix("bi"), target=target, dynamic=dynamic)
    assert "crop_start=[1, 4]" in "".join(found) and "crop_step=[2, 6]" in "".join(found)


def test_a_step_that_32_bits_would_not_hold_is_left_to_the_slice():
    with graphs.changes("fold_crop") as found:
        check(lambda x: double(x)[..., 1 :: 2**40] * 2, image(2, 3, 5, 7), fires="linear")
    assert not found


def written_between(x, gain):
    y = double(x) * gain
    gain.add_(1)
    return y[..., 2:9] * gain


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, gain: double(x)[..., 2:9].transpose(2, 3).as_strided((3, 3), (14, 2), 5) * gain[0],
        lambda x, gain: double(x)[..., 1:, 2:9].mT,
        only_full(lambda x, gain: ((y := double(x))[..., 2:9], y[..., 4:])),
        only_full(written_between),
    ],
)
def test_a_crop_keeps_its_strides_its_aliases_and_what_it_read(fn):
    check(fn, image(2, 3, 5, 7), torch.rand(3, 1, 1), fires="linear")


@pytest.mark.parametrize(
    ("layout", "channels", "mode", "dim"),
    [
        ("contiguous", 3, "nearest", 1),
        only_full("channels_last", 16, "bilinear", 1),
        only_full("channels_last", 2, "bicubic", -1),
        only_full("contiguous", 3, "bilinear", -1),
    ],
)
def test_a_result_is_written_straight_into_a_cat(target, layout, channels, mode, dim):
    fn = lambda x, skip: torch.cat([skip * 2, F.interpolate(x, skip.shape[2:], mode=mode)], dim)
    x, skip = (image(2, channels, *size, layout=layout, train=True) for size in ((5, 7), (10, 15)))
    result = check(fn, x, skip, fires="straight into a cat", target=target, schedules=AS_IF_LARGE)
    assert result.graphs[0].intermediate_bytes == 0
    assert target != "cpp" or result.intermediate_bytes == 0


@pytest.mark.parametrize(
    "join",
    [lambda y, skip: (torch.cat([y, skip], 1), y), only_full(lambda y, skip: torch.cat([y, skip.double()], 1).float())],
)
def test_a_cat_copies_what_is_also_read_elsewhere_or_converted(join):
    result = check(lambda x, skip: join(double(x), skip), image(2, 3, 5, 7), image(2, 1, 10, 14), fires="linear")
    assert not any("cat" in strategy for strategy in result.strategies)


def test_the_mask_that_a_relu_saves_beside_a_resize_is_stored_in_whole_vectors():
    fn = lambda x, skip: (torch.cat([skip.relu(), double(x)], 1), F.adaptive_avg_pool2d((skip - 1).relu(), (2, 1)))
    result = checked_on(
        "generated", fn, image(2, 3, 5, 7), image(2, 3, 10, 14, train=True), fires="straight into a cat"
    )
    masks = [kernel.source for kernel in result.graphs[0].kernels if "bool* out_ptr" in kernel.source]
    assert masks and not any(re.search(r"tmp\d+\.store\(out_ptr\d+ \+ [^,]*, ", source) for source in masks)


def test_a_tall_image_of_one_column():
    fn = lambda x: F.interpolate(x, (50, 2), mode="bicubic")
    check(fn, torch.randn(1, 2, 40, 1, requires_grad=True), fires="down the image")


@pytest.mark.parametrize(
    ("fn", "shape"),
    [
        (lambda x: (y := F.interpolate(x, (30, 50)))[..., 1::2] * y[..., ::2], (2, 3, 17, 40)),
        (lambda x: F.interpolate(x, 50).mT.contiguous(), (2, 3, 40)),
        (lambda x: F.interpolate(x, (5, 7)), (2, 3, 40, 4)),
    ],
    ids=["stepped slices", "a transposed sequence", "short lines"],
)
def test_a_nearest_resize_that_is_computed_in_its_reader(fn, shape):
    assert len(check(fn, torch.randn(shape), fires="C++ gather").kernels) == 1
