"""`ndimage` against SciPy: in eager on drawn cases, and compiled on each kernel."""

import math

import numpy
import pytest
import scipy.ndimage
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from harness.compare import check, run
from inductor_decomps import ndimage
from tests.conftest import full, full_on
from tests.scatter.support import checked_on

MODES = ["constant", "grid-constant", "nearest", "mirror", "reflect", "grid-wrap"]
TURN = [[0.9, 0.3, -0.1], [-0.2, 1.1, 0.15], [0.05, -0.25, 0.8]]
pytestmark = pytest.mark.filterwarnings("ignore:It is recommended to use mode")


def assert_is_scipys(got, name, *args, **options):
    arrays = (arg.detach().numpy() if isinstance(arg, torch.Tensor) else arg for arg in args)
    want = torch.from_numpy(getattr(scipy.ndimage, name)(*arrays, **options))
    # SciPy cuts a constant border off after twelve pixels, where a coefficient is still 1e-7 from it.
    share = 1e-6 if want.dtype == torch.float64 else 2e-5
    limit = share * max(float(args[0].detach().double().abs().max()), 2.5) if want.is_floating_point() else 1
    assert_close(got.detach().cpu(), want, rtol=0, atol=limit if options.get("order", 3) else 0)


@st.composite
def cases(draw):
    mode, order = draw(st.sampled_from(MODES)), draw(st.sampled_from([0, 1, 3]))
    shortest = 6 if (mode, order) == ("reflect", 3) else 1  # below that, SciPy's spline misses its own samples
    shape = draw(st.lists(st.integers(shortest, 13), min_size=1, max_size=3))
    dtype = draw(st.sampled_from([torch.float64, torch.float32, torch.int16, torch.uint8]))
    image = torch.randint(256, shape, generator=torch.Generator().manual_seed(len(shape))).to(dtype)
    return image, {"mode": mode, "order": order, "cval": 2.5, "prefilter": draw(st.booleans())}


@settings(max_examples=150)
@given(cases(), st.lists(st.sampled_from([0.6, 1, 1.3, 2, 2.5, 3.7]), min_size=3, max_size=3), st.booleans())
def test_zoom(case, factors, grid_mode):
    (image, options), factors = case, factors[: case[0].dim()]
    got = ndimage.zoom(image, factors, grid_mode=grid_mode, **options)
    assert_is_scipys(got, "zoom", image, factors, grid_mode=grid_mode, **options)


@settings(max_examples=100)
@given(cases())
def test_map_coordinates_at_ties_and_far_outside(case):
    image, options = case
    at = torch.randint(-60, 90, (image.dim(), 7, 30)) / 4
    assert_is_scipys(ndimage.map_coordinates(image, at, **options), "map_coordinates", image, at, **options)


@settings(max_examples=100)
@given(cases(), st.sampled_from(["diagonal", "square", "homogeneous"]))
def test_affine_transform(case, form):
    (image, options), rank = case, case[0].dim()
    matrix = numpy.array(TURN)[:rank, :rank]
    matrix = {"diagonal": matrix[0], "square": matrix, "homogeneous": numpy.c_[matrix, [-1.5] * rank]}[form]
    options |= {"offset": -2.3, "output_shape": (11, 9, 14)[:rank]}
    assert_is_scipys(ndimage.affine_transform(image, matrix, **options), "affine_transform", image, matrix, **options)


@pytest.mark.parametrize("mode", MODES)
def test_spline_filter(mode):
    image = torch.rand(7, 8, 9, 40)
    assert_is_scipys(ndimage.spline_filter(image, mode=mode), "spline_filter", image, mode=mode)


def test_leading_axes_are_left_alone():
    images, at = torch.rand(2, 3, 8, 9, 10), torch.rand(3, 5) * 9
    for call, argument in ((ndimage.map_coordinates, at), (ndimage.affine_transform, TURN)):
        assert_close(call(images, argument)[1, 2], call(images[1, 2], argument))
    assert_is_scipys(ndimage.zoom(images, (1, 1, 2, 0.5, 1.5)), "zoom", images, (1, 1, 2, 0.5, 1.5))


def test_the_output_argument():
    image, filled = torch.rand(9) * 400 - 50, torch.empty(18, dtype=torch.uint8)
    assert ndimage.zoom(image, 2, filled) is filled
    assert_is_scipys(filled, "zoom", image, 2, numpy.uint8)
    assert ndimage.zoom(image, 2, numpy.int16).dtype == torch.int16
    assert ndimage.zoom(image, 1).data_ptr() != image.data_ptr()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ndimage.zoom(x, 2, order=2), "order 2"),
        (lambda x: ndimage.zoom(x, 2, mode="wrap"), "mode 'wrap'"),
        (lambda x: ndimage.zoom(x, (2, 2, 2)), "each of 2 axes"),
        (lambda x: ndimage.zoom(x, 0.01), "no elements"),
        (lambda x: ndimage.zoom(x.view(2, 2, 2, 2), 2), "4 axes"),
        (lambda x: ndimage.zoom(x > 0, 2), "real numbers"),
        (lambda x: ndimage.map_coordinates(x, torch.zeros(3, 5)), "3 axes of a 2-D"),
        (lambda x: ndimage.affine_transform(x, torch.eye(2, 4)), "shape \\(2, 4\\)"),
        (lambda x: ndimage.affine_transform(x, torch.eye(2), output_shape=(3,)), "output_shape"),
        (lambda x: ndimage.spline_filter(x, 1), "no prefilter"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(torch.rand(4, 4))


# Between them, these take every filter, both kinds of margin, and each way through the prefilter.
ZOOMS = [
    ((9, 12, 37), {"zoom": (1.5, 0.7, 1.2), "mode": "nearest", "grid_mode": True}),
    ((3, 20, 11), {"zoom": (1, 0.6, 2.5), "order": 1, "mode": "grid-wrap", "grid_mode": True}),
    ((14, 29), {"zoom": 3.7, "order": 0}),
    ((6,), {"zoom": 2.5, "mode": "mirror"}),
    ((5, 7), {"zoom": (2, 0.6), "order": 1, "mode": "reflect"}),
]


@full_on("triton")
@pytest.mark.parametrize("which", [slice(0, 3), pytest.param(slice(3, 5), marks=full)], ids=["common", "rare"])
def test_compiled_zooms_and_their_gradients(which, target):
    fn = lambda *images: [ndimage.zoom(image, **options) for image, (_, options) in zip(images, ZOOMS[which])]
    images = [torch.randn(shape, requires_grad=True) for shape, _ in ZOOMS[which]]
    result = check(fn, *images, fires="cubic spline transposed", target=target)
    for got, image, (_, options) in zip(result.results, images, ZOOMS[which]):
        assert_is_scipys(got, "zoom", image, **options)


@pytest.mark.parametrize(
    ("shape", "order", "mode"),
    [
        ((7, 8, 9), 3, "mirror"),
        *(pytest.param((9, 13), order, mode, marks=full) for order in (0, 1, 3) for mode in MODES),
        pytest.param((11,), 3, "nearest", marks=full),
    ],
    ids=str,
)
@full_on("triton")
def test_compiled_samples_and_their_gradients(shape, order, mode, target):
    image = torch.randn(shape, requires_grad=True)
    at = (torch.rand(len(shape), 5, 21) * 20 - 5).requires_grad_()
    options = {"order": order, "mode": mode, "cval": 2.5}
    result = check(lambda x, at: ndimage.map_coordinates(x, at, **options), image, at, fires="sampling", target=target)
    assert_is_scipys(result.results[0], "map_coordinates", image, at, **options)


def test_an_integer_scan_and_points_that_are_not_finite(target):
    image, at = (torch.randn(9, 12) * 9000).short(), torch.rand(2, 40) * 9
    at[0, :4] = torch.tensor([math.nan, math.inf, -math.inf, 1e30])
    fn = lambda x, at: ndimage.map_coordinates(x, at, mode="grid-wrap", cval=7)
    result = run(fn, image, at, target=target)
    assert any("sampling" in each for each in result.strategies)
    assert result.results[0][:3].tolist() == fn(image, at)[:3].tolist() == [7] * 3
    assert_is_scipys(result.results[0][4:], "map_coordinates", image, at[:, 4:], mode="grid-wrap")


def test_gradients_against_differences():
    image, matrix = (torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in ((5, 6), (2, 3)))
    fn = lambda x, matrix: ndimage.affine_transform(ndimage.zoom(x, 1.4, mode="reflect"), matrix, mode="grid-wrap")
    assert torch.autograd.gradcheck(fn, (image, matrix), fast_mode=True)
    checked_on("references", fn, image, matrix, fires=None)


@full
def test_every_size_and_zoom_shares_a_graph():
    fn = lambda x, zoom: ndimage.zoom(x.float(), zoom, mode="nearest", grid_mode=True).clamp(-500, 900)
    scan = lambda *shape: (torch.randn(shape) * 1000).short()
    calls = [(scan(20 + n, 31 + 2 * n), (1.3 + n / 7, 0.7 - n / 20)) for n in range(5)]
    result = check(fn, *calls[0], also=calls[1:], fires="cubic spline", dynamic=True)
    assert len(result.graphs) <= 2 and not result.aten_calls


def test_stock_compiles_it_as_plain_aten():
    fn, image = lambda x: ndimage.zoom(x, 1.5, order=1), torch.rand(6)
    result = check(fn, image, fires=None, backend="inductor")
    assert not result.decisions and not any("decomps" in kernel.source for kernel in result.kernels)
