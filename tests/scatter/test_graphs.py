import pytest
import torch
import torch.nn.functional as F

from inductor_decomps import SegmentPlan, segment_reduce
from tests.conftest import every_case
from tests.scatter.test_values import _sort_small_problems, spread  # noqa: F401
from tests.support import assert_matches, check, eager

NODES, EDGES, FEATURES = 9, 400, 64
MESSAGE_BYTES = EDGES * FEATURES * 4


def graph(*features):
    return torch.randn(NODES, *features, requires_grad=True), torch.randint(NODES, (2, EDGES))


def plans_made(result):
    return sum("own plan" in strategy for strategy in result.strategies)


def convolution(x, edges, weight):
    for _ in range(2):
        messages = x.index_select(0, edges[0]) * weight[:, None]
        x = (x.new_zeros(x.shape).scatter_add_(0, spread(edges[1], messages), messages) + 0.1).relu()
    return x


def attention(x, edges, a):
    source, target = edges
    score = F.leaky_relu(a[source] - a[target], 0.2)
    top = torch.zeros_like(a).scatter_reduce(0, spread(target, score), score.detach(), "amax", include_self=False)
    weight = (score - top[target]).exp()
    weight = weight / torch.zeros_like(a).index_add(0, target, weight)[target]
    return torch.zeros_like(x).index_add(0, target, x[source] * weight[..., None])


def test_layers_share_one_plan_for_each_direction_and_store_no_messages(target):
    result = check(
        convolution, *graph(FEATURES), torch.rand(EDGES, requires_grad=True), fires="shared plan", target=target
    )
    assert plans_made(result) == 2
    assert result.intermediate_bytes < MESSAGE_BYTES / 2


def test_attention_stores_no_messages(target):
    result = check(
        attention, *graph(2, FEATURES), torch.randn(NODES, 2, requires_grad=True), fires="sorted", target=target
    )
    assert plans_made(result) == 2
    assert "edges put in sorted order" in result.strategies
    assert result.intermediate_bytes < MESSAGE_BYTES


@every_case
@pytest.mark.parametrize(
    ("heads", "features", "dtype", "dynamic"),
    [(3, 21, torch.float64, True), (5, 9, torch.float32, False)],
)
def test_attention_scores_get_kernels_of_their_own(heads, features, dtype, dynamic):
    def case(nodes, edges):
        x, a = (torch.randn(nodes, *shape, dtype=dtype, requires_grad=True) for shape in ([heads, features], [heads]))
        return x, torch.randint(nodes, (2, edges)), a

    def fn(x, edges, a):
        return attention(x, edges, a.reshape(-1, heads))

    also = [case(6, 1203)] * dynamic
    result = check(fn, *case(NODES, 2511), fires="each edge's features", dynamic=dynamic, also=also)
    assert dynamic or any("across edges" in strategy for strategy in result.strategies)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_products_of_gathered_rows(dtype):
    def fn(x, edges):
        return (x[edges[0]] * x[edges[1]]).sum(-1), (x[edges[0]] - x[0]).square().sum(1, keepdim=True)

    x = torch.randn(NODES, 19, dtype=dtype).index_fill(0, torch.tensor(3), torch.nan)
    check(fn, x, torch.randint(NODES, (2, 77)), fires="each edge's features")


def test_a_row_is_known_inside_its_own_reduction_however_long_it_is():
    def fn(x, edges):
        messages = (x[edges[0]] - x[edges[1]]).relu() * x[edges[1].flip(0)]
        return torch.zeros_like(x).index_add(0, edges[1], messages)

    edges = torch.randint(NODES, (2, 9000)) * torch.randint(2, (9000,))
    result = check(fn, torch.randn(NODES, 16), edges, fires="sorted")
    assert any("16L*row" in kernel.source.split("fold_edges")[1] for kernel in result.kernels[-1:])


def test_one_dynamic_kernel_serves_the_expected_width_and_others():
    others = [(torch.randn(5, 21, requires_grad=True), torch.randint(5, (2, 67)), torch.rand(67))]
    result = check(convolution, *graph(FEATURES), torch.rand(EDGES), fires="sorted", dynamic=True, also=others)
    assert [graph.phase for graph in result.graphs] == ["forward", "backward"]


def test_an_index_that_one_op_wraps_and_another_refuses_is_checked_once():
    fn = lambda x, index: torch.zeros_like(x).index_add(0, index, x[index])
    x, index = torch.randn(NODES, FEATURES), torch.randint(NODES, (EDGES,))
    assert sum("scatter::check<" in kernel.source for kernel in check(fn, x, index, fires="sorted").kernels) == 1
    with pytest.raises(IndexError, match="index -1"):
        torch.compile(fn, backend="inductor_decomps")(x, index.index_fill(0, torch.tensor(7), -1))


def test_costly_shared_messages_are_not_stored_and_a_count_is_free(target):
    def fn(x, edges):
        messages, index = (x[edges[0]] - x[edges[1]]).sigmoid(), edges[1]
        count = x.new_zeros(NODES).scatter_add(0, index, x.new_ones(EDGES))
        mean = torch.zeros_like(x).index_add(0, index, messages) / count.clamp(min=1)[:, None]
        return mean, torch.zeros_like(x).scatter_reduce(0, spread(index, messages), messages, "amax")

    x, edges = graph(FEATURES)
    result = check(fn, x.detach(), edges, fires="counted from the offsets", target=target)
    assert plans_made(result) == 1
    assert result.intermediate_bytes < MESSAGE_BYTES / 2


def test_different_views_of_one_tensor_do_not_share_a_plan(target):
    def fn(x, edges):
        picks = (edges[0, :200], edges[0, 200:], edges[0, ::2], edges[1, :200])
        return [x.index_add(0, index, x[edges[1, 200:]]) for index in picks]

    x, edges = graph(16)
    assert plans_made(check(fn, x.detach(), edges, fires="sorted", target=target)) == 4


@pytest.mark.parametrize(
    ("make", "known"),
    [
        (lambda i, counts: i.sort().values, True),
        (lambda i, counts: torch.repeat_interleave(counts, output_size=EDGES), True),
        (lambda i, counts: torch.arange(8, device=i.device).repeat_interleave(counts, output_size=EDGES), True),
        (lambda i, counts: torch.arange(8, device=i.device).repeat_interleave(50), True),
        (lambda i, counts: torch.arange(8, device=i.device).repeat(50), False),
        (lambda i, counts: i.sort(descending=True).values, False),
        (lambda i, counts: i.sort().values.flip(0), False),
    ],
)
def test_an_index_known_to_be_sorted_is_not_sorted_again(target, make, known):
    def fn(values, index, counts):
        return values.new_zeros(NODES, 16).scatter_add(0, spread(make(index, counts), values), values)

    counts = torch.tensor([0, 100, 1, 0, 99, 150, 50, 0])
    fires = "known to be sorted" if known else "own plan"
    check(fn, torch.randn(EDGES, 16), torch.randint(NODES, (EDGES,)), counts, fires=fires, target=target)


def by_loop(values, index, reduce):
    function = {"sum": torch.sum, "mean": torch.mean, "amax": torch.amax, "amin": torch.amin, "prod": torch.prod}[
        reduce
    ]
    groups = [values[index == row] for row in range(NODES)]
    return torch.stack([function(group, 0) if len(group) else values.new_zeros(values.shape[1:]) for group in groups])


@pytest.mark.parametrize(
    ("reduce", "source"),
    [("sum", "index"), ("mean", "offsets"), ("amax", "index"), ("amin", "sorted"), ("prod", "offsets")],
)
def test_a_held_plan(target, reduce, source):
    index = torch.randint(1, NODES - 1, (30,))
    index = index if source == "index" else index.sort().values
    held = index.cuda() if target == "cuda" else index.clone()
    if source == "offsets":
        plan = SegmentPlan.from_offsets(F.pad(held.bincount(minlength=NODES).cumsum(0), (1, 0)))
    else:
        plan = SegmentPlan(held, NODES, is_sorted=source == "sorted")
    held.zero_()  # the plan has its own copy
    values, reference = (
        torch.randn(30, 16, requires_grad=True),
        lambda v: by_loop(v.relu() + (reduce == "prod"), index, reduce),
    )
    fn = lambda v: segment_reduce(v.relu() + (reduce == "prod"), plan, reduce)
    result = check(fn, values, reference=reference, fires="held plan", target=target)
    assert plans_made(result) == 0
    assert result.decisions[0].file == __file__
    assert_matches(eager(fn, [values], device=held.device), eager(reference, [values]))


def test_a_held_plan_along_another_dimension_under_stock_compile():
    index, values = torch.randint(NODES, (30,)), torch.randn(4, 30)
    compiled = torch.compile(lambda v, plan: segment_reduce(v, plan, dim=-1), fullgraph=True)
    assert_matches([compiled(values, SegmentPlan(index, NODES))], [by_loop(values.T, index, "sum").T])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SegmentPlan(torch.tensor([1, 0]), is_sorted=True), ValueError, "declared sorted"),
        (lambda: SegmentPlan(torch.tensor([0, 3]), 3), IndexError, "index 3 is out of range"),
        (lambda: SegmentPlan(torch.tensor([0, -1])), IndexError, "index -1 is out of range"),
        (lambda: SegmentPlan(torch.tensor([0.0])), ValueError, "int32 or int64"),
        (lambda: SegmentPlan.from_offsets(torch.tensor([0, 3, 2])), ValueError, "never decrease"),
        (lambda: SegmentPlan.from_offsets(torch.tensor([1, 3])), ValueError, "start at 0"),
        (lambda: segment_reduce(torch.ones(3), SegmentPlan(torch.tensor([0]))), ValueError, "plan is for 1 values"),
        (lambda: segment_reduce(torch.ones(1), SegmentPlan(torch.tensor([0])), "add"), ValueError, "sum, mean"),
    ],
)
def test_a_false_plan_is_an_error(call, error, message):
    with pytest.raises(error, match=message):
        call()
