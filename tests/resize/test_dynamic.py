"""Sizes that change between calls, or depend on data."""

import random

import pytest
import torch
import torch.nn.functional as F

from harness.compare import assert_matches, channels_last, check, eager, run
from inductor_decomps.resize import formulas
from inductor_decomps.resize.cpu.schedule import Passes
from tests.conftest import full, full_on, quick, reaches
from tests.resize.support import image, name, only_full

aten = torch.ops.aten


@pytest.mark.parametrize(
    ("rank", "dtype", "options"),
    [
        (2, torch.uint8, {"mode": "bicubic", "antialias": True}),
        pytest.param(
            2, torch.float32, {"mode": "bilinear", "antialias": True}, marks=reaches(Passes.EITHER_ORDER, on="cpp")
        ),
        pytest.param(2, torch.float32, {"mode": "nearest-exact"}, marks=full_on("triton")),
        only_full(2, torch.uint8, {"mode": "bicubic"}),
        only_full(2, torch.float32, {"mode": "bicubic", "align_corners": True}),
        only_full(2, torch.float64, {"mode": "nearest"}),
        only_full(2, torch.float32, {"mode": "area"}),
        only_full(1, torch.float32, {"mode": "linear"}),
        only_full(3, torch.float32, {"mode": "trilinear"}),
    ],
    ids=name,
)
def test_one_compile_fills_eagers_tables_at_every_size(target, rank, dtype, options):
    """Long axes, where one ulp of a position shows; both directions; and axes that keep their size."""
    draw, train = random.Random(0), dtype.is_floating_point
    lengths = lambda long: [draw.randint(2, long if dim == rank - 1 else 12) for dim in range(rank)]
    pairs = [([7, 11, 13][:rank], [17, 5, 19][:rank]), ([6, 9, 8][:rank], [6, 9, 8][:rank])]
    pairs += [
        (lengths(a), lengths(b)) for a, b in ([(1500, 1500), (900, 40), (40, 900)] * 20)[: 60 if target == "cpp" else 0]
    ]
    pairs += [(lengths(150), lengths(150))]
    calls = [(image(2, 3, *source, dtype=dtype, train=train), torch.empty(size)) for source, size in pairs]
    fn = lambda x, like: F.interpolate(x, like.shape, **options)
    result = check(fn, *calls[0], also=calls[1:], fires=": ", target=target, dynamic=True, assemble=True)
    assert len(result.graphs) == 1 + train and result.aten_calls == []
    assert all(
        len(graph.kernels) == 1 if target == "cpp" else len(graph.kernels) <= 1 + rank for graph in result.graphs
    )


@quick
@pytest.mark.parametrize("layout", [torch.clone, only_full(torch.Tensor.contiguous)])
def test_a_centre_crop_of_photos_is_one_kernel(layout):
    def fn(x):
        size = (26, 26 * x.shape[2] // x.shape[1])
        top, left = (size[0] - 22) // 2, (size[1] - 22) // 2
        return (
            F.interpolate(x[None], size, mode="bilinear", antialias=True)[0][:, top : top + 22, left : left + 22] / 255
        )

    first, *others = (
        (layout(image(h, w, 3, dtype=torch.uint8).permute(2, 0, 1)),) for h, w in ((70, 91), (30, 111), (13, 19))
    )
    result = check(fn, *first, also=others, fires="fixed point", dynamic=True)
    assert (len(result.kernels), result.intermediate_bytes) == (1, 0)


@full
def test_bytes_with_another_number_of_channels():
    first, second = (channels_last(image(2, channels, 19, 23, dtype=torch.uint8)) for channels in (3, 4))
    fn = lambda x: F.interpolate(x, (6, 11), mode="bilinear", antialias=True)
    assert len(check(fn, first, also=[(second,)], fires="fixed point", dynamic=True).graphs) == 1


@full
def test_a_scale_factor_with_a_crop_before(target):
    fn = lambda x, top, left: F.interpolate(x[..., top:, left : left + 9], scale_factor=2.5, mode="bicubic")
    x = image(2, 3, 14, 23, train=True)
    assert len(check(fn, x, 4, 5, also=[(x, 7, 11)], fires="cubic", target=target, dynamic=True).graphs) == 2


@pytest.fixture
def _data_dependent():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        yield


@pytest.mark.usefixtures("_data_dependent")
@full_on("triton")
@pytest.mark.parametrize("mode", ["bilinear", only_full("nearest")])
def test_a_batch_that_a_mask_selects(target, mode):
    fn = lambda x, keep: F.interpolate(x[keep], scale_factor=2, mode=mode).sin()
    x, masks = image(3, 4, 5, 6, train=True), torch.tensor([[1, 0, 1], [0, 1, 0], [0, 0, 0]]).bool()
    result = check(fn, x, masks[0], also=[(x, mask) for mask in masks[1:]], fires="transposed", target=target)
    assert len(result.graphs) == 2


@pytest.mark.usefixtures("_data_dependent")
@full_on("triton")
@pytest.mark.parametrize("options", [{"mode": "bilinear"}, only_full({"mode": "nearest"})], ids=name)
def test_a_size_that_is_read_from_a_tensor(target, options):
    def fn(x, size):
        height, width = size.tolist()
        torch._check(height > 0)
        torch._check(width > 0)
        return F.interpolate(x, (height, width), **options) * 2

    x, sizes = image(2, 3, 5, 6, train=True), torch.tensor([[9, 4], [1, 17]])
    result = run(fn, x, sizes[0], also=[(x, sizes[1])], target=target)
    assert_matches(result.results, [tensor for size in sizes for tensor in eager(fn, (x, size))])
    assert len(result.graphs) == len(result.strategies) == 2


@full
@pytest.mark.usefixtures("_data_dependent")
def test_a_source_axis_that_a_mask_selects():
    fn = lambda x, keep: F.interpolate(x[keep][None, None, None], size=(2, 5, 11))
    check(fn, image(4, 5, train=True), torch.tensor([1, 0, 1, 1]).bool(), fires="nearest transposed")


@pytest.mark.parametrize("sign", ["<", "<=", "==", "!=", ">=", ">"])
def test_a_filter_may_compare(sign):
    printer = formulas._Printer(formulas.CPP, "t")
    result = eval(f"d {sign} d", {"d": formulas.Formula(printer, "d", torch.float32)})
    assert printer.known[f"d {sign} d"] is result
