"""Window means and separable convolutions."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from harness.compare import channels_last, check, run
from tests import graphs
from tests.conftest import full, full_on, on_each_vector_unit
from tests.scatter.support import checked_on
from tests.stock.test_loops import HAS_VECTORS

FILTER = "separable filter"
CONVOLUTIONS = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}


def leaf(*shape, layout=torch.clone, dtype=torch.float32):
    return layout(torch.randn(shape, dtype=dtype)).requires_grad_()


def filters_in(result):
    """Those that the rewritten graphs call."""
    return [each for each in result.strategies if each.startswith(FILTER)]


def outer(*vectors):
    return vectors[0] if len(vectors) == 1 else outer(*vectors[:-1])[..., None] * vectors[-1]


def blur(x, *vectors, **options):
    kernel = outer(*vectors)
    return CONVOLUTIONS[len(vectors)](x, kernel.expand(x.shape[1], 1, *kernel.shape), groups=x.shape[1], **options)


def assert_filters(fn, *args, count, mode="generated", **options):
    """`count` includes the gradients. No convolution and no kernel for a padding may be left."""
    result = checked_on(mode, fn, *args, fires=FILTER, **options)
    assert len(filters_in(result)) == count, result.summary()
    assert not result.aten_calls and not any("padding" in each and "C++" in each for each in result.strategies)
    return result


MEANS = {
    "same size": (lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False) - x, (2, 3, 21, 45)),
    "ceil_mode": (lambda x: F.avg_pool2d(x, (3, 4), (2, 3), (1, 2), ceil_mode=True), (2, 3, 10, 60)),
    "far apart": (lambda x: F.avg_pool2d(x, 2, 3, ceil_mode=True, divisor_override=3), (3, 13, 1000)),
    "a long line": (lambda x: F.avg_pool1d(x, 25, 1, 12), (2, 3, 5000)),
    "long windows": (lambda x: F.avg_pool1d(x, 40, 20, 7, True, False), (2, 2, 7013)),
    "a volume": (lambda x: F.avg_pool3d(x, (3, 2, 5), (2, 1, 1), (1, 0, 2), True, False), (1, 2, 8, 5, 19)),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in ("same size", "ceil_mode") else full) for name in MEANS]
)
def test_means(name, target):
    fn, shape = MEANS[name]
    assert_filters(fn, leaf(*shape), count=2, mode=target)


@pytest.mark.parametrize("name", MEANS)
def test_the_reference_of_a_mean(name):
    fn, shape = MEANS[name]
    assert_filters(fn, leaf(*shape), count=2)


@pytest.mark.parametrize("channels", [3, pytest.param(24, marks=full)])
@full_on("triton")
def test_channels_last(channels, target):
    fn = lambda x, a, b: (F.avg_pool2d(x, 5, 2, 1), blur(x, a, b, padding=(1, 3)))
    x = leaf(2, channels, 11, 37, layout=channels_last)
    assert_filters(fn, x, torch.randn(3), torch.randn(7), count=4, mode=target)


@pytest.mark.parametrize("stride", [1, pytest.param(2, marks=full)])
@pytest.mark.parametrize(
    "padding",
    [
        pytest.param("reflect", marks=on_each_vector_unit),
        "circular",
        *(pytest.param(each, marks=full) for each in ("replicate", "constant")),
    ],
)
def test_a_padding_goes_into_the_table(padding, stride):
    fn = lambda x, a, b: blur(F.pad(x * 2, (5, 5, 2, 1), padding)[:], a, b, stride=stride) + 1
    a = torch.randn(4 if padding in ("circular", "replicate") else 5)
    result = assert_filters(fn, leaf(2, 3, 30, 700), a, torch.randn(11), count=2, mode="cpp")
    assert result.graphs[0].intermediate_bytes < 1000


@pytest.mark.parametrize("padding", ["reflect", "replicate", "circular", "constant"])
def test_passes_along_several_axes_are_one_kernel(padding):
    def fn(x, taps):
        for dim in range(3):
            widths, shape = [0] * 6, [1] * 5
            widths[4 - 2 * dim : 6 - 2 * dim], shape[2 + dim] = (2, 2), 5
            x = F.conv3d(F.pad(x, widths, padding), taps.view(shape).repeat(2, 1, 1, 1, 1), groups=2)
        return x

    assert_filters(fn, leaf(1, 2, 6, 7, 18), torch.randn(5), count=2)


def test_paddings_of_one_axis_after_another_all_go_into_the_table():
    """As MONAI pads."""
    fn = lambda x, a: blur(F.pad(F.pad(x, (2, 2, 0, 0), "reflect"), (0, 0, 2, 2)), a, a)
    result = assert_filters(fn, leaf(2, 3, 30, 40), torch.randn(5), count=2)
    assert result.intermediate_bytes < 1000


def test_a_padding_that_the_windows_do_not_hold_is_stored():
    fn = lambda x, a: blur(F.pad(x, (4, 0), "reflect"), a)
    result = checked_on("generated", fn, leaf(2, 3, 40), torch.randn(5), fires=FILTER)
    assert any("padding of a filter is stored" in reason for reason in result.reasons)


def test_a_padding_or_a_pass_that_is_also_read_elsewhere_stays():
    def fn(x, a):
        across = blur(padded := F.pad(x, (1, 1, 1, 1), "reflect"), a[:1], a)
        return blur(across, a, a[:1]), across, padded

    assert len(filters_in(checked_on("generated", fn, torch.randn(2, 3, 9, 20), torch.randn(3), fires=FILTER))) == 2


def bell(count):
    return (torch.arange(count) - count // 2).square().div(-8).softmax(0)


def as_a_grid():
    y, x = torch.meshgrid(torch.arange(7.0) - 3, torch.arange(5.0) - 2, indexing="ij")
    return (-(x * x + y * y) / 8).exp()


KERNELS = {
    "outer": lambda a, b: torch.outer(a, b),
    "a matrix product": lambda a, b: a[:, None] @ b[None],
    "normalised": lambda a, b: (whole := a[:, None].abs() * b.abs()) / whole.sum() * 3,
    "flipped and cast": lambda a, b: torch.outer(b.double(), a.double()).t().flip(0, 1).float(),
    "one axis": lambda a, b: a[:, None].expand(7, 5),
    "a box": lambda a, b: torch.ones(7, 5) / 35,
    "a literal": lambda a, b: torch.tensor([[1.0, 0, -1], [2, 0, -2], [1, 0, -1]]),
    "a constant bell": lambda a, b: as_a_grid(),
}


@pytest.mark.parametrize("name", KERNELS)
def test_each_way_to_make_a_separable_kernel(name):
    fn = lambda x, a, b: F.conv2d(x, KERNELS[name](a, b).repeat(3, 1, 1, 1), padding=2, groups=3)
    assert_filters(fn, leaf(2, 3, 12, 20), torch.randn(7), torch.randn(5), count=2)


UNFIT = {
    "an input": lambda x, w: F.conv2d(x, w, groups=3),
    "a sum of products": lambda x, w: F.conv2d(x, w[..., :2] @ w[..., :2, :], groups=3),
    "a constant of rank two": lambda x, w: F.conv2d(
        x, (as_a_grid() + 1e-4 * torch.eye(7, 5)).expand(3, 1, 7, 5), groups=3
    ),
    "dilated": lambda x, w: F.conv2d(x, w[..., :1] * w[..., :1, :], groups=3, dilation=2),
}


@pytest.mark.parametrize("name", UNFIT)
def test_any_other_kernel_stays_atens(name):
    """The input is separable on this call, which says nothing of the next."""
    result = checked_on("generated", UNFIT[name], leaf(1, 3, 12, 30), torch.ones(3, 1, 5, 5), fires=None)
    assert not filters_in(result) and len(result.reasons) == 1, result.summary()


def test_taps_that_need_a_gradient_and_kernels_that_mix_channels_stay_atens():
    fn = lambda x, a: (blur(x, a, a), F.conv2d(x, torch.ones(3, 3, 5, 5)))
    assert not checked_on("generated", fn, leaf(1, 3, 12, 30), leaf(5), fires=None).decisions


@full_on("triton")
def test_taps_for_each_channel_and_a_bias(target):
    fn = lambda x, w, bias: F.conv2d(F.conv2d(x, w, groups=3), w.mT, bias, groups=3)
    assert_filters(fn, leaf(2, 3, 60, 90), torch.randn(3, 1, 1, 7), torch.randn(3), count=2, mode=target)


@pytest.mark.parametrize("mode", ["generated", "cpp", pytest.param("triton", marks=full)])
def test_a_transposed_convolution_enlarges(mode):
    def fn(x, a):
        return F.conv_transpose2d(x, torch.outer(a, a).expand(2, 1, 4, 4), None, (2, 3), 1, (1, 2), groups=2)

    assert_filters(fn, leaf(2, 2, 9, 300), torch.randn(4), count=2, mode=mode)


@full_on("triton")
def test_changing_sizes_and_taps_compile_once(target):
    fn = lambda x, a: blur(F.pad(x, [len(a) // 2] * 4, "reflect"), a, a)
    last = (9, 21, 5) if target == "triton" else (70, 300, 5)  # the interpreter takes minutes over the larger one
    first, *others = [(leaf(2, 3, *size), torch.randn(taps)) for *size, taps in [(19, 40, 7), (6, 5, 9), last]]
    result = check(fn, *first, also=others, fires=FILTER, target=target, dynamic=True)
    assert len(result.graphs) == 2


@full_on("triton")
def test_bytes_are_read_in_place(target):
    fn = lambda x: blur(F.pad(x.float(), (4, 4, 4, 4), "reflect"), bell(9), bell(9)) / 255
    result = check(fn, torch.randint(256, (1, 3, 40, 50), dtype=torch.uint8), fires=FILTER, target=target)
    assert target != "cpp" or result.intermediate_bytes < 1000


@pytest.mark.parametrize("dtype", [torch.bfloat16, pytest.param(torch.float64, marks=full)])
@full_on("triton")
def test_other_floats_are_rounded_once(dtype, target):
    check(lambda x: F.avg_pool2d(x, 9, 1, 4), leaf(1, 2, 20, 40, dtype=dtype), fires=FILTER, target=target)


def test_autocast_gives_eagers_dtype():
    def fn(x):
        with torch.autocast("cpu", torch.bfloat16):
            return blur(x, bell(5), bell(5))

    result = run(fn, x := torch.rand(1, 3, 20, 40))
    assert filters_in(result)
    assert_close(result.results[0], fn(x), atol=2**-7, rtol=0)


@full_on("triton")
def test_a_nan_reaches_only_its_windows(target):
    x = torch.randn(1, 2, 20, 60)
    x[0, 0, 3, 2], x[0, 1, 10, 30], x[0, 1, 19, 59] = math.nan, math.inf, math.nan
    fn = lambda x: (blur(F.pad(x, (2, 2, 2, 2), "reflect"), bell(5), bell(5)), F.avg_pool2d(x, 3, 2, 1))
    check(fn, x, fires=FILTER, target=target)


def test_a_local_variance_on_a_large_offset_is_as_accurate_as_eagers():
    fn = lambda x: (mean := lambda t: blur(t, *[torch.ones(7, dtype=x.dtype)] * 3) / 343)(x * x) - mean(x).square()
    x = torch.randn(1, 1, 12, 12, 30) + 1000
    error = lambda found: (found - fn(x.double())).abs().max()
    result = run(fn, x)
    assert len(filters_in(result)) == 2 and error(result.results[0]) <= 2 * error(fn(x))


@pytest.mark.parametrize("pool", [F.avg_pool2d, F.avg_pool3d])
def test_few_padded_taps_of_short_lines_take_stocks_loop(pool):
    result = checked_on("generated", lambda x: pool(x, 2, 1, 1), torch.rand(2, 3, 30, 7), fires=None)
    assert "short" in result.reasons[0] and not result.aten_calls


def test_padded_means_of_a_channels_last_volume_with_short_lines_take_stocks_loop():
    volume = torch.rand(1, 4, 9, 8, 20).contiguous(memory_format=torch.channels_last_3d)
    result = checked_on("generated", lambda x: F.avg_pool3d(x, 3, 3, 1), volume, fires=None)
    assert "short" in result.reasons[0] and not result.aten_calls


def test_a_declined_gradient_with_ceil_mode_is_atens():
    result = check(lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), leaf(2, 3, 6, 6), fires=None)
    assert not result.strategies and len(result.reasons) == 2


@pytest.mark.parametrize(
    ("pool", "reason", "is_atens"),
    [
        (lambda x: F.avg_pool2d(x, 2, 8), "far apart", False),
        (lambda x: F.avg_pool2d(x.mT.contiguous().mT, 2), "as fast", False),
        (lambda x: F.avg_pool2d(x[0], (3, 17), (3, 17), (1, 8), count_include_pad=False), "short", True),
    ],
)
def test_means_that_the_kernels_lose_on_are_declined(pool, reason, is_atens):
    result = checked_on("generated", pool, torch.rand(2, 3, 18, 160, requires_grad=True), fires=None)
    assert reason in result.reasons[0] and bool(result.graphs[0].aten_calls) == is_atens


@pytest.mark.parametrize(("size", "is_atens"), [((80, 150), True), ((20, 150), False), ((2000, 7), False)])
def test_the_gradient_of_means_that_are_far_apart_is_atens_if_it_is_large_and_wide(size, is_atens):
    result = check(lambda x: F.avg_pool2d(x, 3, 8, 1), torch.randn(2, 3, *size, requires_grad=True), fires=None)
    assert result.aten_calls == ["aten.avg_pool2d_backward"] * is_atens


@pytest.mark.parametrize(("channels", "is_atens"), [(3, True), (16, False)])
def test_that_gradient_is_atens_for_channels_last_pixels_if_they_are_narrow(channels, is_atens):
    x = torch.randn(2, channels, 80, 150).contiguous(memory_format=torch.channels_last).requires_grad_()
    result = check(lambda x: F.avg_pool2d(x.relu(), 3, 8), x, fires=None)
    assert result.aten_calls == ["aten.avg_pool2d_backward"] * is_atens


def test_that_gradient_is_atens_for_narrow_images_too_if_their_width_changes():
    x = torch.randn(2, 3, 200, 7, requires_grad=True)
    result = checked_on("generated", lambda x: F.avg_pool2d(x, 3, 8), x, fires=None, dynamic=True)
    assert result.aten_calls == ["aten.avg_pool2d_backward"]


@pytest.mark.parametrize("stride", [2, 3])
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_many_taps_at_a_stride(stride, mode):
    fn = lambda x, taps: blur(F.pad(x, (6, 6), mode), taps, stride=stride)
    x = torch.randn(1, 2, 1700)
    x[0, 1, 801] = torch.nan
    assert_filters(fn, x.requires_grad_(), torch.rand(13), count=2, mode="cpp")


def test_many_taps_at_a_stride_are_atens_for_many_channels():
    result = checked_on(
        "generated", lambda x, t: blur(x, t, stride=2), torch.rand(2, 16, 200), torch.rand(25), fires=None
    )
    assert "many channels" in result.reasons[0] and not filters_in(result)


def test_a_large_window_is_separated_even_if_its_lines_are_short():
    assert_filters(lambda x, t: blur(x, t, t), torch.rand(1, 2, 30, 15), torch.rand(11), count=1, mode="cpp")


@pytest.mark.parametrize(
    ("pool", "x"),
    [
        (lambda x: F.avg_pool2d(x, 3, 3, 1), channels_last(torch.rand(2, 3, 9, 200))),
        (lambda x: F.avg_pool1d(x, 13, 8, 6), channels_last(torch.rand(2, 3, 200))),
        (lambda x: F.avg_pool1d(x, 13, 8), torch.rand(2, 3, 600)),
    ],
)
def test_means_at_a_long_stride_that_overlap_little_are_stocks(pool, x):
    assert "as fast" in checked_on("generated", pool, x, fires=None).reasons[0]


def test_a_short_mean_of_wide_pixels_along_one_axis_is_stocks():
    x = channels_last(torch.rand(2, 16, 200))
    assert "as fast" in checked_on("generated", lambda x: F.avg_pool1d(x, 7, 2), x, fires=None).reasons[0]


@pytest.mark.parametrize("reduce", [lambda y: y.sum(1), torch.mean], ids=["channels", "all"])
def test_the_gradient_of_summed_means_is_made_in_the_images_layout(reduce):
    x = channels_last(torch.rand(2, 16, 200)).requires_grad_()
    result = check(lambda x: reduce(F.avg_pool1d(x, 7, 2)), x, fires="filter transposed")
    (kernel,) = result.graphs[1].kernels
    assert "INNER = 16" in kernel.source


@pytest.mark.parametrize("options", [{}, {"count_include_pad": False}])
def test_a_mean_that_is_cropped_to_short_lines(options):
    fn = lambda x: F.avg_pool2d(x, 3, 2, 1, **options)[..., 1:5] + 1
    check(fn, torch.rand(2, 8, 39, 200), fires="short lines")


@pytest.mark.parametrize(("width", "strides"), [(81, "[6, 4]"), (21, "[6, 2]")], ids=["long lines", "short lines"])
def test_only_the_windows_that_a_slice_steps_on_are_averaged(target, width, strides):
    """Both give an odd number of columns, so that more than half are kept."""
    fn = lambda x: F.avg_pool2d(x, 5, 2, 2, count_include_pad=False)[..., 1::3, ::2] * 2
    with graphs.changes("fold_crop") as found:
        check(fn, torch.randn(2, 8, 39, width), fires=FILTER, target=target)
    assert f"strides={strides}" in found[-1]


@pytest.mark.parametrize("dynamic", [False, True])
def test_short_lines_with_gaps_are_transposed_by_tiles(dynamic):
    x = torch.randn(4, 8, 40, 28)[..., ::2]
    result = checked_on("generated", lambda x: F.avg_pool2d(x, 3, 2, 1), x, fires="short lines", dynamic=dynamic)
    assert "transpose_tile<" in result.kernels[0].source.split('extern "C"')[-1] or not HAS_VECTORS


def test_a_slice_that_steps_past_the_only_window_that_it_keeps():
    check(lambda x: F.avg_pool2d(x, 5, 5, 2)[..., ::2] * 2, torch.randn(8, 1, 100, 7), fires=FILTER)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("count_include_pad", [True, False])
def test_the_gradient_of_wide_pixels_in_one_window_each_is_stocks_unless_that_is_wrong(ceil_mode, count_include_pad):
    fn = lambda x: F.avg_pool2d(x, 3, 3, 1, ceil_mode, count_include_pad)
    result = check(fn, channels_last(torch.randn(2, 16, 11, 21)).requires_grad_(), fires=None)
    assert any("filter transposed" in strategy for strategy in result.strategies) == ceil_mode


@pytest.mark.parametrize(
    ("pool", "shape", "fires"),
    [
        (lambda x: F.avg_pool2d(x.relu(), 2), (2, 3, 12, 14), "tile the image"),
        (lambda x: F.avg_pool2d(x, (3, 2), ceil_mode=True), (3, 12, 70), "tile the image"),
        (lambda x: F.avg_pool3d(x, 2), (2, 3, 4, 6, 40), "tile the image"),
        (lambda x: F.avg_pool2d(x, 2), (1, 3, 13, 41), "one window"),
        (lambda x: F.avg_pool2d(x, 2, ceil_mode=True), (1, 3, 13, 41), "one window"),
        (lambda x: F.avg_pool2d(x, 2, divisor_override=3), (1, 3, 12, 40), "lines"),
        (lambda x: F.avg_pool3d(x, 2, padding=1, count_include_pad=False), (1, 3, 6, 5, 17), "one window"),
        (lambda x: F.avg_pool2d(x, 2, 3), (1, 3, 13, 41), "one window"),
        (lambda x: F.avg_pool2d(F.pad(x, [2] * 4, "reflect"), 5), (1, 3, 11, 41), "transposed"),
    ],
)
def test_the_gradient_of_means_that_do_not_overlap(pool, shape, fires):
    check(pool, torch.randn(shape, requires_grad=True), fires=fires)


def test_the_gradient_that_aten_computes_saves_no_image_and_is_flipped_in_vectors():
    result = check(lambda x: F.avg_pool2d(x.flip(-1), 2, 8), torch.randn(4, 3, 90, 90, requires_grad=True), fires=None)
    assert result.aten_calls and result.graphs[0].intermediate_bytes == 0
    assert ("load_stepped<" in result.kernels[-1].source) == HAS_VECTORS


@pytest.mark.parametrize(
    ("pool", "shape"),
    [(lambda x: F.avg_pool3d(x.relu(), 3, 8), (1, 3, 20, 12, 90)), (lambda x: F.avg_pool2d(x, 7, 2), (1, 3, 90, 14))],
    ids=["far apart", "short lines"],
)
def test_means_that_stock_would_leave_to_aten_are_ours(pool, shape):
    check(pool, torch.randn(shape), fires=FILTER)
