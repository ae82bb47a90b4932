import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches, channels_last, check, eager, run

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


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("fn", [affine, flow, perspective, by_bmm, edited_in_place, long_chain])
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


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_uint8_is_read_without_a_float_copy(target, layout, mode):
    def fn(x, grid):
        return warp(x.float() / 255, grid, mode=mode)

    x, grid = layout(torch.randint(256, (2, 3, H, W), dtype=torch.uint8)), torch.rand(2, 9, 17, 2) * 2.2 - 1.1
    result = check(fn, x, grid, fires="sampling", target=target)
    assert (len(result.kernels), result.intermediate_bytes) == (1, 0)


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


def test_an_operand_that_is_overwritten_afterwards(target):
    def fn(x, shift):
        grid = (shift * 0.5).movedim(1, -1)
        shift.index_fill_(0, torch.zeros(1, dtype=torch.long, device=x.device), 0.5)
        out = warp(x, grid)
        x.mul_(2)
        return out, x, shift

    check(fn, smooth(2, 3, H, W), smooth(2, 2, H, W), fires="sampling", target=target)


@pytest.mark.parametrize(("rank", "align", "dynamic"), [(2, False, False), (2, True, True), (3, True, False)])
def test_thetas_gradient_is_reduced_in_the_kernel(target, rank, align, dynamic):
    x, theta = smooth(2, 3, *(7, H, W)[-rank:]).double(), thetas(rank=rank).double()
    fn = lambda x, theta: affine(x, theta, align)
    result = check(fn, x.requires_grad_(), theta.requires_grad_(), fires="theta's", target=target, dynamic=dynamic)
    assert result.aten_calls == []
    assert result.intermediate_bytes < x.nbytes / 10


def test_a_grid_with_two_users_has_a_gradient(target):
    def fn(x, theta):
        grid = F.affine_grid(theta, x.shape, align_corners=False)
        return warp(x, grid), grid

    check(fn, smooth(2, 3, H, W).double(), thetas().double().requires_grad_(), fires="grid gradient", target=target)


@pytest.mark.parametrize("fn", [flow, perspective, by_bmm])
def test_training_saves_no_grid(target, fn):
    x = smooth(2, 3, H, W).double()
    result = check(fn, x.requires_grad_(), thetas().double(), fires="image gradient", target=target)
    assert result.graphs[0].intermediate_bytes < x[:1, :1].nbytes


def test_half_precision_affine_coordinates_are_float32(target):
    check(affine, smooth(1, 1, 8, 456).bfloat16(), thetas(1).bfloat16(), fires="sampling", target=target)


@pytest.mark.parametrize("size", [(2, 1, 1, 5), (2, 1, 4, 1, 3)])
@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
def test_affine_grid_alone(size):
    fn = lambda theta: [F.affine_grid(theta, size, align_corners=align) for align in (False, True)]
    theta = thetas(rank=len(size) - 2).requires_grad_()
    result = run(fn, theta)
    assert_matches(result.results, eager(fn, [theta]))
    assert result.aten_calls == []


LEVELS, HEADS, POINTS, QUERIES = [(6, 7), (3, 4)], 2, 4, 13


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
        (stacked, 12, True),
        (concatenated, 8, False),
        (level_by_level, 8, False),
        (two_axes, 8, False),
        (by_einsum, 8, False),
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
    assert result.aten_calls == []


@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (1, 1, 5, 4)])
def test_weighted_sums_that_are_not_attention(target, shape):
    def fn(x, grid, weight):
        return (warp(x, grid) * weight).sum(-1), (warp(x + 1, grid) * weight).sum(1)

    check(fn, torch.randn(2, 3, 6, 7), torch.rand(2, 5, 4, 2), torch.rand(shape), fires="over channels", target=target)
