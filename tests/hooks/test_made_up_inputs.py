"""AOTInductor and `cpp_wrapper` time each Triton kernel on made-up tensors. It must stay in bounds, and silent."""

import contextlib
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
import torchvision  # noqa: F401 (Dynamo cannot import it)
from torch._inductor.codegen.cpu_device_op_overrides import CpuDeviceOpOverrides

from harness.compare import check, run
from inductor_decomps import SegmentPlan, segment_reduce
from inductor_decomps.codegen.checks import Case
from inductor_decomps.hooks.inspecting import emulation
from inductor_decomps.inspection.cli import all_checks
from inductor_decomps.scatter.strategy import Strategy
from tests.conftest import full, needs_triton

pytestmark = needs_triton
PLAN = SegmentPlan(torch.randint(9, (600,)), 9)
PROGRAMS = {each.name: each.case() for each in all_checks() if each.primitives and not each.is_conditional}
PROGRAMS["a held plan"] = Case(lambda x: segment_reduce(x, PLAN, "max"), [torch.rand(600, 8)])
PROGRAMS["cells from coordinates"] = Case(
    lambda x: x.new_zeros(9, 8).index_add(0, (9 * x[:, 0]).long(), x), [torch.rand(90, 8)], [Strategy.SORTED]
)
PROGRAMS["shrinking by tables"] = Case(
    lambda x: F.interpolate(x, (3, 2), mode="bicubic", antialias=True), [torch.rand(1, 2, 9, 70)]
)


def made_up(tensor):
    """As Inductor makes them."""
    flat = tensor.new_zeros(tensor.untyped_storage().nbytes() // tensor.itemsize)
    return (flat.normal_() if flat.is_floating_point() else flat).as_strided(tensor.shape, tensor.stride())


@contextlib.contextmanager
def within(tensors):
    from triton.runtime.interpreter import InterpreterBuilder as builder

    spans = [(each.data_ptr(), each.data_ptr() + each.untyped_storage().nbytes()) for each in tensors]

    def checked(name, pointer_at, mask_at):
        stock = getattr(builder, name)

        def access(*args):
            pointers = args[pointer_at].data[args[mask_at].data.astype(bool) & (args[pointer_at].data >= 0)]
            assert sum((first <= pointers) & (pointers < end) for first, end in spans).all(), "out of bounds"
            return stock(*args)

        return mock.patch.object(builder, name, access)

    with checked("create_masked_load", 1, 2), checked("create_masked_store", 1, 3), checked("create_atomic_rmw", 2, 4):
        yield


@pytest.fixture(autouse=True)
def _tuning_while_compiling():
    # torch 2.11 writes `with pass:` around a kernel for CPU tensors.
    guard = mock.patch.object(CpuDeviceOpOverrides, "device_guard", return_value="torch.no_grad()")
    with guard, torch._inductor.config.patch({"triton.autotune_at_compile_time": True}):
        yield


IN_CI = ("roi_align", "cells from coordinates", "a held plan")


@pytest.mark.parametrize("name", [pytest.param(name, marks=[] if name in IN_CI else [full]) for name in PROGRAMS])
def test_every_kernel_is_safe_and_silent(name):
    """Inductor's own tuning passes one kernel's results on to the next. Here each also gets fresh tensors."""
    program, stock, launches = PROGRAMS[name], emulation.Kernel.run, []

    def also_on_made_up(kernel, *args, **options):
        fresh = [made_up(arg) if torch.is_tensor(arg) else arg for arg in args]
        with within(filter(torch.is_tensor, fresh)):
            launches.append(stock(kernel, *fresh, **options))
        stock(kernel, *args, **options)

    sparing = mock.patch.object(emulation.Kernel, "use_first_config", return_value=False)
    with sparing as spared, mock.patch.object(emulation.Kernel, "run", also_on_made_up):
        options = {"schedules": program.schedules, "dynamic": program.dynamic}
        result = check(program.function, *program.args, fires=None, target="triton", **options)
    assert result.decisions
    # While compiling, unless torch spares a kernel that asserts, and in the call.
    assert len(launches) + spared.call_count >= 2 * len({kernel.name for kernel in result.kernels})


@pytest.mark.parametrize(("name", "bad"), [("roi_align", 7.0), ("segments", 9999)])
def test_a_real_call_is_still_checked(name, bad):
    x, given = (arg.clone() for arg in PROGRAMS[name].args)
    given.view(-1)[0] = bad
    with pytest.raises(Exception, match=r"out of (range|bounds)"):
        run(PROGRAMS[name].function, x.detach(), given, target="triton")
