"""`ndimage`'s filters against SciPy."""

import numpy
import pytest
import scipy.ndimage
import torch
from torch.testing import assert_close

from harness.compare import check
from inductor_decomps import ndimage
from tests.conftest import full, full_on
from tests.programs.compare import compiling
from tests.scatter.support import checked_on

MODES = ["constant", "grid-constant", "nearest", "mirror", "reflect", "grid-mirror", "wrap", "grid-wrap"]
CALLS = {
    "a blur": ("gaussian_filter", {"sigma": 1.3}),
    "derivatives": ("gaussian_filter", {"sigma": [2.5, 0, 0.8], "order": [1, 0, 3], "truncate": 3.0, "cval": 1.5}),
    "a radius": ("gaussian_filter", {"sigma": 2, "radius": [1, 4], "axes": (1, 0)}),
    "one axis": ("gaussian_filter1d", {"sigma": 1.1, "axis": 1, "order": 2}),
    "a box": ("uniform_filter", {"size": [4, 1, 5], "cval": -2.0}),
    "a shifted box": ("uniform_filter", {"size": 5, "origin": [-2, 1], "axes": (0, -1)}),
}


@pytest.mark.parametrize("mode", [*MODES, "one for each axis"])
@pytest.mark.parametrize("name", CALLS)
def test_against_scipy(name, mode):
    (function, options), values = CALLS[name], numpy.random.default_rng(0).normal(size=(3, 7, 18))
    if mode not in MODES:
        mode = "wrap" if "axis" in options else ["mirror", "constant", "nearest"][: len(options.get("axes", "abc"))]
    got, want = (getattr(each, function)(values, mode=mode, **options) for each in (ndimage, scipy.ndimage))
    assert isinstance(got, numpy.ndarray)
    assert_close(got, want, atol=1e-13, rtol=0)


@pytest.mark.parametrize("mode", ["reflect", "mirror", "wrap", "constant"])
@pytest.mark.parametrize("name", ["derivatives", "a radius", "a shifted box"])
def test_the_primitive_has_the_same_values_and_gradients(name, mode):
    function, options = CALLS[name]
    fn = lambda x: getattr(ndimage, function)(x, mode=mode, **options)
    x = torch.randn(3, 7, 18, dtype=torch.float64, requires_grad=True)  # a derivative's gradient nearly cancels
    checked_on("generated", fn, x, fires="separable filter")


@pytest.mark.parametrize(
    ("shape", "sigma", "mode"),
    [
        ((3, 7, 40), 1.5, "reflect"),  # the window is several times as long as the first axis
        pytest.param((20, 30, 3), [1, 2, 0], "mirror", marks=full),
        pytest.param((4, 5, 6, 7), 0.7, "wrap", marks=full),
        pytest.param((3000,), 30, "nearest", marks=full),
        pytest.param((1, 2), 1, "mirror", marks=full),
    ],
)
@full_on("triton")
def test_compiled(shape, sigma, mode, target):
    fn = lambda x: ndimage.gaussian_filter(x, sigma, mode=mode)
    check(fn, torch.randn(shape, requires_grad=True), fires="separable filter", target=target)


def test_a_changing_sigma_and_size_share_a_graph():
    calls = [(torch.randn(20 + 3 * n, 31 + n), 0.9 + 0.6 * n) for n in range(5)]
    result = checked_on("generated", ndimage.gaussian_filter, *calls[0], also=calls[1:], fires="filter", dynamic=None)
    assert len(result.graphs) == 2


def test_integers_are_rounded_once_and_an_array_gives_an_array():
    """SciPy truncates after each axis, and so darkens a flat image."""
    values = numpy.random.default_rng(0).integers(256, size=(9, 20), dtype=numpy.uint8)
    with compiling("references"):
        got = torch.compile(ndimage.gaussian_filter, backend="inductor_decomps")(values, 1.5)
    assert got.dtype == numpy.uint8
    assert abs(got - scipy.ndimage.gaussian_filter(values, 1.5, output=float)).max() < 0.501


def test_nothing_to_filter_gives_a_copy():
    values = torch.randn(4, 5)
    for result in (ndimage.gaussian_filter(values, 0), ndimage.uniform_filter(values, 1)):
        assert torch.equal(result, values) and result.data_ptr() != values.data_ptr()
    assert ndimage.gaussian_filter(values[:0], 1).shape == (0, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ndimage.gaussian_filter(x, [1, 2, 3]), "sigma must have a number for each of 2 axes"),
        (lambda x: ndimage.gaussian_filter(x, 1, order=-1), "order must not be negative"),
        (lambda x: ndimage.gaussian_filter(x, 1, radius=1.5), "radius must be an integer"),
        (lambda x: ndimage.gaussian_filter(x, 1, axes=(0, -2)), "twice"),
        (lambda x: ndimage.gaussian_filter(x, 1, mode="edge"), "mode 'edge' is not supported"),
        (lambda x: ndimage.gaussian_filter1d(x, 0), "sigma must be positive"),
        (lambda x: ndimage.gaussian_filter1d(x, 1, axis=2), "out of range"),
        (lambda x: ndimage.uniform_filter(x, 3, origin=2), "outside a window"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(4, 5))
