import functools

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from harness.compare import LAYOUTS, assert_matches, channels_last, check, copy_of
from inductor_decomps.resize.cpu.schedule import Passes, Tiles
from inductor_decomps.resize.cuda.schedule import Strips, ThreadPerOutput
from inductor_decomps.resize.rewrites.layouts import IN_MEMORY_ORDER
from tests.conftest import full, full_on, on_each_vector_unit, quick, reaches
from tests.resize.support import AS_IF_LARGE, image, name, only_full, resizer

aten = torch.ops.aten
LANCZOS = pytest.mark.skipif(not hasattr(aten, "_upsample_lanczos2d_aa"), reason="this torch has no lanczos")
AREA = pytest.mark.skipif(not hasattr(aten, "_upsample_inter_area2d"), reason="this torch has no inter-area")


CASES = [
    only_full((37,), {"mode": "nearest", "size": 90}),
    pytest.param((37,), {"mode": "linear", "scale_factor": 0.6}, marks=reaches(Passes.FILTER_ONLY, on="cpp")),
    only_full((37,), {"mode": "linear", "size": 101, "align_corners": True}),
    only_full((13, 22), {"mode": "nearest", "scale_factor": 2}),
    ((13, 22), {"mode": "nearest-exact", "size": (5, 31)}),
    only_full((13, 22), {"mode": "bilinear", "size": (40, 51)}),
    only_full((13, 22), {"mode": "bilinear", "scale_factor": (0.4, 1.7), "recompute_scale_factor": True}),
    only_full((13, 22), {"mode": "bilinear", "size": (1, 22), "align_corners": True}),
    only_full((1, 2), {"mode": "bicubic", "size": (5, 9)}),
    only_full((13, 22), {"mode": "bicubic", "scale_factor": 2.3}),
    only_full((33, 42), {"mode": "bicubic", "size": (7, 10), "align_corners": True}),
    only_full((33, 142), {"mode": "bilinear", "size": (7, 3), "antialias": True}),
    ((13, 42), {"mode": "bicubic", "scale_factor": (1.6, 0.3), "antialias": True}),
    only_full((23, 32), {"mode": "lanczos", "size": (9, 40), "antialias": True}, marks=[LANCZOS]),
    only_full((4, 5, 6), {"mode": "nearest-exact", "size": (7, 3, 13)}),
    ((4, 5, 6), {"mode": "trilinear", "scale_factor": 2}),
    pytest.param((5, 6), {"mode": "bilinear", "scale_factor": 3}, marks=reaches(Strips, on="triton")),
    only_full((9, 8, 12), {"mode": "trilinear", "size": (4, 3, 17), "align_corners": True}),
]


@pytest.mark.parametrize(("size", "options"), CASES, ids=name)
def test_every_mode_with_its_gradient(target, size, options):
    if target == "cuda" and options["mode"] == "lanczos":
        pytest.skip("torch has it on the CPU only")
    result = check(
        resizer(**options), image(2, 3, *size, train=True), fires="transposed", target=target, schedules=AS_IF_LARGE
    )
    assert result.aten_calls == []
    assert not any("atomic_add(" in kernel.source for kernel in result.kernels)


@AREA
def test_inter_area():
    check(resizer(mode="inter-area", size=(5, 9)), image(2, 3, 23, 32), fires="inter-area")


@pytest.mark.parametrize(
    ("shape", "layout", "dtype", "options"),
    [
        ((3, 13, 22), "channels_last", torch.float32, {"mode": "bicubic", "size": (30, 41)}),
        only_full((19, 13, 22), "channels_last", torch.bfloat16, {"mode": "bilinear", "scale_factor": 2}),
        only_full(
            (40, 23, 22), "channels_last", torch.float64, {"mode": "bilinear", "size": (7, 9), "antialias": True}
        ),
        only_full((16, 7, 9), "channels_last", torch.float16, {"mode": "nearest", "scale_factor": 3}),
        only_full((5, 3, 4, 5), "channels_last", torch.float32, {"mode": "trilinear", "size": (5, 9, 3)}),
        only_full((3, 13, 22), "gapped", torch.float16, {"mode": "bicubic", "size": (5, 41)}),
        ((2, 3, 4, 5), "gapped", torch.float32, {"mode": "trilinear", "scale_factor": 2}),
        ((19, 37), "channels_last", torch.float32, {"mode": "linear", "size": 11}),
        only_full((24, 37), "channels_last", torch.bfloat16, {"mode": "linear", "size": 90, "align_corners": True}),
        only_full((19, 37), "channels_last", torch.float64, {"mode": "nearest", "scale_factor": 2}),
        only_full((2, 9000), "contiguous", torch.bfloat16, {"mode": "linear", "scale_factor": 0.5}),
        only_full((600, 3, 20), "channels_last", torch.float32, {"mode": "bilinear", "size": (4, 30)}),
    ],
    ids=name,
)
@full_on("triton")
def test_layouts_and_dtypes(target, shape, layout, dtype, options):
    x = image(1, *shape, dtype=dtype, layout=layout)
    assert check(resizer(**options), x, fires=": ", target=target, schedules=AS_IF_LARGE).results[0].dtype == dtype
    check(resizer(**options), x.requires_grad_(), fires="transposed", target=target)


@full_on("triton")
def test_a_sequence_of_wide_frames_is_resized_with_its_channels_together(target):
    fn = lambda x: (F.interpolate(x.mT, x.shape[1] // 3, mode="linear").mT + 1).contiguous()
    result = check(fn, torch.randn(2, 37, 19), fires="linear", target=target)
    assert result.intermediate_bytes < 2 * 12 * 19 * 4  # no result to transpose


@full
@pytest.mark.parametrize(
    ("shape", "dims", "options", "dynamic"),
    [
        ((1, 2, 13, 9, 11), (0, 1, 4, 3, 2), {"mode": "trilinear", "scale_factor": (0.4, 1.3, 0.7)}, False),
        only_full((1, 2, 13, 9, 11), (0, 1, 3, 4, 2), {"mode": "nearest-exact", "size": (4, 12, 7)}, True),
        only_full((2, 3, 23, 31), (0, 1, 3, 2), {"mode": "bicubic", "size": (7, 12), "antialias": True}, False),
        only_full((2, 3, 23, 31), (0, 1, 3, 2), {"mode": "area", "size": (7, 12)}, False),
        only_full((13, 22, 3, 6), (3, 2, 0, 1), {"mode": "bilinear", "size": (7, 12)}, True),
        only_full((22, 13, 1, 9), (3, 2, 1, 0), {"mode": "bilinear", "size": (7, 12), "align_corners": True}, False),
    ],
    ids=name,
)
def test_a_permuted_image_shrinks_in_memory_order(shape, dims, options, dynamic):
    fn = lambda x: F.interpolate(x.permute(dims), **options)[..., 1:, :-1]
    check(fn, torch.randn(shape), fires=IN_MEMORY_ORDER, dynamic=dynamic)
    check(fn, torch.randn(shape, requires_grad=True), fires=IN_MEMORY_ORDER, dynamic=dynamic)


@pytest.mark.parametrize(("dtype", "size"), [(torch.uint8, (7, 12)), only_full(torch.float32, (40, 50))], ids=name)
def test_a_permuted_image_that_is_rounded_or_grows_keeps_its_axes(dtype, size):
    fn = lambda x: F.interpolate(x.mT, size, mode="bilinear", antialias=True)
    assert IN_MEMORY_ORDER not in check(fn, image(1, 2, 23, 31, dtype=dtype), fires="linear").strategies


@full
def test_a_sequence_whose_length_and_width_change(target):
    fn = lambda x: F.interpolate(x.mT, x.shape[1] // 3, mode="linear").relu()
    first, second = torch.randn(2, 37, 19, requires_grad=True), torch.randn(3, 50, 3, requires_grad=True)
    check(fn, first, also=[(second,)], fires="linear transposed", target=target, dynamic=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "mode", "consumer"),
    [
        only_full((9, 5, 6), torch.uint8, "nearest", None),
        pytest.param((21, 3, 4, 5), torch.bfloat16, "nearest-exact", torch.relu, marks=reaches(Passes.PIXELS)),
        only_full((24, 5, 6), torch.float32, "bicubic", None),
    ],
    ids=name,
)
def test_wide_pixels_with_a_number_of_channels_that_changes(shape, dtype, mode, consumer):
    def fn(x):
        y = F.interpolate(x, (7, 11, 13)[1 - len(shape) :], mode=mode)
        return consumer(y) if consumer else y

    first, second = (image(2, shape[0] + more, *shape[1:], dtype=dtype, layout="channels_last") for more in (0, 11))
    fires = "whole pixels" if "nearest" in mode else "mixed, then filtered"
    (graph,) = check(fn, first, also=[(second,)], fires=fires, dynamic=True).graphs
    assert sum("decomps::" in k.source and "parallel(" in k.source for k in graph.kernels) == 1


@pytest.mark.parametrize(("factor", "consumer"), [(0.5, torch.Tensor.detach), (2, torch.relu)])
def test_a_sequence_of_wide_pixels_whose_length_changes(factor, consumer):
    fn = lambda x: consumer(F.interpolate(x.mT, int(x.shape[1] * factor))).mT.contiguous()
    check(fn, torch.randn(2, 40, 19), also=[(torch.randn(3, 57, 19),)], fires="whole pixels", dynamic=True)


def test_small_planes_are_pooled_by_stock_but_their_gradient_and_long_lines_are_not():
    result = check(
        lambda x: F.adaptive_avg_pool2d(x, 3), torch.randn(2, 5, 6, 6, requires_grad=True), fires="area transposed"
    )
    assert result.reasons == ["stock pools these sizes as fast"] and not result.aten_calls
    check(lambda x: F.adaptive_avg_pool1d(x, 20), torch.randn(2, 5, 50), fires="area")


@pytest.mark.parametrize(("side", "is_copied"), [(200, True), (40, False)])
def test_a_large_transposed_image_is_copied_before_it_is_enlarged(side, is_copied):
    fn = lambda x: F.interpolate(x.mT, scale_factor=1.5, mode="bilinear")
    assert len(check(fn, torch.randn(1, 2, side, side + 3), fires="linear").kernels) == 1 + is_copied


def test_a_transposed_sequence_that_shrinks_is_read_in_memory_order():
    result = check(lambda x: F.interpolate(x.mT, 7, mode="linear"), torch.randn(2, 70, 24), fires="linear")
    assert any("INNER = 24" in kernel.source for kernel in result.kernels)


@pytest.mark.parametrize(("dtype", "size"), [(torch.float32, (6, 29)), only_full(torch.bfloat16, (12, 5))], ids=name)
@reaches(Passes.BOXES)
def test_wide_pixels_shrink_in_one_pass(dtype, size):
    first, second = (image(2, *shape, dtype=dtype, layout="channels_last") for shape in ((19, 13, 22), (3, 4, 9)))
    first[0, 3, 4, 5] = torch.nan
    check(resizer(mode="bilinear", size=size), first, also=[(second,)], fires="both axes at once", dynamic=True)


@pytest.mark.parametrize(
    ("shape", "layout", "dtype", "options", "consumer"),
    [
        ((3, 31, 43), "channels_last", torch.uint8, {"mode": "bicubic", "antialias": True}, lambda y: y),
        only_full((3, 5, 21), "gapped", torch.float32, {"mode": "nearest-exact"}, lambda y: y[..., 3:18] + 1),
        only_full((4, 5, 6, 7), "contiguous", torch.float32, {"mode": "trilinear"}, torch.relu),
    ],
    ids=name,
)
@reaches(Passes.MIX_ONLY)
def test_columns_that_keep_their_size_are_not_filtered(shape, layout, dtype, options, consumer):
    fn = lambda x: consumer(F.interpolate(x, (*[12] * (len(shape) - 2), x.shape[-1]), **options))
    result = check(fn, image(2, *shape, dtype=dtype, layout=layout), fires="lines mixed")
    assert not any("filtered" in strategy for strategy in result.strategies)


@pytest.mark.parametrize(
    ("channels", "layout", "options"),
    [
        only_full(3, "channels_last", {"mode": "bilinear", "size": (9, 11), "antialias": True}),
        pytest.param(4, "channels_last", {"mode": "bicubic", "size": (50, 61)}, marks=on_each_vector_unit),
        only_full(2, "channels_last", {"mode": "bilinear", "size": (31, 70), "align_corners": True}),
        only_full(9, "channels_last", {"mode": "bicubic", "size": (12, 43), "antialias": True}),
        (3, "contiguous", {"mode": "bicubic", "size": (5, 7), "antialias": True}),
        only_full(1, "gapped", {"mode": "bilinear", "scale_factor": 1.5}),
        only_full(3, "contiguous", {"mode": "nearest-exact", "size": (50, 17)}),
        only_full(3, "channels_last", {"mode": "lanczos", "size": (12, 50), "antialias": True}, marks=[LANCZOS]),
    ],
    ids=name,
)
@full_on("triton")
def test_uint8_is_exactly_cpu_eagers(target, channels, layout, options):
    result = check(
        resizer(**options), image(2, channels, 31, 43, dtype=torch.uint8, layout=layout), fires=": ", target=target
    )
    assert target != "cpp" or result.intermediate_bytes == 0


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        only_full((6,), {"mode": "linear", "size": 8}),
        only_full((6, 20), {"mode": "bicubic", "size": (13, 37)}),
        ((20, 30), {"mode": "bilinear", "size": (7, 11), "antialias": True}),
    ],
    ids=name,
)
def test_values_that_are_not_finite_spread_as_in_eager(target, shape, options):
    x = image(1, 2, *shape)
    x[0, 0].flatten()[2], x[0, 1].flatten()[-3] = -torch.inf if len(shape) == 1 else torch.nan, torch.nan
    check(resizer(**options), x, fires=": ", target=target)


@pytest.mark.parametrize("layout", [only_full(torch.clone), channels_last])
def test_what_a_filter_reads_beyond_its_taps_does_not_count(layout):
    def fn(x):
        view = x[..., :41]
        return F.interpolate(view, (30, 9), mode="bilinear", antialias=True), F.interpolate(
            view, (9, 90), mode="bicubic"
        )

    x = image(1, 3, 8, 45)
    x[..., 41:], x[0, 1, 3, 20] = torch.nan, torch.nan
    check(fn, layout(x), fires=": ")


@pytest.mark.parametrize("dtype", [torch.float32, only_full(torch.bfloat16)])
def test_a_costly_consumer_of_few_interleaved_channels_is_vectorised_across_pixels(dtype):
    def fn(x, gain, mask):
        y = (F.interpolate(x, size=(9, 21), mode="bilinear") / gain).tanh()
        return y, y * mask, y.abs() > 2

    x, gain = image(2, 3, 5, 7, dtype=dtype, layout="channels_last"), torch.tensor([1, 2, 4], dtype=dtype)
    result = check(fn, x, gain.view(3, 1, 1), torch.rand(2, 1, 9, 21) > 0.5, fires="linear")
    assert "stage0_buf" in result.kernels[0].source


@pytest.mark.parametrize(("mode", "scale"), [only_full("nearest", 1.15), only_full("bilinear", 1.15), ("nearest", 2.1)])
def test_a_scale_that_only_rounds_to_a_special_size_goes_to_aten(mode, scale):
    result = check(resizer(mode=mode, scale_factor=scale), image(1, 2, 6, 6, train=True), fires=None)
    assert ["only rounds" in reason for reason in result.reasons] == [True, True]


@pytest.mark.parametrize("mode", ["nearest", only_full("bilinear")])
def test_an_empty_batch(mode):
    check(resizer(mode=mode, size=(4, 5)), image(0, 2, 3, 3, train=True), fires=None)


double = functools.partial(F.interpolate, scale_factor=2, mode="bilinear")


@pytest.mark.filterwarnings("ignore:.*upsample.* is deprecated")
@pytest.mark.parametrize(
    "fn",
    [
        only_full(torch.nn.Upsample(scale_factor=2, mode="bilinear")),
        only_full(lambda x: F.upsample(x, scale_factor=2, mode="bilinear")),
        only_full(lambda x: aten.upsample_bilinear2d.default(x, [10, 14], False)),
        lambda x: aten.upsample_bilinear2d.vec(x, None, False, scale_factors=[2.0, 2.0]),
        only_full(lambda x: checkpoint(lambda t: double(t).sin(), x, use_reentrant=False)),
        only_full(lambda x: torch.vmap(double)(x[:, None])),
        only_full(lambda x: torch.func.grad(lambda t: double(t).square().sum())(x)),
    ],
)
def test_however_it_is_reached(fn):
    check(fn, image(2, 3, 5, 7, train=True), fires="linear")


@reaches(Passes.FILTER_FIRST, Tiles, on="cpp")
@reaches(ThreadPerOutput, on="triton")
@pytest.mark.parametrize("layout", [pytest.param("contiguous", marks=quick), only_full("channels_last")])
def test_resize_add_relu_is_one_kernel(target, layout):
    def fn(top, side):
        return (F.interpolate(top * 2 + 1, size=side.shape[2:], mode="bilinear") + side).relu()

    top, side = image(2, 9, 5, 7, layout=layout), image(2, 9, 10, 13, layout=layout)
    assert len(check(fn, top, side, fires="linear", target=target).kernels) == 1
    check(fn, top.requires_grad_(), side.requires_grad_(), fires="transposed", target=target)


def test_the_gradient_is_the_same_on_any_number_of_threads():
    x = image(1, 2, 90, 80, train=True)
    out = torch.compile(resizer(mode="bicubic", scale_factor=3), backend="inductor_decomps")(x)
    seed, gradients = torch.randn_like(out), []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        gradients += torch.autograd.grad(out, x, seed, retain_graph=True)
    assert all(torch.equal(gradient, gradients[0]) for gradient in gradients)
    assert_matches(gradients[:1], torch.autograd.grad(F.interpolate(y := copy_of(x), None, 3, "bicubic"), y, seed))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (torch.ones(1, 2, 0, 4), {"mode": "bilinear", "size": (3, 3)}, "greater than 0|on-empty"),
        (torch.ones(1, 2, 4, 0), {"mode": "nearest", "size": (3, 3)}, "greater than 0|on-empty"),
        (torch.ones(1, 2, 4, 4), {"mode": "bicubic", "size": (0, 3)}, "greater than 0"),
        (torch.ones(1, 0, 4, 4), {"mode": "bilinear", "size": (3, 3)}, "on-empty"),
        (torch.ones(1, 2, 4, 4).int(), {"mode": "bilinear", "size": (3, 3)}, "Int"),
        (torch.ones(1, 2, 4).long(), {"mode": "nearest", "size": 3}, "Long"),
        (torch.ones(1, 2, 4).byte(), {"mode": "linear", "size": 3}, "Byte"),
        (torch.ones(1, 2, 4), {"mode": "bilinear", "size": 3}, "3D input"),
    ],
)
def test_bad_input_raises_as_in_eager(x, options, message):
    for fn in (resizer(**options), torch.compile(resizer(**options), backend="inductor_decomps")):
        with pytest.raises(RuntimeError, match=message):
            fn(x)


@full
def test_a_large_result_with_long_lines():
    check(resizer(mode="bilinear", size=(141, 350)), channels_last(image(1, 13, 20, 90)), fires="filtered, then mixed")


@reaches(Passes.MIX_FIRST)
def test_narrow_tiles_of_a_permuted_photo_are_split_into_planes():
    fn = lambda x: F.interpolate(x[None].float(), (9, 21), mode="bicubic", antialias=True) - 3
    photo = image(40, 90, 3, dtype=torch.uint8).permute(2, 0, 1)
    assert len(check(fn, photo, fires="mixed", schedules=[Tiles(24, 0)]).kernels) == 1


@pytest.mark.parametrize(
    ("shape", "layout", "pool"),
    [
        ((3, 23, 41), "contiguous", lambda x: F.adaptive_avg_pool2d(x, (5, None))),
        only_full((2, 3, 23, 41), "contiguous", resizer(mode="area", size=(30, 7))),
        only_full((2, 19, 23, 41), "channels_last", torch.nn.AdaptiveAvgPool2d(6)),
        only_full((2, 3, 700), "contiguous", lambda x: F.adaptive_avg_pool1d(x, 33)),
        only_full((2, 3, 7, 8, 19), "contiguous", resizer(mode="area", size=(3, 9, 4))),
        only_full((2, 3, 7, 8, 19), "channels_last", lambda x: F.adaptive_avg_pool3d(x, (2, 3, 4)).flatten(1)),
    ],
)
def test_adaptive_pooling(target, shape, layout, pool):
    x = image(*shape, layout=layout)
    check(pool, x, fires="area", target=target)
    assert check(pool, x.requires_grad_(), fires="area transposed", target=target).aten_calls == []


@pytest.mark.parametrize("dtype", [torch.float32, *(pytest.param(d, marks=full) for d in (torch.float64, torch.half))])
def test_long_windows_are_averaged_and_a_nan_stays_in_its_own(dtype):
    x = torch.rand(2, 3, 997).to(dtype)
    x[0, 1, 95], x[1, 2, -1] = torch.nan, torch.inf
    check(lambda x: (F.adaptive_avg_pool1d(x, 11), F.adaptive_avg_pool1d(x, 60)), x, fires="area")


@pytest.mark.parametrize(("layout", "size"), [("contiguous", (3, 2)), only_full("channels_last", (12, 12))])
def test_whole_windows_that_fill_a_vector_are_left_to_stock_but_not_their_gradient(layout, size):
    x = LAYOUTS[layout](image(2, 16, 24, 24)).requires_grad_()
    result = check(resizer(mode="area", size=size), x, fires="area transposed")
    assert (len(result.strategies), result.reasons) == (1, ["stock pools these sizes as fast"])


def test_small_pooling_is_left_to_stock_only_if_its_windows_are_even():
    check(resizer(mode="area", size=(4, 5)), image(1, 2, 9, 13), fires="area")
    result = check(resizer(mode="area", size=(4, 5)), image(1, 2, 8, 15), fires=None)
    assert (result.strategies, result.reasons) == ([], ["stock pools these sizes as fast"])


@pytest.mark.parametrize("dtype", [torch.int16, only_full(torch.uint8)])
def test_an_integer_volume_is_read_in_place(dtype):
    x = torch.randint(-999, 999, (1, 2, 9, 8, 21)).to(dtype)
    fn = lambda x: F.interpolate(x.float() / 1000, (5, 11, 13), mode="trilinear")
    result = check(fn, x, fires="linear")
    assert (len(result.kernels), result.intermediate_bytes) == (1, 0)


def test_an_inlined_exp_is_as_accurate_as_torchs():
    x = torch.cat([torch.tensor([torch.nan, torch.inf, -torch.inf]), torch.linspace(-110, 95, 2**16)])[None, None]
    result = check(lambda x: F.interpolate(x, scale_factor=1.0).exp(), x, fires="nearest")
    assert "decomps::inline_exp(tmp" in result.kernels[0].source or torch.backends.cpu.get_cpu_capability() == "DEFAULT"
    torch.testing.assert_close(result.results[0], x.double().exp().float(), rtol=1.3e-7, atol=1.5e-45, equal_nan=True)


def test_a_frozen_constant_is_resized_by_the_reference():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.positions = torch.nn.Parameter(image(1, 2, 4, 4))

        def forward(self, x):
            return x + F.interpolate(self.positions, size=x.shape[2:], mode="bicubic")

    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        result = check(Model().eval(), image(1, 2, 8, 9), fires=None)
    assert not any("decomps" in kernel.source for kernel in result.kernels)


@full
def test_a_constant_image(target):
    fn = lambda x: x * F.interpolate(torch.ones_like(x[..., :5]), x.shape[2:], mode="bicubic", antialias=True)
    check(fn, image(1, 2, 8, 9), fires="cubic", target=target)


@full
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_permuted_photo_gets_eagers_layout(mode):
    """It depends on the filter and on torch's version, and a program may branch on it."""

    def fn(photo):
        resized = F.interpolate(photo.permute(2, 0, 1)[None], (9, 11), mode=mode)
        return resized, torch.tensor(resized.is_contiguous()).float()

    check(fn, image(20, 31, 3, dtype=torch.uint8), fires="")


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_nearest_resize_that_keeps_few_pixels_gathers_them(layout):
    def fn(x):
        y = F.interpolate(x.relu(), (7, 5))
        return y, torch.cat([F.interpolate(x, (7, 5), mode="nearest-exact"), y], 1)

    check(fn, image(2, 3, 4, 47, layout=layout, train=True), fires="C++ gather")


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8, torch.float64])
def test_nearest_pixels_of_changing_sizes_are_gathered_where_eager_finds_them(dtype):
    """Eager's float32 product falls short of a whole number at some of these sizes. A double's is not computed so."""

    def fn(x, like):
        resized = F.interpolate(x, like.shape)
        return resized[..., ::2] + 1, resized[..., 1::2] + 1

    sizes = [(26, 22), (14, 46), (39, 33), (7, 82), (333, 111), (50, 100), (21, 21)]
    first, *others = [
        (image(2, 3, source + 2, source, dtype=dtype), torch.empty(size + 1, size)) for source, size in sizes
    ]
    result = check(fn, *first, also=others, fires="nearest", dynamic=True)
    assert any("C++ gather" in each for each in result.strategies) == (dtype != torch.float64)


@pytest.mark.parametrize(
    "dtype", [torch.float32, *(pytest.param(t, marks=full) for t in (torch.uint8, torch.bfloat16))]
)
@reaches(Passes.PICKS)
def test_a_nearest_resize_that_shrinks_short_lines_copies_an_element_at_a_time(dtype):
    def fn(*images):
        sizes = [(23,), (40, 19), (9, 5, 13)]
        return [F.interpolate(x.flip(-1), size, mode="nearest-exact") + 1 for x, size in zip(images, sizes)]

    def images(n):
        shapes = [(2, 3, 50 + n), (2, 3, 47 + n, 30), (2, 2, 4, 11 + n, 17)]
        return [(torch.rand(shape) * 200).to(dtype) for shape in shapes]

    result = check(fn, *images(0), also=[images(500)], fires=None, dynamic=True)
    assert sum(Passes.PICKS.value in each for each in result.strategies) == 3


@pytest.mark.parametrize(("dim", "is_dense"), [(1, True), (-2, True), (-1, False)])
def test_picked_lines_go_straight_to_their_part_of_a_cat_if_they_are_dense_there(dim, is_dense):
    fn = lambda x, skip: torch.cat([skip * 2, F.interpolate(x, (40, 19))], dim)
    result = check(fn, torch.randn(2, 3, 47, 30), torch.randn(2, 3, 40, 19), fires=Passes.PICKS.value)
    assert any("result_buf" in kernel.source for kernel in result.kernels) != is_dense


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_a_linear_resize_that_skips_most_of_a_computed_image_is_a_formula(layout):
    fn = lambda x: F.interpolate(x.relu(), (3, 5), mode="bilinear")
    assert check(fn, layout(torch.randn(2, 17, 20, 47)), fires="C++ gather").intermediate_bytes == 0
