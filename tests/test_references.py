"""The plain-ATen table that `decompositions()` gives out."""

import re
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.compile_fx import compile_fx
from torch._inductor.decomposition import select_decomp_table
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from harness.compare import assert_matches, outputs_and_gradients
from inductor_decomps import decompositions
from tests.conftest import full

aten = torch.ops.aten
OURS = re.compile("grid_sampler|affine_grid|upsample|index_add|index_reduce|scatter_add|index_put|inductor_decomps")
pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")


def rand(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def warp(mode, padding):
    return lambda x, theta: F.grid_sample(x, F.affine_grid(theta, x.shape, align_corners=False), mode, padding, False)


def scatters(base, index, values):
    spread = index[:, None].expand_as(values)
    return (
        base.index_add(0, index, values, alpha=2)
        + base.scatter_add(0, spread, values)
        + base.index_put((index - 5,), values, True),
        base.index_reduce(0, index, values, "amax", include_self=False)
        + base.scatter_reduce(0, spread, values, "mean"),
    )


CASES = {
    "bilinear warp": (warp("bilinear", "zeros"), lambda: (rand(2, 2, 4, 5), rand(2, 2, 3))),
    "bicubic warp": (warp("bicubic", "reflection"), lambda: (rand(1, 2, 4, 5), rand(1, 2, 3))),
    "nearest warp": (warp("nearest", "reflection"), lambda: (rand(1, 2, 4, 5), rand(1, 2, 3))),
    "volume warp": (warp("bilinear", "border"), lambda: (rand(1, 2, 3, 4, 5), rand(1, 3, 4))),
    "nearest": (lambda x: F.interpolate(x, scale_factor=1.7), lambda: (rand(1, 2, 9),)),
    "antialias": (lambda x: F.interpolate(x, (3, 9), mode="bicubic", antialias=True), lambda: (rand(1, 2, 8, 5),)),
    "trilinear": (lambda x: F.interpolate(x, (3, 9, 4), mode="trilinear"), lambda: (rand(1, 2, 4, 5, 3),)),
    "uint8": (lambda x: F.interpolate(x, (5, 19), mode="bicubic"), lambda: (torch.randint(256, (1, 3, 8, 9)).byte(),)),
    "scatters": (scatters, lambda: (rand(5, 3), torch.randint(4, (9,)), rand(9, 3))),
}


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def assert_plain(graph):
    assert [node for node in graph.nodes if OURS.search(str(node.target))] == []


@full
@pytest.mark.parametrize("name", CASES)
def test_make_fx_forward_and_backward(name):
    fn, make = CASES[name]
    args = make()
    step = lambda *args: outputs_and_gradients(fn, args) if name == "uint8" else with_gradients(fn, args)
    traced = make_fx(step, decompositions())(*args)
    assert_plain(traced.graph)
    assert_matches(traced(*(args := make())), step(*args))


def with_gradients(fn, args):
    outputs = torch.utils._pytree.tree_leaves(fn(*args))
    return [
        *outputs,
        *torch.autograd.grad(sum(out.sin().sum() for out in outputs), [a for a in args if a.requires_grad]),
    ]


@pytest.mark.parametrize("name", CASES)
def test_run_decompositions(name):
    fn, make = CASES[name]
    program = torch.export.export(Module(fn), tuple(a.detach() for a in make())).run_decompositions(decompositions())
    assert_plain(program.graph)
    assert_close(program.module()(*(args := make())), fn(*args))


@pytest.mark.parametrize("name", ["bilinear warp", "nearest", "scatters"])
@full
def test_compile_fx(name):
    fn, make = CASES[name]
    backend = lambda graph, inputs: compile_fx(graph, inputs, decompositions=select_decomp_table() | decompositions())
    got = with_gradients(torch.compile(fn, backend=backend), args := make())
    assert_matches(got, with_gradients(fn, args))


@pytest.mark.parametrize("name", ["bilinear warp", "bicubic warp", "volume warp", "antialias", "trilinear"])
def test_second_derivatives(name):
    fn, make = CASES[name]
    assert torch.autograd.gradgradcheck(make_fx(fn, decompositions())(*make()), make(), fast_mode=True)


def test_the_cudnn_variant():
    x, grid, table = rand(1, 2, 4, 5), rand(1, 3, 3, 2), decompositions("warp")
    want = F.grid_sample(x, grid, align_corners=True)
    assert_close(table[aten.cudnn_grid_sampler.default](x, grid), want)
    assert_close(
        table[aten.cudnn_grid_sampler_backward.default](x, grid, want), torch.autograd.grad(want, (x, grid), want)
    )


@full
def test_aot_inductor_packages_it_and_runs_without_the_plugin(tmp_path):
    def fn(x, theta, index):
        y = F.interpolate(warp("bilinear", "border")(x, theta), (3, 9), mode="bilinear", antialias=True)
        return y.index_add(2, index, y)

    args = (torch.rand(1, 2, 6, 5), torch.rand(1, 2, 3), torch.tensor([2, 0, 2]))
    program = torch.export.export(Module(fn), args).run_decompositions(decompositions())
    torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2"))
    torch.save((args, fn(*args)), tmp_path / "data.pt")
    script = (
        "import sys, torch, torch._inductor.codecache; sys.modules['inductor_decomps'] = None;"
        "args, want = torch.load('data.pt');"
        "torch.testing.assert_close(torch._inductor.aoti_load_package('model.pt2')(*args), want)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
