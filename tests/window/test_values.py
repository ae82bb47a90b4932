"""Padding, unfold, fold and max pooling: each target gathers its own sources."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

import inductor_decomps
from harness.compare import channels_last, check, gapped, run
from inductor_decomps.codegen import short_lines
from inductor_decomps.window.cpu.schedule import Folding, Lines
from inductor_decomps.window.cuda.schedule import Taps
from tests import graphs
from tests.conftest import full, needs_triton, on_each_vector_unit, reaches
from tests.programs.compare import compiling
from tests.scatter.support import checked_on
from tests.stock.test_loops import HAS_VECTORS


def leaf(*shape, layout=torch.clone, dtype=torch.float32):
    return layout(torch.randn(shape, dtype=dtype)).requires_grad_()


def special_values(*shape):
    picks = torch.multinomial(torch.tensor([80.0, 10, 2, 1]), math.prod(shape), True)
    return torch.tensor([-math.inf, 0, 1, math.nan])[picks].view(shape)


def paddings(line, image, volume):
    return (
        F.pad(line, (5, 0), mode="circular"),
        F.pad(image.relu(), (3, 2, 0, 4), mode="reflect").sin(),
        F.pad(volume, (7, 1, 0, 2, 1, 1), mode="replicate"),
    )


def patches(image, columns, signal):
    return (
        F.unfold(image * 2, (3, 2), dilation=(1, 2), padding=(1, 3), stride=(2, 3)).sin(),
        F.fold(columns.sin(), (13, 21), 7, stride=(1, 5), padding=(0, 1)).cos(),
        signal.unfold(1, 4, 2).square(),
    )


def pools(image, volume):
    return (
        *F.max_pool2d(image * 2, 3, 2, 1, ceil_mode=True, return_indices=True),
        F.max_pool3d(volume, (2, 3, 2), (1, 2, 3), dilation=(1, 1, 2)),
    )


CASES = {
    "padding": (
        paddings,
        lambda n, **how: [leaf(2, 5 + n), leaf(6 + n, 9, 5, 19 + n, **how), leaf(1, 2, 3, 2, 4, **how)],
    ),
    "patches": (patches, lambda n, **how: [leaf(2 + n, 3, 9 + n, 20, **how), leaf(2 + n, 98, 28), leaf(2, 11 + n, 3)]),
    "pooling": (pools, lambda n, **how: [leaf(2 + n, 19, 10 + n, 38 + n, **how), leaf(1, 2, 3, 7, 15 + n, **how)]),
}


def assert_gathers(result, count):
    assert sum(" at a time" in each or "Triton gather" in each for each in result.strategies) >= count
    assert not any("atomic_add(" in kernel.source for kernel in result.kernels)
    assert not result.aten_calls


@pytest.mark.parametrize("name", ["padding", "patches", pytest.param("pooling", marks=on_each_vector_unit)])
@reaches(Lines.PLANAR, on="cpp")
def test_values_and_gradients(name, target):
    function, arguments = CASES[name]
    assert_gathers(check(function, *arguments(0), fires=None, target=target), 2)


@pytest.mark.parametrize("mode", ["references", *(pytest.param(each, marks=full) for each in ("cpp", "triton"))])
@pytest.mark.parametrize(("size", "is_tiled"), [((6, 8), True), ((4, 6, 8), True), ((7, 8), False)])
def test_windows_that_tile_a_channels_last_image_need_no_fold(mode, size, is_tiled):
    pool = F.max_pool2d if len(size) == 2 else F.max_pool3d
    result = checked_on(mode, lambda x: pool(x, 2), leaf(1, 9, *size, layout=channels_last), fires=None)
    assert any("tile the image" in strategy for strategy in result.strategies) == is_tiled


@reaches(Lines.INTERLEAVED, Lines.PIXELS)
def test_channels_last_pooling():
    assert_gathers(check(lambda x: F.max_pool2d(x, 3, 2), leaf(2, 19, 9, 21, layout=channels_last), fires=None), 2)


@needs_triton
@reaches(*Taps)
def test_few_taps_are_unrolled_on_a_gpu_and_many_are_a_loop():
    fn = lambda few, many: (F.fold(few, (9, 9), 2), F.fold(many, (13, 13), 9))
    assert_gathers(check(fn, torch.randn(2, 8, 64), torch.randn(1, 81, 25), fires=None, target="triton"), 2)


@full
@pytest.mark.parametrize("name", CASES)
def test_channels_last_with_changing_sizes(name, target):
    function, arguments = CASES[name]
    first, second = (arguments(n, layout=channels_last) for n in (2, 6))
    result = check(function, *first, also=[second], fires=None, target=target, dynamic=True)
    assert_gathers(result, 2)
    assert len(result.graphs) == 2


@full
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_dtypes_are_rounded_once(dtype, target):
    fn = lambda a, b, c, d: (
        F.pad(a, (3, 1, 2, 2), "replicate"),
        F.max_pool2d(b, 3, 2),
        F.unfold(c, 3),
        F.fold(d, 9, 3),
    )
    images = [leaf(2, 3, 9, 20, dtype=dtype) for _ in range(3)]
    assert_gathers(check(fn, *images, leaf(2, 18, 49, dtype=dtype), fires=None, target=target), 4)


@pytest.mark.parametrize("name", CASES)
def test_the_references(name):
    function, arguments = CASES[name]
    checked_on("references", function, *arguments(0, layout=channels_last), fires=None)


def test_ties_nans_and_infinities_win_as_in_eager():
    image = special_values(600)
    fn = lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True)
    check(fn, image.view(3, 10, 20).requires_grad_(), fires="max pooling")
    checked_on("references", fn, image.view(3, 10, 20).requires_grad_(), fires=None)


def test_adaptive_pooling():
    def fn(planes, pixels):
        uneven = (F.adaptive_max_pool2d(x, (4, 3), return_indices=True) for x in (planes, pixels))
        return F.adaptive_max_pool2d(planes, (3, 5)), F.adaptive_max_pool3d(planes, 1), *uneven

    planes, pixels = (special_values(2, 20, 15, 35) for _ in range(2))
    result = check(fn, planes.requires_grad_(), channels_last(pixels), fires="max pooling")
    assert not result.aten_calls and any("unpooling" in each for each in result.strategies)


def test_a_global_pooling_is_a_reduction_with_eagers_positions(target):
    fn = lambda x: (*F.adaptive_max_pool2d(x.mT, 1, return_indices=True), F.adaptive_max_pool3d(x.mT, 1))
    check(fn, special_values(4, 9, 5, 6).requires_grad_(), fires="as a reduction", target=target)


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_small_planes_take_the_kernel_if_their_positions_are_read(layout):
    fn, image = lambda x: F.adaptive_max_pool2d(x, 1), layout(special_values(4, 19, 5, 6))
    assert not checked_on("generated", fn, image, fires=None).strategies
    check(fn, image.requires_grad_(), fires="C++ max pooling")


def test_an_image_of_one_column_is_pooled_as_a_row():
    fn = lambda x: F.max_pool2d(x, (5, 3), (2, 1), (2, 1), ceil_mode=True, return_indices=True)
    assert not check(fn, special_values(2, 3, 90, 1).requires_grad_(), fires="C++ max pooling").aten_calls


@pytest.mark.parametrize("mode", ["generated", pytest.param("cpp", marks=full)])
@pytest.mark.parametrize("options", [(3, 8, 1), ((2, 3), (1, 9), 0, (3, 2), True), (8, 19, 4, 1, True)], ids=str)
def test_windows_that_are_few_or_far_apart_are_a_reduction_with_eagers_positions(options, mode):
    fn = lambda x: F.max_pool2d(x.mT, *options, return_indices=True)
    result = checked_on(mode, fn, special_values(2, 3, 21, 40).requires_grad_(), fires=None)
    assert result.reasons and not result.graphs[0].aten_calls


@pytest.mark.parametrize("trains", [False, True])
def test_long_windows_are_stocks_loop_unless_their_positions_are_read(trains):
    result = checked_on(
        "generated", lambda x: F.max_pool1d(x, 300, 200), torch.randn(2, 3, 900, requires_grad=trains), fires=None
    )
    assert "long" in result.reasons[0] and not result.aten_calls
    assert any("a window at a time" in each for each in result.strategies) == trains


@pytest.mark.parametrize("dynamic", [False, True])
def test_long_windows_side_by_side_have_eagers_positions(dynamic):
    def fn(line, volume):
        return F.max_pool1d(line, 130, return_indices=True), F.max_pool3d(volume, (2, 3, 64), return_indices=True)

    first, second = ((special_values(3, 400 + n), torch.randn(2, 2, 5 + n, 7 + n, 140 + n).round()) for n in (0, 150))
    result = check(fn, *first, also=[second] * dynamic, fires="C++ max pooling", dynamic=dynamic)
    assert not result.aten_calls and len(result.graphs) == 1


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=full)])
def test_the_lines_of_tall_windows_are_merged_first(dynamic):
    def fn(image, volume):
        return F.max_pool2d(image * 2, (7, 3), (4, 2), (3, 1), ceil_mode=True), F.max_pool3d(
            volume, 3, dilation=(1, 2, 1)
        )

    first, second = ((special_values(2, 3, 14 + n, 31 + n), special_values(2, 7 + n, 9, 50 + n)) for n in (0, 5))
    with graphs.changes("pool_lines_first") as found:
        check(fn, *first, also=[second] * dynamic, fires="C++ max pooling", dynamic=dynamic)
    assert "kernel=[1, 3]" in found[0] and "kernel=[1, 1, 3]" in found[0]


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_the_planes_of_a_volumes_large_windows_are_merged_before_their_lines(layout):
    with graphs.changes("pool_lines_first") as found:
        check(lambda x: F.max_pool3d(x, 5, 4, 2), layout(special_values(1, 4, 9, 10, 41)), fires="C++ max pooling")
    assert "Stored(" in found[0] and "kernel=[1, 1, 5]" in found[0]


@on_each_vector_unit
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=full)])
def test_lines_are_sorted_at_long_strides(dynamic):
    def fn(line, image):
        return F.max_pool1d(line, 7, 5, 3, return_indices=True), F.unfold(image, (2, 9), stride=(3, 13)).sin()

    first, second = ((special_values(1, 1, 191 + n).requires_grad_(), leaf(2, 2, 7, 140 + n)) for n in (0, 57))
    assert_gathers(check(fn, *first, also=[second] * dynamic, fires=None, dynamic=dynamic), 4)


def test_only_the_windows_that_a_stepped_slice_keeps_are_pooled():
    fn = lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True)[..., 1::2, 2::3] * 2
    with graphs.changes("fold_crop") as found:
        check(fn, special_values(2, 3, 22, 90), fires="C++ max pooling")
    assert "stride=[4, 6]" in found[0]


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_a_volume_in_fortran_order_is_padded_in_memory_order(mode):
    fn = lambda x: F.pad(x.permute(0, 1, 4, 3, 2), (1, 2, 0, 3, 2, 0), mode)
    checked_on("cpp" if mode == "reflect" else "references", fn, leaf(2, 2, 37, 26, 19), fires="memory order")


def folds(columns, signal):
    return F.fold(columns.sin(), (11, 23), (3, 4), (2, 1), (1, 2), (2, 3)).cos(), signal.unfold(2, 9, 2).square()


@pytest.mark.parametrize("dtype", [torch.float32, *(pytest.param(t, marks=full) for t in (torch.float64, torch.half))])
@pytest.mark.parametrize("folding", [pytest.param(each, marks=reaches(each)) for each in Folding], ids=str)
def test_a_fold_by_lines_or_by_planes(folding, dtype):
    result = check(folds, leaf(2, 36, 40, dtype=dtype), leaf(2, 3, 31, 5, dtype=dtype), fires=None, schedules=[folding])
    assert sum("fold, a plane" in each for each in result.strategies) == 2 * (folding is Folding.PLANES)


@pytest.mark.parametrize(("dim", "channels", "dynamic"), [(2, 16, False), (3, 19, True), (3, 3, False)])
def test_the_gradient_of_an_unfolded_image_of_wide_pixels_is_summed_by_pixels(dim, channels, dynamic):
    fn = lambda x: x.unfold(dim, 5, 2).square().sum(1)
    result = check(fn, channels_last(leaf(2, channels, 12, 21)), fires="fold", dynamic=dynamic)
    assert any("with all its channels" in each for each in result.strategies) == (channels > 3)


@pytest.mark.parametrize(("length", "is_copied"), [(16, True), (17, False)])
def test_the_gradient_of_one_window_is_a_copy_if_that_covers_its_axis(length, is_copied):
    result = checked_on("generated", lambda x: x.unfold(2, 16, 3).square(), leaf(2, 3, length, 9), fires=None)
    assert any("tile the image" in strategy for strategy in result.strategies) == is_copied


def test_a_later_call_of_a_fold_by_planes_may_have_long_lines():
    fn = lambda x: (F.unfold(x, 7, stride=2, padding=1)[..., ::2].sin(), x.flip(-1).unfold(3, 5, 2).square()[:1] * 2)
    result = check(fn, leaf(2, 3, 15, 21), also=[(leaf(4, 2, 9, 300),)], fires="fold, a plane", dynamic=True)
    assert not result.aten_calls and len(result.graphs) == 2


def test_a_fold_with_a_huge_padding_is_atens():
    fn = lambda x: F.fold(x, (4, 4), 2, padding=10**6, stride=10**6)
    assert checked_on("generated", fn, torch.randn(2, 4, 9), fires=None).aten_calls == ["aten.col2im"]


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=full)])
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_gradients_are_added_at_the_winners_positions(layout, dynamic):
    def fn(image, volume):
        return F.max_pool2d(image.relu(), 5, 1, 2), F.adaptive_max_pool3d(volume, (3, 2, 5)).sin()

    first, second = ([leaf(2, 3, 9 + n, 37, layout=layout), leaf(2, 3, 7, 5, 9 + n, layout=layout)] for n in (0, 90))
    result = check(fn, *first, also=[second] * dynamic, fires=None, dynamic=dynamic)
    assert sum("unpooling" in each for each in result.strategies) == 2 and not result.aten_calls


def test_a_position_outside_the_image_is_never_written_to():
    fn = lambda grad, x, index: torch.ops.aten.max_pool2d_with_indices_backward(
        grad, x, [2], [2], [0], [1], False, index
    )
    index = torch.tensor([-1, 5, 16, 2**30]).view(2, 2).expand(1, 2, 2, 2)
    result = run(fn, torch.ones(1, 2, 2, 2), torch.zeros(1, 2, 4, 4), index)
    assert "unpooling" in result.strategies[0]
    assert result.results[0].flatten(2).tolist() == [[[float(pixel == 5) for pixel in range(16)]] * 2]


@on_each_vector_unit
def test_windows_skip_the_lines_that_lie_in_the_padding():
    fn = lambda x: F.max_pool3d(x, (7, 9, 5), (2, 1, 2), (3, 4, 2), ceil_mode=True, return_indices=True)
    check(fn, special_values(2, 2, 4, 6, 70), fires="C++ max pooling")


@pytest.mark.parametrize("size", [(1, 1), (7, 1), (1, 12)], ids=str)
def test_adaptive_windows_along_an_axis_of_one_pixel_are_pooled_once(size):
    fn = lambda x: F.adaptive_max_pool2d(x, (3, 4), return_indices=True)
    checked_on("generated", fn, special_values(2, 3, *size).requires_grad_(), fires=None)


def test_a_large_plane_is_pooled_as_one_line():
    fn = lambda x: F.adaptive_max_pool2d(x, 1, return_indices=True)
    check(fn, special_values(2, 3, 60, 7).requires_grad_(), fires="C++ max pooling")


def test_long_adaptive_windows():
    fn = lambda x: F.adaptive_max_pool2d(x, (2, 3), return_indices=True)
    image = torch.randn(4, 2, 5, 1001).round()
    image[0], image[1] = special_values(2, 5, 1001), -torch.inf
    image[2, :, -1, -1] = 9
    check(fn, image, fires="C++ max pooling")


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_the_gradient_of_windows_that_are_far_apart(layout):
    image = layout(special_values(2, 16, 21, 43)).requires_grad_()
    result = checked_on("cpp", lambda x: F.max_pool2d(x, 3, 8, 1, ceil_mode=True), image, fires=None)
    assert "far apart" in result.reasons[0] and "unpooling" in result.strategies[-1]


def test_windows_that_lie_mostly_in_the_padding_are_scanned():
    checked_on("cpp", lambda x: F.max_pool2d(x, 9, 1, 4), torch.randn(2, 3, 20, 4), fires="a window at a time")


@pytest.mark.parametrize(
    ("planes", "dtype", "dynamic"),
    [((1, 3), torch.float32, False), ((8, 3), torch.float32, False), ((8, 5), torch.bfloat16, True)],
)
def test_large_scanned_windows_have_eagers_positions(planes, dtype, dynamic):
    fn = lambda x: F.max_pool3d(x, 13, 2, 6, return_indices=True)
    first, second = (special_values(planes[0] + more, planes[1], 4, 9 + more, 4).to(dtype) for more in (0, 3))
    result = check(fn, first, also=[(second,)] * dynamic, fires="a window at a time", dynamic=dynamic)
    assert (short_lines.NOTE in result.strategies) == (planes[0] > 1)


SCANNED = {
    "far apart": (lambda x: F.max_pool2d(x, 3, 8, 1, ceil_mode=True, return_indices=True), (21, 43)),
    "dilated": (lambda x: F.max_pool2d(x, (2, 3), (3, 9), 0, 2, ceil_mode=True, return_indices=True), (9, 40)),
    "volume": (lambda x: F.max_pool3d(x, 3, (2, 3, 7), (1, 0, 1), return_indices=True), (6, 7, 16)),
}


@pytest.mark.parametrize(
    ("case", "channels", "layout", "dtype", "dynamic"),
    [
        ("far apart", 2, torch.clone, torch.float32, False),
        ("far apart", 19, channels_last, torch.bfloat16, True),
        ("dilated", 3, channels_last, torch.float32, True),
        ("dilated", 9, channels_last, torch.float64, False),
        ("volume", 2, gapped, torch.float16, True),
        ("volume", 40, channels_last, torch.float32, False),
    ],
)
def test_scanned_windows_have_eagers_positions(case, channels, layout, dtype, dynamic):
    fn, size = SCANNED[case]
    images = [layout(special_values(2, channels, *(length + more for length in size)).to(dtype)) for more in (0, 5)]
    checked_on("cpp", fn, images[0], also=[(images[1],)] * dynamic, fires="a window at a time", dynamic=dynamic)


def test_small_windows_are_stocks_loop_even_if_they_lie_mostly_in_the_padding():
    result = checked_on("generated", lambda x: F.max_pool2d(x, 3, 1, 1), torch.randn(2, 3, 3, 1), fires=None)
    assert result.reasons and not result.aten_calls


@pytest.mark.parametrize(
    ("reader", "dtype", "is_in_place"),
    [(lambda y: y, torch.float32, True), (torch.relu, torch.float32, False), (lambda y: y, torch.bfloat16, False)],
)
def test_a_line_is_padded_in_the_result_unless_something_is_still_to_be_done_to_it(reader, dtype, is_in_place):
    fn = lambda *images: [reader(F.pad(x, (3, 2, 1, 4), "reflect")) for x in images]
    planes, pixels = (torch.randn(2, 3, 9, 37).to(dtype) for _ in range(2))
    result = check(fn, planes, channels_last(pixels), fires="reflect padding")
    assert ["return scratch;" in kernel.source for kernel in result.kernels] == [not is_in_place] * 2


def test_a_circular_padding_of_narrow_pixels_gives_its_readers_planes():
    fn = lambda x: F.pad(x, (1, 2, 2, 1), "circular").softmax(1)
    result = check(fn, channels_last(torch.randn(2, 3, 9, 20)), fires="circular padding")
    assert result.strategies == [f"C++ circular padding, {Lines.PLANAR.value}"]


def test_a_declined_unfold_of_changing_sizes_is_not_read_by_dividing():
    first, second = ((torch.randn(2, 3, 25, width),) for width in (200, 311))
    fn = lambda x: F.unfold(x, 2, stride=8).sum(1)
    result = checked_on("generated", fn, *first, also=[second], fires=None, dynamic=True)
    assert not result.aten_calls and "div_floor_integer(static_cast<int64_t>(x" not in result.kernels[0].source


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_unfold_of_mostly_padding_is_atens_if_its_sizes_change(dynamic):
    fn = lambda x: F.unfold(x, 7, padding=3)
    result = checked_on("generated", fn, torch.randn(4, 3, 40, 2), fires=None, dynamic=dynamic)
    assert result.aten_calls == ["aten.im2col"] * dynamic


def test_a_fold_with_few_windows_in_a_line_takes_a_plane_at_a_time():
    fn = lambda x: F.fold(x.sin(), (40, 7), (3, 5), (2, 1), (1, 0), (1, 2))
    assert_gathers(check(fn, leaf(4, 60, 76), fires="a plane at a time"), 1)


def test_a_cropped_padding_of_changing_sizes_stores_nothing():
    fn = lambda x: F.pad(x.sigmoid(), (1, 1), "reflect")[..., :8] + 1
    assert checked_on("generated", fn, torch.randn(2, 3, 40), fires=None, dynamic=True).intermediate_bytes == 0


@pytest.mark.parametrize("width", [32, 33])
def test_a_fold_is_a_copy_only_if_its_windows_tile_the_image(width):
    fn = lambda x: (F.unfold(x, (3, 8), stride=(3, 8)).sin(), x.unfold(3, 8, 8).sin(), x[0].unfold(1, 2, 2).sin())
    result = checked_on("generated", lambda x: (*fn(x), x.unfold(3, 2, 2).sin()), leaf(2, 3, 6, width), fires=None)
    assert sum("a copy" in each for each in result.strategies) == (4 if width == 32 else 1)


DECLINED = {
    "a reflecting crop": (lambda x: F.pad(x, (2, -1, 1, 0), mode="reflect"), "it crops"),
    "a replicating crop": (lambda x: F.pad(x, (-1, 2, 1, 0), mode="replicate"), "it crops"),
    "a circular crop": (lambda x: F.pad(x, (2, -1, 1, 0), mode="circular"), "it crops"),
    "dilation and padding": (lambda x: F.max_pool2d(x, 2, 1, 1, dilation=2), "wholly in the padding"),
    "adaptive windows of short lines": (lambda x: F.adaptive_max_pool2d(x.mT.contiguous(), (5, 4)), "short"),
    "a huge stride": (lambda x: F.unfold(x, 2, stride=10**9), "far apart"),
    "positions of doubles": (lambda x: F.adaptive_max_pool2d(x.double().mT, (5, 4), return_indices=True), "float64"),
}


@pytest.mark.parametrize("name", DECLINED)
def test_crops_and_unsuitable_windows_are_left_alone(name):
    fn, reason = DECLINED[name]
    result = check(fn, leaf(2, 3, 6, 9, layout=channels_last), fires=None)
    assert any(reason in each for each in result.reasons), result.summary()
    assert all("a plane at a time" in each for each in result.strategies)  # a gradient, which suits any windows


def test_an_adaptively_pooled_volume_is_contiguous_as_in_eager():
    fn = lambda x: (F.adaptive_max_pool3d(x, (3, 4, 4)).view(2, -1), F.adaptive_max_pool3d(x, (5, 7, 9)).view(2, -1))
    check(fn, leaf(2, 6, 5, 7, 9, layout=channels_last), fires="max pooling")


def test_a_padding_with_no_batch_can_be_written_to():
    check(lambda x: F.pad(x, (1, 1), mode="circular").relu_(), leaf(3, 9), fires="circular padding")


def test_circular_padding_in_forward_mode():
    def fn(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(F.pad(forward_ad.make_dual(x, x.cos()), (1, 1), "circular")).tangent

    check(fn, torch.randn(2, 3, 9), fires="circular padding")


def test_a_long_line_of_three_channels_is_staged_on_the_heap():
    fn = lambda image, mean, std: F.pad((image.permute(0, 3, 1, 2) - mean) / std, (2, 2, 2, 2), mode="reflect")
    result = check(fn, torch.rand(1, 4, 2048, 3), torch.rand(3, 1, 1), torch.rand(3, 1, 1) + 1, fires="padding")
    assert "Scratch<float> stage" in result.kernels[0].source


def test_a_batched_istft_folds_a_window_that_it_broadcasts():
    fn = lambda x: torch.istft(torch.view_as_complex(x), 16, 4, window=torch.hann_window(16))
    checked_on("references", fn, torch.randn(2, 9, 20, 2), fires=None)


@pytest.mark.parametrize("pool", [lambda x: F.adaptive_max_pool2d(x, 1), lambda x: F.max_pool2d(x, 3, 1, 1)])
def test_each_plane_has_a_value_that_equals_its_pooled_maximum(pool):
    fn = lambda x: ((heat := x.sin()) == pool(heat)).flatten(2).any(2)
    check(fn, torch.randn(8, 8, 9, 13), fires="computed once")


def test_the_rule_is_switched_by_itself():
    fn, x = lambda x: F.max_pool2d(x, 2), torch.rand(1, 2, 8, 32)
    for rule, fires in [("scatter", True), ("window", False)]:
        with inductor_decomps.disabled(rule), compiling("generated"):
            assert bool(run(fn, x).strategies) == fires


@pytest.mark.parametrize(("mode", "message"), [("reflect", "Padding size should be less"), ("circular", "wrapping")])
def test_too_wide_a_padding_is_eagers_error(mode, message):
    with pytest.raises(RuntimeError, match=message):
        run(lambda x: F.pad(x, (5, 0), mode=mode), torch.rand(1, 2, 4))


@on_each_vector_unit
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_flipped_operand_is_read_in_vectors(dynamic):
    def fn(x, grid):
        return F.max_pool2d(x.flip(-1), 2, 2, 1), F.grid_sample((x + 1).flip(-1), grid, align_corners=False)

    result = check(fn, torch.rand(2, 3, 6, 37), torch.rand(2, 4, 5, 2), fires="max pooling", dynamic=dynamic)
    assert sum("= decomps::load_stepped<" in kernel.source for kernel in result.kernels) == 2 * HAS_VECTORS


def test_a_costly_function_of_a_strided_operand_is_computed_in_vectors():
    result = check(
        lambda x: F.max_pool2d(x[..., ::2].sigmoid(), 2, 2, 1), torch.randn(2, 3, 6, 75), fires="max pooling"
    )
    assert ("= decomps::inline_sigmoid(" in result.kernels[0].source) == HAS_VECTORS


@pytest.mark.parametrize(("count", "dynamic"), [(1, True), (7, False)])
def test_a_sequence_of_wide_pixels_is_pooled_adaptively_down_a_column(count, dynamic):
    fn = lambda x: F.adaptive_max_pool1d(x, count, return_indices=True)
    result = check(fn, channels_last(special_values(2, 19, 50)), fires="all its channels", dynamic=dynamic)
    assert any(f", {count} }}, {{ 1, 1 }} }};" in kernel.source for kernel in result.kernels)


def test_a_plane_of_wide_pixels_is_pooled_globally_down_one_column():
    fn = lambda x: F.adaptive_max_pool2d(x, 1, return_indices=True)
    result = check(fn, channels_last(special_values(2, 19, 50, 7)), fires="all its channels")
    assert any("{ 350, 1 }, { 1, 1 } };" in kernel.source for kernel in result.kernels)


def test_only_the_result_of_a_costly_producer_is_saved():
    x = torch.randn(2, 3, 200, requires_grad=True)
    result = check(lambda x: F.max_pool1d(x.sigmoid(), 4), x, fires="max pooling")
    assert result.graphs[0].source.count("empty_strided_cpu((2, 3, 200)") == 1


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
def test_a_reader_is_computed_in_the_kernel_when_sizes_change(layout):
    fn = lambda x: F.pad(x, (3, 1, 1, 2), "reflect").relu()
    first, second = (layout(torch.randn(shape)) for shape in ((2, 3, 9, 70), (4, 3, 6, 41)))
    assert len(check(fn, first, also=[(second,)], fires="reflect padding", dynamic=True).kernels) == 1


def test_the_gradient_of_large_windows_of_wide_pixels_visits_only_the_winners():
    result = check(lambda x: F.max_pool2d(x, 7, 3, 3), leaf(4, 16, 20, 23, layout=channels_last), fires="max unpooling")
    assert not any("fold" in strategy for strategy in result.strategies)


def test_a_changing_number_of_tiles_along_a_line_is_folded():
    fn, later = lambda x: x.unfold(3, 2, 2).square()[..., :8] + 1, [(leaf(3, 4, 5, 10),)]
    check(fn, leaf(2, 3, 6, 12), also=later, fires="C++ fold", dynamic=True)


@pytest.mark.parametrize(("lines", "is_stored"), [(4, True), (60, False)])
def test_a_costly_image_is_stored_if_a_padding_repeats_many_of_its_lines(lines, is_stored):
    fn = lambda x: F.pad(x.sigmoid(), [3] * 4, "replicate")
    result = checked_on("generated", fn, torch.randn(2, 3, lines, 90), fires="C++ replicate padding")
    assert (result.intermediate_bytes > 0) == is_stored
