"""Whatever goes wrong because of us, the program ends up as under stock."""

import contextlib
import math
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.testing import assert_close

from harness.compare import outputs_and_gradients
from inductor_decomps import decisions, rules
from inductor_decomps.codegen.primitives import PRIMITIVES
from inductor_decomps.stock import hoisting
from tests.hooks.test_failures import failing_lowering
from tests.programs.compare import compiling

X = torch.linspace(-2, 2, 12).view(1, 3, 4)


def test_a_fault_in_our_tracing_has_the_frame_traced_as_stock():
    fn = lambda x, a: x * math.exp(a)
    compiled = torch.compile(fn, backend="inductor_decomps", fullgraph=True)
    with compiling("references"), mock.patch.object(hoisting, "_Hoisting", side_effect=KeyError) as broken:
        for a in (0.1, 0.2, 0.3):
            assert_close(compiled(X, a), fn(X, a))
    assert broken.call_count == 2


def pooled(x):
    return F.max_pool2d(x, 1) @ x.mT


def with_modes(x):
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        inside = pooled(x)
    return x @ x.mT, inside


def in_forward_mode(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(pooled(forward_ad.make_dual(x, x.cos()))).tangent


@pytest.mark.parametrize("fn", [with_modes, in_forward_mode, lambda x: torch.vmap(pooled)(x[None])])
def test_a_failure_inside_a_mode_does_not_leave_it_entered(fn):
    table = {torch.ops.aten.max_pool2d_with_indices.default: mock.Mock(side_effect=KeyError)}
    with mock.patch.dict(rules.load("window").decompositions, table), pytest.warns(match="compiling as stock"):
        got = torch.compile(fn, backend="inductor_decomps")(X)
    assert_close(got, fn(X))
    assert torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")


def test_the_tests_filter_sees_a_fall_back_in_a_dynamic_backward():
    """torch compiles that backward early, and swallows whatever that raises."""
    compiled = torch.compile(lambda x: F.interpolate(x, 9, mode="linear"), backend="inductor_decomps", dynamic=True)
    with contextlib.ExitStack() as stack:
        stack.enter_context(compiling("generated"))
        stack.enter_context(failing_lowering(PRIMITIVES, True))
        stack.enter_context(pytest.raises(Exception, match="compiling as stock"))
        outputs_and_gradients(compiled, [X.clone().requires_grad_()])


def test_nested_tuples_of_types_are_no_graph_break():
    fn = lambda x, a: x + isinstance(a, (str, (list, (int, float)))) + isinstance(a, (str, (list,))) * 2
    with compiling("references"):
        assert_close(torch.compile(fn, backend="inductor_decomps", fullgraph=True)(X, 1), fn(X, 1))


def test_each_class_that_inherits_a_method_has_its_own_recompile_limit():
    class Transform:
        def apply(self, x):
            return x + self.step

    compiled = torch.compile(Transform.apply, backend="inductor_decomps", fullgraph=True)
    with compiling("references"), torch._dynamo.config.patch(recompile_limit=1):
        for step in range(3):
            assert_close(compiled(type("Own", (Transform,), {"step": step})(), X), X + step)


def test_a_guard_of_ours_that_dynamo_cannot_express_has_the_frame_compiled_as_stock():
    """torch may size two views of one tensor by symbols that no argument has."""
    fn = lambda x, first: (F.max_pool2d(x, 3, 1, 1), first * 2)
    x = torch.randn(5, 3, 6, 14)[..., 1::2]
    with compiling("references"):
        assert_close(torch.compile(fn, backend="inductor_decomps", dynamic=True)(x, x[:1]), fn(x, x[:1]))


def test_a_failure_after_the_rules_have_compiled_is_reported():
    from torch._dynamo import convert_frame

    stock, outcomes = convert_frame.CheckFunctionManager, iter([KeyError, None, None])
    manager = lambda *args, **kwargs: mock.Mock(side_effect=next(outcomes) or stock)(*args, **kwargs)
    x, index = torch.rand(9, 16), torch.tensor([1, 1, 4])
    with mock.patch.object(convert_frame, "CheckFunctionManager", manager), decisions.collected() as made:
        assert_close(
            torch.compile(lambda: x.index_add(0, index, x[:3]), backend="inductor_decomps")(),
            x.index_add(0, index, x[:3]),
        )
    assert [("Dynamo failed" in each.detail, each.applied) for each in made] == [(True, False)]
