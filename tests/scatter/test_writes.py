"""Scatters among writes, constants and sizes unlike the first call's."""

import re
import subprocess
import sys
from unittest import mock

import pytest
import torch

from harness.compare import check, run
from inductor_decomps import decisions
from inductor_decomps.codegen.primitives import Primitive
from inductor_decomps.scatter.ops import AssignSlice
from inductor_decomps.scatter.strategy import Strategy
from tests.conftest import full, full_on, reaches
from tests.programs.compare import compiling
from tests.scatter.support import NODES, graph, sorting


@reaches(Strategy.IN_PLACE)
@full_on("triton")
def test_a_base_that_is_overwritten_after_the_scatter(target):
    def fn(cleared, replaced, index, values):
        kept, first = cleared.scatter_add(0, index, values), replaced.index_add(0, index, values)
        cleared.zero_()
        replaced.copy_(first.index_add(0, index, values))
        return kept, first, cleared + replaced

    check(fn, *torch.rand(2, 20_000).unbind(), torch.tensor([3, 5, 5]), torch.rand(3), fires=None, target=target)


@pytest.mark.parametrize("strategy", [Strategy.SORTED, pytest.param(Strategy.STREAMED, marks=full), Strategy.IN_PLACE])
def test_an_input_that_is_updated_from_its_own_rows(strategy):
    def fn(h, other, edges):
        h += torch.zeros_like(h).index_add(0, edges[1], h[edges[0]])
        other.index_add_(0, edges[1], other[edges[0]])
        return h, other

    x, edges = graph(16)
    check(fn, x.detach(), torch.randn(NODES, 16), edges, fires=None, schedules=[strategy])


def test_edges_are_not_reordered_past_a_write():
    def fn(x, weight, edges):
        scale = (x.detach()[edges[0], :1] * weight).tanh()
        for _ in range(2):
            x = x.index_add(0, edges[1], x[edges[0]] * scale)
        weight.mul_(3)
        return x

    x, edges = graph(8)
    check(fn, x, torch.rand(edges.shape[1], 1), edges, fires="sorted")


@full
@full_on("triton")
def test_constant_indices_and_an_index_of_one_element(target):
    def fn(x, values, one):
        constant = torch.tensor([2], device=x.device)
        return x.index_add(0, constant, values), x[:, [2]], x[[1, 1, 3]], x.index_select(0, constant), x[one]

    x, values = torch.rand(4, 3, requires_grad=True), torch.rand(1, 3, requires_grad=True)
    check(fn, x, values, torch.tensor([-1]), fires="", **sorting(target))


@reaches(Strategy.ADD_ROWS)
def test_a_dynamic_update_of_an_input_touches_only_its_rows():
    def fn(wide, narrow, index, values):
        return wide.index_add_(0, index, values).index_add_(0, index, values.sin()), narrow.index_add_(
            0, index, values[:, 0]
        )

    inputs = lambda rows, edges: (
        torch.rand(rows, 64),
        torch.rand(rows),
        torch.randint(rows, (edges,)),
        torch.rand(edges, 64),
    )
    result = check(fn, *inputs(5, 900), also=[inputs(3000, 7)], fires="rows that change", dynamic=True)
    (graph,) = result.graphs
    steps = [
        line for line in graph.source.splitlines() if re.search(r"= empty_strided_cpu\(|^ +(run_kernel|cpp_)", line)
    ]
    rows = next(line for line in steps if "checked_index" in line).split(", ")[-3]
    assert re.fullmatch(r"s\d+", rows)
    assert [line for line in steps if re.search(rf"\b{rows}\b", line) and "buf0" not in line] == []  # the index


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=full)])
def test_experts_add_their_rows_into_one_result(dtype):
    def fn(x, picks, gates):
        out = x.cos()
        kept = out = out.index_add(0, picks[0], x[picks[0]] * gates[0])
        for index, gate in zip(picks[1:], gates[1:]):
            out = out.index_add(0, index, x[index] * gate)
        return out, kept

    x, gates = torch.randn(600, 40, dtype=dtype), torch.rand(3, 9, 1, dtype=dtype)
    result = check(fn, x, torch.randperm(600)[:27].view(3, 9), gates, fires="rows that change")
    assert result.intermediate_bytes < x.nbytes


def test_a_static_graph_and_a_dynamic_one_share_their_kernels():
    fn = lambda x, edges: torch.zeros_like(x).index_add(0, edges[1], x.index_select(0, edges[0]))
    x, edges = graph(16)
    static = run(fn, x.detach(), edges)
    other = (torch.randn(7, 16), torch.randint(7, (2, 90)))
    changing = check(fn, x.detach(), edges, also=[other], fires="sorted", dynamic=None)
    assert len(changing.graphs) == 2
    texts = lambda result: {kernel.source for kernel in result.kernels}
    assert len(texts(static)) == 3  # a check for both indices, the sort and the sum
    assert texts(changing) == texts(static)


@full
@pytest.mark.parametrize("width", [4, 16])
def test_memory_follows_each_calls_sizes(width):
    script = f"""
import resource, torch
fn = torch.compile(lambda base, i, v: base.index_add(0, i, v), backend="inductor_decomps", dynamic=True)
inputs = lambda rows, edges: (torch.zeros(rows, {width}), torch.randint(rows, (edges,)), torch.rand(edges, {width}))
fn(*inputs(1000, 1_000_000))
large = inputs(40_000_000 // {width}, 1001)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
result = fn(*large)
assert 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) < 1.5 * result.nbytes
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_minimum_over_neighbours_that_its_caller_overwrites_before_the_backward():
    def gradient(fn):
        loss = (lowest := fn(x, near)).sum()
        lowest.detach().zero_()
        return torch.autograd.grad(loss, x)

    x, near = torch.randn(NODES, 16, requires_grad=True), torch.randint(NODES, (NODES, 4))
    fn = lambda x, near: (x[near] - x[:, None]).min(1).values
    with compiling("references"), decisions.collected() as made:
        torch.testing.assert_close(gradient(torch.compile(fn, backend="inductor_decomps")), gradient(fn))
    assert any("neighbours" in decision.detail for decision in made)


@full_on("triton")
@pytest.mark.parametrize("keeps_the_old", [False, True])
def test_slices_of_an_input_are_assigned_in_place_unless_it_is_read_later(keeps_the_old, target):
    def fn(x, index, rows):
        old = x.clone()
        x[1:9] = x[:8] * 2
        x[-1, :3] = 1
        x.index_add_(0, index, rows)
        x[5:7] += rows[:2]
        return x, old[:10] * x[:10] if keeps_the_old else rows

    result = check(fn, torch.rand(3000, 16), torch.randint(9, (5,)), torch.rand(5, 16), fires=None, target=target)
    assert (result.intermediate_bytes >= 3000 * 16 * 4) == keeps_the_old


def test_rows_that_are_read_before_their_slice_is_cleared():
    def fn(memory, source, target):
        messages = memory[source] * 0.5
        memory[:1000] = 0
        return memory.index_add_(0, target, messages).sum(1)

    check(fn, torch.randn(2000, 16), *torch.randint(2000, (2, 30)), fires="rows that change")


def test_a_clone_between_an_assignment_and_an_update():
    def fn(table, index, rows):
        table[0] = 0
        before = table.clone()
        table.index_add_(0, index, rows)
        return before

    check(fn, torch.randn(2000, 16), torch.randint(2000, (30,)), torch.randn(30, 16), fires="rows that change")


@pytest.mark.parametrize("width", [3, 16])
def test_a_chained_sum_of_small_terms_is_not_swamped(width):
    def fn(index, large, small):
        zeros = small.new_zeros(20000, width)
        return zeros.index_add(0, index[:1], large) + zeros.index_add(0, index, small)

    args = torch.zeros(4000, dtype=torch.int64), torch.full((1, width), 1e4), torch.full((4000, width), 4e-4)
    check(fn, *args, fires="sums chained")


def test_a_primitive_must_declare_what_it_yields_and_what_it_writes():
    with pytest.raises(TypeError, match="what it yields"):
        type("Forgetful", (Primitive,), {"fake": lambda self: None})

    def fn(table, index, rows):
        table[:2] = 0
        table.index_add_(0, index, rows)

    with mock.patch.object(AssignSlice, "updates", None), pytest.raises(Exception, match="does not declare"):
        run(fn, torch.randn(2000, 16), torch.randint(2000, (30,)), torch.randn(30, 16))


@pytest.mark.parametrize("keeps_the_first", [False, True])
def test_rows_that_are_put_and_then_added_to_copy_no_other(keeps_the_first):
    def fn(x, cleared, index, values):
        x[cleared] = 0
        first = x.clone() if keeps_the_first else values
        x.index_add_(0, index, values)
        return x, first + 1

    args = torch.rand(5000, 16), torch.tensor([5, 9]), torch.tensor([3, 9, 3]), torch.rand(3, 16)
    result = check(fn, *args, fires="rows that change")
    assert keeps_the_first or result.intermediate_bytes < 1000


def test_a_costly_message_is_saved_in_place_of_a_copy_of_its_input():
    fn = lambda x, index: x.new_zeros(9, 16).index_add(0, index, x.sigmoid())
    with compiling("generated"):
        result = check(fn, torch.randn(90, 16, requires_grad=True), torch.randint(9, (90,)), fires="C++")
    assert not result.aten_calls and not re.search(r"sigmoid\(tmp|neg\(\)\.exp\(\)", result.graphs[1].source)
