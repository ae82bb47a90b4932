import math

import pytest
import torch

from harness.compare import HALVES, assert_matches, check, eager, outputs_and_gradients, run
from inductor_decomps.scatter.cpu.schedule import StreamBlocks, StreamRows
from inductor_decomps.scatter.strategy import Strategy
from tests.conftest import full, full_on, on_each_vector_unit, quick, reaches
from tests.scatter.support import SORTED, sorting, spread

ROWS, EDGES = 11, 70
pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")


def problem(*features, dtype=torch.float32, train=False, edges=EDGES, rows=ROWS):
    def values(count):
        shape = (count, *features)
        return (
            (torch.rand(shape) + 0.5).to(dtype).requires_grad_(train)
            if dtype.is_floating_point
            else torch.randint(-3, 4, shape).to(dtype)
        )

    return values(rows), torch.randint(1, rows - 1, (edges,)), values(edges)  # the outer rows stay empty


def by_width(target, features):
    """Wide rows are sorted, as they are in a large problem."""
    sorts = math.prod(features) >= 16
    fires = "sorted" if sorts else "streamed" if target == "cpp" else "atomics"
    return {"fires": fires, "target": target, "schedules": SORTED * sorts}


def some(cases, *in_ci):
    return [pytest.param(case, marks=[] if case in in_ci else full) for case in cases]


@pytest.mark.parametrize("reduce", some(["sum", "mean", "amax", "amin", "prod"], "amax"))
@pytest.mark.parametrize("features", [(), (19,)])
def test_every_reduction_with_gradients(target, reduce, features):
    def fn(base, index, values):
        return [
            base.scatter_reduce(0, spread(index, values), values, reduce, include_self=own) for own in (True, False)
        ]

    check(fn, *problem(*features, train=True), **by_width(target, features))


@pytest.mark.parametrize(
    ("dtype", "reduce", "features"),
    [
        pytest.param(torch.float64, "sum", (4, 5), marks=full),
        (torch.float16, "mean", (16,)),
        pytest.param(torch.bfloat16, "amax", (33,), marks=full),
        pytest.param(torch.int64, "mean", (16,), marks=full),
        pytest.param(torch.int32, "amin", (3,), marks=full),
        pytest.param(torch.uint8, "sum", (17,), marks=full),
        (torch.int8, "prod", (5,)),
    ],
)
@full_on("triton")
def test_dtypes(target, dtype, reduce, features):
    fn = lambda base, index, values: base.scatter_reduce(0, spread(index, values), values, reduce)
    assert check(fn, *problem(*features, dtype=dtype), **by_width(target, features)).results[0].dtype == dtype


OPS = {
    "index_add": lambda b, i, v: b.index_add(0, i.int(), v, alpha=-1.5),
    "index_add_": lambda b, i, v: b.clone().index_add_(0, i, v),
    "middle dimension": lambda b, i, v: b.transpose(0, 1).index_add(1, i, v.transpose(0, 1)),
    "last dimension": lambda b, i, v: b.permute(1, 2, 0).index_add(-1, i, v.permute(1, 2, 0)),
    "index_reduce": lambda b, i, v: b.index_reduce(0, i, v, "amax", include_self=False),
    "index_put": lambda b, i, v: b.index_put((i - ROWS * (i % 2),), v, accumulate=True),
    "index_put, broadcast": lambda b, i, v: b.index_put((i.view(7, 10),), v[0, 0], accumulate=True),
    "index_put, two indices": lambda b, i, v: b.index_put((i, -(i % 3)), v[:, 0], accumulate=True),
    "indices apart": lambda b, i, v: b[i, :, i % 5],
    "repeated index": lambda b, i, v: b.scatter_add(0, i.view(-1, 1, 1).repeat(1, 3, 16), v),
    "index by element": lambda b, i, v: b.scatter_reduce(0, (v.detach() * 1000).long() % ROWS, v, "mean"),
    "a corner": lambda b, i, v: b.scatter_add(0, spread(i, v)[:50, :2, :9], v[:50, :2, :9]),
    "index_select": lambda b, i, v: b.index_select(0, i),
    "gather": lambda b, i, v: b.gather(0, spread(i, v)),
    "gather by element": lambda b, i, v: b.gather(2, (v[:ROWS].detach() * 1000).long() % 16),
    "indexing": lambda b, i, v: b[-i],
}


@pytest.mark.parametrize("name", some(OPS, "index_put, two indices", "index by element", "a corner"))
@full_on("triton")
def test_every_op_with_gradients(target, name):
    check(OPS[name], *problem(3, 16, train=True), fires="", **sorting(target))


@full
def test_an_input_updated_in_place(target):
    check(
        lambda b, i, v: (b[:, 1:].index_add_(0, i, v[:, 1:]), b),
        *problem(17),
        fires="sorted",
        target=target,
        schedules=SORTED,
    )


@full
def test_few_updates_of_a_large_tensor_stay_in_place(target):
    result = check(lambda b, i, v: b.index_add_(0, i, v), *problem(3, rows=9000, edges=9), fires=None, target=target)
    assert result.reasons == ["it updates few rows of a large tensor"]


def test_no_edges():
    check(OPS["index_add"], *problem(16, edges=0, train=True), fires=None)


@full
def test_scalars():
    fn = lambda b, i, v: (b.index_add(0, i, v), b.scatter_add(0, i, v), b.index_select(0, i), b.gather(0, i[None]))
    check(fn, torch.tensor(2.0), torch.tensor(0), torch.tensor(3.0), fires="streamed")


@pytest.mark.parametrize("features", [(), (16,)])
@full
def test_a_nan_wins_an_extreme(target, features):
    base, index, values = problem(*features)
    values[3], values[9], values[20] = torch.nan, torch.inf, -torch.inf
    fn = lambda b, i, v: [b.scatter_reduce(0, spread(i, v), v, reduce) for reduce in ("amax", "amin")]
    check(fn, base, index, values, **by_width(target, features))


@pytest.mark.parametrize("features", [(), (16,)])
@pytest.mark.parametrize("dtype", HALVES)
@full
def test_half_precision_is_summed_in_float32(target, dtype, features):
    values, index = torch.ones(3000, *features, dtype=dtype), torch.zeros(3000, dtype=torch.long)
    (out,) = run(
        lambda v, i: v.new_zeros(2, *features).index_add(0, i, v),
        values,
        index,
        target=target,
        schedules=SORTED * len(features),
    ).results
    assert torch.equal(out[0].cpu(), values.sum(0))


@pytest.mark.parametrize("features", [(), (16,)])
@pytest.mark.parametrize("dtype", HALVES)
@full
def test_a_half_precision_maximum_has_a_gradient(target, dtype, features):
    def fn(index, values):
        start = values.new_zeros(ROWS, *features)
        return start.scatter_reduce(0, spread(index, values), values.sin() * 1.7, "amax", include_self=False).sum()

    _, index, values = problem(*features, dtype=dtype, train=True)
    _, gradient = run(fn, index, values, target=target, schedules=SORTED * len(features)).results
    gradient = gradient / outputs_and_gradients(torch.sum, [values])[1][0].to(gradient)  # the seed
    shares = torch.zeros(ROWS, *features).index_add(
        0, index, gradient.cpu().float() / (values.detach().float().cos() * 1.7)
    )
    assert_matches([shares[index.unique()].to(dtype)], [torch.ones_like(shares[index.unique()])])


@pytest.mark.parametrize("reduce", some(["sum", "amax"], "sum"))
@pytest.mark.parametrize("ordered", some([False, True], False))
@reaches(Strategy.SORTED)
@on_each_vector_unit
def test_hubs(target, reduce, ordered):
    base, index, values = problem(17, edges=6000, dtype=torch.float64)
    index[torch.rand(6000) < 0.7] = 4
    fn = lambda b, i, v: b.scatter_reduce(0, spread(i, v), v, reduce)
    check(fn, base, index.sort().values if ordered else index, values, fires="sorted", target=target, schedules=SORTED)


@pytest.mark.parametrize("features", some([(), (16,)], ()))
def test_results_are_the_same_on_any_number_of_threads(features):
    base, index, values = problem(*features, edges=200_000, rows=300)
    index[::2] = 7
    results, order = [], torch.randperm(len(index))  # with no gather, wide rows have a part for each thread
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        results += run(lambda b, i, v, o: b.index_add(0, i, v[o]), base, index, values, order).results
    assert all(torch.equal(result, results[0]) for result in results)
    assert_matches([results[0]], [base.double().index_add(0, index, values[order].double()).float()])


@pytest.mark.parametrize(
    ("threads", "reduce", "dtype", "dynamic"),
    [
        pytest.param(1, "sum", torch.bfloat16, False, marks=full),
        (2, "mean", torch.float32, True),
        pytest.param(3, "amax", torch.int32, False, marks=full),
    ],
)
@reaches(Strategy.STREAMED, StreamRows)
def test_many_edges_for_each_row_are_streamed_in_parts(threads, reduce, dtype, dynamic):
    torch.set_num_threads(threads)
    fn = lambda b, i, v: b.scatter_reduce(0, spread(i, v), v * 2, reduce, include_self=reduce == "sum").relu()
    base, index, values = problem(20, dtype=dtype, edges=5100, train=True)
    others = [(base, index.sort(descending=down).values, values) for down in (False, True)]
    others += [problem(37, dtype=dtype, edges=50, train=True)] * dynamic
    check(fn, base, index, values, also=others, fires="streamed", dynamic=dynamic)
    with pytest.raises(IndexError, match="index -1"):
        run(fn, base, index.index_fill(0, torch.tensor(5099), -1), values, dynamic=dynamic)


@reaches(StreamBlocks)
def test_a_streamed_mean_along_a_middle_dimension():
    def fn(b, i, v):
        return [b[..., :n].index_reduce(1, i, v[..., :n], "mean", include_self=False) for n in (3, 9)]

    base, index, values = problem(2, 9, edges=9000)
    result = check(fn, base.transpose(0, 1), index, values.transpose(0, 1), fires="streamed")
    assert result.strategies == ["C++ streamed sum"] * 2


def test_deterministic_mode_ignores_the_threads_for_an_index_that_only_seems_to_vary(deterministic):
    base, index, values = problem(16, edges=20_000)
    fn = lambda b, i, v: b.scatter_add(0, spread(i, v).abs(), v)
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results += check(fn, base, index, values, fires="streamed").results
    assert torch.equal(*results)


@quick
def test_an_index_found_sorted_at_run_time():
    torch.set_num_threads(5)
    base, index, values = problem(8, edges=200_003, rows=300, dtype=torch.float64)
    gaps, nearly = (index // 7 * 5 + 3).sort().values, index.sort().values
    nearly[131_072] = 0
    others = [(base, other, values) for other in (nearly, torch.full_like(index, 299), torch.zeros_like(index))]
    check(lambda b, i, v: b.index_add(0, i, v), base, gaps, values, also=others, fires="sorted", schedules=SORTED)


@pytest.mark.parametrize("name", some(["last dimension", "index by element"], "last dimension"))
@full_on("cpp")
def test_deterministic_mode_never_uses_atomics(target, name, deterministic):
    by_element_on_cpu = target == "cpp" and name == "index by element"
    check(OPS[name], *problem(3, 2), fires="streamed" if by_element_on_cpu else "sorted", target=target)


@pytest.mark.parametrize("features", [(3,), (20,)])
@full
def test_dynamic_shapes_compile_once(target, features):
    other = problem(features[0] + 21, edges=333, rows=40, train=True)
    fn = lambda b, i, v: b.scatter_reduce(0, spread(i, v), v * b[i], "mean")
    result = check(fn, *problem(*features, train=True), also=[other], **by_width(target, features), dynamic=True)
    assert len(result.graphs) == 2


@pytest.mark.parametrize("features", some([(), (16,)], (16,)))
@full_on("triton")
def test_an_edge_count_that_depends_on_data(target, features):
    def fn(base, index, limit):
        kept = index[index < limit]
        return base.index_add(0, kept, base[ROWS - 1 - kept])

    base, index, _ = problem(*features, train=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(fn, base, index, torch.tensor(6), also=[(base, index, torch.tensor(0))], **by_width(target, features))


@pytest.mark.parametrize(
    "fn",
    [
        lambda b, i, v: b.index_add(0, i, v),
        lambda b, i, v: b[:, 0].scatter_add(0, i, v[:, 0]),
        lambda b, i, v: b.index_select(0, i),
        pytest.param(lambda b, i, v: b.index_add(0, i.clamp(0, 299), b.gather(0, spread(i, v)).exp()), marks=full),
    ],
)
def test_an_index_out_of_range_raises_and_the_process_lives(fn):
    base, index, values = problem(16, edges=100_000, rows=300)
    compiled, spoiled = torch.compile(fn, backend="inductor_decomps"), index.clone()
    for bad in (-1, 300, 2**32 + 1, -(2**63)):
        spoiled[77_777] = bad
        with pytest.raises((IndexError, RuntimeError)) as in_eager:
            fn(base, spoiled, values)
        with pytest.raises(in_eager.type, match=f"index {bad} is out of bounds"):
            compiled(base, spoiled, values)
    assert_matches([compiled(base, index, values)], eager(fn, (base, index, values)))


@pytest.mark.parametrize(
    "name", [pytest.param("index_add_", marks=reaches(Strategy.ATOMICS)), *some(["index_select", "indexing"])]
)
def test_an_index_out_of_range_is_a_device_assert(name):
    pytest.importorskip("triton")
    base, index, values = problem(3, 16)
    index[5] = -ROWS
    with pytest.raises(Exception, match="index out of bounds"):
        run(OPS[name], base, index, values, target="triton")


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda b, i, v: b.index_add(0, i, v[:, :1]), "shape|size"),
        (lambda b, i, v: b.index_add(0, i[:5], v), "Number of indices|size|broadcast"),
        (lambda b, i, v: b.index_add(0, i, v.double()), "scalar type|dtype"),
        (lambda b, i, v: b.index_add(0, i.float(), v), "int|ind"),
        (lambda b, i, v: b.scatter_add(0, spread(i, v), v.half()), "dtype"),
        (lambda b, i, v: b.scatter_add(0, spread(i, v), v[:9]), "Expected index"),
        (lambda b, i, v: b.index_put((i,), v[:, :3], accumulate=True), "shape|broadcast"),
        (lambda b, i, v: b.index_put((i - 2 * ROWS,), v, accumulate=True), "out of bounds"),
        (lambda b, i, v: b.index_put((i * 0, i + 16), v[:, 0], accumulate=True), "out of bounds"),
    ],
)
@full
def test_bad_input_raises_as_in_eager(fn, message):
    for version in (fn, torch.compile(fn, backend="inductor_decomps")):
        with pytest.raises((IndexError, RuntimeError), match=message):
            version(*problem(16))


@pytest.mark.parametrize("reduce", ["sum", "amax", "prod", "mean"])
def test_few_narrow_rows_are_reduced_in_several_copies(reduce):
    def fn(x, index):
        return x.new_ones(5, 3).scatter_reduce(0, index[:, None].expand_as(x), x, reduce)

    check(fn, 1 + torch.randn(1003, 3) / 50, torch.randint(4, (1003,)), fires="C++ streamed")


def test_streamed_rows_are_reached_on_both_sides_of_those_already_met():
    index = torch.cat([torch.randint(low, low + 5, (600,)) for low in (40, 20, 70, 3)])
    rows = index[:, None].expand(-1, 16)
    fn = lambda x, rows: x.new_zeros(80, 16).scatter_reduce(0, rows, x, "amin", include_self=False)
    check(fn, torch.rand(2400, 16), rows, fires="streamed")


def test_a_few_rows_are_averaged_by_an_index_that_stays_broadcast():
    fn = lambda x, index: x.new_zeros(9000, 16).scatter_reduce(0, index[:, None].expand(-1, 16), x, "mean")
    result = check(fn, torch.rand(30, 16), torch.randint(9000, (30,)), fires=None)
    assert "(30, 16), (1, 0)" in result.graphs[0].source


@pytest.mark.parametrize(("kept", "is_stored"), [(slice(3, 5), False), (slice(1, 9, 3), False), (slice(30), True)])
def test_the_gradient_of_a_few_rows_is_gathered_with_no_table_of_zeros(kept, is_stored):
    def fn(x, index):
        return x.new_zeros(40, 64).index_add(0, index, x)[kept]

    result = check(fn, torch.randn(300, 64, requires_grad=True), torch.randint(40, [300]), fires="")
    assert (result.graphs[-1].intermediate_bytes >= 40 * 64 * 4) == is_stored
