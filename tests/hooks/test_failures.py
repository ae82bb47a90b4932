"""A failure in any pass or lowering, forward or backward, costs one warning and nothing else."""

import dataclasses
import itertools
import warnings
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._inductor import lowering
from torch._inductor.virtualized import V
from torchvision.ops import deform_conv2d, roi_align

from harness.compare import assert_matches, eager, outputs_and_gradients
from inductor_decomps import compiler, ndimage, rules
from inductor_decomps.codegen.declining import SparseSum
from inductor_decomps.codegen.primitives import PRIMITIVES
from inductor_decomps.hooks import compatibility
from inductor_decomps.hooks.inspecting.recording import recorded
from tests.conftest import full
from tests.hooks.test_modes import arguments, model
from tests.programs.compare import compiling

OVERLAY = compiler.overlay_of(rules.NAMES)
leaf = lambda *shape, dtype=torch.float64: torch.randn(shape, dtype=dtype, requires_grad=True)
sample = lambda x, grid: F.grid_sample(x, grid, align_corners=False)


def attention(x, grid, weight):
    return (sample(x, grid) * weight).sum(-1), sample(torch.ones_like(x), grid.detach()) * weight


def weights_alone(x, grid, weight):
    return (sample(x, grid) * weight).sum(-1)


def decoder(x, skip, labels):
    joined = torch.cat([F.interpolate(x, skip.shape[2:], mode="bilinear"), skip], 1)
    return F.cross_entropy(F.interpolate(joined, labels.shape[1:], mode="bilinear"), labels)


def graph_attention(x, a, bias, edges):
    source, target = edges
    e = (a[source] + a[target] + bias).exp()
    share = e / torch.zeros_like(a).index_add(0, target, e)[target]
    return torch.zeros_like(x).index_add(0, target, x[source] * share[..., None])


def other_spellings(x, index, offsets):
    items = torch.arange(len(x))[:, None]
    picked = x.gather(2, index[:, None].expand(-1, x.shape[1], -1))
    bags = F.embedding_bag(index[0], x[0], offsets)
    flat = x[..., :1].expand_as(x)  # at this scale stock and eager agree only on a constant
    rounds = F.interpolate(flat, scale_factor=1.01, mode="linear")
    return (
        x[items, index],
        picked,
        x[0][:, index.repeat(2, 1)],
        bags,
        rounds,
        x.new_zeros(16).index_add(0, index[0], x[0, 0, :9]),
    )


def by_lengths(x, index, lengths):
    return torch.segment_reduce(x[index], "sum", lengths=lengths)


def few_rows(base, index, values):
    return base.index_add(0, index, values)


def halves(x, edges):
    return x.index_reduce(0, edges[1], x[edges[0]] * 3, "amax")


def boxes(x, corners):
    return roi_align(x, corners, 2)


def deformable(x, offsets, weight, mask):
    return deform_conv2d(x, offsets, weight, mask=mask)


def distance(x, target, weight):
    y = F.interpolate(x, scale_factor=3, mode="bilinear")
    return (y.sigmoid() - target).square().mean() + (y @ weight).sum()


def regular(x):
    pooled = F.max_pool2d(F.pad(x, (1, 1, 1, 1), mode="reflect"), 2)
    return F.unfold(pooled, 2), F.adaptive_max_pool2d(x, 3), ndimage.spline_filter(x.detach()[0, 0, 0])


def one_plane(x):
    return F.max_pool2d(x, 2), F.max_pool2d(x, 2, 8)


def filtered(x):
    return F.avg_pool2d(x, 3, 1, 1), F.adaptive_max_pool2d(x, 2)  # ATen pools float64


def assigned(x, index):
    x[:2] = 0
    return x.index_add_(0, index, torch.zeros(3, 16))  # it runs several times on one input


# Between them, these reach every lowering.
PROGRAMS = {
    model: arguments,
    attention: lambda: (leaf(2, 8, 5, 6), leaf(2, 7, 4, 2), leaf(2, 1, 7, 4)),
    weights_alone: lambda: (leaf(2, 8, 5, 6).detach(), leaf(2, 7, 4, 2).detach(), leaf(2, 1, 7, 4)),
    sample: lambda: (leaf(2, 8, 5, 6), leaf(2, 7, 4, 2)),
    decoder: lambda: (leaf(1, 3, 4, 5), leaf(1, 2, 8, 10), torch.randint(5, (1, 24, 30))),
    graph_attention: lambda: (leaf(9, 2, 16), leaf(9, 2), leaf(80, 1).detach(), torch.randint(9, (2, 80))),
    other_spellings: lambda: (leaf(2, 16, 16), torch.randint(16, (2, 9)), torch.tensor([0, 4])),
    by_lengths: lambda: (leaf(9, 16).detach(), torch.randint(9, (7,)), torch.tensor([3, 4])),
    few_rows: lambda: (leaf(2000, 16), torch.randint(2000, (9,)), leaf(9, 16)),
    regular: lambda: (leaf(1, 2, 5, 8, dtype=torch.float32),),
    one_plane: lambda: (leaf(1, 1, 4, 20, dtype=torch.float32),),
    filtered: lambda: (leaf(1, 2, 5, 20),),
    assigned: lambda: (torch.zeros(2000, 16), torch.arange(3)),
    halves: lambda: (leaf(9, 16, dtype=torch.bfloat16), torch.randint(9, (2, 30))),
    boxes: lambda: (leaf(1, 8, 9, 9), torch.tensor([[0, 1, 2, 6, 7]], dtype=torch.float64)),
    distance: lambda: (leaf(2, 1, 4, 4).detach(), leaf(24).detach()[::2].requires_grad_(), leaf(12, 9).detach()),
    deformable: lambda: (leaf(1, 8, 5, 6), leaf(1, 8, 4, 5), leaf(3, 8, 2, 2), leaf(1, 4, 4, 5)),
}


def survives(fn, args, damage, mode="generated"):
    torch._dynamo.reset()
    compatibility._warned.clear()
    with compiling(mode), damage, recorded() as graphs, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        got = outputs_and_gradients(torch.compile(fn, backend="inductor_decomps", fullgraph=True), args)
    assert_matches(got, eager(fn, args))
    assert ["injected" in str(each.message) for each in caught if "as stock" in str(each.message)] == [True]
    return graphs


def failing_pass(stage, position, call):
    """The pass does its work, and then fails on the `call`th graph."""
    passes, calls = list(getattr(OVERLAY, stage)), itertools.count()

    def broken(graph, step=passes[position]):
        step(graph)
        if next(calls) == call:
            raise RuntimeError("injected")

    passes[position] = broken
    return mock.patch.object(compiler, "overlay_of", lambda names: dataclasses.replace(OVERLAY, **{stage: passes}))


def watching_lowerings(watch):
    def wrap(op):
        stock = lowering.lowerings[op]
        return lambda *args: watch(op, V.graph.is_backward) or stock(*args)

    return mock.patch.dict(lowering.lowerings, {op: wrap(op) for op in PRIMITIVES if op in lowering.lowerings})


def failing_lowering(ops, in_backward):
    def fail(op, is_backward):
        if op in ops and is_backward == in_backward:
            raise RuntimeError("injected")

    return watching_lowerings(fail)


def test_every_primitive_has_a_reference():
    assert [kind.__name__ for kind in PRIMITIVES.values() if "reference" not in vars(kind)] == []


def test_a_backward_is_built_again_from_the_references():
    graphs = survives(model, arguments(), failing_lowering(PRIMITIVES, True), "cpp")
    assert [(graph.phase, "decomps" in graph.source) for graph in graphs] == [("forward", True), ("backward", False)]


def test_a_changing_scale_whose_resize_cannot_be_lowered():
    """Its graph is compiled while the frame runs, and has a primitive even when the rules are off."""
    fn = lambda x, scale: F.interpolate(x, scale_factor=scale, mode="bilinear")
    x, compiled = leaf(1, 2, 9, 14), torch.compile(fn, backend="inductor_decomps")
    with compiling("generated"):
        compiled(x, 1.3)
        with failing_lowering(PRIMITIVES, False), pytest.warns(RuntimeWarning, match="runs in eager"):
            for scale in (1.7, 2.5):
                torch.testing.assert_close(*(outputs_and_gradients(each, (x, scale)) for each in (compiled, fn)))


@full
def test_a_backward_whose_kernel_does_not_build():
    from inductor_decomps.codegen.cpp import CppKernel

    stock = CppKernel.source
    broken = lambda *args: stock(*args) + "\n#error injected\n" * V.graph.is_backward
    survives(model, arguments(), mock.patch.object(CppKernel, "source", broken), "cpp")


PASSES = [("joint_passes", position, 0) for position in range(len(OVERLAY.joint_passes))]
PASSES += [("post_grad_passes", position, call) for position in range(len(OVERLAY.post_grad_passes)) for call in (0, 1)]


@pytest.mark.parametrize(
    "where", [*(pytest.param(each, marks=full) for each in PASSES[1:-2]), PASSES[0], *PASSES[-2:]], ids=str
)
def test_each_pass(where):
    survives(model, arguments(), failing_pass(*where), "references")


@full
def test_each_lowering():
    tried = set()
    for fn, make in PROGRAMS.items():
        args, met = make(), set()
        torch._dynamo.reset()
        with compiling("generated"), watching_lowerings(lambda *use, met=met: met.add(use)):
            outputs_and_gradients(torch.compile(fn, backend="inductor_decomps"), args)
        for op, in_backward in met - tried:
            survives(fn, args, failing_lowering([op], in_backward))
        tried |= met
    untried = {op for op in PRIMITIVES if op in lowering.lowerings} - {op for op, _ in tried}
    assert untried == {SparseSum.op}  # stock crashes on its programs
