"""A backward that may run twice under stock may run twice here."""

import pytest
import torch
from torch.testing import assert_close

from harness.compare import run
from inductor_decomps import decisions


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_graph_can_be_retained_on_a_later_call(dynamic):
    def fn(x, index):
        return x.index_select(0, index) * 2

    compiled = torch.compile(fn, backend="inductor_decomps", dynamic=dynamic)
    x, index = torch.rand(9, 16, requires_grad=True), torch.randint(9, (40,))
    with decisions.collected() as made:
        torch.autograd.grad(compiled(x, index).sum(), x)
    assert any(each.applied for each in made)
    total = compiled(x, index).sum()
    for _ in range(2):
        assert_close(torch.autograd.grad(total, x, retain_graph=True), torch.autograd.grad(fn(x, index).sum(), x))


def test_a_network_reuses_its_saved_activations_as_under_stock():
    def fn(x, weight, index):
        return (x.index_select(0, index) @ weight).sin()

    args = torch.rand(40, 16, requires_grad=True), torch.rand(16, 16, requires_grad=True), torch.randint(40, (30,))
    backward = run(fn, *args).graphs[-1]
    assert "= mm; del mm  # reuse" in backward.source
