import itertools
import re

import pytest
import torch
import torch.nn.functional as F

from harness.compare import FLOATS, LAYOUTS, assert_matches, channels_last, check, copy_of, outputs_and_gradients, run
from inductor_decomps.warp import reference
from inductor_decomps.warp.cpu.schedule import ChannelLanes, PointLanes
from inductor_decomps.warp.cuda.schedule import ChannelThreads, PointThreads
from tests.conftest import full, full_on, on_each_vector_unit, quick, reaches

MODES = ("nearest", "bilinear", "bicubic")
PADDINGS = ("zeros", "border", "reflection")


def options(*in_ci):
    """Every mode with every padding, of which only these are in the CI tier."""
    return [pytest.param(*pair, marks=() if pair in in_ci else full) for pair in itertools.product(MODES, PADDINGS)]


def sampler(mode="bilinear", padding="zeros", align=False):
    return lambda x, grid: F.grid_sample(x, grid, mode, padding, align)


def problem(size=(7, 9), points=(5, 11), channels=3, dtype=torch.float32, batch=2, train=False):
    x = torch.randn(batch, channels, *size).to(dtype)
    grid = (torch.rand(batch, *points, len(size)) * 3.2 - 1.6).to(dtype)
    grid[0] *= 0.3  # so that whole vectors fall inside
    return x.requires_grad_(train), grid.requires_grad_(train)


def has_tricubic():
    try:
        sampler("bicubic")(*problem((4, 4, 4), (1, 1, 1)))
    except RuntimeError:
        return False
    return True


@full_on("triton")
@pytest.mark.parametrize(("mode", "padding"), options(*zip(MODES, PADDINGS)))
def test_every_option_with_gradients(target, mode, padding):
    def both(x, grid):
        return sampler(mode, padding, False)(x, grid), sampler(mode, padding, True)(x.flip(2), grid)

    check(both, *problem(train=True), fires="sampling", target=target)


@pytest.mark.parametrize(
    ("mode", "padding", "align"),
    [
        pytest.param("nearest", "reflection", False, marks=full),
        pytest.param("bilinear", "zeros", False, marks=full),
        pytest.param("bilinear", "border", True, marks=on_each_vector_unit),
        pytest.param("bicubic", "reflection", True, marks=full),
    ],
)
@reaches(PointLanes, on="cpp")
@reaches(PointThreads, on="triton")
def test_volumes(target, mode, padding, align):
    if mode == "bicubic" and not has_tricubic():
        pytest.skip("this torch has no bicubic for volumes")
    x, grid = problem((5, 3, 6), (3, 4, 9), channels=2, train=True)
    check(sampler(mode, padding, align), x, grid, fires="image gradient", target=target)


@pytest.mark.parametrize(
    ("layout", "channels", "dtype", "mode"),
    [
        pytest.param("channels_last", 3, torch.float32, "bicubic", marks=full),
        pytest.param("channels_last", 3, torch.bfloat16, "bilinear", marks=full),
        pytest.param(
            "channels_last",
            21,
            torch.float32,
            "bilinear",
            marks=[reaches(ChannelLanes, on="cpp"), reaches(ChannelThreads, on="triton"), on_each_vector_unit],
        ),
        pytest.param("channels_last", 40, torch.float16, "nearest", marks=full),
        pytest.param("channels_last", 9, torch.float64, "bicubic", marks=full),
        pytest.param("contiguous", 9, torch.float16, "bicubic", marks=full),
        pytest.param("contiguous", 1, torch.float64, "bilinear", marks=full),
        pytest.param("gapped", 5, torch.float32, "bilinear", marks=full),
    ],
)
def test_layouts_and_dtypes(target, layout, channels, dtype, mode):
    x, grid = problem(channels=channels, dtype=dtype)
    x, grid = LAYOUTS[layout](x).requires_grad_(), LAYOUTS[layout](grid).requires_grad_()
    deep = layout == "channels_last" and channels >= 8
    result = check(sampler(mode), x, grid, fires="channels across" if deep else "sampling", target=target)
    assert {r.dtype for r in result.results} == {dtype}


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (3, 1)])
@full
def test_an_image_smaller_than_the_filter(target, size):
    check(sampler("bicubic", "reflection", True), *problem(size, train=True), fires="sampling", target=target)


@full
@pytest.mark.parametrize(
    "points", [(7, 1, 1), *(pytest.param(p, marks=full) for p in [(3, 1100), (8, 64), (2, 1, 5), (600, 1)])]
)
def test_points_of_any_shape(target, points):
    check(
        sampler(), *problem((5, 6, 7)[: len(points)], points, channels=1, train=True), fires="sampling", target=target
    )


@pytest.mark.parametrize(("layout", "channels"), [("contiguous", 3), pytest.param("channels_last", 10, marks=full)])
@full_on("triton")
def test_dynamic_shapes_compile_once(target, layout, channels):
    def arguments(*sizes, extra=0):
        x, grid = problem(*sizes, channels=channels + extra, batch=4 + extra)
        return LAYOUTS[layout](x).requires_grad_(), grid.requires_grad_()

    first, others = (
        arguments((7, 9), (5, 11)),
        [arguments((6, 3), (4, 13), extra=1), arguments((5, 8), (2, 600), extra=2)],
    )
    result = check(sampler("bicubic"), *first, also=others, fires="sampling", target=target, dynamic=True)
    assert [graph.phase for graph in result.graphs] == ["forward", "backward"]


@pytest.mark.parametrize("size", [pytest.param((6, 10), marks=quick), pytest.param((14, 6, 10), marks=full)])
def test_nearest_picks_eagers_pixel_at_ties(size):
    x = torch.arange(torch.Size(size).numel()).float().view(1, 1, *size)
    ties = torch.stack([torch.arange(-2, 16) * 2 / n - 1 for n in size[::-1]], -1)
    grid = torch.stack([ties, ties.nextafter(ties + 1), ties.nextafter(ties - 1)]).view(
        1, 3, *[1] * (len(size) - 2), 18, -1
    )
    assert torch.equal(run(sampler("nearest"), x, grid).results[0], sampler("nearest")(x, grid))


@pytest.mark.parametrize(("mode", "padding"), options(("bicubic", "reflection"), ("nearest", "zeros")))
def test_coordinates_that_are_not_finite_or_on_a_border(target, mode, padding):
    special = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e20, -3e9, -1, 1, 0.3])
    if padding == "reflection":
        special[3:5] = torch.tensor([7.25, -9.5])  # the reflection of a huge number is all rounding error
    grid = torch.cartesian_prod(special, special).view(1, 8, 8, 2).requires_grad_()
    x = torch.randn(1, 2, 5, 6, requires_grad=True)
    fn = sampler(mode, padding, True)
    got = run(fn, x, grid, target=target).results
    assert_matches(got[:1], [fn(x, grid)])
    # Eager's backward writes out of bounds for a NaN with border padding, so the gradients are the reference's.
    numbers = (("bilinear", "nearest", "bicubic").index(mode), PADDINGS.index(padding), True)
    seed = outputs_and_gradients(torch.clone, [got[0].detach().cpu().requires_grad_()])[1]
    for g, w in zip(got[1:], reference.sample_backward(seed, x, grid, *numbers, (True, True))):
        assert_matches([torch.where(w.isnan(), 0, g.cpu())], [w.nan_to_num(0)])


@pytest.mark.parametrize("channels", [1, 8])
@pytest.mark.parametrize("mode", MODES[1:])
@full
def test_a_nan_pixel_spreads_as_in_eager(target, mode, channels):
    x, grid = problem(channels=channels, points=(12, 16))
    x[:, :, 1, 1], x[:, :, -2, 4] = torch.nan, torch.nan
    check(sampler(mode), channels_last(x), grid, fires="sampling", target=target)


@pytest.mark.parametrize("dtype", FLOATS[2:])
@full
def test_half_precision_gradients_are_summed_in_float32(target, dtype):
    x, grid = problem((3, 3), (70, 70), channels=1, dtype=dtype, batch=1)
    check(lambda x, grid: sampler()(x, grid).sum(), x.requires_grad_(), grid, fires="image gradient", target=target)


@full
def test_only_the_gradients_asked_for_are_computed(target):
    x, grid = problem()
    only_grid = check(sampler(), x, copy_of(grid).requires_grad_(), fires="grid gradient", target=target)
    only_image = check(sampler(), x.requires_grad_(), grid, fires="image gradient", target=target)
    assert len(only_grid.strategies) == len(only_image.strategies) == 2


@pytest.mark.parametrize(
    ("layout", "channels"),
    [("contiguous", 1), pytest.param("contiguous", 9, marks=full), pytest.param("channels_last", 8, marks=full)],
)
def test_the_image_gradient_is_the_same_on_any_number_of_threads(layout, channels):
    x, grid = problem((40, 50), (150, 150), channels=channels, batch=1)
    x = LAYOUTS[layout](x).requires_grad_()
    # Most tiles then reach only part of the image, so threads skip them.
    grid = grid / 8 + torch.linspace(-1.3, 1.3, 150)[:, None, None]
    out, seed = torch.compile(sampler(), backend="inductor_decomps")(x, grid), torch.randn(1, channels, 150, 150)
    gradients = []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        gradients += torch.autograd.grad(out, x, seed, retain_graph=True)
    assert all(torch.equal(gradient, gradients[0]) for gradient in gradients)
    assert_matches(gradients[:1], torch.autograd.grad(sampler()(x, grid), x, seed))


@pytest.mark.parametrize(
    "scale",
    [pytest.param(1e-30, marks=full), pytest.param(1e30, marks=full), pytest.param(torch.inf, marks=full_on("cpp"))],
)
def test_deterministic_mode_sums_in_fixed_point(target, scale, deterministic):
    def fn(x, grid, factor):
        return sampler()(x, grid) * factor

    x, grid = problem()
    factor = torch.full((5, 11), scale if scale < torch.inf else 1.0)
    factor[2, 3] = scale
    fires = "each thread owning" if target == "cpp" else "fixed-point"
    check(fn, x.requires_grad_(), grid, factor, fires=fires, target=target)


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 2), (2, 3, 0)])
def test_nothing_to_sample(shape):
    batch, channels, columns = shape
    x, grid = torch.rand(batch, channels, 4, 4), torch.rand(batch, 3, columns, 2)
    check(sampler(), x.requires_grad_(), grid.requires_grad_(), fires=None)


@pytest.mark.parametrize(
    ("x", "grid", "message"),
    [
        (torch.ones(2, 1, 4, 4), torch.ones(3, 2, 2, 2), "batch size"),
        (torch.ones(1, 1, 4, 4), torch.ones(1, 2, 2, 2).double(), "Double|dtype|scalar type"),
        (torch.ones(1, 1, 4, 4), torch.ones(1, 2, 2, 3), "last dimension|size 2"),
        (torch.ones(1, 1, 4, 4), torch.ones(1, 2, 2), "dimensions"),
        (torch.ones(1, 1, 0, 4), torch.ones(1, 2, 2, 2), "non-empty"),
        (torch.ones(1, 1, 4, 4).int(), torch.ones(1, 2, 2, 2).int(), "Int"),
        (torch.ones(1, 1, 4, 4), torch.ones(1, 2, 2, 2, device="meta"), "device"),
    ],
)
def test_bad_input_raises_as_in_eager(x, grid, message):
    for fn in (sampler(), torch.compile(sampler(), backend="inductor_decomps")):
        with pytest.raises(RuntimeError, match=message):
            fn(x, grid)


@pytest.mark.parametrize(
    ("consumer", "requested"), [(torch.relu, 3), pytest.param(lambda y: y, 0, marks=full)], ids=["staged", "direct"]
)
def test_planes_that_are_stored_in_a_burst_are_prefetched_first(consumer, requested):
    fn = lambda x, grid: consumer(F.grid_sample(x, grid, align_corners=True))
    (kernel,) = check(fn, torch.randn(2, 3, 9, 11), torch.rand(2, 7, 13, 2) * 2 - 1, fires="C++").kernels
    assert len(re.findall(r"run\d+ = out_ptr", kernel.source)) == requested
