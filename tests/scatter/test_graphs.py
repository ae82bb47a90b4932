import pytest
import torch
import torch.nn.functional as F

from harness.compare import check
from tests.conftest import full, full_on, quick
from tests.scatter.support import EDGES, NODES, SORTED, graph, plans_made, sorting, spread

FEATURES = 64
MESSAGE_BYTES = EDGES * FEATURES * 4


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


@full_on("triton")
def test_layers_share_one_plan_for_each_direction_and_store_no_messages(target):
    result = check(
        convolution, *graph(FEATURES), torch.rand(EDGES, requires_grad=True), fires="shared plan", **sorting(target)
    )
    assert plans_made(result) == 2
    assert result.intermediate_bytes < MESSAGE_BYTES / 2


@full_on("triton")
def test_attention_stores_no_messages(target):
    result = check(
        attention, *graph(2, FEATURES), torch.randn(NODES, 2, requires_grad=True), fires="sorted", **sorting(target)
    )
    assert plans_made(result) == 2
    assert "edges put in sorted order" in result.strategies
    assert result.intermediate_bytes < MESSAGE_BYTES


@full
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
@full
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
    assert any("16L*row" in kernel.source.split("auto fold =")[-1] for kernel in result.kernels[-1:])


@full
def test_one_dynamic_kernel_serves_the_expected_width_and_others():
    others = [(torch.randn(5, 21, requires_grad=True), torch.randint(5, (2, 67)), torch.rand(67))]
    result = check(convolution, *graph(FEATURES), torch.rand(EDGES), fires="sorted", dynamic=True, also=others)
    assert [graph.phase for graph in result.graphs] == ["forward", "backward"]


@quick
def test_an_index_that_one_op_wraps_and_another_refuses_is_checked_once():
    fn = lambda x, index: torch.zeros_like(x).index_add(0, index, x[index])
    x, index = torch.randn(NODES, FEATURES), torch.randint(NODES, (EDGES,))
    assert sum("scatter::check_index(" in kernel.source for kernel in check(fn, x, index, fires="sorted").kernels) == 1
    with pytest.raises(IndexError, match="index -1"):
        torch.compile(fn, backend="inductor_decomps")(x, index.index_fill(0, torch.tensor(7), -1))


@full_on("triton")
def test_costly_shared_messages_are_not_stored_and_a_count_is_free(target):
    def fn(x, edges):
        messages, index = (x[edges[0]] - x[edges[1]]).sigmoid(), edges[1]
        count = x.new_zeros(NODES).scatter_add(0, index, x.new_ones(EDGES))
        mean = torch.zeros_like(x).index_add(0, index, messages) / count.clamp(min=1)[:, None]
        return mean, torch.zeros_like(x).scatter_reduce(0, spread(index, messages), messages, "amax")

    x, edges = graph(FEATURES)
    result = check(fn, x.detach(), edges, fires="counted from the offsets", **sorting(target))
    assert plans_made(result) == 1
    assert result.intermediate_bytes < MESSAGE_BYTES / 2


@full_on("triton")
def test_different_views_of_one_tensor_do_not_share_a_plan(target):
    def fn(x, edges):
        picks = (edges[0, :200], edges[0, 200:], edges[0, ::2], edges[1, :200])
        return [x.index_add(0, index, x[edges[1, 200:]]) for index in picks]

    x, edges = graph(16)
    assert plans_made(check(fn, x.detach(), edges, fires="sorted", **sorting(target))) == 4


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
@full_on("triton")
def test_an_index_known_to_be_sorted_is_not_sorted_again(target, make, known):
    def fn(values, index, counts):
        return values.new_zeros(NODES, 16).scatter_add(0, spread(make(index, counts), values), values)

    counts = torch.tensor([0, 100, 1, 0, 99, 150, 50, 0])
    fires = "known to be sorted" if known else "own plan"
    check(
        fn, torch.randn(EDGES, 16), torch.randint(NODES, (EDGES,)), counts, fires=fires, schedules=SORTED, target=target
    )


def test_attention_on_summed_rows_stores_no_tensor_of_edges_by_features():
    def layer(x, edges, a):
        source, target = edges
        weight = (F.leaky_relu(x[source] + x[target], 0.2) * a).sum(-1).exp()
        weight = weight / x.new_zeros(x.shape[:2]).index_add(0, target, weight)[target]
        return torch.zeros_like(x).index_add(0, target, x[source] * weight[..., None])

    a = (torch.randn(2, FEATURES // 2) / 8).requires_grad_()
    result = check(layer, *graph(2, FEATURES // 2), a, fires="sum over all edges", dynamic=True)
    assert result.intermediate_bytes < MESSAGE_BYTES
