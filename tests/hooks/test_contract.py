"""What the plugin relies on in torch. Run this first on a new torch: it takes a minute, and names what has moved."""

import ast
import pathlib
import re

import pytest
import torch
import torch.nn.functional as F

import inductor_decomps
from harness.compare import assert_matches, check, eager, outputs_and_gradients, run
from inductor_decomps import decisions
from inductor_decomps.codegen import vectors
from inductor_decomps.hooks import probe
from inductor_decomps.hooks.inspecting.recording import recorded
from tests.conftest import needs_triton, quick
from tests.hooks.test_modes import arguments, assert_all_fired, model
from tests.programs.compare import compiling

pytestmark = quick
PACKAGE = pathlib.Path(inductor_decomps.__file__).parent


def modules_outside(*folders):
    files = [file for file in PACKAGE.rglob("*.py") if file.relative_to(PACKAGE).parts[0] not in folders]
    return {str(file.relative_to(PACKAGE)): file.read_text() for file in files}


def test_torch_has_every_name():
    assert probe.missing_names() == probe.missing_names(for_reports=True) == []


def test_only_hooks_codegen_and_stock_name_anything_private_in_torch():
    is_private = re.compile(r"\._(?!_)").search
    found = {
        (file, name)
        for file, text in modules_outside("hooks", "codegen", "stock").items()
        for name in probe.names_in(text)
    }
    assert {(file, name) for file, name in found if is_private(name)} == set()


def test_only_the_table_patches_torch():
    """The interpreter's patches are to Triton."""
    for file, text in modules_outside().items():
        if file not in ("hooks/patches.py", "hooks/inspecting/interpreter.py"):
            assert "mock" not in text, file
            assigned = (node for node in ast.walk(ast.parse(text)) if isinstance(getattr(node, "ctx", 0), ast.Store))
            assert not [name for name in map(ast.unparse, assigned) if name.startswith("torch.")], file


def test_every_rule_decomposes_rewrites_and_generates_code():
    args = arguments()
    with compiling("generated"), recorded() as graphs, decisions.collected() as made:
        got = outputs_and_gradients(torch.compile(model, backend="inductor_decomps"), args)
    assert_matches(got, eager(model, args))
    assert_all_fired(made)
    assert [(graph.phase, graph.aten_calls) for graph in graphs] == [
        ("forward", ["aten.clone"]),
        ("backward", []),
    ]  # theta


def test_every_rewrite_of_inductors_cpp_matches():
    if torch.backends.cpu.get_cpu_capability() == "DEFAULT":
        pytest.skip("Inductor writes no vector code here")

    def fn(x, mask, index):
        picked = x[0][index] * x.flatten()[:64]
        picked = sum((picked * n).sin() for n in range(2, 8))  # enough work for Inductor to vectorise the gather
        return (
            picked,
            (x[:, :21] + torch.arange(21)).masked_fill(mask, 2),
            x.tanh() + torch.arange(25.0, dtype=torch.float32),
        )

    with compiling("generated"), recorded() as graphs:
        torch.compile(fn)(torch.rand(37, 25), torch.rand(37, 21) > 0.5, torch.randint(25, (64,)))
    source = graphs[0].source
    assert vectors.STOCK_PREFIX in source and vectors.has_very_slow_calls(source)
    assert [pattern for pattern, _ in vectors._REWRITES if not re.search(pattern, source)] == []


def test_a_cpp_kernel_builds_and_takes_a_consumer():
    result = check(lambda x: F.interpolate(x, size=19, mode="linear").relu(), torch.rand(1, 2, 7), fires="C++")
    assert [("decomps_" in kernel.name, "static_cast<int64_t>(7L)" in kernel.source) for kernel in result.kernels] == [
        (True, False)
    ]


@needs_triton
def test_a_triton_kernel_runs_and_is_given_to_the_autotuner():
    fn, args = lambda x, grid: F.grid_sample(x, grid, align_corners=True).relu(), torch.rand(2, 1, 4, 4, 2)
    (kernel,) = check(fn, *args, fires="Triton", target="triton", mode="max-autotune-no-cudagraphs").kernels
    assert all(word in kernel.source for word in ("user_autotune", "triton_meta=", "inductor_meta="))
    assert len(run(fn, *args, target="triton").kernels) == 1
