import functools

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from inductor_decomps.resize.cpu import schedule as cpu
from inductor_decomps.resize.cuda import schedule as cuda
from tests.support import LAYOUTS, assert_matches, channels_last, check, copy_of, run

aten = torch.ops.aten
LANCZOS = pytest.mark.skipif(not hasattr(aten, "_upsample_lanczos2d_aa"), reason="this torch has no lanczos")
AREA = pytest.mark.skipif(not hasattr(aten, "_upsample_inter_area2d"), reason="this torch has no inter-area")


def resizer(**options):
    return lambda x: F.interpolate(x, **options)


def image(*shape, dtype=torch.float32, layout="contiguous", train=False):
    x = torch.randint(256, shape, dtype=dtype) if dtype == torch.uint8 else torch.randn(shape).to(dtype)
    return LAYOUTS[layout](x).requires_grad_(train)


@pytest.fixture(autouse=True)
def _schedules_for_large_images(monkeypatch):
    monkeypatch.setattr(cpu, "FEWEST_PREFETCHED", 0)
    monkeypatch.setattr(cuda, "FEWEST_STRIPS", 0)


CASES = [
    ((37,), {"mode": "nearest", "size": 90}),
    ((37,), {"mode": "linear", "scale_factor": 0.6}),
    ((37,), {"mode": "linear", "size": 101, "align_corners": True}),
    ((13, 22), {"mode": "nearest", "scale_factor": 2}),
    ((13, 22), {"mode": "nearest-exact", "size": (5, 31)}),
    ((13, 22), {"mode": "bilinear", "size": (40, 51)}),
    ((13, 22), {"mode": "bilinear", "scale_factor": (0.4, 1.7), "recompute_scale_factor": True}),
    ((13, 22), {"mode": "bilinear", "size": (1, 22), "align_corners": True}),
    ((1, 2), {"mode": "bicubic", "size": (5, 9)}),
    ((13, 22), {"mode": "bicubic", "scale_factor": 2.3}),
    ((33, 42), {"mode": "bicubic", "size": (7, 10), "align_corners": True}),
    ((33, 142), {"mode": "bilinear", "size": (7, 3), "antialias": True}),
    ((13, 42), {"mode": "bicubic", "scale_factor": (1.6, 0.3), "antialias": True}),
    pytest.param((23, 32), {"mode": "lanczos", "size": (9, 40), "antialias": True}, marks=LANCZOS),
    ((4, 5, 6), {"mode": "nearest-exact", "size": (7, 3, 13)}),
    ((4, 5, 6), {"mode": "trilinear", "scale_factor": 2}),
    ((9, 8, 12), {"mode": "trilinear", "size": (4, 3, 17), "align_corners": True}),
]


def name(value):
    return (
        "-".join(map(str, value.values() if isinstance(value, dict) else value))
        if isinstance(value, dict | tuple)
        else None
    )


@pytest.mark.parametrize(("size", "options"), CASES, ids=name)
def test_every_mode_with_its_gradient(target, size, options):
    if target == "cuda" and options["mode"] == "lanczos":
        pytest.skip("torch has it on the CPU only")
    result = check(resizer(**options), image(2, 3, *size, train=True), fires="transposed", target=target)
    assert result.aten_calls == []
    assert not any("atomic_add(" in kernel.source for kernel in result.kernels)


@AREA
def test_inter_area():
    check(resizer(mode="inter-area", size=(5, 9)), image(2, 3, 23, 32), fires="inter-area")


@pytest.mark.parametrize(
    ("shape", "layout", "dtype", "options"),
    [
        ((3, 13, 22), "channels_last", torch.float32, {"mode": "bicubic", "size": (30, 41)}),
        ((19, 13, 22), "channels_last", torch.bfloat16, {"mode": "bilinear", "scale_factor": 2}),
        ((40, 23, 22), "channels_last", torch.float64, {"mode": "bilinear", "size": (7, 9), "antialias": True}),
        ((16, 7, 9), "channels_last", torch.float16, {"mode": "nearest", "scale_factor": 3}),
        ((5, 3, 4, 5), "channels_last", torch.float32, {"mode": "trilinear", "size": (5, 9, 3)}),
        ((3, 13, 22), "gapped", torch.float16, {"mode": "bicubic", "size": (5, 41)}),
        ((2, 3, 4, 5), "gapped", torch.float32, {"mode": "trilinear", "scale_factor": 2}),
        ((2, 9000), "contiguous", torch.bfloat16, {"mode": "linear", "scale_factor": 0.5}),
        ((600, 3, 20), "channels_last", torch.float32, {"mode": "bilinear", "size": (4, 30)}),
    ],
    ids=name,
)
def test_layouts_and_dtypes(target, shape, layout, dtype, options):
    x = image(1, *shape, dtype=dtype, layout=layout)
    assert check(resizer(**options), x, fires=": ", target=target).results[0].dtype == dtype
    check(resizer(**options), x.requires_grad_(), fires="transposed", target=target)


@pytest.mark.parametrize(
    ("shape", "dtype", "mode", "consumer"),
    [
        ((9, 5, 6), torch.uint8, "nearest", None),
        ((21, 3, 4, 5), torch.bfloat16, "nearest-exact", torch.relu),
        ((24, 5, 6), torch.float32, "bicubic", None),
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


@pytest.mark.parametrize(("dtype", "size"), [(torch.float32, (6, 29)), (torch.bfloat16, (12, 5))], ids=name)
def test_wide_pixels_shrink_in_one_pass(dtype, size):
    first, second = (image(2, *shape, dtype=dtype, layout="channels_last") for shape in ((19, 13, 22), (3, 4, 9)))
    first[0, 3, 4, 5] = torch.nan
    check(resizer(mode="bilinear", size=size), first, also=[(second,)], fires="both axes at once", dynamic=True)


@pytest.mark.parametrize(
    ("shape", "layout", "dtype", "options", "consumer"),
    [
        ((3, 31, 43), "channels_last", torch.uint8, {"mode": "bicubic", "antialias": True}, lambda y: y),
        ((3, 5, 21), "gapped", torch.float32, {"mode": "nearest-exact"}, lambda y: y[..., 3:18] + 1),
        ((4, 5, 6, 7), "contiguous", torch.float32, {"mode": "trilinear"}, lambda y: y.argmax(1)),
    ],
    ids=name,
)
def test_columns_that_keep_their_size_are_not_filtered(shape, layout, dtype, options, consumer):
    fn = lambda x: consumer(F.interpolate(x, (*[12] * (len(shape) - 2), x.shape[-1]), **options))
    result = check(fn, image(2, *shape, dtype=dtype, layout=layout), fires="lines mixed")
    assert not any("filtered" in strategy for strategy in result.strategies)


@pytest.mark.parametrize(
    ("channels", "layout", "options"),
    [
        (3, "channels_last", {"mode": "bilinear", "size": (9, 11), "antialias": True}),
        (4, "channels_last", {"mode": "bicubic", "size": (50, 61)}),
        (2, "channels_last", {"mode": "bilinear", "size": (31, 70), "align_corners": True}),
        (9, "channels_last", {"mode": "bicubic", "size": (12, 43), "antialias": True}),
        (3, "contiguous", {"mode": "bicubic", "size": (5, 7), "antialias": True}),
        (1, "gapped", {"mode": "bilinear", "scale_factor": 1.5}),
        (3, "contiguous", {"mode": "nearest-exact", "size": (50, 17)}),
        pytest.param(3, "channels_last", {"mode": "lanczos", "size": (12, 50), "antialias": True}, marks=LANCZOS),
    ],
    ids=name,
)
def test_uint8_is_exactly_cpu_eagers(target, channels, layout, options):
    result = check(
        resizer(**options), image(2, channels, 31, 43, dtype=torch.uint8, layout=layout), fires=": ", target=target
    )
    assert target != "cpp" or result.intermediate_bytes == 0


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((3,), torch.float32, {"mode": "linear", "scale_factor": 2.5}),
        ((3, 9), torch.float32, {"mode": "nearest-exact", "size": (26, 111)}),
        ((3, 9), torch.float32, {"mode": "bilinear", "size": (20, 6), "align_corners": True}),
        ((3, 9), torch.float32, {"mode": "bicubic", "size": (6, 5), "antialias": True}),
        ((3, 9), torch.uint8, {"mode": "bilinear", "size": (6, 5), "antialias": True}),
        ((3, 4, 5), torch.float32, {"mode": "trilinear", "size": (7, 6, 9)}),
    ],
    ids=name,
)
def test_dynamic_shapes_compile_once(target, shape, dtype, options):
    train = dtype.is_floating_point
    first, second = (
        image(2 + more, *(n + more for n in shape), 14 + 3 * more, dtype=dtype, train=train) for more in (0, 4)
    )
    result = check(resizer(**options), first, also=[(second,)], fires=": ", target=target, dynamic=True)
    assert len(result.graphs) == 1 + train


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((6,), {"mode": "linear", "size": 8}),
        ((6, 20), {"mode": "bicubic", "size": (13, 37)}),
        ((20, 30), {"mode": "bilinear", "size": (7, 11), "antialias": True}),
    ],
    ids=name,
)
def test_values_that_are_not_finite_spread_as_in_eager(target, shape, options):
    x = image(1, 2, *shape)
    x[0, 0].flatten()[2], x[0, 1].flatten()[-3] = -torch.inf if len(shape) == 1 else torch.nan, torch.nan
    check(resizer(**options), x, fires=": ", target=target)


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_what_a_filter_reads_beyond_its_taps_does_not_count(layout):
    def fn(x):
        view = x[..., :41]
        return F.interpolate(view, (30, 9), mode="bilinear", antialias=True), F.interpolate(
            view, (9, 90), mode="bicubic"
        )

    x = image(1, 3, 8, 45)
    x[..., 41:], x[0, 1, 3, 20] = torch.nan, torch.nan
    check(fn, layout(x), fires=": ")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_costly_consumer_of_few_interleaved_channels_is_vectorised_across_pixels(dtype):
    def fn(x, gain, mask):
        y = (F.interpolate(x, size=(9, 21), mode="bilinear") / gain).tanh()
        return y, y * mask, y.abs() > 2

    x, gain = image(2, 3, 5, 7, dtype=dtype, layout="channels_last"), torch.tensor([1, 2, 4], dtype=dtype)
    result = check(fn, x, gain.view(3, 1, 1), torch.rand(2, 1, 9, 21) > 0.5, fires="linear")
    assert "stage0_buf" in result.kernels[0].source


@pytest.mark.parametrize(("mode", "scale"), [("nearest", 1.15), ("bilinear", 1.15), ("nearest", 2.1)])
def test_a_scale_that_only_rounds_to_a_special_size_goes_to_aten(mode, scale):
    result = check(resizer(mode=mode, scale_factor=scale), image(1, 2, 6, 6, train=True), fires=None)
    assert ["only rounds" in reason for reason in result.reasons] == [True, True]


def test_area_is_left_to_stock():
    fn, x = resizer(mode="area", size=(4, 5)), image(1, 2, 9, 13)
    assert [k.source for k in check(fn, x, fires=None).kernels] == [
        k.source for k in run(fn, x, backend="inductor").kernels
    ]


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_an_empty_batch(mode):
    check(resizer(mode=mode, size=(4, 5)), image(0, 2, 3, 3, train=True), fires=None)


double = functools.partial(F.interpolate, scale_factor=2, mode="bilinear")


@pytest.mark.filterwarnings("ignore:.*upsample.* is deprecated")
@pytest.mark.parametrize(
    "fn",
    [
        torch.nn.Upsample(scale_factor=2, mode="bilinear"),
        lambda x: F.upsample(x, scale_factor=2, mode="bilinear"),
        lambda x: aten.upsample_bilinear2d.default(x, [10, 14], False),
        lambda x: aten.upsample_bilinear2d.vec(x, None, False, scale_factors=[2.0, 2.0]),
        lambda x: checkpoint(lambda t: double(t).sin(), x, use_reentrant=False),
        lambda x: torch.vmap(double)(x[:, None]),
        lambda x: torch.func.grad(lambda t: double(t).square().sum())(x),
    ],
)
def test_however_it_is_reached(fn):
    check(fn, image(2, 3, 5, 7, train=True), fires="linear")


def test_preprocessing_is_one_pass_over_the_crop(target):
    def fn(x, mean, std):
        y = F.interpolate(x.float(), size=(20, 36), mode="bilinear", antialias=True)
        return ((y / 255)[..., 1:19, -26:26] - mean) / std

    x = image(2, 3, 45, 80, dtype=torch.uint8, layout="channels_last")
    result = check(fn, x, torch.rand(3, 1, 1), torch.rand(3, 1, 1) + 1, fires="antialiased", target=target)
    assert result.intermediate_bytes <= (0 if target == "cpp" else 2 * 3 * 45 * 16 * 4)
    assert len(result.kernels) == (1 if target == "cpp" else 2)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_crop_has_a_gradient(target, dynamic):
    check(
        lambda x: double(x)[:, :, 3:, 1:-2] + 1,
        image(2, 3, 5, 7, train=True),
        fires="linear",
        target=target,
        dynamic=dynamic,
    )


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_resize_add_relu_is_one_kernel(target, layout):
    def fn(top, side):
        return (F.interpolate(top * 2 + 1, size=side.shape[2:], mode="bilinear") + side).relu()

    top, side = image(2, 9, 5, 7, layout=layout), image(2, 9, 10, 13, layout=layout)
    assert len(check(fn, top, side, fires="linear", target=target).kernels) == 1
    check(fn, top.requires_grad_(), side.requires_grad_(), fires="transposed", target=target)


@pytest.mark.parametrize("labels", [lambda y: y.argmax(1), lambda y: y.max(-3, keepdim=True)[1]])
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_argmax_stores_no_large_tensor(target, labels, layout):
    x = image(2, 11, 9, 7)
    x[0, 3:6, 4, 4] = torch.nan
    result = check(
        lambda x: labels(F.interpolate(x, size=(13, 18), mode="bilinear")), layout(x), fires="linear", target=target
    )
    assert result.intermediate_bytes == 0


@pytest.mark.parametrize(
    ("shape", "options", "producer"),
    [
        ((70, 9, 50), {"mode": "bicubic", "size": (37, 141)}, torch.clone),
        ((5, 40, 33), {"mode": "bilinear", "size": (7, 9), "antialias": True}, torch.sin),
        ((5, 3, 4, 5), {"mode": "trilinear", "size": (5, 9, 35)}, torch.clone),
        ((5, 30), {"mode": "linear", "size": 41}, torch.clone),
    ],
    ids=name,
)
def test_argmax_in_every_order_of_passes(shape, options, producer):
    x = image(2, *shape)
    x[0].flatten(1)[:, :2] = -torch.inf if options["mode"] == "linear" else 0  # ties go to the first channel
    check(lambda x: F.interpolate(producer(x), **options).argmax(1), x, fires="with argmax")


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


def test_dynamic_bytes_with_another_number_of_channels():
    first, second = (channels_last(image(2, channels, 19, 23, dtype=torch.uint8)) for channels in (3, 4))
    fn = resizer(mode="bilinear", size=(6, 11), antialias=True)
    assert len(check(fn, first, also=[(second,)], fires="fixed point", dynamic=True).graphs) == 1


def test_a_large_result_with_long_lines():
    check(resizer(mode="bilinear", size=(141, 350)), channels_last(image(1, 13, 20, 90)), fires="filtered, then mixed")
