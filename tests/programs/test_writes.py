"""A read never moves past a write, in the graph or by the caller before the backward."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import flex_attention
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from harness.compare import check, gapped
from inductor_decomps import decisions
from inductor_decomps.codegen.copies import StridedSnapshot
from inductor_decomps.hooks.inspecting.recording import recorded
from tests.conftest import full, full_on, quick
from tests.programs.compare import compiling

NODES, EDGES, WIDTH = 9, 300, 16


def messages(weight, bank, index):
    return torch.zeros_like(bank).index_add(0, index.flip(0), bank[index] * weight[:, None])


def bank_as_output(weight, bank, index):
    bank = bank.cumsum(0)
    return messages(weight, bank, index), bank


def frames(flow, frame, index):
    return F.grid_sample(frame.float().view(1, 1, 12, 12) / 255, flow.view(1, 10, 15, 2), align_corners=False)


def weighted_samples(weight, frame, index):
    image, grid = frame.view(1, 9, 4, 4), frame.view(-1)[:24].view(1, 4, 3, 2)
    return (F.grid_sample(image, grid, align_corners=False) * weight[:12].view(4, 3)).sum(-1)


def beside_a_checkpoint(weight, bank, index):
    return messages(weight, bank, index), checkpoint(lambda: bank * 2, use_reentrant=False)


@pytest.mark.parametrize(
    "fn", [pytest.param(messages, marks=quick), bank_as_output, frames, weighted_samples, beside_a_checkpoint]
)
def test_the_caller_overwrites_what_eager_did_not_save(fn):
    def gradient(version):
        torch.manual_seed(0)
        weight, bank, index = (
            torch.rand(EDGES, requires_grad=True),
            torch.rand(NODES, WIDTH),
            torch.randint(NODES, (EDGES,)),
        )
        bank = (bank * 255).byte() if fn is frames else bank
        out, *others = torch.utils._pytree.tree_leaves(version(weight, bank, index))
        loss = out.square().sum()
        for tensor in (bank, *others):
            tensor.zero_()
        return torch.autograd.grad(loss, weight)

    with compiling("generated"), recorded() as graphs, decisions.collected() as made:
        assert_close(gradient(torch.compile(fn, backend="inductor_decomps")), gradient(fn), rtol=1e-4, atol=1e-4)
    assert any(decision.applied for decision in made)
    assert graphs[0].intermediate_bytes < EDGES * WIDTH * 4 / 2


@pytest.mark.parametrize(("layout", "copy"), [(torch.clone, "clone"), (gapped, "strided_snapshot")])
def test_the_caller_overwrites_an_operand_of_a_consumer(layout, copy):
    def fn(x, target, weight):
        y = F.interpolate(x, scale_factor=3, mode="bilinear")
        return (y.sigmoid() - target).square().mean() + (y @ weight).sum()

    def gradient(version):
        target = layout(torch.arange(12.0)).requires_grad_()
        loss = version(x, target, weight)
        target.detach().zero_()
        return torch.autograd.grad(loss, target)

    x, weight = torch.rand(2, 1, 4, 4), torch.rand(12, 9)
    with compiling("generated"), recorded() as graphs, decisions.collected() as made:
        assert_close(gradient(torch.compile(fn, backend="inductor_decomps")), gradient(fn))
    assert any(decision.applied for decision in made) and any(copy in call for call in graphs[0].aten_calls)


def test_labels_that_the_graph_overwrites():
    def fn(x, labels):
        y = F.interpolate(x, scale_factor=2, mode="bilinear")
        hits = (y.softmax(1) * F.one_hot(labels, 9).movedim(-1, 1)).sum((2, 3))
        labels.copy_(labels.flip(1))
        return hits

    check(fn, torch.rand(1, 9, 9, 3, requires_grad=True), torch.randint(9, (1, 18, 6)), fires="linear")


@pytest.mark.parametrize("view", [pytest.param(gapped, marks=quick), lambda t: t[:, :1].expand_as(t)])
def test_a_snapshot_keeps_gaps_and_overlaps(view):
    source = view(torch.rand(3, 4))
    want, copy = source.clone(), StridedSnapshot(source).run()
    source[:, 0] = -1
    assert copy.stride() == source.stride() and torch.equal(copy, want)


def test_the_caller_overwrites_an_input_that_the_graph_has_updated():
    def fn(image, grid):
        image[:, -1] = 0.25 + image[:, 0]
        return F.grid_sample(torch.cat([image, torch.ones_like(image)], 1), grid, align_corners=True).square().sum()

    def gradient(version):
        loss = version(own := image.clone(), grid)
        own.zero_()
        return torch.autograd.grad(loss, grid)

    image, grid = torch.rand(1, 1, 4, 6), torch.rand(1, 3, 2, 2, requires_grad=True)
    with recorded(), decisions.collected() as made:
        assert_close(gradient(torch.compile(fn, backend="inductor_decomps")), gradient(fn))
    assert any(decision.applied for decision in made)


@full_on("triton")
def test_a_bank_that_the_graph_updates_after_reading_it(target):
    def fn(weight, bank, index):
        out = messages(weight, bank, index)
        bank.copy_(out.detach())
        return out, bank

    args = torch.rand(EDGES, requires_grad=True), torch.rand(NODES, WIDTH), torch.randint(NODES, (EDGES,))
    result = check(fn, *args, fires="", target=target)
    assert "aten.clone" in result.aten_calls and result.intermediate_bytes < EDGES * WIDTH * 4 / 2


def test_nothing_is_copied_that_eager_saves_too():
    fn = lambda x, weight, index: messages(weight, x, index) * x
    args = (
        torch.rand(NODES, WIDTH, requires_grad=True),
        torch.rand(EDGES, requires_grad=True),
        torch.randint(9, (EDGES,)),
    )
    with compiling("generated"), recorded() as graphs:
        torch.compile(fn, backend="inductor_decomps")(*args).sum().backward()
    assert [graph.aten_calls for graph in graphs] == [[], []]


@full_on("triton")
def test_a_consumer_that_reads_under_a_mask(target):
    def fn(x):
        y = F.interpolate(x, size=(5, 9), mode="bilinear")
        y[:, 1:] *= 3
        return y

    check(fn, torch.rand(1, 3, 4, 4), fires="linear", target=target)


@full
def test_a_subgraph_that_can_hold_no_kernel_gets_the_references():
    def fn(x, table):
        bias = lambda score, batch, head, query, key: score + table[head][key]
        return flex_attention(x, x + 1, x * 2, score_mod=bias)

    with torch.no_grad():
        check(fn, torch.rand(1, 2, 32, 16), torch.rand(2, 32), fires=None)
