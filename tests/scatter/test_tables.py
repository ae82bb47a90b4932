"""Many gathers from one large table, as in a hash grid or a recommender."""

import pytest
import torch

from harness.compare import check
from inductor_decomps import decisions
from tests.conftest import full_on

SLOTS = 2**15
MASKED, ADDED = "a hash masked", "rows that change"


def encode(table, points):
    low, total = points.floor(), 0
    for corner in range(4):
        (i, j), (a, b) = (low.long() + torch.tensor([corner % 2, corner // 2])).T, (points - low).T
        weight = (a if corner % 2 else 1 - a) * (b if corner // 2 else 1 - b)
        total = total + table[(i ^ j * 2654435761) % SLOTS] * weight.view(-1, *[1] * (table.dim() - 1))
    return total


@pytest.mark.parametrize(("features", "cells"), [((2,), 900), ((4,), 3), ((), 40)])
def test_the_corners_gradients_go_into_one_table(features, cells):
    table, points = torch.randn(SLOTS, *features, requires_grad=True), (torch.rand(700, 2) - 0.5) * cells
    result = check(encode, table, points, fires=MASKED)
    assert any(ADDED in each for each in result.strategies)
    assert sum("add_rows" in kernel.name for kernel in result.kernels) == 1
    assert result.intermediate_bytes < table.nbytes + 100 * points.nbytes


@full_on("triton")
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_negative_hash_is_masked_to_eagers_slot(dtype, target):
    hashes = torch.tensor([-1, -8, -9, 7, torch.iinfo(dtype).min, torch.iinfo(dtype).max], dtype=dtype)
    check(lambda table, h: table[h % 8], torch.rand(8, 16), hashes, fires=MASKED, target=target)


@pytest.mark.parametrize(
    "fn",
    [
        lambda table, h: table[h % 7],
        lambda table, h: table[h % -8],
        lambda table, h: table[(h.float() % 8).long()],
        lambda table, h: (table[h.clamp(0, 7)], h % 8),
    ],
)
def test_other_remainders_are_kept(fn):
    result = check(fn, torch.rand(8, 16), torch.arange(-20, 20), fires=None)
    assert not any(MASKED in each for each in result.strategies)


@pytest.mark.parametrize("is_sparse", [True, False])
def test_one_table_for_several_bags(is_sparse):
    bag = torch.nn.EmbeddingBag(100, 8, mode="sum", sparse=is_sparse)
    args = torch.randint(100, (20,)), torch.tensor([0, 4, 9])

    def model(tokens, offsets):
        return torch.cat([bag((tokens + shift) % 100, offsets) for shift in range(3)]).square().sum()

    (want,) = torch.autograd.grad(model(*args), bag.weight)
    with decisions.collected() as made:
        (got,) = torch.autograd.grad(torch.compile(model, backend="inductor_decomps")(*args), bag.weight)
    assert any("sparse gradients added" in each.detail for each in made) == is_sparse == got.is_sparse
    torch.testing.assert_close(got.to_dense(), want.to_dense())
