"""An inference graph is called without AOTAutograd's wrapper only where that would do nothing."""

import sys

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch.testing import assert_close

from inductor_decomps.hooks.compatibility import torch_version
from tests.conftest import quick

needs_no_inner_wrappers = pytest.mark.skipif(torch_version() < (2, 14), reason="AOTAutograd has more layers here")


def compiled(fn, **options):
    return torch.compile(fn, backend="inductor_decomps", fullgraph=True, **options)


def functions_run(fn, *args):
    names, previous = set(), sys.getprofile()
    sys.setprofile(lambda frame, event, _: names.add(frame.f_code.co_name))
    try:
        return names, fn(*args)
    finally:
        sys.setprofile(previous)


def second_call(fn, *args):
    """Whether it is direct, and its result. The first call always takes torch's own path."""
    fn(*args)
    names, result = functions_run(fn, *args)
    return "runtime_wrapper" not in names, result


def resize(x):
    return F.interpolate(x, size=19, mode="linear").relu()


@quick
@needs_no_inner_wrappers
def test_a_plain_graph_is_called_directly_except_in_a_profile():
    fn, x = compiled(resize), torch.rand(1, 2, 7)
    is_direct, result = second_call(fn, x)
    assert is_direct and torch.is_grad_enabled()
    assert_close(result, resize(x))
    assert "record_pregraph_bytecode_enter" not in functions_run(fn, x)[0]
    assert torch._dynamo.config.record_runtime_overhead
    with torch.profiler.profile() as profile:
        fn(x)
    assert all(any(word in event.name for event in profile.events()) for word in ("CompiledFxGraph", "cpp_decomps_"))


@needs_no_inner_wrappers
def test_a_graph_from_the_disk_cache_is_called_directly():
    x = torch.rand(1, 2, 7)
    counters.clear()
    for hits in (0, 1):
        torch._dynamo.reset()
        is_direct, result = second_call(compiled(resize), x)
        assert is_direct and counters["aot_autograd"]["autograd_cache_hit"] == hits
        assert_close(result, resize(x))


@needs_no_inner_wrappers
def test_an_error_in_a_direct_call_leaves_gradients_on():
    fn, values = compiled(lambda index, v: v.new_zeros(3).index_add(0, index, v)), torch.ones(2)
    assert second_call(fn, torch.tensor([0, 2]), values)[0]
    with pytest.raises(IndexError, match="out of bounds"):
        fn(torch.tensor([0, 3]), values)
    assert torch.is_grad_enabled()


@needs_no_inner_wrappers
def test_an_input_that_needs_a_gradient_is_not_recorded_by_a_library_call():
    x = torch.rand(4, 4, requires_grad=True)
    is_direct, result = second_call(compiled(lambda x: x.detach() @ x.detach()), x)
    assert is_direct and not result.requires_grad
    assert_close(result, x.detach() @ x.detach())


def test_a_write_to_an_input_is_still_counted():
    fn, x = compiled(lambda x: x.add_(1) * 2), torch.zeros(3)
    assert not second_call(fn, x)[0]
    version = x._version
    assert fn(x).tolist() == [6] * 3 and x._version > version


def test_a_view_of_an_input_is_still_a_view():
    x = torch.rand(4)
    is_direct, result = second_call(compiled(lambda x: x[1:]), x)
    assert not is_direct and result._base is x


def test_a_dynamic_result_is_still_marked():
    is_direct, result = second_call(compiled(lambda x: x + 1, dynamic=True), torch.rand(5))
    assert not is_direct and any("dynamic_indices" in name for name in vars(result))


def test_a_change_of_grad_mode_is_still_made():
    def fn(x):
        torch.set_grad_enabled(False)
        return x + 1

    fn = compiled(fn)
    for _ in range(2):
        with torch.enable_grad():
            names, _ = functions_run(fn, torch.rand(3))
            assert "runtime_wrapper" in names and not torch.is_grad_enabled()


def test_autocast_is_not_applied_twice():
    def fn(x):
        with torch.autocast("cpu", enabled=False):
            return x @ x

    x = torch.rand(4, 4)
    with torch.autocast("cpu"):
        is_direct, result = second_call(compiled(fn), x)
    assert not is_direct
    assert_close(result, x @ x)


def test_training_keeps_its_gradient():
    x = torch.rand(3, requires_grad=True)
    is_direct, result = second_call(compiled(lambda x: x * x), x)
    assert not is_direct
    assert_close(torch.autograd.grad(result.sum(), x)[0], 2 * x)
