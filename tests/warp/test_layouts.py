import pytest
import torch

from harness.compare import assert_matches, channels_last, check, eager, outputs_and_gradients, run
from inductor_decomps.hooks.inspecting.recording import recorded
from inductor_decomps.inspection.profiling import profile
from inductor_decomps.warp.cpu.schedule import ChannelLanes, PointLanes, schedule
from inductor_decomps.warp.operands import WarpShape
from tests.conftest import full, full_on, reaches
from tests.warp.test_fusion import smooth, warp

VARYING_POINTS = [((2, 90), "bicubic"), ((5, 6, 7), "bilinear"), ((15, 16), "nearest")]


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=full)])
@full_on("triton")
def test_interleaved_bytes_in_and_out_are_one_kernel(target, dynamic):
    def fn(x, grid):
        y = warp(x[None].permute(0, 3, 1, 2).float(), grid, mode="nearest")[0].permute(1, 2, 0)
        return y.round().to(torch.uint8).contiguous()

    x, grid = torch.randint(256, (9, 11, 3), dtype=torch.uint8), torch.rand(1, 7, 13, 2) * 2.2 - 1.1
    result = check(fn, x, grid, fires="sampling", target=target, dynamic=dynamic)
    assert dynamic or (len(result.kernels), result.intermediate_bytes) == (1, 0)


@pytest.mark.parametrize(
    ("dtype", "mode", "channels"),
    [
        (torch.uint8, "bilinear", 3),
        *(pytest.param(torch.uint8, *rest, marks=full) for rest in [("bilinear", 1), ("bicubic", 3), ("bilinear", 5)]),
        pytest.param(torch.int16, "bilinear", 3, marks=full),
    ],
)
def test_rows_of_small_numbers_are_read_in_whole_words_inside_the_image(dtype, mode, channels):
    """The boxes reach the first and the last pixel, and one image has a single row that repeats."""
    fn = lambda x, row, grid: [warp(each.float(), grid, mode=mode) for each in (x, row.expand_as(x))]
    x = channels_last(torch.randint(256, (1, channels, 9, 11), dtype=dtype))
    grid = (torch.rand(1, 8, 32, 2) * 2 - 1) * (0.88 if mode == "bilinear" else 0.66)
    result = run(fn, x, x[:, :, -1:].clone(), grid)
    assert_matches(result.results, fn(x, x[:, :, -1:], grid))
    assert sorted("true>;" in kernel.source for kernel in result.kernels) == [False, True]


@full
@pytest.mark.parametrize(("layout", "channels"), [(torch.clone, 2), (channels_last, 5), (channels_last, 43)])
def test_a_channels_last_result_is_written_so(target, layout, channels):
    fn = lambda x, grid: warp(x, grid).contiguous(memory_format=torch.channels_last)
    x, grid = layout(smooth(2, channels, 6, 7)).double(), torch.rand(2, 5, 9, 2).double() * 3 - 1.5
    result = check(fn, x, grid, fires="sampling", target=target)
    assert (len(result.kernels), result.intermediate_bytes) == (1, 0)


@full
def test_a_result_that_is_also_read_planar_stays_planar():
    def fn(x, grid):
        y = warp(x, grid)
        return y.permute(0, 2, 3, 1).contiguous(), y

    result = check(fn, smooth(1, 3, 6, 7), torch.rand(1, 5, 9, 2), fires="sampling")
    assert not any("channels last" in strategy for strategy in result.strategies)


@reaches(ChannelLanes)
def test_feature_planes_are_repacked_for_scattered_points():
    fn = lambda planes, grid: warp(planes, grid)[:, :, 0].permute(0, 2, 1).mean(0)
    planes, grid = torch.randn(3, 20, 5, 6, requires_grad=True), torch.rand(3, 1, 99, 2) * 2.2 - 1.1
    check(fn, planes, grid, fires="channels across the lanes, written channels last")


def test_an_input_with_gaps_is_not_repacked_for_a_number_of_points_that_varies():
    shape = lambda reads: WarpShape(1, 32, (1, 10**6), False, 4, False, False, reads, 50)
    assert [type(schedule(shape(reads), False, 2)) for reads in (0, 50)] == [PointLanes, ChannelLanes]


@full
@pytest.mark.parametrize(
    ("size", "mode"), [((15, 16), "bilinear"), *(pytest.param(*each, marks=full) for each in VARYING_POINTS)]
)
def test_planes_are_repacked_only_on_calls_with_many_points(size, mode):
    def given(points):
        grid = torch.rand(2, *[1] * (len(size) - 1), points, len(size), dtype=torch.float64) * 2.6 - 1.3
        torch._dynamo.mark_dynamic(grid, len(size))
        return planes, grid.requires_grad_()

    fn, planes = lambda *args: warp(*args, mode=mode), torch.randn(2, 19, *size, dtype=torch.float64)
    compiled, peaks = torch.compile(fn, backend="inductor_decomps", fullgraph=True), []
    with recorded() as graphs:
        for args in map(given, (700, 3, 21)):
            assert_matches(outputs_and_gradients(compiled, args), eager(fn, args))
            peaks.append(profile(lambda args=args: compiled(*args))[1])
    assert len(graphs) == 2 and "Planes<double>" in graphs[0].source
    assert peaks[1] < planes.nbytes < peaks[0]


@full
@pytest.mark.parametrize("plan", [PointLanes(16, 3), ChannelLanes(16, copies=True)])
def test_either_schedule_serves_any_image(plan):
    x, grid = torch.randn(2, 5, 6, 7, requires_grad=True), (torch.rand(2, 3, 37, 2) * 3 - 1.5).requires_grad_()
    assert plan in check(warp, x, grid, fires="grid gradient", schedules=[plan]).schedules


def pyramid(x, grid):
    return torch.cat([warp(level, grid).view(2, 3, -1) for level in (x, x[:, :1, ::2])], -1)


@pytest.mark.parametrize(
    "fn",
    [
        pytest.param(pyramid, marks=full_on("triton")),
        *(
            pytest.param(lambda x, grid, d=d: torch.cat([x, warp(x, grid)], d), marks=full, id=f"dim{d}")
            for d in (1, 3)
        ),
    ],
)
def test_samples_are_written_straight_into_a_cat(target, fn):
    result = check(fn, smooth(6, 2, 5, 9), torch.rand(6, 5, 9, 2), fires="into a cat", target=target)
    assert result.intermediate_bytes == 0


@full_on("triton")
def test_views_that_mix_the_items_are_not_joined_along_channels(target):
    fn = lambda x, grid: torch.cat([warp(x, grid).view(3, -1), warp(x[:, :1], grid).view(3, -1)], 1)
    result = check(fn, smooth(6, 2, 5, 9), torch.rand(6, 5, 9, 2), fires="sampling", target=target)
    assert not any("into a cat" in strategy for strategy in result.strategies)


@full
def test_features_that_are_concatenated_are_written_channels_last():
    fn = lambda planes, grid: torch.cat([warp(plane[None], grid)[0, :, 0].T for plane in planes], 1)
    check(fn, torch.randn(2, 16, 5, 6), torch.rand(1, 1, 99, 2) * 2.2 - 1.1, fires="written channels last")


@pytest.mark.parametrize(("points", "is_last"), [(7, True), pytest.param(2, False, marks=full)])
def test_the_gradient_of_many_planes_is_summed_channels_last(points, is_last):
    x, grid = torch.randn(1, 33, 6, 7, requires_grad=True), torch.rand(1, 6, points, 2) * 2.4 - 1.2
    result = check(warp, x, grid, fires="image gradient")
    assert isinstance(result.schedules[-1], ChannelLanes) == is_last and result.results[1].is_contiguous()
