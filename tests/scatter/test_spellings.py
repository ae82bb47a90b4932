"""The forms that models bring. Each must take its rewrite, and each near miss must not."""

import pytest
import torch
import torch.nn.functional as F

from harness.compare import run
from inductor_decomps.scatter.rewrites.batches import FLATTENED
from inductor_decomps.scatter.rewrites.linear_layers import MOVED
from inductor_decomps.scatter.rewrites.planes import CHANNELS_LAST
from tests.conftest import full, needs_gpu, needs_triton
from tests.scatter.support import checked_on, spread

NEIGHBOURS, OFFSETS, PIECES = "fixed number of neighbours", "held plan", "piece by piece"
CHANNELS, ON_ROWS, STORED, SMALL = "many channels", "before the gather", "costly producer", "small products"
ALL_EDGES, BROADCAST, CHAINED = "over all edges", "broadcast operand", "sums chained"
EACH_EDGE = "each edge's features"
ONLY_IN_CPP = (EACH_EDGE, NEIGHBOURS, CHANNELS, ON_ROWS, STORED, ALL_EDGES, CHANNELS_LAST, BROADCAST, CHAINED)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


# Inputs. `n` changes every size that a model's layers do not fix.


def clouds(n):
    return leaf(2 + n, 7 + n, 16), torch.randint(-7, 7, (2 + n, 7 + n, 5 + n))


def batches(n):
    return leaf(3 + n, 6 + n, 9), *torch.randint(6, (2, 3 + n, 30 + n)).unbind()


def planes(n):
    return leaf(2 + n, 5, 40 + n), torch.randint(7, (2 + n, 1, 40 + n)), leaf(2 + n, 1, 40 + n)


def cameras(n):
    return leaf(2 + n, 9, 3, 5 + n), leaf(2 + n, 6, 3, 5 + n), torch.randint(7, ((2 + n) * 18 * (5 + n),))


def windows(n):
    return leaf(11, 2), leaf(4 + n, 2, 9, 9), torch.randint(11, (9, 9))


def columns(n):
    return leaf(9, 40 + n), torch.randint(7, (40 + n,)), torch.randint(40, (300 + n,))


def corners(n, dtype=torch.float32):
    x, weights = leaf(2 + n, 9, 40 + n, dtype=dtype), leaf(4, 2 + n, 1, 40 + n, dtype=dtype)
    return x, torch.randint(40, weights.shape), weights


def grouped(n):
    return leaf(2 + n, 9, 12 + n), torch.randint(12, (2 + n, 12 + n, 5))


def tokens(n):
    return leaf(7 + n, 16), torch.randint(7, (9 + n, 5 + n))


def bags(n):
    table = leaf(7, 16)  # with a padding index, torch fixes its size
    return table, torch.randint(7, (30 + n,)), torch.tensor([0, 0, 4, 5, 19, 27, 30][: 6 + bool(n)]), leaf(30 + n)


def segments(n):
    return leaf(7 + n, 9), torch.randint(7, (30 + n,)), torch.tensor([0, 4, 1, 14, 0, 11, n][: 6 + bool(n)])


def edges(n, dtype=torch.float64):
    count = 50 + n
    index = torch.randint(7, (2, count)).unbind()
    return (
        leaf(7 + n, 12, dtype=dtype),
        *index,
        leaf(count, 8, dtype=dtype),
        leaf(10, 32, dtype=dtype),
        leaf(10, dtype=dtype),
    )


def batch_of(x):
    return torch.arange(len(x), device=x.device)[:, None, None]


def wide(index, x):
    return index[..., None].expand(-1, -1, x.shape[2])


def summed(x, index, values):
    return values.new_zeros(len(x), *values.shape[1:]).index_add(0, index, values)


def bag(mode, weighted=False, **options):
    return lambda t, i, o, w: F.embedding_bag(i, t, o, mode=mode, per_sample_weights=w if weighted else None, **options)


def segment(reduce, **options):
    return lambda x, i, lengths: torch.segment_reduce(x[i], reduce, lengths=lengths, **options)


def splat(x, cell, weight):
    return x.new_zeros(*x.shape[:2], 7).scatter_add(2, cell.expand_as(x), x * (weight.exp() / 3 + weight))


def four_gathers(x, cells, weights):
    return sum(x.gather(2, cells[k].expand_as(x)) * weights[k] for k in range(4))


def four_scatters(x, cells, weights):
    sums = torch.zeros_like(x)
    for k in range(4):
        sums = sums.scatter_add(2, cells[k].expand_as(x), x * weights[k])
    return sums


def around(x, near):
    """(batch, channels, points, neighbours)"""
    return x.gather(2, near.flatten(1)[:, None].expand(-1, 9, -1)).unflatten(2, near.shape[1:])


def transposed_first(x, near):
    rows = x.mT.contiguous()
    return (rows[batch_of(x), near] * rows[:, :, None]).tanh().sum(2).mT.contiguous()


def two_sums(x, cells, weights):
    first, second = (torch.zeros_like(x).scatter_add(2, cells[k].expand_as(x), x * weights[k]) for k in range(2))
    return first + second, second


def convex(flow, logits):
    near = F.unfold(flow, 3, padding=1).unflatten(1, (2, 9, 1))
    return (logits.softmax(2) * near).sum(2).mT.contiguous()


def lifted(x, depth, cell):
    rows = (depth.softmax(1)[:, None] * x[:, :, None]).permute(0, 2, 3, 4, 1).reshape(-1, x.shape[1])
    return rows.new_zeros(7, x.shape[1]).index_add(0, cell, rows)


def unlifted(x, depth, cell):
    """What `lifted`'s backward computes."""
    rows = x.flatten(1)[:, :9][cell % 2].view(*depth.shape, 9).movedim(-1, 1)
    return (rows * x[:, :, None]).sum(1), (depth[:, None] * rows).sum((0, 2))


def position_bias(table, scores, index):
    return (scores + table[index.view(-1)].view(9, 9, -1).permute(2, 0, 1).contiguous()).softmax(-1)


def propagated(x, near):
    """As a point network takes features from the nearest points, between two convolutions."""
    rows = x.sin().mT.contiguous().mT[batch_of(x), near]
    return (rows * near[..., None].cos()).sum(2).mT.contiguous()


def edge_convolution(x, source, target, e, weight, bias):
    message = F.linear(torch.cat([x[target], x[source] - x[target], e], 1), weight, bias).tanh()
    return x.new_zeros(len(x), 10).scatter_reduce(0, spread(target, message), message, "amax", include_self=False)


def towers(x, source, target, e, weight, bias):
    x = x.view(-1, 1, 12)
    joined = torch.cat([x.index_select(0, target), x.index_select(0, source)], -1)
    return summed(x, target, F.linear(joined[:, 0], weight[:, :24], bias).sin())


def outer_products(x, source, target, e, *_):
    parts = [torch.einsum("ec,em->ecm", x[source], y).flatten(1) for y in e.split([1, 3, 4], 1)]
    return summed(x, target, torch.cat(parts, 1))


def rotations(x, source, target, e, *_):
    return summed(x, target, torch.bmm(x[source].view(-1, 6, 2), e.view(-1, 2, 4)))


FIRES = {
    "neighbour max": (NEIGHBOURS, clouds, lambda x, near: (x[batch_of(x), near] - x[:, :, None]).amax(2)),
    "neighbour max with positions": (NEIGHBOURS, clouds, lambda x, near: x[batch_of(x), near].max(2)),
    "neighbour mean": (NEIGHBOURS, clouds, lambda x, near: x[batch_of(x), near].sin().mean(2, keepdim=True)),
    "indices apart": (FLATTENED, clouds, lambda x, near: x.mT[batch_of(x), :, near].tanh()),
    "batched graph": (
        FLATTENED,
        batches,
        lambda x, s, t: x.scatter_add(1, wide(t, x), x.gather(1, wide(s, x)).tanh() * x[:, :1]),
    ),
    "splat": (STORED, planes, splat),
    "lifted planes": (CHANNELS_LAST, cameras, lifted),
    "rows summed into planes": (CHANNELS_LAST, cameras, unlifted),
    "rows gathered from planes": (CHANNELS_LAST, lambda n: clouds(n + 2), propagated),
    "planes scattered as rows": (CHANNELS_LAST, columns, lambda x, i, _: x.new_zeros(7, 9).index_add(0, i, x.T)),
    "four gathers": (CHANNELS_LAST, corners, four_gathers),
    "four scatters": (CHANNELS_LAST, corners, four_scatters),
    "two sums of planes": (CHAINED, corners, lambda *args: two_sums(*args)[0]),
    "neighbours in planes": (CHANNELS_LAST, grouped, lambda x, near: (around(x, near) * x[..., None]).tanh().sum(-1)),
    "their maximum": (NEIGHBOURS, grouped, lambda x, near: (around(x, near) - x[..., None]).max(-1)),
    "planes with one index": (NEIGHBOURS, grouped, lambda x, near: x[:, :, near[0] - 5].mean(-1, keepdim=True)),
    "planes transposed by hand": (CHANNELS_LAST, grouped, transposed_first),
    "a permuted gradient": (BROADCAST, lambda n: (leaf(3 + n, 2, 5, 7), leaf(3 + n, 1, 9, 4, 35)), convex),
    "a position bias": (BROADCAST, windows, position_bias),
    "voxel mean": (
        ON_ROWS,
        planes,
        lambda x, c, _: x[..., :7].scatter_reduce(2, c.expand_as(x), x, "mean", include_self=False),
    ),
    "channels first": (CHANNELS, planes, lambda x, cell, weight: x.gather(2, cell.expand_as(x)) * weight),
    "one class": ("comparison", planes, lambda x, cell, _: x.log_softmax(1).gather(1, cell % 5)),
    "embedding": (NEIGHBOURS, tokens, lambda table, i: F.embedding(i, table).sum(1)),
    "embedding options": ("sum", tokens, lambda table, i: F.embedding(i.int(), table, 2, scale_grad_by_freq=True)),
    "bag sum": (OFFSETS, bags, bag("sum", weighted=True, padding_idx=-3)),
    "bag mean": (OFFSETS, bags, bag("mean", padding_idx=1)),
    "bag max": (OFFSETS, bags, lambda t, *rest: bag("max", padding_idx=0)(t.round() + t - t.detach(), *rest)),
    "bag with a last offset": (
        OFFSETS,
        bags,
        lambda t, i, o, w: F.embedding_bag(i, t, torch.cat([o, o.new_full([1], len(i))]), include_last_offset=True),
    ),
    "bags of one length": (OFFSETS, tokens, lambda table, i: F.embedding_bag(i, table)),
    "segment sum": (OFFSETS, segments, segment("sum", unsafe=True, initial=2)),
    "segment mean": (OFFSETS, segments, segment("mean")),
    "segment max": (OFFSETS, segments, segment("max")),
    "segment prod": (OFFSETS, segments, segment("prod")),
    "segment offsets": (
        OFFSETS,
        segments,
        lambda x, i, n: torch.segment_reduce(x[i], "min", offsets=n.cumsum(0)[1:-2], initial=0.5),
    ),
    "edge convolution": (MOVED, edges, edge_convolution),
    "towers": (MOVED, edges, towers),
    "product on the right": (MOVED, edges, lambda x, s, t, e, w, b: (x[s] @ w.T[:12]).sin()),
    "outer products": (PIECES, lambda n: edges(n, torch.float32), outer_products),
    "rotations": (SMALL, edges, rotations),
    "a bias on the edges": (ALL_EDGES, edges, lambda x, s, t, e, w, b: summed(x, t, (x[s] + w[0, :12]).sin())),
    "a sum over the middle axis": (
        EACH_EDGE,
        edges,
        lambda x, s, t, e, *_: (x.repeat(1, 2).view(-1, 8, 3)[s] * e[..., None]).sum(1),
    ),
}
BUILT_IN_CI = {"cpp": ("neighbour max", "four scatters", "bag sum"), "triton": ("segment sum",)}
DYNAMIC_IN_CI = ("their maximum", "batched graph", "a permuted gradient", "bag sum", "edge convolution", "rotations")
MODES = {"references": [], "cpp": [], "triton": [needs_triton], "cuda": [needs_gpu]}


def cases(table):
    for mode, marks in MODES.items():
        for name in table:
            in_ci = mode == "references" or name in BUILT_IN_CI.get(mode, ())
            yield pytest.param(name, mode, marks=marks if in_ci else [*marks, full])


@pytest.mark.parametrize(("name", "mode"), [*cases(FIRES)])
def test_a_spelling_takes_its_rewrite(name, mode):
    fires, make, fn = FIRES[name]
    checked_on(mode, fn, *make(0), fires="" if mode in ("triton", "cuda") and fires in ONLY_IN_CPP else fires)


@pytest.mark.parametrize("mode", ["references", pytest.param("cpp", marks=full)])
@pytest.mark.parametrize("name", [pytest.param(name, marks=[] if name in DYNAMIC_IN_CI else full) for name in FIRES])
def test_a_spelling_compiles_once_for_changing_sizes(name, mode):
    fires, make, fn = FIRES[name]
    with torch._dynamo.config.patch(error_on_recompile=True):
        checked_on(mode, fn, *make(10), also=[make(13)], fires=fires, dynamic=True)


def after_a_write(x, source, target, e, weight, bias):
    memory = e.detach()
    rows = memory[source]
    memory.mul_(2)
    return (rows @ weight.T[:8]).sin()


def shown_cat(x, source, target, e, *_):
    joined = torch.cat([x[source], e], 1)
    return summed(x, target, joined), joined


def slices(first, second):
    def fn(x, source, target, e, *_):
        rows = x.repeat(1, 3)[source]
        return rows[:, first] * e + rows[:, second].sin()

    return fn


def test_the_gradients_of_slices_are_reduced_piece_by_piece():
    checked_on("references", slices(slice(2, 10), slice(-8, None)), *edges(0), fires=PIECES)


def narrow(make):
    return lambda n: [each[..., :3] if each.is_floating_point() else each for each in make(n)]


MISSES = {
    "a position bias for one window": (BROADCAST, windows, lambda t, scores, i: position_bias(t, scores[:1], i)),
    "wide rows for every item": (BROADCAST, tokens, lambda table, i: table[i[0]] + table[i]),
    "slices that overlap": (PIECES, edges, slices(slice(2, 10), slice(9, 17))),
    "slices with gaps": (PIECES, edges, slices(slice(0, 16, 2), slice(20, 28))),
    "a sum of narrow edges": (ALL_EDGES, edges, lambda x, s, *_: x[s, :3].sum(0)),
    "a sum of edges in a wider type": (
        ALL_EDGES,
        edges,
        lambda x, s, *_: x.detach().float()[s].sum(0, dtype=torch.float64),
    ),
    "a layer on narrow rows": (MOVED, edges, lambda x, s, t, e, w, b: (x[s, :3] - x[t, :3]) @ w.T[:3]),
    "a layer on a difference": (MOVED, edges, lambda x, s, t, e, w, b: (x.detach()[s] - x.detach()[t]) @ w.T[:12]),
    "a layer before a sum": (
        MOVED,
        edges,
        lambda x, s, t, e, w, b: summed(x, t, F.linear(e.detach(), w.detach()[:, :8], b)),
    ),
    "a layer after a nonlinearity": (MOVED, edges, lambda x, s, t, e, w, b: x[s].relu() @ w.T[:12]),
    "a layer after a cast": (
        MOVED,
        edges,
        lambda x, s, t, e, w, b: (x.detach().float()[s] + x.detach()[t].sin()) @ w.T[:12],
    ),
    "a layer on few edges": (MOVED, edges, lambda x, s, t, e, w, b: x[s[:9]] @ w.T[:12]),
    "a layer before a maximum": (
        MOVED,
        edges,
        lambda x, s, t, e, w, b: x[:, :10].index_reduce(0, t, e @ w.T[:8], "amax"),
    ),
    "a cat that is returned": (PIECES, edges, shown_cat),
    "a product that is not for each edge": (
        SMALL,
        edges,
        lambda x, s, t, e, w, b: (x[s], w.view(10, 8, 4) @ w.view(10, 4, 8)),
    ),
    "gathers by two indices": (ON_ROWS, edges, lambda x, s, t, *_: x[s] / x.exp()[t]),
    "an integer division": (
        ON_ROWS,
        edges,
        lambda x, s, *_: (
            x.long().index_select(0, s % 2) // (torch.arange(7)[:, None] < 2).long().expand_as(x).index_select(0, s % 2)
        ),
    ),
    "narrow neighbours": (NEIGHBOURS, narrow(clouds), lambda x, near: x[batch_of(x), near].amax(2)),
    "a sum over the points": (NEIGHBOURS, clouds, lambda x, near: x[batch_of(x), near].sum(1)),
    "an index that varies by feature": (
        FLATTENED,
        batches,
        lambda x, s, t: x.scatter_add(1, s[:, :27].view(3, 3, 9), x[:, :3]),
    ),
    "two classes": ("comparison", planes, lambda x, cell, _: x.gather(1, cell.repeat(1, 2, 1) % 5)),
    "a cheap weight": (STORED, planes, lambda x, cell, weight: x.scatter_add(2, cell.expand_as(x), x * weight)),
    "few rows of planes": (CHANNELS_LAST, columns, lambda x, i, _: x.detach().T[i[:5]]),
    "one gather of planes": (CHANNELS_LAST, corners, lambda x, cells, _: x.gather(2, cells[0].expand_as(x))),
    "one scatter of planes": (CHANNELS_LAST, columns, lambda x, i, _: x[:, :7].detach().index_add(1, i, x.detach())),
    "four gathers of a photo": (CHANNELS_LAST, corners, lambda x, *rest: four_gathers(x[:, :3], *rest)),
    "an index for each plane": (CHANNELS_LAST, corners, lambda x, *_: x.gather(2, x.argsort().repeat(1, 1, 4))),
    "a sum that is returned": (CHAINED, corners, two_sums),
    "few lifted planes": (CHANNELS_LAST, cameras, lambda x, d, cell: lifted(x[:, :3], d, cell)),
    "integers summed into planes": (
        CHANNELS_LAST,
        cameras,
        lambda x, d, cell: unlifted((9 * x).int(), (9 * d).int(), cell),
    ),
    "bags with no gradient": (OFFSETS, bags, lambda t, i, o, w: F.embedding_bag(i, t.detach(), o)),
    "segments along another axis": (
        OFFSETS,
        segments,
        lambda x, i, n: torch.segment_reduce(x[i].T, "sum", lengths=n.repeat(9, 1), axis=1),
    ),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("name", MISSES)
def test_a_near_miss_is_left_alone(name):
    rewrite, make, fn = MISSES[name]
    result = checked_on("references", fn, *make(0), fires=None)
    assert not any(rewrite in strategy for strategy in result.strategies)


def test_planes_are_read_as_they_were_before_a_write():
    def fn(x, index, _):
        rows = x.T.contiguous()
        x.mul_(2)
        return x.new_zeros(7, 9).index_add(0, index, rows)

    x, *rest = columns(0)
    checked_on("references", fn, x.detach(), *rest, fires="sorted")


@pytest.mark.parametrize("fn", [four_gathers, pytest.param(four_scatters, marks=full)])
@pytest.mark.parametrize("dtype", [pytest.param(torch.float64, marks=full), torch.bfloat16])
def test_planes_of_other_types_and_odd_sizes_are_transposed(fn, dtype):
    x, weights = torch.randn(2, 75, 333).to(dtype), torch.randn(4, 2, 1, 333).round().to(dtype)
    x[1, 70, 300] = torch.nan
    exact = x.round().clamp(-2, 2)  # each partial sum of halves would round
    checked_on("cpp", fn, exact, torch.randint(333, weights.shape), weights, fires=CHANNELS_LAST)


def test_sums_of_halves_are_not_chained():
    args = [each.detach().round() for each in corners(0, torch.bfloat16)]
    assert CHAINED not in checked_on("references", lambda *args: two_sums(*args)[0], *args, fires=None).strategies


@pytest.mark.parametrize("mode", ["references", pytest.param("cpp", marks=full)])
def test_an_update_that_reads_the_one_before_it_sees_that(mode):
    def fn(x, first, second, rows):
        x = x.index_add(0, first, rows)
        return x.index_add(0, second, x[first])

    checked_on(mode, fn, torch.rand(2000, 16), *torch.randint(9, (2, 7)), torch.rand(7, 16), fires="rows that change")


def test_a_layer_reads_its_rows_as_they_were_before_a_write():
    x, source, target, e, *rest = edges(0)
    checked_on("references", after_a_write, x, source, target, e.detach()[:7], *rest, fires=None)


@full
def test_a_nan_wins_a_bag_only_if_it_comes_first():
    table, *rest = bags(0)
    checked_on(
        "cpp",
        bag("max"),
        table.detach().index_fill(0, torch.tensor(3), torch.nan).requires_grad_(),
        *rest,
        fires=OFFSETS,
    )


@full
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_precision_maximum_over_neighbours_has_a_gradient(dtype):
    x, near = clouds(0)
    fn = lambda x, near: (x[batch_of(x), near] * 1.7).amax(2).float().sum()
    _, gradient = run(fn, x.detach().to(dtype).requires_grad_(), near).results
    _, want = run(fn, x.detach().to(dtype).requires_grad_(), near, backend="eager").results
    torch.testing.assert_close(gradient, want, atol=0.1, rtol=0.02)


@pytest.mark.parametrize(
    ("name", "position", "spoiled", "message"),
    [
        ("bag sum", 2, [1, 1, 4, 5, 19, 27], "must start at 0"),
        ("bag sum", 2, [0, 9, 4, 5, 19, 27], "never decrease"),
        ("bag sum", 2, [0, 0, 4, 5, 19, 31], "within the 30 values"),
        ("bag sum", 1, [-1] * 30, "index -1 is out of bounds"),
        ("neighbour max", 1, [[[7] * 5] * 7] * 2, "index 7 is out of bounds"),
        pytest.param("segment mean", 2, [0, 4, 1, 14, 0, 10], "within the 30 values", marks=full),
        pytest.param("batched graph", 2, [[6] * 30, [0] * 30, [0] * 30], "index 6 is out of bounds", marks=full),
        pytest.param("four scatters", 1, [[[[40] * 40], [[0] * 40]]] * 4, "index 40 is out of bounds", marks=full),
        pytest.param("four gathers", 1, [[[[0] * 40], [[-1] * 40]]] * 4, "index -1 is out of bounds", marks=full),
        pytest.param("channels first", 1, [[[40] * 40]] * 2, "index 40 is out of bounds", marks=full),
    ],
)
def test_a_bad_index_or_offset_raises(name, position, spoiled, message):
    _, make, fn = FIRES[name]
    args = [torch.tensor(spoiled) if n == position else each for n, each in enumerate(make(0))]
    with pytest.raises(IndexError, match=message):
        run(fn, *args)


@needs_triton
def test_a_bad_offset_is_a_device_assert():
    x, index, lengths = segments(0)
    with pytest.raises(Exception, match="index out of bounds"):
        run(segment("sum"), x.detach(), index, lengths.flip(0) * 2, target="triton")


def test_ops_that_make_their_own_index_stay_as_stocks():
    fn = lambda x, y: torch.linalg.cross(x, y).roll(2, 0)
    assert [kernel.name for kernel in run(fn, leaf(9, 3), leaf(9, 3)).kernels if "decomps" in kernel.name] == []


@pytest.mark.parametrize(("finish", "is_stored"), [(torch.sin, True), pytest.param(torch.square, False, marks=full)])
def test_a_function_behind_a_reshape_is_stored(finish, is_stored):
    fn = lambda x, index: x.index_add(1, index, finish(x.unfold(1, 40, 16)).flatten(1))
    result = checked_on("cpp", fn, torch.rand(2, 200), torch.randint(200, (440,)), fires="streamed")
    (kernel,) = (kernel for kernel in result.kernels if "stream_reduce" in kernel.name)
    assert ("div_floor_integer(static_cast<int64_t>(first" in kernel.source) != is_stored
