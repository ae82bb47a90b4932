import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from inductor_decomps import SegmentPlan, segment_reduce, sparse

from .case import Case, register

NODES, EDGES = 25_000, 500_000


def reduction(width: int, reduce: str = "sum", nodes: int = NODES, edges: int = EDGES) -> Case:
    def scatter(values: Tensor, index: Tensor) -> Tensor:
        spread = index[:, None].expand_as(values)
        return values.new_zeros(nodes, width).scatter_reduce(0, spread, values, reduce, include_self=reduce == "sum")

    return Case(scatter, (torch.randn(edges, width), torch.randint(nodes, (edges,))))


def layer(edges: int = EDGES, width: int = 64, train: bool = False) -> Case:
    def propagate(x: Tensor, source: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        return torch.zeros_like(x).index_add(0, target, x[source] * weight[:, None]).tanh()

    x = torch.randn(NODES, width, requires_grad=train)
    return Case(propagate, (x, *torch.randint(NODES, (2, edges)), torch.rand(edges) / 20))


def held_plan() -> Case:
    x, weight, source = torch.randn(NODES, 64), torch.rand(EDGES), torch.randint(NODES, (EDGES,))
    target = torch.randint(NODES, (EDGES,)).sort().values
    plan = SegmentPlan(target, NODES, is_sorted=True)

    def csr_product() -> Callable[[], Any]:
        pairs = torch.stack([target, source])
        matrix = torch.sparse_coo_tensor(pairs, weight, (NODES, NODES), check_invariants=True).to_sparse_csr()
        return lambda: torch.sparse.mm(matrix, x)

    function = lambda x, source, weight, plan: segment_reduce(x[source] * weight[:, None], plan)
    return Case(function, (x, source, weight, plan), {"torch.sparse": csr_product})


def by_element() -> Case:
    values = torch.randn(256, 4096)
    return Case(lambda v, i: v.new_zeros(256, 1000).scatter_add(1, i, v), (values, torch.randint(1000, values.shape)))


def _leaf(*shape: int) -> Tensor:
    return torch.randn(shape, requires_grad=True)


def neighbours(spelling: str, clouds: int = 4, points: int = 2048, near: int = 20) -> Case:
    def gathered(x: Tensor, index: Tensor) -> Tensor:
        item = torch.arange(clouds, device=x.device)[:, None, None]
        if spelling == "gather":
            return x.gather(1, index.flatten(1)[..., None].expand(-1, -1, 48)).view(clouds, points, near, 48).mean(2)
        if spelling == "flat":
            return x.flatten(0, 1)[(index + item * points).flatten()].view(clouds, points, near, 48).sum(2)
        return (x[item, index] - x[:, :, None]).max(2).values

    return Case(gathered, (_leaf(clouds, points, 48), torch.randint(points, (clouds, points, near))))


def bags(spelling: str, count: int = 4000, length: int = 40) -> Case:
    def pooled(table: Tensor, tokens: Tensor) -> Tensor:
        if spelling == "masked":
            return (F.embedding(tokens, table, 0) * (tokens != 0)[..., None]).sum(1)
        if spelling == "segment_reduce":
            offsets = torch.arange(count + 1, device=table.device) * length
            return torch.segment_reduce(table[tokens.flatten()], "mean", offsets=offsets)
        return F.embedding_bag(tokens, table, mode=spelling, padding_idx=0)

    return Case(pooled, (_leaf(NODES, 64), torch.randint(NODES, (count, length))))


def edge_layer(spelling: str, edges: int = 200_000) -> Case:
    def propagate(x: Tensor, e: Tensor, weight: Tensor, source: Tensor, target: Tensor) -> Tensor:
        if spelling == "edge_features":
            messages = F.silu(F.linear(torch.cat([x[source], x[target], e], 1), weight))
        elif spelling == "difference":
            messages = ((x[source] - x[target]) @ weight.T[:48]).tanh()
        elif spelling == "cat":
            messages = torch.cat([x[source], x[source] * x[target], e], 1)
        elif spelling == "outer":
            messages = (x[source][:, :, None] * e[:, None, :3]).flatten(1)
        else:
            messages = torch.bmm(x[source].view(-1, 16, 3), e[:, :9].view(-1, 3, 3)).flatten(1)
        return x.new_zeros(len(x), messages.shape[1]).index_add(0, target, messages)

    return Case(
        propagate, (_leaf(NODES // 2, 48), _leaf(edges, 16), _leaf(64, 112), *torch.randint(NODES // 2, (2, edges)))
    )


def last_axis(spelling: str, items: int = 4, points: int = 20_000, cells: int = 3000) -> Case:
    def pooled(x: Tensor, cell: Tensor) -> Tensor:
        out = x.new_zeros(items, 24, cells)
        if spelling == "index_add":
            return out.index_add(2, cell[0, 0], x)
        return out.scatter_reduce(2, cell.expand_as(x), x, spelling, include_self=False)

    return Case(pooled, (_leaf(items, 24, points), torch.randint(cells, (items, 1, points))))


def experts(tokens: int = 2048, count: int = 8) -> Case:
    def combined(outputs: Tensor, gates: Tensor, picks: Tensor) -> Tensor:
        out = outputs.new_zeros(tokens, outputs.shape[2])
        for output, gate, pick in zip(outputs, gates, picks):
            out.index_add_(0, pick, output * gate[:, None])
        return out

    picks = torch.rand(count, tokens).argsort()[:, : 2 * tokens // count]
    return Case(combined, (torch.randn(*picks.shape, 1024), torch.rand(picks.shape), picks))


def shared_producer(kind: str, width: int, degree: int) -> Case:
    """Messages that several reductions read, or one reads several times. Each kind is near the limit of inlining."""
    edges = 6_400_000 // width

    def aggregate(x: Tensor, e: Tensor, source: Tensor, target: Tensor) -> Tensor:
        def reduced(values: Tensor, how: str = "sum") -> Tensor:
            index = target.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
            return values.new_zeros(len(x), *values.shape[1:]).scatter_reduce(0, index, values, how).flatten(1)

        if kind == "outer":
            return reduced((x[source] * e).sigmoid()[:, None] * e[:, :4, None])
        messages = (x[source] + e).sigmoid()
        messages = messages * (x[target] - e).tanh() * (-e * e).exp() if kind == "costly" else messages
        return reduced(messages) + reduced(messages, "amax") + reduced(messages, "amin")

    nodes = edges // degree
    return Case(aggregate, (torch.randn(nodes, width), torch.randn(edges, width), *torch.randint(nodes, (2, edges))))


def sparse_rows(size: int, stored: int, selected: int, dim: int) -> Case:
    indices, index = torch.randint(size, (2, stored)), torch.randint(size, (selected,))
    matrix = torch.sparse_coo_tensor(indices, torch.randn(stored), (size, size), check_invariants=True).coalesce()

    def scipy_csr() -> Callable[[], Any]:
        from scipy.sparse import csr_array

        ready, rows = csr_array((matrix.values().numpy(), matrix.indices().numpy()), matrix.shape), index.numpy()
        return lambda: ready[rows] if dim == 0 else ready[:, rows]

    return Case(torch.index_select, (matrix, dim, index), {"scipy": scipy_csr}, plugin=sparse.index_select)


def lifted_planes() -> Case:
    """Each pixel of six cameras goes to a cell of a bird's-eye view for every depth."""

    def splat(features: Tensor, depth: Tensor, cell: Tensor) -> Tensor:
        rows = (depth.softmax(1)[:, None] * features[:, :, None]).movedim(1, -1).flatten(0, 3)
        return rows.new_zeros(100 * 100, rows.shape[1]).index_add(0, cell, rows)

    features, depth = (torch.randn(6, channels, 16, 30, requires_grad=True) for channels in (80, 40))
    return Case(splat, (features, depth, torch.randint(100 * 100, (depth.numel(),))))


def propagated_features() -> Case:
    """Each point mixes the features of three others, which are stored as a convolution gives them."""

    def propagate(features: Tensor, near: Tensor, weight: Tensor) -> Tensor:
        rows = features.mT[torch.arange(len(near), device=near.device)[:, None, None], near]
        return (rows * weight[..., None]).sum(2).mT.contiguous()

    features = torch.randn(6, 96, 1000, requires_grad=True)
    return Case(propagate, (features, torch.randint(1000, (6, 4000, 3)), torch.rand(6, 4000, 3)))


def position_bias() -> Case:
    def attend(table: Tensor, scores: Tensor, index: Tensor) -> Tensor:
        return (scores + table[index].permute(2, 0, 1)).softmax(-1)

    table, scores = torch.randn(225, 6, requires_grad=True), torch.randn(96, 6, 64, 64, requires_grad=True)
    return Case(attend, (table, scores, torch.randint(225, (64, 64))))


def compressed_rows(size: int, stored: int, selected: int) -> Case:
    coo = sparse_rows(size, stored, selected, 0)
    matrix, _, index = coo.args
    ready = matrix.to_sparse_csr()  # eager cannot select from one
    return Case(coo.function, coo.args, coo.peers, plugin=lambda *_: sparse.index_select(ready, 0, index))


for _reduce in ("sum", "mean", "amax"):
    register(f"scatter/{_reduce}", reduction, 32, _reduce)
register("scatter/layer", layer)
register("scatter/layer/train", layer, train=True)
register("scatter/held_plan", held_plan)
register("scatter/by_element", by_element)
register("scatter/experts", experts)
for _make, _spellings in {
    neighbours: ("max", "gather", "flat"),
    bags: ("masked", "mean", "max", "segment_reduce"),
    edge_layer: ("edge_features", "difference", "cat", "outer", "bmm"),
    last_axis: ("index_add", "mean", "amax"),
}.items():
    for _spelling in _spellings:
        register(f"scatter/{_make.__name__}/{_spelling}/train", _make, _spelling)
for _planar in (lifted_planes, propagated_features, position_bias):
    register(f"scatter/{_planar.__name__}/train", _planar)
register("tiny/scatter", reduction, 16, nodes=8, edges=32)
for _times in (1, 10):
    register(f"scaling/scatter/{_times}x", layer, 200_000 * _times)
for _width in (1, 3, 8, 21, 100):
    register(f"sweep/scatter/{_width}", reduction, _width, edges=300_000)
    register(f"sweep/layer/{_width}", layer, 300_000, _width)
for _sizes in itertools.product(("cheap", "costly", "outer"), (4, 32, 256), (3, 30)):
    register("sweep/producer/{}/{}/degree_{}".format(*_sizes), shared_producer, *_sizes)
register("sweep/scatter/few_rows", reduction, 32, nodes=3)
register("sweep/scatter/few_edges", reduction, 32, nodes=500_000, edges=5000)
register("sparse/rows/dense/csr", compressed_rows, 2000, 10**6, 1000)
for _dim, _name in enumerate(("rows", "columns")):
    register(f"sparse/{_name}", sparse_rows, 10**6, 10**5, 10**4, _dim)
    register(f"sparse/{_name}/dense", sparse_rows, 2000, 10**6, 1000, _dim)
