import re
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.async_compile import AsyncCompile

from harness.compare import channels_last, check, run
from tests.conftest import full
from tests.programs.compare import compiling


def narrow_and_masked(x):
    """Stores rows of five, in every width of element, and reads and writes bools."""
    column = torch.arange(5, device=x.device)
    dtypes = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int32, torch.int64, torch.uint8)
    rows = [torch.where(x > 0.5, (x * 64).floor() + column, 3).to(dtype) for dtype in dtypes]
    return [*rows, *(row > 7 for row in rows)]


def test_stock_loops_beside_our_kernels_get_faster_calls_and_keep_their_values():
    def fn(image, x, mask):
        return F.interpolate(image, scale_factor=3, mode="bilinear"), narrow_and_masked(x), x.sin().masked_fill(mask, 2)

    result = check(fn, torch.rand(1, 1, 4, 4), torch.rand(37, 9)[:, :5], torch.rand(37, 5) > 0.5, fires="linear")
    stock = [kernel.source for kernel in result.kernels if "mix_lines" not in kernel.source]
    is_vectorised = any("at::vec::" in source for source in stock)
    assert any("decomps::store_lanes(" in source for source in stock) == is_vectorised


def test_a_graph_without_our_kernels_is_left_alone():
    kernels = run(lambda x, mask: x.masked_fill(mask, 2), torch.rand(37), torch.rand(37) > 0.5).kernels
    assert kernels and not any("decomps" in kernel.source for kernel in kernels)


def rearranged(y):
    """Consumers that write somewhere other than where they read."""
    z = y + 1
    patches = y.unflatten(2, (2, -1)).unflatten(4, (2, -1)).permute(0, 2, 4, 1, 3, 5).contiguous()
    transposed = z.contiguous(memory_format=torch.channels_last), y.mT.contiguous() * 2, y + y.mT
    return z, *transposed, patches, y.flip(3) * 3, y[:1] * 4, y[..., None] + torch.arange(3, device=y.device)


@pytest.mark.parametrize("family", ["resize", "warp", "scatter"])
def test_consumers_that_rearrange_a_result(target, family):
    producers = {
        "resize": lambda x, grid, index: F.interpolate(x, (8, 8), mode="bicubic"),
        "warp": lambda x, grid, index: F.grid_sample(x, grid, align_corners=False),
        "scatter": lambda x, grid, index: x.new_zeros(2, 3, 8, 8).index_add(1, index, x.repeat(1, 1, 2, 2)),
    }
    args = torch.rand(2, 3, 4, 4), torch.rand(2, 8, 8, 2), torch.tensor([2, 0, 2])
    check(lambda *args: rearranged(producers[family](*args)), *args, fires="", target=target)


@full
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_a_feature_pyramid_between_convolutions(layout):
    """Inductor makes convolutions channels-last, and copies what it cannot lay out so."""

    def fn(weight, *levels):
        top, results = F.conv2d(levels[0], weight, padding=1), []
        for level in levels[1:]:
            top = F.conv2d(level, weight, padding=1) + F.interpolate(top, scale_factor=2.0)
            results.append(F.conv2d(top, weight, padding=1))
        return [result.flatten(1) for result in results]

    levels = [layout(torch.randn(1, 72, n, n)) for n in (2, 4, 8, 16)]
    result = check(fn, torch.randn(72, 72, 3, 3) / 25, *levels, fires="nearest")
    assert all("whole pixels" in strategy for strategy in result.strategies)


def test_a_graphs_kernels_are_built_together():
    def fn(x, edges):
        branch = lambda x: torch.zeros_like(x).index_add(0, edges[1], x[edges[0]] * 1.0625).softmax(0)
        return torch.cond(x.sum() > 0, branch, lambda x: x.cos(), [branch(x)])

    stock = AsyncCompile.cpp_pybinding
    with compiling("cpp"), mock.patch.object(AsyncCompile, "cpp_pybinding", autospec=True, side_effect=stock) as build:
        result = check(fn, torch.rand(9, 16), torch.randint(9, (2, 40)), fires="sorted")
    assert build.call_count == 1 and len(result.kernels) > 3


def test_threads_are_not_started_for_each_edge():
    def fn(x, edges, e):
        return x.index_add(0, edges, e), (e.view(-1, 16, 3, 1) * x[edges].view(-1, 16, 1, 3)).sum(1)

    result = check(fn, torch.rand(9, 48), torch.randint(9, (9000,)), torch.rand(9000, 48), fires="C++")
    indents = re.findall(r"(?m)^( *)#pragma omp parallel", "".join(kernel.source for kernel in result.kernels))
    assert max(map(len, indents)) == 4


def test_gathered_rows_of_three_are_taken_as_scalars():
    def fn(x, pairs):
        a, b = x[pairs].unbind(1)
        return x.index_add(0, pairs[:, 0], a), (a - b) * (a + 2) * (b - 3) / (a * b + 5) - (a + b) * 7

    result = check(fn, torch.rand(9, 3), torch.randint(9, (90, 2)), fires="C++")
    source = "".join(kernel.source for kernel in result.kernels if "decomps" not in kernel.name)
    assert set(re.findall(r"x1<static_cast<int64_t>\(3L\); x1\+=static_cast<int64_t>\((\d+)L", source)) == {"1"}


def test_exp_tanh_and_log1p_beside_our_kernels_are_within_three_ulps():
    sizes = torch.cat([torch.logspace(-30, 2.1, 20_000), torch.tensor([0, torch.inf, torch.nan])])
    x = torch.cat([sizes, -sizes, torch.zeros(26)])
    result = run(lambda x, line: (x.exp(), x.tanh(), F.interpolate(line, 7, mode="linear")), x, torch.rand(1, 1, 3))
    has_vectors = torch.backends.cpu.get_cpu_capability() != "DEFAULT"
    assert any("inline_tanh(tmp" in kernel.source for kernel in result.kernels) == has_vectors
    for got, want in zip(result.results, (x.double().exp(), x.double().tanh())):
        torch.testing.assert_close(got, want.float(), rtol=3 * 2**-23, atol=1e-44, equal_nan=True)

    x = torch.cat([x, torch.linspace(-1, 3, 40_000), torch.logspace(2, 38.5, 4000), torch.logspace(-8, -1, 999) - 1])
    got, _ = run(lambda x, line: (x.log1p(), F.interpolate(line, 7, mode="linear")), x, torch.rand(1, 1, 3)).results
    torch.testing.assert_close(got, x.double().log1p().float(), rtol=3 * 2**-23, atol=1e-44, equal_nan=True)
