"""Patches follow their table, and a torch that has moved or an interrupt leaves nothing half done."""

import subprocess
import sys

import pytest
import torch

from inductor_decomps.hooks import compatibility
from tests.conftest import full

START = """
import pkgutil, sys, warnings, torch, torch._inductor.compile_fx
from torch.testing import assert_close
resize = lambda x: torch.nn.functional.interpolate(x, size=19, mode="linear").relu()
x = torch.rand(1, 2, 7)

def state():
    from inductor_decomps.hooks.patches import Lifetime, Patch
    ops = [torch.ops.aten.upsample_linear1d.vec, torch.ops.aten.grid_sampler_2d.default]
    found = {patch.name: pkgutil.resolve_name(patch.target) for patch in Patch if patch.lifetime != Lifetime.REPORT}
    return found | {"FAKE_KERNELS": dict(found["FAKE_KERNELS"]), "COMPOSITES": [dict(op.py_kernels) for op in ops]}

def changed(before):
    return {name for name, now in state().items() if now != before[name]}
"""


def in_a_new_process(script):
    done = subprocess.run([sys.executable, "-c", START + script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@full
def test_only_the_switch_itself_stays_after_an_interrupt_and_a_compile():
    in_a_new_process("""
import inductor_decomps
from inductor_decomps import decisions
from inductor_decomps.hooks.inspecting.recording import recorded
warnings.filterwarnings("error", "inductor_decomps is")
torch.compile(lambda x: x + 1, backend="aot_eager")(x)
before = state()

def interrupt(frame, event, _):  # at the end of a module that has defined ops
    if event == "return" and frame.f_code.co_name == "<module>" and frame.f_globals["__name__"].endswith("resize.ops"):
        raise KeyboardInterrupt

sys.setprofile(interrupt)
try:
    inductor_decomps.enable()
    raise AssertionError("not interrupted")
except KeyboardInterrupt:
    pass
with inductor_decomps.enabled(), recorded(), decisions.collected() as made:
    assert_close(torch.compile(resize)(x), resize(x))
    assert {"FAKE_KERNELS", "PACKAGING"} <= changed(before)
assert [decision.applied for decision in made] == [True]
assert changed(before) == {"DEFAULT_BACKEND"}, changed(before)
""")


@full
@pytest.mark.parametrize(
    "name",
    [
        "torch._C._dynamo.eval_frame._FrameAction",
        pytest.param("torch._inductor.codegen.cpp_utils.LocalBufferContext", marks=full),
        pytest.param("torch._dynamo.reset_code_caches", marks=full),
    ],
)
def test_a_name_that_has_moved_gives_one_warning_and_no_patch(name):
    in_a_new_process(f"""
import torch._inductor.codegen.cpp
del {name}
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import inductor_decomps
    before = state()
    inductor_decomps.enable()
    assert changed(before) == set()
    for backend in ("inductor", "inductor_decomps"):
        assert_close(torch.compile(resize, backend=backend)(x), resize(x))
ours = [str(warning.message) for warning in caught if "inductor_decomps" in str(warning.message)]
assert len(ours) == 1 and "{name}" in ours[0], ours
""")


def test_a_newer_torch_is_an_explicit_choice(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    assert f"set {compatibility.OPT_IN}=1" in compatibility.unsupported()
    monkeypatch.setenv(compatibility.OPT_IN, "1")
    assert compatibility.unsupported() is None
    monkeypatch.setattr(torch, "__version__", "2.10.0")
    assert "this is 2.10.0" in compatibility.unsupported()
