"""Kernels earn their place on a new GPU. Here the CPU stands in for it, through Triton's interpreter."""

import concurrent.futures
import dataclasses
import logging
import pathlib
import pickle
import sys
import warnings
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.exc import InductorError
from torch.utils.checkpoint import checkpoint

import inductor_decomps
from harness.compare import assert_matches, check, eager, on, outputs_and_gradients, run
from inductor_decomps import decisions, rules
from inductor_decomps.codegen import devices
from inductor_decomps.codegen.checks import Case
from inductor_decomps.codegen.triton import TritonKernel
from inductor_decomps.compiler import overlay_of
from inductor_decomps.hooks.inspecting import emulation
from inductor_decomps.inspection.cli import all_checks, kernel_checks
from inductor_decomps.selfcheck import process, running, verdicts
from inductor_decomps.selfcheck.running import Outcome
from inductor_decomps.sparse import cuda, selection
from inductor_decomps.window.ops import Fold
from tests.conftest import full, needs_triton
from tests.hooks import planted

pytestmark = needs_triton
CPU, PASS = torch.device("cpu"), Outcome(None)
CHECKS = {each.name: each for each in all_checks()}
FOLDING = [each for each in rules.load("window").checks if Fold in each.primitives and not each.is_conditional]


@pytest.fixture(autouse=True)
def _a_new_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(verdicts, "CHECKED_DEVICES", {"cpu"})
    monkeypatch.setattr(verdicts, "cache_dir", lambda: tmp_path)
    monkeypatch.setattr(verdicts, "_exclusive", set())


@pytest.fixture
def processes():
    with mock.patch.object(process, "run", wraps=process.run) as started:
        yield started


@pytest.fixture
def all_pass(processes):
    """With no real process."""
    processes.side_effect = lambda checks, *_: [PASS] * len(checks)
    return processes


@pytest.fixture
def exclusive(processes):
    processes.side_effect = process.NoContext
    return processes


@pytest.fixture
def said():
    lines = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: lines.append(record.getMessage())
    decisions.log.addHandler(handler)
    yield lines
    decisions.log.removeHandler(handler)


def asked_of(processes):
    return [[each.name for each in call.args[0]] for call in processes.call_args_list]


def stored(folder):
    return {path.stem: path.read_text() for path in folder.rglob("*.json")}


def passes(*checks):
    return {f"{each.rule} {each.name}": "null" for each in checks}


def warp(x, grid, mode="bilinear", padding="zeros"):
    return F.grid_sample(x, grid, mode, padding, align_corners=False)


def warp_and_fold(x, grid):
    return F.fold(warp(x, grid).flatten(2), (4, 5), 2)


def arguments():
    return torch.rand(1, 4, 5, 6), torch.rand(1, 3, 4, 2)


def assert_only_the_warp_goes_to_stock(fault):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            result = check(warp_and_fold, *arguments(), fires="Triton", target="triton")
            assert {decision.rule for decision in result.decisions if decision.applied} == {"window"}
    (message,) = (str(each.message) for each in caught if "inductor_decomps" in str(each.message))
    assert "the warp rule is off" in message and "check of sampling" in message and fault in message


# Which checks a graph waits for.


def half(*shape):
    return torch.rand(shape).half()


RESIZING = ["resizing", "resizing in strips", "resizing at changing sizes"]
NEEDS = {
    "inference": (warp, arguments, ["sampling"]),
    "training": (warp, lambda: [a.requires_grad_() for a in arguments()], ["sampling", "gradients of samples"]),
    "options": (
        lambda x, grid: warp(x, grid, "bicubic", "reflection"),
        arguments,
        ["sampling", "bicubic sampling", "reflected sampling"],
    ),
    "a half volume": (
        warp,
        lambda: (half(1, 1, 3, 4, 5), half(1, 2, 3, 4, 3)),
        ["sampling", "sampling of volumes", "sampling in float16"],
    ),
    "a resize": (lambda x: F.interpolate(x, (7, 9)), lambda: arguments()[:1], RESIZING),
    "a reduced resize": (
        lambda x: F.interpolate(x, (20, 24), mode="bilinear").amax(1),
        lambda: arguments()[:1],
        ["resizing at changing sizes", "reductions of resized images"],
    ),
    "nothing of ours": (torch.sin, lambda: arguments()[:1], []),
}


@pytest.mark.parametrize("name", NEEDS)
def test_a_graph_waits_only_for_its_own_checks_and_says_so_in_one_line(name, all_pass, said):
    function, make, needed = NEEDS[name]
    for _ in range(2):
        run(function, *make(), target="triton")
    assert asked_of(all_pass) == ([needed] if needed else [])
    assert len(said) == all_pass.call_count
    assert all("happens once" in line and line.endswith(", ".join(needed)) and "\n" not in line for line in said)


def test_ranks_that_start_together_check_once(all_pass):
    with concurrent.futures.ThreadPoolExecutor(4) as ranks:
        faults = ranks.map(lambda _: verdicts.first_fault([CHECKS["radix sorts"]], CPU, overlay_of), range(4))
        assert list(faults) == [None] * 4
    assert all_pass.call_count == 1


def test_a_damaged_verdict_is_no_verdict(all_pass, tmp_path):
    verdicts.first_fault([CHECKS["folding"]], CPU, overlay_of)
    verdicts._path(CHECKS["folding"], CPU).write_text("")
    assert verdicts.first_fault([CHECKS["folding"]], CPU, overlay_of) is None
    assert all_pass.call_count == 2 and stored(tmp_path) == {"window folding": "null"}


def test_a_pass_in_tritons_interpreter_says_nothing_of_the_gpu(all_pass, monkeypatch):
    with monkeypatch.context() as interpreted:
        interpreted.setenv("TRITON_INTERPRET", "1")
        verdicts.first_fault([CHECKS["folding"]], CPU, overlay_of)
    assert verdicts.known(CHECKS["folding"], CPU) is None


# The checking process.


def test_a_wrong_kernel_sends_its_rule_alone_to_stock_though_compiling_is_disabled(processes, tmp_path, monkeypatch):
    """This process has read the setting already. The checking one also gets an entry that is no string in its path."""
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    monkeypatch.setattr(sys, "path", [*sys.path, pathlib.Path("elsewhere")])
    wrong = dataclasses.replace(CHECKS["sampling"], build=planted.with_a_wrong_kernel)
    monkeypatch.setattr(rules.load("warp").checks, "added", [wrong])
    verdicts._path(wrong, CPU).parent.mkdir(parents=True)
    for each in FOLDING:
        verdicts._keep(each, CPU, PASS)
    assert_only_the_warp_goes_to_stock("its result differs")
    assert asked_of(processes) == [["sampling"]] and "differs" in stored(tmp_path)["warp sampling"]


@pytest.mark.parametrize(
    ("build", "words", "is_stored"),
    [
        (planted.reads_address_zero, "it crashed: its process ended with status -11", True),
        (planted.is_terminated, "could not run: its process ended with status -15", False),
        pytest.param(planted.crashes_before_its_kernels, "could not run", False, marks=full),
        pytest.param(planted.hangs, "could not run: TimeoutExpired", False, marks=full),
    ],
)
def test_a_process_that_ends_early_keeps_its_passes_and_only_a_kernels_crash(
    build, words, is_stored, tmp_path, monkeypatch
):
    if build is planted.hangs:
        monkeypatch.setattr(process, "SECONDS_FOR_A_CHECK", 20)
    builds = {"first": planted.passes, "second": build, "third": planted.passes}
    assert words in verdicts.first_fault([planted.in_eager(*each) for each in builds.items()], CPU, None)
    assert stored(tmp_path)["warp first"] == "null"
    assert set(stored(tmp_path)) == ({"warp first", "warp second"} if is_stored else {"warp first"})


def serving_here(monkeypatch):
    def wait(folder, seconds):
        with monkeypatch.context() as inside:
            inside.chdir(folder)
            process.serve()
        return 0, "it ended"

    monkeypatch.setattr(process, "_wait_for_process", wait)


def test_a_process_that_gets_no_context_says_so(monkeypatch):
    serving_here(monkeypatch)
    busy = RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
    with mock.patch.object(torch, "ones", side_effect=busy), pytest.raises(process.NoContext):
        process.run([CHECKS["folding"]], CPU, overlay_of)


def test_a_process_does_not_vouch_for_another_version(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / process._JOB).write_bytes(pickle.dumps(("another", [CHECKS["folding"]], CPU, overlay_of)))
    with pytest.raises(SystemExit, match="other versions"):
        process.serve()


def test_a_process_that_cannot_start_leaves_no_verdict(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    assert "could not run: FileNotFoundError" in verdicts.first_fault([CHECKS["folding"]], CPU, overlay_of)
    assert not stored(tmp_path)


@full
def test_the_first_use_checks_once_and_leaves_the_random_state_alone(processes, tmp_path):
    args, state = arguments(), torch.get_rng_state()
    for _ in range(2):
        check(warp_and_fold, *args, fires="Triton sampling", target="triton")
    assert asked_of(processes) == [["sampling", *(each.name for each in FOLDING)]]
    assert stored(tmp_path) == passes(CHECKS["sampling"], *FOLDING)
    assert torch.equal(state, torch.get_rng_state())


@full
def test_the_doctor_runs_every_check(processes):
    assert [result for *_, result in kernel_checks(CPU)] == ["ok"] * len(CHECKS)
    assert asked_of(processes) == [list(CHECKS)]


def test_the_doctor_replaces_verdicts_and_goes_on_after_a_fault(processes):
    processes.side_effect = lambda checks, *_: [running.could_not_run("the GPU was full")]
    assert all("full" in result for *_, result in kernel_checks(CPU))
    processes.side_effect = lambda checks, *_: [Outcome("wrong") if checks[0].name == "roi_align" else PASS]
    assert [row[::2] for row in kernel_checks(CPU) if row[-1] != "ok"] == [["warp: roi_align", "wrong"]]


# What an outcome proves.

TRITON_IS_FULL = RuntimeError("Triton Error [CUDA]: out of memory")
ERRORS = {
    "torch's memory": (torch.OutOfMemoryError("CUDA out of memory"), False),
    "Triton's memory": (TRITON_IS_FULL, False),
    "wrapped memory": (InductorError(torch.OutOfMemoryError("CUDA out of memory"), None), False),
    "a full disk": (OSError(28, "No space left on device"), False),
    "a bad chip": (RuntimeError("CUDA error: uncorrectable ECC error encountered"), False),
    "a bad address": (RuntimeError("CUDA error: an illegal memory access was encountered"), True),
    "an assert": (RuntimeError("Triton Error [CUDA]: device-side assert triggered"), True),
}


@pytest.mark.parametrize("name", ERRORS)
def test_of_the_errors_in_a_launch_only_the_kernels_own_are_stored(name, exclusive, tmp_path):
    error, is_stored = ERRORS[name]
    with mock.patch.object(emulation.Kernel, "run", side_effect=error):
        fault = verdicts.first_fault([CHECKS["validity masks"]], CPU, overlay_of)
    assert type(error).__name__ in fault and bool(stored(tmp_path)) == is_stored


def test_a_kernel_that_does_not_compile_is_off_for_this_process_only(exclusive, tmp_path):
    with mock.patch.object(TritonKernel, "source", side_effect=TRITON_IS_FULL):
        assert_only_the_warp_goes_to_stock("out of memory")
    assert stored(tmp_path) == passes(*FOLDING)


def test_a_backward_that_would_fall_back_to_references_does_not_pass():
    source = TritonKernel.source

    def failing(kernel, template, arguments):
        assert "transposed" not in template, "no backward"
        return source(kernel, template, arguments)

    with mock.patch.object(TritonKernel, "source", failing):
        outcome = running.run(dataclasses.replace(CHECKS["nearest sampling"], kernels=()), CPU, overlay_of)
    assert "no backward" in outcome.fault and not outcome.is_verdict


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("folding", {"kernels": ["sample"]}, "did not launch sample"),
        ("folding", {"rule": "resize"}, "has no Fold"),
        ("nearest sampling", {"build": CHECKS["validity masks"].build}, "has no Sample"),
        ("sparse selection", {"build": planted.passes}, "did not launch wrap, search, fill"),
    ],
)
def test_right_results_without_the_kernels_are_no_pass(name, changes, words):
    outcome = running.run(dataclasses.replace(CHECKS[name], **changes), CPU, overlay_of)
    assert words in outcome.fault and not outcome.is_verdict


@pytest.mark.parametrize("wrong", [lambda x: x * 1.002, lambda x: x * torch.nan, lambda x: x[None], torch.zeros_like])
def test_a_small_error_a_nan_or_another_shape_is_a_wrong_result(wrong):
    each = planted.in_eager("wrong", lambda make: Case(wrong, [make.floats(9)], reference=torch.clone))
    assert running.run(each, CPU, None) == Outcome("its result differs from eager's")


# A GPU in exclusive-process mode.


def test_checks_run_in_this_process_if_the_gpu_takes_no_other(exclusive, said, tmp_path):
    args, state = arguments(), torch.get_rng_state()
    result = check(warp_and_fold, *args, fires="Triton sampling", target="triton")
    assert stored(tmp_path) == passes(CHECKS["sampling"], *FOLDING)
    assert len(result.strategies) == 2 and (exclusive.call_count, len(said)) == (1, 1)
    assert torch.equal(state, torch.get_rng_state())


def test_a_wrong_kernel_is_found_in_this_process_too(exclusive, tmp_path):
    source = TritonKernel.source

    def shifted(kernel, template, arguments):
        return source(kernel, template, arguments | {"units": "pixels"})

    with mock.patch.object(TritonKernel, "source", shifted):
        assert_only_the_warp_goes_to_stock("its result differs")
    assert "differs" in stored(tmp_path)["warp sampling"]


def test_the_users_modes_do_not_reach_a_check_in_this_process(exclusive, deterministic, tmp_path):
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16), torch.device("cpu"):
        run(lambda x, grid: warp(x, grid, "nearest"), *arguments(), target="triton", dynamic=True)
    assert stored(tmp_path) == {"warp sampling": "null", "warp nearest sampling": "null"}
    assert torch.are_deterministic_algorithms_enabled()


def test_a_check_in_this_process_does_not_disturb_a_checkpoint_around_it(exclusive, tmp_path):
    args = [arg.requires_grad_() for arg in arguments()]
    with on("triton"), inductor_decomps.enabled(), decisions.collected() as made:
        compiled = torch.compile(warp, fullgraph=True)
        got = outputs_and_gradients(lambda *args: checkpoint(compiled, *args, use_reentrant=False), args)
    assert_matches(got, eager(warp, args))
    assert any(decision.applied for decision in made)
    assert stored(tmp_path) == {"warp sampling": "null", "warp gradients of samples": "null"}


@full
def test_a_package_waits_for_checks_in_this_process_too(exclusive, tmp_path):
    class Warp(torch.nn.Module):
        def forward(self, x, grid):
            return warp(x, grid)

    args = arguments()
    with inductor_decomps.enabled(), decisions.collected() as made:
        program = torch.export.export(Warp(), args)
        path = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "warp.pt2"))
    assert_matches([torch._inductor.aoti_load_package(path)(*args)], [warp(*args)])
    assert any(decision.applied for decision in made) and stored(tmp_path) == passes(CHECKS["sampling"])


def test_sparse_selection_runs_its_own_check_and_warns_if_that_fails(exclusive, tmp_path):
    has_passed = selection._has_passed.__wrapped__
    assert has_passed(CPU) and stored(tmp_path) == {"sparse sparse selection": "null"}
    verdicts._forget([CHECKS["sparse selection"]], CPU)
    select = cuda.select

    def doubled(indices, values, *rest, **options):
        return select(indices, 2 * values, *rest, **options)

    with mock.patch.object(cuda, "select", doubled), pytest.warns(UserWarning, match=r"runs on the CPU.*differs"):
        assert not has_passed(CPU)


def test_rocm_is_left_to_stock(monkeypatch):
    monkeypatch.setattr(devices, "DEVICES", {"cpu"})
    assert "ROCm" in devices.why_unsupported(torch.device("cuda"))
    monkeypatch.setattr(devices, "why_unsupported", lambda device: "it runs on ROCm")
    result = run(lambda x: F.interpolate(x, scale_factor=2), torch.rand(1, 1, 2, 2))
    assert not result.strategies and set(result.reasons) == {"it runs on ROCm"}
