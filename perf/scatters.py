from collections.abc import Callable
from typing import Any

import torch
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

    function = lambda x, source, weight: segment_reduce(x[source] * weight[:, None], plan)
    return Case(function, (x, source, weight), {"torch.sparse": csr_product})


def by_element() -> Case:
    values = torch.randn(256, 4096)
    return Case(lambda v, i: v.new_zeros(256, 1000).scatter_add(1, i, v), (values, torch.randint(1000, values.shape)))


def sparse_rows(size: int, stored: int, selected: int, dim: int) -> Case:
    indices, index = torch.randint(size, (2, stored)), torch.randint(size, (selected,))
    matrix = torch.sparse_coo_tensor(indices, torch.randn(stored), (size, size), check_invariants=True).coalesce()

    def scipy_csr() -> Callable[[], Any]:
        from scipy.sparse import csr_array

        ready, rows = csr_array((matrix.values().numpy(), matrix.indices().numpy()), matrix.shape), index.numpy()
        return lambda: ready[rows] if dim == 0 else ready[:, rows]

    return Case(torch.index_select, (matrix, dim, index), {"scipy": scipy_csr}, plugin=sparse.index_select)


for _reduce in ("sum", "mean", "amax"):
    register(f"scatter/{_reduce}", reduction, 32, _reduce)
register("scatter/layer", layer)
register("scatter/layer/train", layer, train=True)
register("scatter/held_plan", held_plan)
register("scatter/by_element", by_element)
register("tiny/scatter", reduction, 16, nodes=8, edges=32)
for _times in (1, 10):
    register(f"scaling/scatter/{_times}x", layer, 200_000 * _times)
for _width in (1, 3, 8, 21, 100):
    register(f"sweep/scatter/{_width}", reduction, _width, edges=300_000)
    register(f"sweep/layer/{_width}", layer, 300_000, _width)
register("sweep/scatter/few_rows", reduction, 32, nodes=3)
register("sweep/scatter/few_edges", reduction, 32, nodes=500_000, edges=5000)
for _dim, _name in enumerate(("rows", "columns")):
    register(f"sparse/{_name}", sparse_rows, 10**6, 10**5, 10**4, _dim)
    register(f"sparse/{_name}/dense", sparse_rows, 2000, 10**6, 1000, _dim)
