"""`disabled_passes` skips a rewrite that only gains speed, and never one that results or lowerings rely on."""

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

from harness.compare import check
from inductor_decomps import compiler, rules
from inductor_decomps.codegen.primitives import PRIMITIVES
from tests import graphs
from tests.programs.compare import compiling
from tests.rewrites.support import REWRITES, image, index, leaf, rand, summed, warp

ALL_OFF = {"disabled_passes": ",".join(f"decomps_{name}" for name in [*REWRITES, "use_reference"])}


def compiled(fn):
    return torch.compile(fn, backend="inductor_decomps", fullgraph=True, options=ALL_OFF)


def test_the_rewrites_of_every_rule_are_required():
    stages = [stages for phase in compiler.pipeline([]) for _, stages in phase]
    assert {rewrite.is_required for each in stages for stage in each.values() for rewrite in stage} == {True}


@pytest.mark.parametrize(("options", "runs"), [({}, True), ({"disabled_passes": "decomps_fold_crop"}, False)])
def test_an_optional_rewrite_can_be_switched_off(options, runs):
    with compiling("references"), graphs.changes("fold_crop") as found:
        check(lambda x: F.interpolate(x, scale_factor=2)[..., 2:7] + 1, image(), fires=None, options=options)
    assert bool(found) is runs


def test_a_value_that_is_compared_with_its_maximum_is_still_stored():
    with compiling("references"), graphs.changes("pin_compared_values") as found:
        check(lambda x, d: (x * d.exp()).amax(1), leaf(4, 3), rand(4, 1), fires="computed once", options=ALL_OFF)
    assert found


def test_an_input_may_still_be_overwritten_before_the_backward():
    x, rows, weight = rand(5, 16), index(5, 20), leaf(20, 1)
    want = x[rows].sum(1, keepdim=True)
    with compiling("references"):
        result = compiled(lambda x, rows, weight: x[rows] * weight)(x, rows, weight)
        x.zero_()
        result.sum().backward()
    torch.testing.assert_close(weight.grad, want)


def test_a_clone_of_an_updated_input_is_still_a_copy():
    args = rand(2000, 16), index(2000, 3), rand(3, 16)
    with compiling("references"), graphs.changes("snapshot_results") as found:
        check(lambda x, i, rows: x.index_add_(0, i, rows).clone(), *args, fires=None, options=ALL_OFF)
    assert found


def test_an_embedding_still_refuses_a_negative_index():
    """On torch 2.11, stock would count it from the end."""
    with pytest.raises(IndexError):
        compiled(lambda rows, table: F.embedding(rows, table))(torch.tensor([0, -1]), rand(5, 16))


@pytest.mark.parametrize(
    ("fn", "make"),
    [
        (lambda x, i, j: summed(x, i, x[j]), lambda: (leaf(5, 16), index(5, 20), index(5, 20))),
        (lambda x, theta: warp(x, F.affine_grid(theta, [1, 2, 3, 4], False)), lambda: (image(), leaf(1, 2, 3))),
    ],
    ids=["scatter", "theta"],
)
def test_every_primitive_still_gets_a_kernel(fn, make):
    with compiling("generated"):
        result = check(fn, *make(), fires="C++", options=ALL_OFF)
    assert [call for call in result.aten_calls if "inductor_decomps" in call] == []


def test_a_graph_that_can_hold_no_kernel_still_gets_the_references():
    args = rand(5, 16), index(5, 20), rand(20, 16)
    module = make_fx(summed, rules.load("scatter").decompositions, "fake")(*args)
    assert any(node.target in PRIMITIVES for node in module.graph.nodes)
    with torch._inductor.config.patch(ALL_OFF):
        compiler.overlay_of(["scatter"]).to_plain_aten(module.graph)
    assert not any(node.target in PRIMITIVES for node in module.graph.nodes)
