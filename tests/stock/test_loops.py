import re
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.async_compile import AsyncCompile

import inductor_decomps
from harness.compare import channels_last, check, run
from tests.conftest import full, on_each_vector_unit
from tests.programs.compare import compiling
from tests.scatter.support import checked_on

HAS_VECTORS = torch.backends.cpu.get_cpu_capability() != "DEFAULT"


def narrow_and_masked(x):
    """Stores rows of five, in every width of element, and reads and writes bools."""
    column = torch.arange(5, device=x.device)
    dtypes = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int32, torch.int64, torch.uint8)
    rows = [torch.where(x > 0.5, (x * 64).floor() + column, 3).to(dtype) for dtype in dtypes]
    return [*rows, *(row > 7 for row in rows)]


def test_loops_that_do_our_work_get_faster_calls_and_keep_their_values():
    def fn(x, index, mask):
        rows = x.index_select(0, index)[:, :5]
        return narrow_and_masked(rows), rows.sin().masked_fill(mask, 2)

    result = check(fn, torch.rand(37, 9), torch.randint(37, (37,)), torch.rand(37, 5) > 0.5, fires=None)
    assert any("decomps::store_lanes(tmp" in kernel.source for kernel in result.kernels) == HAS_VECTORS


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, _: x.relu().unfold(2, 5, 64).square(),
        lambda x, small: torch.cat([x.relu(), F.interpolate(small, scale_factor=2)], 1),
    ],
)
def test_a_mask_of_our_gradient_is_loaded_in_vectors(fn):
    with compiling("generated"):
        result = check(fn, *(torch.randn(4, 2, n, requires_grad=True) for n in (300, 150)), fires=None)
    assert any("decomps::load_mask<" in kernel.source for kernel in result.graphs[1].kernels) == HAS_VECTORS


def test_a_mask_before_a_step_that_a_rewrite_added_is_stored_in_vectors():
    fn = lambda x: F.interpolate(x.relu(), (30, 50), mode="bilinear").sum(1)
    with compiling("generated"):
        result = check(fn, torch.randn(2, 4, 20, 40, requires_grad=True), fires=None)
    (source,) = (kernel.source for kernel in result.graphs[0].kernels if "bool* out_ptr" in kernel.source)
    assert ("decomps::store_lanes(tmp" in source) == HAS_VECTORS


def test_a_graph_without_our_kernels_is_left_alone():
    fn, args = lambda x, mask: x.exp().masked_fill(mask, 2), (torch.rand(37), torch.rand(37) > 0.5)
    ours, stocks = (run(fn, *args, backend=backend).kernels for backend in ("inductor_decomps", "inductor"))
    assert [kernel.source for kernel in ours] == [kernel.source for kernel in stocks] != []


def attention(tokens, table, weight, mask):
    q, k, v = (F.embedding(tokens, table) @ weight).chunk(3, -1)
    return F.gelu((q @ k.mT + mask).tanh().softmax(-1) @ v, approximate="tanh")


def activations(image, weight):
    pooled = F.max_pool2d(F.conv2d(F.silu(F.conv2d(image, weight)), weight), 2)
    return F.conv2d(F.conv2d(pooled, weight).tanh(), weight).sigmoid()


@pytest.mark.parametrize(
    ("fn", "args"),
    [
        (attention, (torch.randint(9, (2, 20)), torch.rand(9, 16), torch.rand(16, 48), torch.rand(20, 20).log())),
        (activations, (torch.rand(1, 8, 40, 40), torch.rand(8, 8, 3, 3) / 40)),
    ],
)
def test_other_peoples_loops_beside_ours_are_stocks_byte_for_byte(fn, args):
    def with_functions(backend):
        with compiling("generated"):
            kernels = run(fn, *args, backend=backend).kernels
        assert any("decomps" in kernel.source for kernel in kernels) == (backend == "inductor_decomps")
        bodies = (kernel.source.rpartition('extern "C"')[2].partition("(")[2] for kernel in kernels)
        return [body for body in bodies if re.search(r"(exp|tanh|sigmoid)\(", body)]

    assert with_functions("inductor_decomps") == with_functions("inductor") != []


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


@pytest.mark.parametrize("name", ["exp", "tanh", "log1p"])
def test_functions_in_our_loops_are_within_three_ulps(name):
    sizes = torch.cat([torch.logspace(-30, 2.1, 20_000), torch.tensor([0, torch.inf, torch.nan])])
    spans = torch.linspace(-105, -86, 40_000), torch.linspace(-1, 3, 40_000), torch.logspace(2, 38.5, 4000)
    x = torch.cat([sizes, -sizes, *spans, torch.logspace(-8, -1, 994) - 1]).view(1, -1)
    result = run(lambda x, first: getattr(x.index_select(0, first), name)(), x, torch.zeros(1, dtype=torch.int64))
    assert any(f"inline_{name}(tmp" in kernel.source for kernel in result.kernels) == HAS_VECTORS
    want = getattr(x.double(), name)().float()
    torch.testing.assert_close(result.results[0], want, rtol=3 * 2**-23, atol=2**-149, equal_nan=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_formula_that_would_branch_gathers_into_vectors(dynamic):
    fn = lambda x: F.pad(x, (2, 2), "reflect")[..., :16].exp().amax(-1)
    result = check(
        fn, torch.randn(2, 3, 81) - 2, also=[(torch.randn(4, 9, 90),)] * dynamic, fires=None, dynamic=dynamic
    )
    (kernel,) = result.kernels
    assert ("return decomps::gather_lanes<" in kernel.source) == HAS_VECTORS
    assert "tmpbuf" not in kernel.source  # nor in a last, partial vector


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x[..., ::2].relu().amax(-1),
        lambda x: F.avg_pool1d(x, 3, 1).sum(-1),
    ],
    ids=["no op of ours", "no branch or gap"],
)
def test_loops_that_would_not_gain_are_stocks(fn):
    with compiling("generated"):
        assert not any("decomps::" in kernel.source for kernel in run(fn, torch.randn(2, 3, 370)).kernels)


def test_a_result_of_ours_is_transposed_in_tiles_of_changing_size():
    first, *later = ((torch.randn(2, 3, *size),) for size in [(40, 57), (33, 45), (2, 41), (47, 35)])
    fn = lambda x: F.pad(x, (1, 1, 1, 1), "circular").mT.contiguous()
    result = check(fn, *first, also=later, fires="padding", dynamic=True)
    assert any("decomps::transpose_part(in" in kernel.source for kernel in result.kernels) == HAS_VECTORS


@on_each_vector_unit
def test_whole_and_partial_tiles_of_a_fixed_size_are_loaded_and_stored_transposed():
    def fn(x, planes):
        return F.pad(x, [1] * 4, "circular").mT.contiguous(), F.max_pool2d(planes, 3, 2, 1)

    result = check(fn, torch.randn(2, 3, 41, 35), torch.randn(2, 21, 23, 13), fires="padding")
    tiles = re.findall(r"decomps::transpose_tile<.*?>\((in_ptr|tmp)", "".join(each.source for each in result.kernels))
    assert set(tiles) == ({"in_ptr", "tmp"} if HAS_VECTORS else set())


@on_each_vector_unit
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_transposed_mask_is_stored_in_vectors(dynamic):
    x = torch.randn(2, 1, 35, 64).mT.requires_grad_()
    result = check(lambda x: x.relu().unfold(2, 64, 1).square(), x, fires=None, dynamic=dynamic)
    source = result.kernels[0].source.rpartition('extern "C"')[2]
    assert ("transpose_mxn<bool" in source) == HAS_VECTORS and not re.search(r"\.store\(tmp\d", source)


@on_each_vector_unit
@pytest.mark.parametrize(
    "fn",
    [lambda x: x.unfold(3, 5, 1).square(), lambda x: channels_last(x).flip(-1).unfold(2, 2, 2).softmax(1)],
    ids=["windows", "the image before them"],
)
def test_short_lines_of_an_unfold_are_stored_with_no_mask(fn):
    x = torch.randn(2, 5, 12, 37)
    x[0, 1, ::3] = torch.nan
    source = "".join(kernel.source.rpartition('extern "C"')[2] for kernel in check(fn, x, fires=None).kernels)
    assert "= max_propagate_nan(" not in source and not re.search(r"\.store\(.*\(5L\)\);", source)


@on_each_vector_unit
def test_positions_are_compared_without_widening_them():
    x = channels_last(torch.randn(2, 16, 9, 40)).requires_grad_()
    result = check(lambda x: F.max_pool2d(x, 3, 2, 1), x, fires="fold" if HAS_VECTORS else "unpooling")
    assert "convert<int32_t,1,int64_t,2>" not in result.graphs[1].kernels[-1].source


@on_each_vector_unit
def test_a_scalar_maximum_of_ours_keeps_a_nan_from_any_tap():
    x = torch.randn(4, 16, 9, 7)
    x.view(-1)[::37] = torch.nan
    result = check(lambda x: F.max_pool2d(x, 3), x, fires="maxima of each")
    assert result.kernels[0].source.count("= decomps::maximum(") == 8


def test_a_tile_that_is_read_twice_beside_our_gradient_is_transposed_once():
    fn = lambda x, grid: F.grid_sample(x.sigmoid(), grid, align_corners=False)
    result = check(fn, torch.randn(2, 3, 32, 32).mT.requires_grad_(), torch.rand(2, 1, 1, 2), fires="")
    source = "".join(kernel.source.rpartition('extern "C"')[2] for kernel in result.graphs[1].kernels)
    transposed = re.findall(r"transpose_tile<.*\(in_ptr.*", source)
    assert len(transposed) == len(set(transposed)) == HAS_VECTORS


@on_each_vector_unit
def test_a_scalar_loop_of_ours_does_not_branch_on_its_data():
    def fn(x):
        return F.avg_pool1d(x.relu() + x.where(x > 1, x * 2), 2, 8, 1)

    x = torch.randn(2, 3, 20).round()
    x[0, 0, ::3], x[0, 1], x[1, 0, ::5] = torch.nan, -torch.inf, -0.0
    source = "".join(kernel.source.rpartition('extern "C"')[2] for kernel in check(fn, x, fires=None).kernels)
    assert "decomps::relu(" in source and "decomps::pick(" in source


def test_vectors_are_taken_along_gathered_pixels_and_not_along_their_table():
    fn = lambda x: F.interpolate(x, (19, 35), mode="bilinear").square().mean()
    (kernel,) = check(fn, channels_last(torch.randn(2, 32, 14, 20)), fires="C++ gather").kernels
    assert "gather_lanes<" not in kernel.source.rpartition('extern "C"')[2]


def test_the_mask_of_an_image_filter_that_was_left_to_aten_is_stored_in_vectors():
    fn = lambda x, taps: F.conv2d(x, taps.expand(16, 1, 1, -1), stride=2, groups=16).relu()
    result = checked_on("generated", fn, torch.randn(2, 16, 9, 90, requires_grad=True), torch.rand(25), fires=None)
    assert any("many taps" in reason for reason in result.reasons)
    assert any("decomps::store_lanes(tmp" in kernel.source for kernel in result.graphs[0].kernels) == HAS_VECTORS


def test_a_formula_whose_rule_is_off_keeps_stocks_loop():
    fn, x = lambda x: F.avg_pool1d(x.relu(), 2, 8, 1), torch.randn(2, 3, 370)
    with compiling("generated"), inductor_decomps.disabled("resize"):
        assert not any("decomps::" in kernel.source for kernel in run(fn, x).kernels)


def test_threads_of_loops_that_share_outer_loops_of_changing_size():
    fn = lambda x: F.interpolate(x.flip(-1), (13, 14), mode="bilinear").amax(-1)
    check(fn, channels_last(torch.randn(64, 3, 14, 130)).requires_grad_(), fires="linear", dynamic=True)
