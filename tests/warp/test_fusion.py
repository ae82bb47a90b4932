import functools
import itertools
import math
import re

import pytest
import torch
import torch.nn.functional as F

from harness.compare import assert_matches, channels_last, check, eager, run
from tests.conftest import full, full_on, quick

H, W = 19, 27


def smooth(*shape):
    """One ulp in a computed coordinate must not show, in a value or in a slope."""
    axes = torch.meshgrid([torch.linspace(0, 1, n) for n in shape[2:]], indexing="ij")
    return sum((axis * torch.rand(*shape[:2], *[1] * len(axes)) * 3).sin() for axis in axes)


def thetas(batch=2, rank=2):
    return torch.eye(rank, rank + 1) + 0.2 * torch.randn(batch, rank, rank + 1)


def warp(x, grid, **options):
    return F.grid_sample(x, grid, **{"align_corners": False, **options})


def affine(x, theta, align=False):
    return warp(x, F.affine_grid(theta, x.shape, align_corners=align), align_corners=align)


def flow(x, theta):
    return warp(x, (x[:, :2] * 0.5 + theta[:, :, :1, None]).movedim(1, -1))


def perspective(x, theta):
    u, v = (
        torch.linspace(-1, 1, x.shape[3], device=x.device, dtype=x.dtype),
        torch.linspace(-1, 1, x.shape[2], device=x.device, dtype=x.dtype)[:, None],
    )
    a, b = (
        theta[:, k, 0, None, None] * u + theta[:, k, 1, None, None] * v + theta[:, k, 2, None, None] for k in (0, 1)
    )
    depth = 1 + 0.1 * a * b
    return warp(x, torch.stack([a / depth, b / depth], -1) * 0.9)


def by_bmm(x, theta):
    n, _, h, w = x.shape
    base = x.new_empty(1, h, w, 3)
    base[..., 0].copy_(torch.linspace(-1, 1, w, device=x.device, dtype=x.dtype))
    base[..., 1].copy_(torch.linspace(-1, 1, h, device=x.device, dtype=x.dtype)[:, None])
    base[..., 2].fill_(1)
    return warp(x, base.view(1, h * w, 3).bmm(theta[:1].transpose(1, 2) / 1.1).view(1, h, w, 2).expand(n, -1, -1, -1))


def edited_in_place(x, theta):
    grid = (x[:, :2] + theta[:, :, :1, None]).permute(0, 2, 3, 1)
    for axis in range(2):
        grid[..., axis] = grid[..., axis] * 0.7 - 1
    return warp(x, grid[..., [1, 0]])


def long_chain(x, theta):
    grid = F.affine_grid(theta, x.shape, align_corners=False)
    for _ in range(7):
        grid = (grid * 0.99 + 0.001).clamp(-2, 2)
    return warp(x, grid)


def pixels(x):
    rows, columns = torch.meshgrid([torch.arange(n, device=x.device) for n in x.shape[2:]], indexing="ij")
    return torch.stack([columns, rows]).to(x.dtype)


def normalised_by_assignment(x, theta):
    at = pixels(x) + x[:, :2] * theta[:, :, :1, None]
    at[:, 0] = 2 * at[:, 0].clone() / (x.shape[3] - 1) - 1
    at[:, 1:] = 2 * at[:, 1:] / (x.shape[2] - 1) - 1
    return warp(x, at.permute(0, 2, 3, 1))


def split_and_joined(x, theta):
    u, v = (pixels(x).permute(1, 2, 0) + theta[:, None, None, :, 0]).split(1, -1)
    return warp(x, torch.cat([u / 14 - 1, v / 10 - 1], -1))


def scaled_slices(x, theta):
    return warp(x, torch.cat([x[:, :1] / 2, x[:, 1:2] / 3], 1).permute(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("fn", "dynamic"),
    [
        pytest.param(affine, False, marks=[quick, full_on("triton")]),
        pytest.param(normalised_by_assignment, True),
        *(pytest.param(fn, False, marks=full_on("triton")) for fn in (by_bmm, edited_in_place, split_and_joined)),
        *(pytest.param(fn, False, marks=full) for fn in (flow, perspective, long_chain, normalised_by_assignment)),
        *(pytest.param(fn, True, marks=full) for fn in (affine, perspective, by_bmm, edited_in_place, long_chain)),
    ],
)
def test_one_kernel_and_no_stored_grid(target, fn, dynamic):
    def with_consumer(x, theta, bias):
        return (fn(x, theta) + bias).relu()

    result = check(
        with_consumer,
        smooth(2, 3, H, W),
        thetas(),
        torch.randn(3, 1, 1),
        fires="sampling",
        target=target,
        dynamic=dynamic,
    )
    assert (len(result.kernels), result.aten_calls, result.intermediate_bytes) == (1, [], 0)


@pytest.mark.parametrize(
    ("layout", "mode", "dtype"),
    [
        pytest.param(channels_last, "bilinear", torch.uint8, marks=full_on("triton")),
        pytest.param(torch.clone, "bilinear", torch.int16, marks=full_on("triton")),
        pytest.param(channels_last, "nearest", torch.int16, marks=full),
        pytest.param(torch.clone, "bicubic", torch.uint16, marks=full),
        *(pytest.param(torch.clone, mode, torch.uint8, marks=full) for mode in ("nearest", "bilinear", "bicubic")),
        *(pytest.param(channels_last, mode, torch.uint8, marks=full) for mode in ("nearest", "bicubic")),
    ],
)
def test_integers_are_read_without_a_float_copy(target, layout, mode, dtype):
    def fn(x, grid):
        return warp(x.float() / 255, grid, mode=mode)

    x, grid = layout(torch.randint(-3000, 3000, (2, 3, H, W)).to(dtype)), torch.rand(2, 9, 17, 2) * 2.2 - 1.1
    result = check(fn, x, grid, fires="sampling", target=target)
    assert (len(result.kernels), result.intermediate_bytes) == (1, 0)


@full
@pytest.mark.parametrize(
    "consumer",
    [
        lambda y, x: (y, y.relu() + 1),
        lambda y, x: (y * 2, y + x, y > 0.5),
        lambda y, x: y.flatten(2).sigmoid(),
        lambda y, x: y.transpose(2, 3) * 2,
        lambda y, x: y[:, :2] * y[:, 2:],
        lambda y, x: (y - x).abs().mean((2, 3)),
        lambda y, x: torch.cat([y + 1, x], 1),
        lambda y, x: x.add_(y),
        lambda y, x: y.mul(100).round().clamp(0, 255).byte().float().mean(),
    ],
)
def test_consumers(target, consumer):
    def fn(x, theta):
        x = x.sin()  # a buffer that Inductor might reuse
        return consumer(affine(x, theta), x)

    check(fn, smooth(2, 3, H, H), thetas(), fires="sampling", target=target)


@full_on("triton")
def test_an_operand_that_is_overwritten_afterwards(target):
    def fn(x, shift):
        grid = (shift * 0.5).movedim(1, -1)
        shift.index_fill_(0, torch.zeros(1, dtype=torch.long, device=x.device), 0.5)
        out = warp(x, grid)
        x.mul_(2)
        return out, x, shift

    check(fn, smooth(2, 3, H, W), smooth(2, 2, H, W), fires="sampling", target=target)


@pytest.mark.parametrize(
    ("rank", "align", "dynamic"),
    [(2, False, False), pytest.param(2, True, True, marks=full), pytest.param(3, True, False, marks=full)],
)
def test_thetas_gradient_is_reduced_in_the_kernel(target, rank, align, dynamic):
    x, theta = smooth(2, 3, *(7, H, W)[-rank:]).double(), thetas(rank=rank).double()
    fn = lambda x, theta: affine(x, theta, align)
    result = check(fn, x.requires_grad_(), theta.requires_grad_(), fires="theta's", target=target, dynamic=dynamic)
    assert set(result.aten_calls) <= {"aten.clone"}  # snapshots of theta
    assert result.intermediate_bytes < x.nbytes / 10


@full
@full_on("triton")
def test_a_grid_with_two_users_has_a_gradient(target):
    def fn(x, theta):
        grid = F.affine_grid(theta, x.shape, align_corners=False)
        return warp(x, grid), grid

    check(fn, smooth(2, 3, H, W).double(), thetas().double().requires_grad_(), fires="grid gradient", target=target)


@pytest.mark.parametrize(
    "fn",
    [
        pytest.param(scaled_slices, marks=full_on("triton")),
        *(pytest.param(fn, marks=full) for fn in (flow, perspective, by_bmm, normalised_by_assignment)),
    ],
)
def test_training_saves_no_grid(target, fn):
    x = smooth(2, 3, H, W).double()
    result = check(fn, x.requires_grad_(), thetas().double(), fires="image gradient", target=target)
    assert result.graphs[0].intermediate_bytes < x[:1, :1].nbytes


@full
def test_half_precision_affine_coordinates_are_float32(target):
    check(affine, smooth(1, 1, 8, 456).bfloat16(), thetas(1).bfloat16(), fires="sampling", target=target)


@pytest.mark.parametrize("size", [(2, 1, 1, 5), pytest.param((2, 1, 4, 1, 3), marks=full)])
@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
def test_affine_grid_alone(size):
    fn = lambda theta: [F.affine_grid(theta, size, align_corners=align) for align in (False, True)]
    theta = thetas(rank=len(size) - 2).requires_grad_()
    result = run(fn, theta)
    assert_matches(result.results, eager(fn, [theta]))
    assert result.aten_calls == []


LEVELS, HEADS, POINTS, QUERIES = [(6, 7), (3, 4)], 2, 4, 13
SHARED_DOTS = "gradients of points and weights"


def levels_sampled(value, where):
    n, _, heads, dim = value.shape
    for i, (v, size) in enumerate(zip(value.split([h * w for h, w in LEVELS], 1), LEVELS)):
        image = v.flatten(2).transpose(1, 2).reshape(n * heads, dim, *size)
        yield warp(image, (2 * where - 1)[:, :, :, i].transpose(1, 2).flatten(0, 1))


def stacked(samples, weight):
    return (torch.stack(samples, -2).flatten(-2) * weight.flatten(-2)).sum(-1)


def concatenated(samples, weight):
    return (weight.flatten(-2) * torch.cat(samples, -1)).sum(3)


def level_by_level(samples, weight):
    return sum((s * weight[..., i, :]).sum(-1) for i, s in enumerate(samples))


def two_axes(samples, weight):
    return (torch.stack(samples, 3) * weight).sum((3, 4))


def by_einsum(samples, weight):
    return torch.einsum("ncqlp,nqlp->ncq", torch.stack(samples, -2), weight[:, 0])


@pytest.mark.parametrize(
    ("spelling", "dim", "dynamic"),
    [
        (stacked, 32, False),
        pytest.param(stacked, 12, True, marks=full),
        *(pytest.param(fn, 8, False, marks=full) for fn in (concatenated, level_by_level, two_axes, by_einsum)),
    ],
)
def test_deformable_attention_stores_no_samples(target, spelling, dim, dynamic):
    def fn(value, where, weight):
        weight = weight.transpose(1, 2).flatten(0, 1)[:, None]
        return spelling(list(levels_sampled(value, where)), weight).reshape(len(value), -1, QUERIES).transpose(1, 2)

    value = torch.randn(2, sum(h * w for h, w in LEVELS), HEADS, dim)
    where, weight = torch.rand(2, QUERIES, HEADS, 2, POINTS, 2), torch.rand(2, QUERIES, HEADS, 2, POINTS)
    args = (tensor.requires_grad_() for tensor in (value, where, weight))
    result = check(fn, *args, fires="weighted sum", target=target, dynamic=dynamic)
    assert not any("sampling" in strategy for strategy in result.strategies)
    assert sum(SHARED_DOTS in strategy for strategy in result.strategies) == len(LEVELS)
    assert set(result.aten_calls) <= {"aten.clone"}  # snapshots of the inputs


@full
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=full)])
def test_heads_that_join_the_batch_are_read_as_vectors(dynamic):
    def fn(value, grid, weight):
        n, _, heads, dim = value.shape
        image = value.flatten(2).transpose(1, 2).reshape(n * heads, dim, 6, 7)
        return (warp(image, grid) * weight).sum(-1).view(n, heads * dim, -1).transpose(1, 2).contiguous()

    args = torch.randn(2, 42, 3, 16), torch.rand(6, 5, 4, 2) * 2 - 1, torch.rand(6, 1, 5, 4)
    result = check(fn, *(tensor.requires_grad_() for tensor in args), fires=SHARED_DOTS, dynamic=dynamic)
    assert all("across the lanes" not in strategy or "channels" in strategy for strategy in result.strategies)
    ours = [kernel.source for kernel in result.kernels if "Kernel::" in kernel.source]
    assert len(ours) == 3
    # A remainder of the channel would make the loop over channels a scalar one.
    assert not [
        line for source in ours for line in source.splitlines() if re.search(r"in_ptr.*\bx\d[^%]*\)\) % ", line)
    ]


@pytest.mark.parametrize(
    ("rank", "dtype"), [(3, torch.float64), pytest.param(2, torch.bfloat16, marks=full)], ids=["volume", "half"]
)
@full_on("triton")
def test_gradients_of_points_and_weights_share_their_dots(target, rank, dtype):
    fn = lambda x, grid, weight: (warp(x, grid, padding_mode="border") * weight).sum(-1)
    points = (3, 5, 4)[-rank:]
    args = smooth(2, 3, *(5, 6, 7)[-rank:]), torch.rand(2, *points, rank) * 2.4 - 1.2, torch.rand(2, 1, *points)
    x, grid, weight = (tensor.to(dtype) for tensor in args)
    check(fn, x, grid.requires_grad_(), weight.requires_grad_(), fires=SHARED_DOTS, target=target)


@full
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=full)])
def test_a_planar_gradient_is_computed_by_planes_for_a_channels_last_image(dynamic):
    def cost_volume(x, other, grid):
        return (warp(x, grid) * other).unflatten(1, (-1, 2)).mean(2)

    x, grid = channels_last(smooth(2, 14, 6, 7)).requires_grad_(), torch.rand(2, 5, 11, 2).requires_grad_()
    result = check(cost_volume, x, torch.randn(2, 14, 5, 11), grid, fires="image gradient", dynamic=dynamic)
    assert sum("Kernel::from_planes" in kernel.source for kernel in result.kernels) == 2


def test_the_gradient_of_a_few_points_is_summed_straight_into_the_result():
    x = torch.randn(1, 30, 30, 16).movedim(-1, 1).requires_grad_()
    result = check(warp, x, torch.rand(1, 2, 3, 2), fires="image gradient")
    assert len(result.graphs[1].kernels) == 1


def twice(y, weight):
    """The weights' gradient is of the first sum alone, and the points' is of the second."""
    return (y().detach() * weight).sum(-1), (y() * weight.detach()).sum(-1)


def two_halves(y, weight):
    """The two gradients read one tensor, at different offsets."""
    return torch.cat(twice(y, weight))


@pytest.mark.parametrize(
    ("total", "channels"),
    [
        (two_halves, 1),
        pytest.param(twice, 1, marks=full),
        pytest.param(lambda y, weight: (y() * weight).sum(1), 3, marks=full),
        pytest.param(lambda y, weight: (y() * weight[:, :1] * weight.detach()).sum(-1), 3, marks=full),
    ],
    ids=["other elements", "another gradient", "a forward's dot", "a weight for each channel"],
)
def test_dots_that_must_not_be_shared(total, channels):
    fn = lambda x, grid, weight: total(lambda: warp(x, grid), weight)
    grid, weight = torch.rand(2, 5, 4, 2).requires_grad_(), torch.rand(2, channels, 5, 4).requires_grad_()
    result = check(fn, smooth(2, 3, 6, 7), grid, weight, fires="grid gradient")
    assert not any(SHARED_DOTS in strategy for strategy in result.strategies)


@full
@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (1, 1, 5, 4)])
def test_weighted_sums_that_are_not_attention(target, shape):
    def fn(x, grid, weight):
        return (warp(x, grid) * weight).sum(-1), (warp(x + 1, grid) * weight).sum(1)

    check(fn, torch.randn(2, 3, 6, 7), torch.rand(2, 5, 4, 2), torch.rand(shape), fires="over channels", target=target)


@full_on("triton")
def test_weights_are_multiplied_as_floats(target):
    fn = lambda x, grid, alpha, mask: (warp(x, grid) * alpha * mask).sum(1)
    opaque = torch.full((1, 1, 5, 4), 255, dtype=torch.uint8)
    check(fn, smooth(1, 3, 6, 7), torch.rand(1, 5, 4, 2), opaque, opaque, fires="over channels", target=target)


@pytest.mark.parametrize(
    "total",
    [
        lambda y, w: torch.view_as_real(torch.bmm(y.to(torch.complex64)[0], torch.complex(w, w)[0, :, :1].mT)),
        pytest.param(lambda y, w: (y * w.double()).sum(-1).float(), marks=full),
        pytest.param(lambda y, w: ((y * 0).to(torch.bfloat16) * w).sum(-1), marks=full),
        pytest.param(lambda y, w: ((y * w).sum(-1), y), marks=full),
    ],
    ids=["complex", "wider", "narrower", "stored anyway"],
)
def test_sums_that_must_not_fuse(total):
    fn = lambda x, grid, weight: total(warp(x, grid), weight)
    x, weight = channels_last(smooth(1, 8, 6, 7)), torch.rand(1, 1, 5, 4).expand(1, 8, 5, 4)
    result = check(fn, x, torch.rand(1, 5, 4, 2), weight, fires="sampling")
    assert not any("sum" in strategy for strategy in result.strategies)


@full_on("triton")
def test_a_sum_weighted_by_another(target):
    def fn(keys, values, grid, query):
        return (warp(values, grid) * (warp(keys, grid) * query).sum(1, keepdim=True)).sum(-1)

    args = *torch.rand(2, 1, 16, 6, 6), torch.rand(1, 6, 4, 2), torch.rand(1, 16, 6, 1)
    result = check(fn, *args, fires="weighted sum", target=target)
    assert not any("sampling" in strategy for strategy in result.strategies)


@full
@full_on("triton")
def test_a_sum_over_more_points_than_at_first_compiles_once(target):
    fn = lambda x, grid, weight: (warp(x, grid) * weight).sum(-1).relu()
    args = lambda n: (channels_last(smooth(2, 9, 6, 7)), torch.rand(2, 5, n, 2), torch.rand(2, 1, 5, n))
    result = check(
        fn, *args(4), also=[args(1100 if target == "cpp" else 70)], fires="weighted sum", target=target, dynamic=True
    )
    assert len(result.graphs) == 1


@full
@full_on("triton")
def test_training_on_points_that_a_mask_selects(target):
    fn = lambda x, points: warp(x, points[points.abs().amax(1) < 0.8][None, None])
    x, points = smooth(1, 4, 8, 8).requires_grad_(), (torch.rand(50, 2) * 2 - 1).requires_grad_()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(fn, x, points, also=[(x, (points.detach() + 5).requires_grad_())], fires="grid gradient", target=target)


@full
def test_a_constant_image(target):
    fn = lambda grid: (
        warp(torch.arange(12.0, device=grid.device).view(1, 1, 3, 4), grid) + warp(grid.new_ones(1, 2, 3, 4), grid)
    )
    check(fn, (torch.rand(1, 5, 4, 2) * 3 - 1.5).requires_grad_(), fires="grid gradient", target=target)


@pytest.mark.parametrize(("mode", "padding"), [("bilinear", "zeros"), ("nearest", "reflection")])
def test_a_few_points_of_a_computed_image_store_no_image(mode, padding):
    fn = lambda x, grid: F.grid_sample(x.sigmoid() * 2, grid, mode, padding, False)
    x, grid = torch.randn(2, 3, 64, 96), torch.rand(2, 1, 9, 2) * 3 - 1.5
    grid[0, 0, :3] = torch.tensor([[0.0, 0.0], [1.0, -1.0], [0.25, 0.5]])  # ties between two pixels
    assert check(fn, x, grid, fires="few points").intermediate_bytes < x.nbytes / 10


def test_a_few_points_that_are_not_finite_are_sampled_as_by_the_kernel():
    x, grid = torch.randn(1, 2, 64, 96), torch.tensor([math.nan, math.inf, -math.inf, 1e30, 0.3])
    grid = torch.cartesian_prod(grid, grid)[None, None]
    for mode, padding in itertools.product(["bilinear", "nearest"], ["zeros", "border"]):
        fn = functools.partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=False)
        check(lambda x, grid, fn=fn: fn(x * 2, grid), x, grid, fires="few points")
