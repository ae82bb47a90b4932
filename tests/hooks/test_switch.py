import io
import json
import logging
import os
import pathlib
import shutil
import subprocess
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.testing import assert_close

import inductor_decomps
from inductor_decomps import decisions, disable, disabled, enable, enabled, rules, switch
from inductor_decomps.hooks import compatibility, compiler
from inductor_decomps.hooks.inspecting.recording import recorded

aten = torch.ops.aten


def both(x, grid):
    return F.interpolate(F.grid_sample(x, grid, align_corners=False), scale_factor=2, mode="bilinear") + 1


def arguments():
    return torch.rand(1, 2, 5, 6), torch.rand(1, 4, 4, 2)


def rules_in_use(compiled, *args):
    """From the kernels that a call actually runs."""
    ran = []
    previous = sys.getprofile()
    sys.setprofile(lambda frame, event, _: ran.append(frame.f_code) if frame.f_code.co_name == "call" else None)
    try:
        result = compiled(*args)
    finally:
        sys.setprofile(previous)
    source = pathlib.Path([code for code in ran if "args" in code.co_varnames][-1].co_filename).read_text()
    assert_close(result, both(*args))
    return {rule for rule in ("warp", "resize") if f"decomps::{rule}" in source}


def test_a_compiled_function_follows_the_switch():
    compiled, args = torch.compile(both), arguments()
    assert rules_in_use(compiled, *args) == set()
    counters.clear()
    for _ in range(2):
        enable()
        assert rules_in_use(compiled, *args) == {"warp", "resize"}
        disable("warp")
        assert rules_in_use(compiled, *args) == {"resize"}
        disable()
        assert rules_in_use(compiled, *args) == set()
    assert counters["stats"]["unique_graphs"] <= 3


def test_the_named_backend_uses_every_rule_that_is_not_in_a_disabled_block():
    compiled, args = torch.compile(both, backend="inductor_decomps"), arguments()
    disable()
    assert rules_in_use(compiled, *args) == {"warp", "resize"}
    with disabled("resize"):
        assert rules_in_use(compiled, *args) == {"warp"}
    assert rules_in_use(compiled, *args) == {"warp", "resize"}


def test_blocks_nest_decorate_and_restore_on_an_exception():
    @enabled("warp")
    def inner():
        return switch.for_default_backend

    with enabled("resize"):
        with pytest.raises(KeyError), disabled():
            assert (inner(), inner()) == ("warp", "warp")
            raise KeyError
        assert (switch.for_default_backend, inner()) == ("resize", "warp resize")
    assert (switch.for_default_backend, switch.for_named_backend) == ("", " ".join(rules.NAMES))


@pytest.mark.parametrize("function", [enable, disable, enabled, disabled, inductor_decomps.decompositions])
def test_an_unknown_rule_lists_the_valid_ones(function):
    with pytest.raises(ValueError, match=r"'wrap'.*'warp', 'resize', 'scatter'"):
        function("wrap")


def test_a_backward_that_first_runs_after_the_block_matches_its_forward():
    x, grid = arguments()
    with recorded() as graphs:
        with enabled():
            out = torch.compile(both)(x.requires_grad_(), grid)
        (gradient,) = torch.autograd.grad(out.sum(), x)
    assert_close(gradient, torch.autograd.grad(both(x, grid).sum(), x)[0])
    assert [("decomps::warp" in graph.source, graph.aten_calls) for graph in graphs] == [(True, [])] * 2


def test_when_off_the_code_is_stocks():
    from torch._inductor.compile_fx import compile_fx

    def source(backend):
        torch._dynamo.reset()
        with recorded() as graphs:
            torch.compile(both, backend=backend)(*arguments())
        return [kernel.source for kernel in graphs[0].kernels]

    switch.serve_named_backend()
    before = source(compile_fx)
    with disabled():
        kernels = dict(aten.upsample_bilinear2d.vec.py_kernels)
    with enabled():
        assert source("inductor") != before
    with disabled():
        assert source("inductor") == source("inductor_decomps") == source(compile_fx) == before
        assert aten.upsample_bilinear2d.vec.py_kernels == kernels


class AddTwoInstead(CustomGraphPass):
    def __call__(self, graph):
        for node in graph.find_nodes(op="call_function", target=aten.add.Tensor):
            node.update_arg(1, 2) if node.args[1] == 1 else None

    def uuid(self):
        return "two"


@pytest.mark.parametrize("backend", ["inductor", "inductor_decomps"])
@pytest.mark.parametrize("slot", ["joint_custom_post_pass", "post_grad_custom_post_pass"])
def test_a_users_passes_and_options_still_apply(backend, slot):
    args, options = arguments(), {slot: AddTwoInstead(), "epilogue_fusion": False}
    with enabled(), recorded() as graphs:
        assert_close(torch.compile(both, backend=backend, options=options)(*args), both(*args) + 1)
    assert ["decomps::" in kernel.source for kernel in graphs[0].kernels] == [True, True, False]


def test_a_mode_and_a_pass_from_the_global_config_still_apply():
    seen = []
    note = lambda graph: seen.append(torch._inductor.config.max_autotune)
    with torch._inductor.config.patch(post_grad_custom_post_pass=note):
        assert rules_in_use(torch.compile(both, backend="inductor_decomps", mode="max-autotune"), *arguments())
    assert seen == [True]


def test_compiling_from_two_threads():
    args, results = arguments(), {}

    def work(scale):
        results[scale] = torch.compile(lambda *a: both(*a) * scale, backend="inductor_decomps")(*args)

    threads = [threading.Thread(target=work, args=(scale,)) for scale in (2, 3)]
    with torch._dynamo.config.patch(specialize_int=True):
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert_close(results, {scale: both(*args) * scale for scale in (2, 3)})


def test_decisions_are_logged(monkeypatch, request):
    text = io.StringIO()
    monkeypatch.setattr(decisions.log, "handlers", [logging.StreamHandler(text)])
    decisions.log.setLevel(logging.INFO)
    request.addfinalizer(lambda: decisions.log.setLevel(logging.NOTSET))
    with recorded():
        torch.compile(both, backend="inductor_decomps")(*arguments())
    line = both.__code__.co_firstlineno + 1
    assert f"{__file__}:{line}: warp applied to aten.grid_sampler_2d: C++" in text.getvalue()


def moved(*_, **__):
    raise AttributeError("no such thing as make_loader")


@pytest.mark.parametrize(
    ("patch", "cause"),
    [((compiler, "compile_with", moved), "make_loader"), ((torch, "__version__", "2.99.0"), "this is 2.99.0")],
)
def test_on_a_torch_that_has_moved_it_warns_once_and_compiles_as_stock(monkeypatch, patch, cause):
    monkeypatch.setattr(*patch)
    monkeypatch.setattr(compatibility, "_warned", set())
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        for _ in range(2):
            torch._dynamo.reset()
            assert rules_in_use(torch.compile(both, backend="inductor_decomps"), *arguments()) == set()
    assert sum("inductor_decomps" in str(warning.message) for warning in caught) == 1


def test_other_devices_are_declined():
    with decisions.collected() as made:
        torch.compile(both, backend="inductor_decomps")(*(a.to("meta") for a in arguments()))
    assert {decision.detail for decision in made} == {"it runs on meta"}


SCRIPT = """
import json, sys, torch, inductor_decomps
from torch._dynamo.utils import counters
from torch._inductor.utils import run_and_get_code

torch.manual_seed(0)
fn = lambda x: torch.nn.functional.interpolate(x, scale_factor=2, mode="linear") * float(sys.argv[1])
for state in sys.argv[2:]:
    (inductor_decomps.enable if state == "on" else inductor_decomps.disable)()
    counters.clear()
    x = torch.rand(1, 2, 5, requires_grad=True)
    (gradient,), code = run_and_get_code(lambda: torch.autograd.grad(torch.compile(fn)(x).sum(), x))
    torch.testing.assert_close(gradient, torch.autograd.grad(fn(x).sum(), x)[0])
    print(json.dumps([["decomps::" in text for text in code], counters["inductor"]["fxgraph_cache_hit"]]))
"""


def test_disk_caches_are_hit_when_warm_and_never_stale(tmp_path):
    package = shutil.copytree(pathlib.Path(inductor_decomps.__file__).parent, tmp_path / "inductor_decomps")
    novel = str(int.from_bytes(os.urandom(3), "big") / 2**24)  # a graph that no earlier run has cached

    def start(*states, **variables):
        command = [sys.executable, "-c", SCRIPT, novel, *states]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, env=os.environ | variables)

    def outcome(process):
        return [json.loads(line) for line in process.communicate()[0].splitlines()]

    ours, stocks = [True, True], [False, False]
    first, beside = start("on", "off", "on"), start("off")  # two processes fill one cache at once
    assert [[code for code, _ in outcome(process)] for process in (first, beside)] == [[ours, stocks, ours], [stocks]]
    assert outcome(start("off", "on")) == [[stocks, 2], [ours, 2]]
    if torch.backends.cpu.get_cpu_capability() != "DEFAULT":  # as when two kinds of machine share a home folder
        assert outcome(start("on", ATEN_CPU_CAPABILITY="default")) == [[ours, 0]]
    with (package / "resize" / "cpu" / "passes.h").open("a") as header:
        header.write("// edited\n")
    assert outcome(start("on")) == [[ours, 0]]
