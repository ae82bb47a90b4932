"""Per-edge work that moves into a plan's order, and work that must not."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from harness.compare import check, run
from inductor_decomps import SegmentPlan, segment_reduce
from tests.conftest import full, full_on
from tests.scatter.support import EDGES, NODES, graph, plans_made, sorting, spread
from tests.scatter.test_graphs import attention, convolution

MOVED = "put in sorted order"


def masked_layers(x, edges, weight, kept):
    """Its backward reuses a per-edge tensor that comes from gathers, an input and a broadcast."""
    norm = (x[:, 0].detach()[edges[0]] * weight[:, 1] + weight[:1, 0]).tanh().where(kept, 0)
    wrapping = edges[0] - NODES
    for _ in range(2):
        x = x.index_add(0, edges[1], x[wrapping] * norm.view(-1, 1))
    return x


@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=full), True])
@full_on("triton")
def test_layers_read_their_edges_in_sorted_order(target, dynamic):
    def case(count):
        return graph(16)[0], torch.randint(NODES, (2, count)), torch.rand(count, 2), torch.rand(count) < 0.7

    options = {"also": [case(77)] * dynamic, "dynamic": dynamic, **sorting(target)}
    assert plans_made(check(masked_layers, *case(EDGES), fires=MOVED, **options)) == 2


@pytest.mark.parametrize(
    "spoil",
    [
        lambda score, wide, index: (score, score),
        lambda score, wide, index: (score.flip(0), None),
        lambda score, wide, index: (score.cumsum(0), None),
        lambda score, wide, index: (score * wide, None),
        lambda score, wide, index: (score[index], None),
        lambda score, wide, index: (score.sum(0, keepdim=True) * score, None),
        lambda score, wide, index: ((score[:, 0] * score[:, :1]).sum(1, keepdim=True) * score, None),
    ],
    ids=["returned", "flipped", "scanned", "wide operand", "gathered again", "summed", "outer product"],
)
@full
def test_edges_keep_their_order_where_it_can_be_seen(spoil):
    def fn(x, edges, wide):
        score, extra = spoil(x[edges[0]] - x[edges[1]], wide, edges[0])
        totals = [x.index_add(0, edges[1], score), x.index_add(0, edges[1], score.relu())]
        return totals if extra is None else [*totals, extra]

    x, edges = graph(16)
    check(fn, x.detach(), edges[:, :16], torch.rand(16, 16), fires="sorted")


@pytest.mark.parametrize(
    ("dtype", "heads", "words"),
    [
        (torch.bfloat16, 1, 3),
        pytest.param(torch.float32, 3, 5, marks=full),
        pytest.param(torch.float64, 1, 1, marks=full),
    ],
)
def test_a_sort_carries_what_fits_in_its_records(dtype, heads, words):
    def fn(x, edges, weight, kept):
        messages = x[edges[0]].where(kept[:, None, None], 0) * weight[..., None]
        return torch.zeros_like(x).index_add(0, edges[1], messages)

    def case(edges):
        x, weight = torch.randn(NODES, heads, 9, dtype=dtype), torch.randn(heads, EDGES, dtype=dtype).T
        return x, edges, weight, torch.rand(EDGES) < 0.7

    edges = graph()[1]
    result = check(fn, *case(edges), also=[case(edges.sort().values)], fires="sorted")
    assert any(f"group_by_key</*words=*/{words}>(in_ptr" in kernel.source for kernel in result.kernels)


@full
def test_a_sort_carries_its_order_too_and_nothing_that_depends_on_it():
    def fn(x, edges, wide):
        first = x.index_add(0, edges[1], x[edges[0]])
        second = x.index_add(0, edges[1], x[edges[0]] * wide)
        return second, x.index_add(0, edges[1], x[edges[0]] * first[:, 0].repeat(50)[:EDGES, None])

    x, edges = graph(16)
    result = check(fn, x.detach(), edges, torch.randn(EDGES, 16), fires=MOVED)
    assert sum("group_by_key</*words=*/2>(in_ptr" in kernel.source for kernel in result.kernels) == 1


@full
def test_reordering_sorts_each_index_once():
    def fn(x, edges):
        messages = x[edges[0]]
        top = x.scatter_reduce(0, spread(edges[1], messages), messages, "amax")
        return top, x.index_add(0, edges[1], x[edges[0]]), x.index_add(0, edges[1], x[edges[0]])

    def sorts(phase):
        names = {kernel.name for kernel in phase.kernels if "auto write = " in kernel.source.split('extern "C"')[1]}
        return sum(phase.source.count(f"run_kernel({name},") for name in names)

    assert [*map(sorts, check(fn, *graph(16), fires=MOVED).graphs)] == [1, 1]


def test_reordering_changes_no_bit_and_does_not_happen_where_it_could_be_seen():
    def fn(x, edges, shown):
        score = (x[edges[0]] - x[edges[1]]) * x[edges[0]]
        totals = [x.index_add(0, edges[1], score), x.index_add(0, edges[1], score.relu())]
        return [*totals, score.flip(0)] if shown else totals

    x, edges = graph(16)
    hidden, shown = (check(fn, x.detach(), edges, shown, fires=MOVED) for shown in (False, True))
    assert all(map(torch.equal, hidden.results, shown.results))


def checkpointed(x, edges, a):
    return checkpoint(attention, checkpoint(attention, x, edges, a, use_reentrant=False), edges, a, use_reentrant=False)


def differences(x, edges, a):
    for reduce in ("amax", "mean"):
        messages = (x[edges[0].int()] - x[edges[1]]) * a[edges[0]].sigmoid()[..., None]
        x = x.scatter_reduce(0, spread(edges[1], messages), messages, reduce, include_self=False)
    return x


def learned_weights(x, edges, a):
    return convolution(x.flatten(1), edges, a.flatten().repeat(EDGES)[:EDGES])


def both_directions(x, edges, a):
    messages = x[edges[0]] * x[edges[1]]
    return x.index_add(0, edges[0], messages).index_add(0, edges[1], messages).index_add(0, edges[0], messages.cos())


def filtered(x, edges, a):
    kept = edges[:, edges[0] > edges[1]]
    return attention(x, kept, a)


@pytest.mark.parametrize("fn", [checkpointed, differences, learned_weights, both_directions, filtered])
@full
def test_layers_and_their_gradients(target, fn):
    x, edges = graph(2, 8)
    x, a = x.detach().double().requires_grad_(), torch.randn(NODES, 2, dtype=torch.float64, requires_grad=True)
    if fn is learned_weights:  # a sort carries only 32-bit numbers
        x, a = (t.detach().float().requires_grad_() for t in (x, a))
    fires = "sorted" if fn is learned_weights and target != "cpp" else MOVED
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(fn, x, edges, a, also=[(x, edges * 0, a)], fires=fires, **sorting(target))


@full
def test_layers_over_a_held_plan(target):
    x, (source, index) = graph(16)
    plan = SegmentPlan(index.cuda() if target == "cuda" else index, NODES)
    twice = lambda layer: lambda x, source: layer(layer(x, source).tanh(), source)
    reference = twice(lambda x, source: torch.zeros_like(x).index_add(0, index, x[source] / 40))
    fn = twice(lambda x, source: segment_reduce(x[source] / 40, plan))
    check(fn, x, source, reference=reference, fires=MOVED, **sorting(target))


@full
def test_an_edge_is_dropped_in_the_backward_as_in_the_forward():
    def fn(x, edges):
        weight = F.dropout(x.detach()[edges[0], :1].sigmoid()[:, 0], 0.5)
        total = lambda x: torch.zeros_like(x).index_add(0, edges[1], x[edges[0]] * weight[:, None])
        return total(x), total(x * 2)

    x, edges = graph(16)
    result = run(fn, x, edges)
    once, doubled, gradient = result.results
    generator = torch.Generator().manual_seed(1)
    seeds = [torch.randint(-8, 9, x.shape, generator=generator) / 8 for _ in range(2)]
    assert any(MOVED in strategy for strategy in result.strategies)
    torch.testing.assert_close(doubled, once * 2)
    # The function is linear in x, so both sides are the same number.
    torch.testing.assert_close((gradient * x).sum(), (once * seeds[0] + doubled * seeds[1]).sum(), rtol=1e-4, atol=1e-3)


@full
def test_a_carried_index_is_checked():
    compiled = torch.compile(convolution, backend="inductor_decomps")
    x, edges = graph(16)
    edges[0, 7] = NODES
    with pytest.raises(IndexError, match=f"index {NODES} is out of bounds"):
        compiled(x.detach(), edges, torch.rand(EDGES))
