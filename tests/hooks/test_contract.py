"""What the plugin relies on in torch. Run this first on a new torch: it takes a minute, and names what has moved."""

import ast
import pathlib
import re
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

import inductor_decomps
from harness.compare import assert_matches, check, eager, outputs_and_gradients, run
from inductor_decomps import decisions
from inductor_decomps.codegen import vectors
from inductor_decomps.codegen.kernel import templates
from inductor_decomps.hooks import probe
from inductor_decomps.hooks.compatibility import torch_version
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


def generated(fn, *args):
    if torch.backends.cpu.get_cpu_capability() == "DEFAULT":
        pytest.skip("Inductor writes no vector code here")
    with compiling("generated"), recorded() as graphs:
        torch.compile(fn, backend="inductor_decomps")(*args)
    return graphs[0].source


def test_inductor_takes_each_faster_call_from_our_subclass():
    def fn(x, mask, index):
        picked = x[0].index_select(0, index) * x.flatten()[:64]
        picked = sum((picked * n).sin() for n in range(2, 8))  # enough work for Inductor to vectorise the gather
        rows = x.index_select(0, index)
        functions = rows.tanh() + rows.exp() * rows.log1p() - rows.sigmoid()
        return picked, rows[:, :21].masked_fill(mask, 2), functions + torch.arange(25.0, dtype=torch.float32)

    source = generated(fn, torch.rand(37, 25), torch.rand(64, 21) > 0.5, torch.randint(25, (64,)))
    called = set(re.findall(r"decomps::(\w+)[<(]", source))
    assert {"load_lanes", "load_mask", "store_lanes", "gather_lanes"} <= called
    assert "count_from" in called or torch_version() < (2, 14)  # torch 2.11 counts in float64
    assert {f"inline_{name}" for name in vectors._INLINE_FUNCTIONS} <= called
    assert "#define INDUCTOR_DECOMPS_CODEGEN_INCLUDE_TORCH_VECTORS_H" in source


def test_a_checked_parallel_loop_of_inductors_carries_its_exception_out():
    with torch._inductor.config.patch({"cpp.min_chunk_size": 1}):
        source = generated(lambda x, index: x[index] + 1, torch.rand(37), torch.randint(37, (640,)))
    assert source.count("#pragma omp parallel") == source.count("std::rethrow_exception(error)") == 1


def test_a_tail_of_inductors_can_be_widened_into_padding():
    edits, edit = [], templates().filters["into_padding"]

    def watched(code, *args):
        edits.append(edit(code, *args) != code)
        return edit(code, *args)

    def fn(x, edges):
        return torch.zeros_like(x).index_add(0, edges[1], x[edges[0]] * 2)

    with mock.patch.dict(templates().filters, into_padding=watched), mock.patch.object(templates(), "cache", None):
        generated(fn, torch.rand(9, 21), torch.randint(9, (2, 90)))
    assert any(edits)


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
