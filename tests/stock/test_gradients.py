"""`torch.autograd.grad` is traced where that gives eager's result, and is a graph break everywhere else."""

import functools
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.exc import Unsupported
from torch._inductor import compile_fx
from torch.autograd import grad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from harness.compare import assert_matches
from tests.programs.compare import compiling

REAL_KERNELS = compile_fx.compile_fx_inner
compiled = functools.partial(torch.compile, backend="inductor_decomps")
leaf = lambda *shape: torch.randn(shape or 5, requires_grad=True)


@pytest.fixture(autouse=True)
def _on_references():
    with compiling("references"):
        yield


def assert_traced(fn, *args):
    assert_close(compiled(fn, fullgraph=True)(*args), fn(*args))


def assert_breaks(fn, arguments, reason):
    with pytest.raises(Unsupported, match=reason):
        compiled(fn, fullgraph=True)(*arguments())
    torch._dynamo.reset()
    results = []
    for version in (compiled(fn), fn):
        torch.manual_seed(0)
        results.append(version(*arguments()))
    assert_close(*results)


class Potential(nn.Module):
    """Takes its own gradient, as published ones do."""

    def __init__(self, by_keywords=False, width=16):
        super().__init__()
        self.radial, self.mix, self.by_keywords = nn.Linear(1, width), nn.Linear(width, width), by_keywords

    def forward(self, positions, edges):
        positions.requires_grad_()
        lengths = (positions[edges[0]] - positions[edges[1]]).square().sum(1, True)
        messages = self.radial(lengths).sin()
        energy = self.mix(messages.new_zeros(len(positions), messages.shape[1]).index_add(0, edges[1], messages))
        energy = energy.tanh().sum()
        if self.by_keywords:
            options = {"grad_outputs": [torch.ones_like(energy)], "retain_graph": True, "allow_unused": True}
            return energy, -grad(outputs=[energy], inputs=[positions], create_graph=True, **options)[0]
        return energy, -grad([energy], [positions], create_graph=True)[0]


def assert_trains(model, version):
    positions, edges = torch.randn(9, 3, dtype=torch.float64), torch.randint(9, (2, 40))

    def step(version):
        model.zero_grad()
        energy, forces = version(positions.clone(), edges)
        (energy + forces.square().sum()).backward()
        return [forces, *(parameter.grad for parameter in model.parameters())]

    assert_matches(step(version), step(model))


@pytest.mark.parametrize("by_keywords", [False, True])
def test_training_on_forces_needs_only_the_backend(by_keywords):
    model = Potential(by_keywords).double()
    assert_trains(model, compiled(model))


def test_training_on_forces_under_ddp(monkeypatch):
    """Its parameters fill several of DDP's buckets, at whose ends DDP would split the graph."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        model = Potential(width=600).double()
        assert_trains(model, compiled(nn.parallel.DistributedDataParallel(model)))
    finally:
        torch.distributed.destroy_process_group()


def test_forces_in_evaluation():
    def fn(x, detaches):
        energy = x.exp().sum()
        return energy.detach() if detaches else energy, -grad(outputs=[energy], inputs=[x])[0]

    assert_traced(fn, leaf(), True)
    assert_breaks(fn, lambda: (leaf(), False), "frees the graph")


def product(x, other):
    return grad(outputs=(x * other).sin().sum(), inputs=x)[0]


def test_histories_that_do_not_hold_the_input_are_traced():
    assert_traced(product, leaf(), leaf().sin())
    assert_traced(product, leaf().sin(), leaf())
    assert_traced(product, *(leaf(10) * 2).chunk(2))
    x = leaf()
    assert_traced(lambda x, other: product(x * 2, other), x, x.sin())


def hooked(tensor):
    tensor.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
    return tensor


UNSAFE_ARGUMENTS = {
    "in the other's history": lambda: ((x := leaf()), x.sin().cos()),
    "computed, and in the other's history": lambda: ((x := leaf().exp()), x.sin()),
    "a hooked leaf": lambda: (hooked(leaf()), leaf()),
    "a hooked result": lambda: (hooked(leaf().exp()), leaf()),
}


@pytest.mark.parametrize("name", UNSAFE_ARGUMENTS)
def test_an_input_with_a_hook_or_a_path_outside_is_a_graph_break(name):
    assert_breaks(product, UNSAFE_ARGUMENTS[name], "has a hook, or is in the history")


@pytest.mark.parametrize("name", UNSAFE_ARGUMENTS)
def test_a_guard_keeps_them_out_of_later_calls(name):
    version = compiled(product)
    version(leaf(), leaf()), version(leaf().exp(), leaf().exp())
    torch.manual_seed(0)
    got = version(*UNSAFE_ARGUMENTS[name]())
    torch.manual_seed(0)
    assert_close(got, product(*UNSAFE_ARGUMENTS[name]()))


def test_a_parameter_that_gains_a_hook_or_a_twin():
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Parameter(torch.randn(5)), nn.Parameter(torch.randn(5))

        def forward(self):
            return product(self.first, self.second)

    for change in (lambda model: hooked(model.first), lambda model: setattr(model, "second", model.first)):
        version = compiled(model := Pair())
        version()
        change(model)
        assert_close(version(), model())


def test_two_inputs_of_which_one_comes_from_the_other():
    fn = lambda x, other: grad((x * other).sum(), [x, other])
    assert_breaks(fn, UNSAFE_ARGUMENTS["in the other's history"], "in the history")


def test_a_path_before_a_graph_break_is_kept():
    def fn(x):
        other = x.sin()
        torch._dynamo.graph_break()
        return product(x, other)

    assert_close(compiled(fn)(x := leaf()), fn(x))


def test_a_hook_that_the_function_registers():
    assert_breaks(lambda x: product(hooked(x), 2), lambda: (leaf(),), "hook")
    with pytest.raises(Unsupported, match="hook"):  # stock then misses this hook, since its graph break cuts it off
        compiled(lambda x: product(hooked(x * 2), 2), fullgraph=True)(leaf())


def test_dropout_in_a_checkpoint_has_one_mask():
    def fn(x):
        kept = checkpoint(F.dropout, x, use_reentrant=False)
        return (grad(kept.sum(), x)[0] != 0) == (kept.detach() != 0)

    with mock.patch.object(compile_fx, "compile_fx_inner", REAL_KERNELS):  # which seed the mask
        assert_breaks(fn, lambda: (leaf(64),), "follows a checkpoint")


def test_an_op_with_no_second_derivative_is_traced_again_as_stock():
    fn = lambda q: grad(F.scaled_dot_product_attention(q, q, q).sum(), q, create_graph=True)[0]
    assert_close(compiled(fn)(q := leaf(1, 2, 8, 16)), fn(q))


def test_backward_stays_a_graph_break():
    with pytest.raises(Unsupported, match="backward"):
        compiled(lambda x: x.sum().backward(), fullgraph=True)(leaf())


class Exp(torch.autograd.Function):
    """Its backward reads its own result, through which a second derivative must pass."""

    @staticmethod
    def forward(context, x):
        context.save_for_backward(result := x.exp())
        return result

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0]


@torch.compiler.allow_in_graph
class AllowedExp(Exp):
    pass


def test_a_second_derivative_through_a_custom_function_is_right_or_raises():
    def forces(function, weight, x):
        return grad(function.apply(x * weight).sum(), x, create_graph=True)[0]

    weight, x = torch.tensor(0.7, requires_grad=True), leaf()
    gradient = lambda version, function: grad(version(function, weight, x).square().sum(), weight)
    with pytest.raises(Unsupported, match="allow_in_graph"):
        gradient(compiled(forces, fullgraph=True), Exp)
    assert_close(gradient(compiled(forces, fullgraph=True), AllowedExp), gradient(forces, Exp))
    with pytest.raises(RuntimeError, match=r"double backward|donated buffers"):  # as under stock
        gradient(compiled(forces), Exp)
