"""What the CUDA path launches, counted without a GPU."""

import pytest
import torch

from harness.compare import check
from harness.fake_cuda import lowered
from inductor_decomps.hooks.compatibility import torch_version
from tests.conftest import full, needs_triton

pytestmark = needs_triton


def summed(base, index, values):
    return base.index_add(0, index, values)


def problem(rows, edges, *features):
    with torch.device("meta"):
        return torch.empty(rows, *features), torch.empty(edges, dtype=torch.int64), torch.empty(edges, *features)


def test_a_small_sum_takes_no_more_launches_than_stock():
    ours, stock = (lowered(summed, problem(3000, 300_000, 64), plugin).launches[90] for plugin in (True, False))
    assert 0 < len(ours) <= len(stock)


@pytest.mark.parametrize("sizes", [(3, 10**6), pytest.param((10**6, 10**6, 3), marks=full)])
def test_thin_segments_fill_the_device_and_spill_nothing(sizes):
    def fn(base, index, values):
        return torch.segment_reduce(values, "sum", lengths=index[: len(base)])

    launches = lowered(fn, problem(*sizes)).launches[90]
    assert max(launch.programs for launch in launches) >= 1000
    assert not any(launch.spilled_bytes for launch in launches)


def test_a_chain_of_sums_adds_into_one_base():
    def fn(base, index, values):
        return summed(summed(base + 1, index, values), index.flip(0), values * 2)

    found = lowered(fn, problem(2048, 512, 64))
    assert len(found.launches[90]) == (2 if torch_version() == (2, 11) else 3)  # 2.11 makes one kernel of the sums
    assert found.graphs[0].intermediate_bytes == 0


def test_offsets_that_are_computed_in_the_kernel():
    table, tokens, _ = problem(5000, 10**5, 64)
    bags = lambda table, tokens: torch.nn.functional.embedding_bag(tokens.view(4000, 25), table)
    launches = lowered(bags, (table.requires_grad_(), tokens)).launches[90]
    assert any("segment_reduce" in launch.kernel for launch in launches)


def test_the_spare_lanes_of_an_index_from_arange_are_not_checked():
    def fn(base, values):
        positions = torch.arange(len(values))
        return base.index_add(0, torch.minimum(positions, 20 - positions), values)

    check(fn, torch.rand(11, 4), torch.rand(13, 4), fires="", target="triton")
