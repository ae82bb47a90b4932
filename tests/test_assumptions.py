"""Programs on which a rewrite would be wrong if it took for granted what it must check."""

import math
import threading

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import inductor_decomps
from harness.compare import check, run
from inductor_decomps import rules
from inductor_decomps.hooks import dispatch
from tests.conftest import full, full_on
from tests.programs.compare import compiling
from tests.scatter.support import checked_on, spread


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def scattered(messages, index, reduce):
    start = messages.new_full((11, messages.shape[1]), 99.0)
    return start.scatter_reduce(0, spread(index, messages), messages, reduce, include_self=False)


# A value computed twice is two values. `x` has rows, `d` a number for each edge, and `i` is an index.
EXTREMES = {
    "scatter": lambda x, d, i: scattered(x[i.flip(0)] * d.sin().exp(), i, "amax"),
    "multiply-add": lambda x, d, i: scattered(x[i.flip(0)] * d + 0.3, i, "amin"),
    "segments": lambda x, d, i: torch.segment_reduce((x[i] + d).erf(), "max", lengths=torch.full((9,), 7)),
    "bags": lambda x, d, i: F.embedding_bag(i.view(9, 7), x.sigmoid(), mode="max"),
    "neighbours": lambda x, d, i: (x[i.view(9, 7)] + d.view(9, 7, 1)).cos().amax(1),
    "warp": lambda x, d, i: F.grid_sample(x[None, None], d[:62].view(1, 1, 31, 2) / 4, align_corners=True).exp().amax(),
    "resize": lambda x, d, i: F.gelu(F.interpolate(x.T[None].tanh(), 37, mode="linear")).amin(1),
}


@full_on("triton")
@pytest.mark.parametrize(
    ("name", "width"),
    [
        pytest.param(name, width, marks=[] if (name, width) in {("scatter", 16), ("neighbours", 3)} else full)
        for name in EXTREMES
        for width in (3, 16)
    ],
)
def test_an_extreme_of_rounded_values_keeps_its_gradient(name, width, target):
    check(EXTREMES[name], leaf(11, width), leaf(63, 1), torch.randint(11, (63,)), fires=None, target=target)


def test_a_nan_in_an_unread_row_reaches_no_gradient():
    x = torch.randn(12, 16).index_fill(0, torch.tensor([4]), math.nan).requires_grad_()
    fn = lambda x, weight, i: x.new_zeros(12, 16).index_add(0, i, F.linear(x[i], weight).relu())
    result = checked_on("references", fn, x, leaf(16, 16), torch.randint(5, 12, (200,)), fires=None)
    assert all(each.isfinite().all() for each in result.results)


def test_an_empty_segment_stays_zero_under_an_infinite_bias():
    fn = lambda rows, weight, bias, i: rows.new_zeros(12, 16).index_add(0, i, torch.addmm(bias, rows, weight))
    args = torch.rand(200, 16), torch.rand(16, 16), torch.full((16,), math.inf), torch.randint(1, 12, (200,))
    assert not checked_on("references", fn, *args, fires=None).results[0][0].any()


def test_map_coordinates_are_subtracted_before_they_are_multiplied():
    fn = lambda places, weight, i, j: F.linear(places[i] - places[j], weight).tanh()
    args = torch.randn(12, 8) + 4e5, leaf(16, 8), *torch.randint(12, (2, 200))
    checked_on("references", fn, *args, fires=None)


def multiplied_rows(fn, *calls):
    """In the matrix products of the last call."""
    compiled = torch.compile(fn, backend="inductor_decomps", fullgraph=True)
    with compiling("references"):
        for args in calls:
            assert_close(compiled(*args), fn(*args))
        with torch.profiler.profile(record_shapes=True) as profile:
            compiled(*calls[-1])
    return sum(event.input_shapes[0][0] for event in profile.events() if event.name == "aten::mm")


def test_a_count_that_depends_on_data_is_not_taken_to_be_large():
    fn = lambda x, weight: x[(x[:, 0] > 2).nonzero()[:, 0]] @ weight
    x = torch.randn(900, 16)
    assert multiplied_rows(fn, (x, torch.rand(16, 16))) == (x[:, 0] > 2).sum()


def test_the_sizes_of_early_calls_are_not_taken_for_later_ones():
    fn = lambda table, i, weight: table[i] @ weight
    call = lambda rows, picks: (torch.rand(rows, 16), torch.randint(rows, (picks,)), torch.rand(16, 16))
    assert multiplied_rows(fn, call(20, 300), call(30, 500)) == 30
    assert multiplied_rows(fn, call(9000, 10)) == 10


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, i: x[i, i % 3] + 1,
        pytest.param(lambda x, i: x[i] * 2, marks=full),
        pytest.param(lambda x, i: x.gather(0, i[:, None]).sum(), marks=full),
        lambda x, i: x.index_put((i,), i[:, None].float()),
    ],
)
def test_a_bad_index_in_stocks_threads_raises(fn):
    x, good = torch.rand(70, 3), torch.randint(70, (90_000,))
    with pytest.raises(inductor_decomps.IndexOutOfRange):
        run(fn, x, good, also=[(x, good.index_fill(0, torch.tensor([60_000]), 70))])


def test_a_returned_copy_of_an_updated_input_has_its_own_memory():
    fn = torch.compile(lambda x, i, rows: x.index_add_(0, i, rows).clone(), backend="inductor_decomps")
    x = torch.zeros(3000, 16)
    fn(x, torch.arange(4), torch.ones(4, 16)).zero_()
    assert x.sum() == 64


def test_indices_past_the_last_bag_count_alike_with_and_without_a_gradient():
    fn = lambda table: F.embedding_bag(
        torch.arange(9), table, torch.tensor([0, 2, 5]), mode="max", include_last_offset=True
    )
    table = leaf(9, 8)
    with compiling("references"):
        assert_close(run(fn, table).results[0], run(fn, table.detach()).results[0])


def test_another_thread_traces_with_torchs_own_kernels():
    traced, x = [], torch.rand(1, 1, 4)
    trace = lambda: traced.append(make_fx(lambda x: F.pad(x, (1, 1), "circular"), tracing_mode="symbolic")(x).code)
    with dispatch.composites(rules.load("window").composites):
        trace()
        (thread := threading.Thread(target=trace)).start()
        thread.join()
    assert ["inductor_decomps" in code for code in traced] == [True, False]
