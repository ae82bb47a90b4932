"""The order of a plan shows in a float sum's last bits, so these compare plans themselves, with a stable sort."""

import pytest
import torch

from harness.compare import check, run
from inductor_decomps.scatter.cuda.schedule import RadixSort, Tiles, TorchSort
from inductor_decomps.scatter.rewrites.planning import expansions
from tests.conftest import full, needs_triton, reaches


def indices(rows, edges):
    random = torch.randint(rows, (edges,))
    nearly_sorted = random.sort().values
    nearly_sorted[2048 % edges] = 0  # the only fall is between two blocks
    return [random, random.sort().values, nearly_sorted, (random * (random % 3 == 0)), torch.full([edges], rows - 1)]


@reaches(RadixSort, on="triton")
@pytest.mark.parametrize(
    ("rows", "edges"), [(1025, 4096), pytest.param(37, 40_000, marks=full), pytest.param(1, 9, marks=full)]
)
def test_a_plan_is_a_stable_sort(target, rows, edges):
    def plan(index, nodes):
        return expansions.make_plan(index, nodes.shape[0], False)

    cases = [(index.int(), torch.empty(rows)) for index in indices(rows, edges)]
    torch._dynamo.allow_in_graph(expansions.make_plan)
    result = run(plan, *cases[0], also=cases[1:], target=target)
    assert (len(result.graphs), [call for call in result.aten_calls if "sort" in call]) == (1, [])
    for (index, nodes), offsets, order in zip(cases, result.results[::2], result.results[1::2], strict=True):
        assert order.tolist() == index.argsort(stable=True).tolist()
        assert offsets.tolist() == [0, *index.bincount(minlength=len(nodes)).cumsum(0).tolist()]


@needs_triton
@reaches(TorchSort, Tiles)
def test_a_dynamic_number_of_rows_takes_torchs_sort_and_no_guard(deterministic):
    fn = lambda x, index: torch.zeros_like(x).index_add(0, index, x[index.flip(0)])
    x, index = torch.randn(9, 16, requires_grad=True), torch.randint(9, (700,))
    assert check(fn, x, index, fires="own plan", target="triton", dynamic=True).aten_calls == ["aten.sort"] * 2
