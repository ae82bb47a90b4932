"""`ndimage` against SciPy: in eager on drawn cases, and compiled on each kernel."""

import itertools
import math

import numpy
import pytest
import scipy.ndimage
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from harness.compare import check, run
from inductor_decomps import decisions, ndimage
from inductor_decomps.ndimage import splines
from inductor_decomps.warp.cpu.schedule import ChannelLanes
from tests.conftest import full, full_on, reaches
from tests.programs.compare import compiling
from tests.scatter.support import checked_on

MODES = ["constant", "grid-constant", "nearest", "mirror", "reflect", "grid-mirror", "wrap", "grid-wrap"]
BORDERS = {"nearest": {"mode": "edge"}, "grid-constant": {"constant_values": 2.5}}  # as `numpy.pad` has them
# On a shorter axis, SciPy's spline of each order misses its own samples if it reflects them.
SHORTEST_REFLECTED = [1, 1, 6, 6, 9, 11]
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
def cases(draw, least_rank=1, reads_far=True):
    mode = draw(st.sampled_from(MODES))
    order = draw(st.integers(0, 3 if reads_far and mode in BORDERS else 5))  # see the test of a border
    shortest = SHORTEST_REFLECTED[order] if mode in ("reflect", "grid-mirror") else 1
    shape = draw(st.lists(st.integers(shortest, 13), min_size=least_rank, max_size=3))
    dtype = draw(st.sampled_from([torch.float64, torch.float32, torch.int16, torch.uint8]))
    image = torch.randint(256, shape, generator=torch.Generator().manual_seed(len(shape))).to(dtype)
    return image, {"mode": mode, "order": order, "cval": 2.5, "prefilter": draw(st.booleans())}


@settings(max_examples=150)
@given(
    cases(reads_far=False), st.lists(st.sampled_from([0.6, 1, 1.3, 2, 2.5, 3.7]), min_size=3, max_size=3), st.booleans()
)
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
@given(cases(), st.sampled_from(["diagonal", "square", "with offsets", "homogeneous", "tall"]))
def test_affine_transform(case, form):
    (image, options), rank = case, case[0].dim()
    matrix = numpy.array(TURN)[:rank, :rank]
    # SciPy may drop a point that lies exactly on an edge. In the other modes, these offsets make ties.
    miss = 0.003 if options["mode"] in ("constant", "wrap") else 0
    wide, columns = numpy.c_[matrix, [miss - 1.5] * rank], max(rank - 1, 1) if form == "tall" else rank
    forms = {"diagonal": matrix[0], "with offsets": wide, "homogeneous": numpy.r_[wide, numpy.eye(rank + 1)[-1:]]}
    matrix = forms.get(form, matrix[:, :columns])
    options |= {"offset": miss - 2.3, "output_shape": (11, 9, 14)[:columns]}
    assert_is_scipys(ndimage.affine_transform(image, matrix, **options), "affine_transform", image, matrix, **options)


@settings(max_examples=150)
@given(cases(), st.lists(st.sampled_from([0, 0.25, -0.5, 3, -7.75, 31.5]), min_size=3, max_size=3))
def test_shift(case, distances):
    (image, options), distances = case, distances[: case[0].dim()]
    assert_is_scipys(ndimage.shift(image, distances, **options), "shift", image, distances, **options)


@settings(max_examples=100)
@given(cases(least_rank=2), st.sampled_from([0, 90, -180, 630, 12.5, -77]), st.permutations([0, -1, 1]), st.booleans())
def test_rotate(case, angle, axes, reshape):
    image, options = case
    options |= {"axes": axes[:2] if image.dim() == 3 else (-1, 0), "reshape": reshape}
    if options["order"] == 0 and angle % 90:
        options["reshape"] = False  # or the centre may be a tie, which rounding decides
    assert_is_scipys(ndimage.rotate(image, angle, **options), "rotate", image, angle, **options)


@pytest.mark.parametrize("order", [2, 3, 4, 5])
@pytest.mark.parametrize("mode", BORDERS)
def test_a_border_goes_on_for_ever(mode, order):
    """SciPy's own ends after twelve pixels, which at order 5 is wrong by 5e-5."""
    image, at = torch.rand(5, 3, dtype=torch.float64), torch.rand(2, 500, dtype=torch.float64) * 64 - 30
    bordered = torch.from_numpy(numpy.pad(image, 60, **BORDERS[mode]))
    got = ndimage.map_coordinates(image, at, order=order, mode=mode, cval=2.5)
    assert_is_scipys(got, "map_coordinates", bordered, at + 60, order=order)


@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_a_short_reflected_axis_keeps_its_samples(order):
    image = torch.rand(2, 3, dtype=torch.float64)
    got = ndimage.map_coordinates(image, numpy.indices((2, 3)), order=order, mode="reflect")
    assert_close(got, image, rtol=0, atol=1e-13)


@pytest.mark.parametrize("order", [2, 3, 4, 5])
@pytest.mark.parametrize("mode", MODES)
def test_spline_filter(mode, order):
    image, options = torch.rand(12, 11, 11, 14), {"order": order, "mode": mode}
    assert_is_scipys(ndimage.spline_filter(image, **options), "spline_filter", image, **options)
    assert ndimage.spline_filter(torch.tensor(3), **options) == 3


def test_rounding_costs_no_edge():
    """For many of these sizes the last position rounds to just past the last pixel, and SciPy gives `cval`."""
    for source, target in itertools.product(range(15, 32), repeat=2):
        line, whole = torch.full((source,), 5.0), torch.full((target,), 5.0)
        assert_close(ndimage.zoom(line, target / source, order=1), whole)
        assert_close(ndimage.affine_transform(line, [[(source - 1) / (target - 1)]], 0, [target], order=1), whole)
    ramp = torch.arange(4.0)
    for mode in ("constant", "wrap"):
        assert_close(ndimage.shift(ramp + 1, 0.1 + 0.2 - 0.3, mode=mode), ramp + 1)
    assert ndimage.affine_transform(ramp + 1, [1], 1e-6)[-1] == 0


def test_a_zero_on_the_diagonal_repeats_a_line():
    image = torch.rand(4, 5)
    assert_close(ndimage.affine_transform(image, [0, 1], [2, 0]), image[2].expand(4, 5))


def test_a_nan_stays_at_its_own_end():
    assert ndimage.zoom(torch.tensor([math.nan, 1, 2, 3]), 2, order=1)[-1] == 3


def pick_labels(labels):
    at, options = torch.tensor([[1, 0, 9.0], [2, 1, 0]]), {"order": 0, "cval": 2**62 + 1}
    return [
        ndimage.zoom(labels, 1),
        ndimage.zoom(labels, (1, 2), **options)[:, ::2],
        ndimage.rotate(ndimage.rotate(labels, 90, **options), -90, **options),
        ndimage.shift(labels, (0, 1), mode="grid-constant", **options)[1],
        ndimage.map_coordinates(labels, at, **options),
    ]


@pytest.mark.parametrize(
    ("dtype", "compiled"),
    [(torch.int64, False), (torch.uint64, False), (torch.int64, True), pytest.param(torch.uint64, True, marks=full)],
    ids=str,
)
def test_long_labels_are_copied_exactly(dtype, compiled):
    last = 2**64 - 3 if dtype == torch.uint64 else 1 - 2**63
    rows, fill = [[3, 2**52 + 1, 2**53 + 1], [2**58 + 3, 2**63 - 1, last]], 2**62 + 1
    labels = torch.tensor(rows, dtype=dtype)
    results = run(pick_labels, labels).results if compiled else pick_labels(labels)
    assert [each.tolist() for each in results] == [rows, rows, rows, [fill, *rows[1][:2]], [last, rows[0][1], fill]]
    assert {each.dtype for each in results} == {dtype}


def test_integers_are_rounded_and_clamped():
    values = torch.tensor([0.5 - 2**-54, 0.5, -2.5, 2**52 + 1, 1e30, -1e30], dtype=torch.float64)
    assert ndimage.zoom(values, 1, torch.int64).tolist() == [0, 1, -3, 2**52 + 1, 2**63 - 2**11, -(2**63)]
    assert ndimage.zoom(values, 1, numpy.uint16).tolist() == [0, 1, 0, 65535, 65535, 0]
    assert ndimage.zoom(torch.tensor([-1, 2**62 + 1]), 1, torch.uint64).tolist() == [0, 2**62 + 1]


def test_order_0_numbers_every_pixel_of_a_long_axis():
    line = torch.zeros(2**24 + 3, dtype=torch.uint8)
    line[2**24 + 1] = 7
    assert ndimage.map_coordinates(line, [[2**24, 2**24 + 1]], order=0).tolist() == [0, 7]


IMAGE = numpy.random.default_rng(0).random((9, 12), numpy.float32) * 100
ARRAY_CALLS = {
    "zooms in an array": ("zoom", IMAGE, numpy.array([1.5, 0.5]), {"mode": "nearest", "order": numpy.int64(2)}),
    "a reversed image": ("zoom", IMAGE[::-1], numpy.float32(1.5), {"output": "d"}),
    "the other byte order": ("shift", IMAGE.astype(">f4"), (numpy.float64(0.5), 0), {"output": numpy.dtype("f")}),
    "a mask": ("rotate", IMAGE > 50, 20, {"order": 0, "reshape": False}),
    "nested lists": ("zoom", [[1.0, 2], [4, 3]], 2, {}),
    "a mesh": ("map_coordinates", IMAGE.astype("u2"), numpy.meshgrid(range(5), range(-1, 3)), {"order": 1}),
    "its own minimum": ("shift", IMAGE, numpy.array([2.5, -1]), {"mode": "grid-constant", "cval": IMAGE.min()}),
    "a reversed matrix": ("affine_transform", IMAGE, numpy.array(TURN)[1::-1, 1::-1], {"offset": 0.03}),
    "a shape in an array": ("affine_transform", IMAGE, [1, 0.5], {"output_shape": numpy.array([5, 8])}),
}


@pytest.mark.parametrize("name", ARRAY_CALLS)
def test_an_array_gives_an_array(name):
    function, array, second, options = ARRAY_CALLS[name]
    want, ours = getattr(scipy.ndimage, function)(array, second, **options), getattr(ndimage, function)
    with compiling("generated"), decisions.collected() as made:
        compiled = torch.compile(ours, backend="inductor_decomps")(array, second, **options)
    assert any(decision.applied for decision in made)
    for got in (ours(array, second, **options), compiled):
        assert type(got) is numpy.ndarray
        assert_close(got, want, rtol=0, atol=2e-3 if want.dtype.kind == "f" else 0)


def test_one_line_replaces_scipys_function():
    zoom, filled = torch.compile(ndimage.zoom, backend="inductor_decomps", fullgraph=True), numpy.empty((18, 24), "f")
    with decisions.collected() as made:
        assert zoom(IMAGE, 2, filled) is filled
    assert any("cubic spline" in decision.detail for decision in made)
    assert_is_scipys(torch.from_numpy(filled), "zoom", torch.from_numpy(IMAGE), 2)


@pytest.mark.parametrize(
    "part, factors",
    [(lambda x: x, 2), (lambda x: x[1:], 2), (lambda x: x, numpy.array([2, 2])[::-1])],
    ids=["whole", "a slice", "graph breaks"],
)
def test_one_compiled_function_takes_arrays_and_tensors(part, factors):
    zoom = torch.compile(lambda x: ndimage.zoom(part(x), factors), backend="inductor_decomps")
    for image in (IMAGE, torch.from_numpy(IMAGE), IMAGE):
        with compiling("references"):
            got = zoom(image)
        assert type(got) is type(image)
        assert_is_scipys(torch.as_tensor(got), "zoom", torch.from_numpy(part(IMAGE)), 2)


@pytest.mark.filterwarnings("error")
def test_arrays_are_not_copied():
    huge = numpy.broadcast_to(numpy.arange(2.0**20), (2**20, 2**20))  # which is also read-only
    assert ndimage.map_coordinates(huge, [[5], [77.5]], order=1).tolist() == [77.5]
    assert isinstance(ndimage.zoom(IMAGE, 2).base, torch.Tensor)
    assert not numpy.shares_memory(ndimage.zoom(IMAGE, 1), IMAGE)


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
    backwards = numpy.empty(18, ">u2")[::-1]
    assert ndimage.zoom(image, 2, backwards) is backwards
    assert backwards.tolist() == ndimage.zoom(image, 2, torch.uint16).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ndimage.zoom(x, 2, order=6), "order 6"),
        (lambda x: ndimage.zoom(x, 2, mode="edge"), "mode 'edge'"),
        (lambda x: ndimage.zoom(x, (2, 2, 2)), "each of 2 axes"),
        (lambda x: ndimage.zoom(x, 0.01), "no elements"),
        (lambda x: ndimage.zoom(x.view(2, 2, 2, 2), 2), "4 axes"),
        (lambda x: ndimage.zoom(x > 0, 2), "bools needs order 0"),
        (lambda x: ndimage.zoom(x.numpy() * 1j, 2), "complex numbers"),
        (lambda x: ndimage.zoom(["a"], 2), "array of numbers"),
        (lambda x: ndimage.zoom(x, 2, numpy.empty((4, 4))), "output has shape"),
        (lambda x: ndimage.shift(x, (1, 2, 3)), "each of 2 axes"),
        (lambda x: ndimage.shift(x[0, 0], 1), "must have an axis"),
        (lambda x: ndimage.rotate(x, 5, (0, -2)), "two different axes"),
        (lambda x: ndimage.rotate(x, 5, (0, 2)), "two different axes"),
        (lambda x: ndimage.rotate(x, math.nan), "angle must be finite"),
        (lambda x: ndimage.map_coordinates(x, x[:2] * 1j), "coordinates must hold real"),
        (lambda x: ndimage.affine_transform(x, [[1, 0, 0], [0, 1, 0], [0.02, 0, 1]]), "bottom row"),
        (lambda x: ndimage.affine_transform(x, 2 * torch.eye(3)), "bottom row"),
        (lambda x: ndimage.affine_transform(x, [[1], [2]]), "output_shape with 1 sizes"),
        (lambda x: ndimage.geometric_transform, "pass the points to map_coordinates"),
        (lambda x: ndimage.map_coordinates(x, torch.zeros(3, 5)), "3 axes of a 2-D"),
        (lambda x: ndimage.affine_transform(x, torch.eye(2, 4)), "shape \\(2, 4\\)"),
        (lambda x: ndimage.affine_transform(x, torch.eye(2), output_shape=(3,)), "output_shape"),
        (lambda x: ndimage.spline_filter(x, 1), "no prefilter"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises((AttributeError, TypeError, ValueError), match=message):
        call(torch.rand(4, 4))


def test_a_compiled_call_refuses_a_projective_matrix_on_any_call():
    compiled = torch.compile(ndimage.affine_transform, backend="inductor_decomps", fullgraph=True)
    image, matrix = torch.rand(4, 5), torch.eye(3)
    assert_close(compiled(image, matrix, order=1), image)
    matrix[2, 0] = 0.02
    with pytest.raises(RuntimeError, match="bottom row"):
        compiled(image, matrix, order=1)


# Between them, these take every filter, both kinds of margin, and each way through the prefilter.
ZOOMS = [
    ((9, 12, 37), {"zoom": (1.5, 0.7, 1.2), "mode": "nearest", "grid_mode": True}),
    ((3, 20, 11), {"zoom": (1, 0.6, 2.5), "order": 1, "mode": "grid-wrap", "grid_mode": True}),
    ((14, 29), {"zoom": 3.7, "order": 0}),
    ((6,), {"zoom": 2.5, "mode": "mirror"}),
    ((5, 7), {"zoom": (2, 0.6), "order": 1, "mode": "reflect"}),
]
ZOOMS_OF_OTHER_ORDERS = {
    2: {"zoom": (1.5, 0.7), "mode": "grid-wrap", "grid_mode": True},
    4: {"zoom": (0.6, 2), "mode": "nearest", "grid_mode": True},
    5: {"zoom": 1.3},
}


@full_on("triton")
@pytest.mark.parametrize("which", [slice(0, 3), pytest.param(slice(3, 5), marks=full)], ids=["common", "rare"])
def test_compiled_zooms_and_their_gradients(which, target):
    fn = lambda *images: [ndimage.zoom(image, **options) for image, (_, options) in zip(images, ZOOMS[which])]
    images = [torch.randn(shape, requires_grad=True) for shape, _ in ZOOMS[which]]
    result = check(fn, *images, fires="cubic spline transposed", target=target)
    for got, image, (_, options) in zip(result.results, images, ZOOMS[which]):
        assert_is_scipys(got, "zoom", image, **options)


@full_on("triton")
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=full)])
@pytest.mark.parametrize("order", [2, pytest.param(4, marks=full), pytest.param(5, marks=full)])
def test_compiled_zooms_of_other_orders(order, dynamic, target):
    image, options = torch.randn(9, 21, requires_grad=True), ZOOMS_OF_OTHER_ORDERS[order] | {"order": order}
    fires = {2: "quadratic", 4: "quartic", 5: "quintic"}[order] + " spline transposed"
    result = check(lambda x: ndimage.zoom(x, **options), image, fires=fires, target=target, dynamic=dynamic)
    assert_is_scipys(result.results[0], "zoom", image, **options)


@full_on("triton")
@pytest.mark.parametrize(
    ("order", "mode"),
    [(1, "constant"), *(pytest.param(*each, marks=full) for each in [(0, "wrap"), (3, "grid-wrap"), (4, "nearest")])],
)
def test_a_compiled_shift_takes_an_axis_at_a_time(order, mode, target):
    volume, distances = torch.randn(5, 6, 19, requires_grad=True), torch.tensor([0.3, -1.2, 7.6], requires_grad=True)
    options = {"order": order, "mode": mode, "cval": 2.5}
    result = check(lambda *args: ndimage.shift(*args, **options), volume, distances, fires="one axis", target=target)
    assert_is_scipys(result.results[0], "shift", volume, distances, **options)


@full_on("triton")
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        pytest.param((9, 11, 16), {"cval": 2.5}, marks=reaches(ChannelLanes, on="cpp")),
        pytest.param((5, 9, 11), {"axes": (1, 2)}, marks=full),
        pytest.param((9, 11, 3), {"mode": "wrap", "reshape": False}, marks=full),
        *(pytest.param((9, 11, 16), {"order": order, "mode": "mirror"}, marks=full) for order in (2, 4, 5)),
    ],
    ids=str,
)
def test_a_compiled_rotation_samples_all_planes_at_once(shape, options, target):
    volume = torch.randn(shape, requires_grad=True)
    result = check(lambda x: ndimage.rotate(x, 25, **options), volume, fires="sampling", target=target)
    assert_is_scipys(result.results[0], "rotate", volume, 25, **options)
    assert not result.aten_calls


@pytest.mark.parametrize(
    ("name", "options", "numbers"),
    [
        ("shift", {}, [(0.3, 1.5), (-2.5, 0.1), (7.25, -0.6), (1.0, 2.0)]),
        ("rotate", {"reshape": False}, [10.0, 33.5, -120.25, 90.0]),
        pytest.param("rotate", {}, [10.0, 33.5, -120.25, 90.0], marks=full),
    ],
    ids=str,
)
def test_every_shift_or_angle_shares_a_graph(name, options, numbers):
    calls = [(torch.from_numpy(IMAGE), number) for number in numbers]
    fn = lambda x, number: getattr(ndimage, name)(x, number, order=1, **options)
    assert len(check(fn, *calls[0], also=calls[1:], fires="", dynamic=None).graphs) == 2


@pytest.mark.parametrize(
    ("shape", "order", "mode"),
    [
        ((7, 8, 9), 3, "mirror"),
        *(
            pytest.param((9, 13), order, mode, marks=full)
            for order in (0, 1, 3)
            for mode in MODES
            if mode != "grid-mirror"
        ),
        pytest.param((11,), 3, "nearest", marks=full),
        ((9, 13), 2, "wrap"),
        pytest.param((9, 13), 4, "constant", marks=full),
        pytest.param((9, 13), 5, "grid-wrap", marks=full),
        pytest.param((4, 5, 6), 2, "grid-constant", marks=full),
        pytest.param((4, 5, 6), 5, "mirror", marks=full),
        pytest.param((11,), 4, "grid-mirror", marks=full),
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


@full
@pytest.mark.parametrize("order", [2, 4, 5])
def test_the_gradient_of_points_in_a_channels_last_image(order, target):
    image, at = torch.randn(9, 13, 16, requires_grad=True), (torch.rand(2, 70) * 14 - 2).requires_grad_()
    fn = lambda x, at: splines.sample_op(x.movedim(-1, 0), [*at], order)
    check(fn, image, at, fires="grid gradient, channels across", target=target)


def test_an_integer_scan_and_points_that_are_not_finite(target):
    image, at = (torch.randn(9, 12) * 9000).short(), torch.rand(2, 40) * 9
    at[0, :4] = torch.tensor([math.nan, math.inf, -math.inf, 1e30])
    fn = lambda x, at: ndimage.map_coordinates(x, at, mode="grid-wrap", cval=7)
    result = run(fn, image, at, target=target)
    assert any("sampling" in each for each in result.strategies)
    assert result.results[0][:3].tolist() == fn(image, at)[:3].tolist() == [7] * 3
    assert_is_scipys(result.results[0][4:], "map_coordinates", image, at[:, 4:], mode="grid-wrap")


@pytest.mark.parametrize("order", [pytest.param(2, marks=full), 3, pytest.param(5, marks=full)])
def test_gradients_against_differences(order):
    image, matrix = (torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in ((5, 6), (2, 3)))

    def fn(x, matrix):
        moved = ndimage.shift(ndimage.zoom(x, 1.4, order=order, mode="reflect"), matrix[:, 0], order=order)
        return ndimage.affine_transform(moved, matrix, order=order, mode="grid-wrap")

    assert torch.autograd.gradcheck(fn, (image, matrix), fast_mode=True)
    checked_on("references", fn, image, matrix, fires="one axis")


@full
def test_every_size_and_zoom_shares_a_graph():
    fn = lambda x, zoom: ndimage.zoom(x.float(), zoom, mode="nearest", grid_mode=True).clamp(-500, 900)
    scan = lambda *shape: (torch.randn(shape) * 1000).short()
    calls = [(scan(20 + n, 31 + 2 * n), (1.3 + n / 7, 0.7 - n / 20)) for n in range(5)]
    result = check(fn, *calls[0], also=calls[1:], fires="cubic spline", dynamic=True)
    assert len(result.graphs) <= 2 and not result.aten_calls


@full
@pytest.mark.parametrize(("name", "arguments"), [("shift", [(0.5, 0, -2)]), ("rotate", [20.0, (2, 1)])])
def test_every_size_shares_a_graph_whose_integer_arguments_are_symbols(name, arguments):
    fn = lambda x, order: getattr(ndimage, name)(x, *arguments, order=order, mode="mirror")
    calls = [(torch.randn(3 + n, 9 + 2 * n, 14 + n), 2) for n in range(3)]
    assert len(check(fn, *calls[0], also=calls[1:], fires="prefilter", dynamic=True).graphs) == 1


def test_stock_compiles_it_as_plain_aten():
    fn, image = lambda x: ndimage.zoom(x, 1.5, order=1), torch.rand(6)
    result = check(fn, image, fires=None, backend="inductor")
    assert not result.decisions and not any("decomps" in kernel.source for kernel in result.kernels)
