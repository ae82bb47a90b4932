"""Kernels earn their place on a new GPU. Here the CPU stands in for it, through Triton's interpreter."""

import concurrent.futures
import subprocess
import warnings
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from harness.compare import check, run
from inductor_decomps.codegen import devices
from inductor_decomps.codegen.primitives import PRIMITIVES
from inductor_decomps.inspection.cli import kernel_checks
from inductor_decomps.selfcheck import verdicts
from inductor_decomps.selfcheck.checks import CHECKS
from tests.conftest import full, needs_triton

pytestmark = needs_triton
CPU = torch.device("cpu")

# Run by the checking process as it starts.
PLANT = """
import ctypes, jinja2
def planted(compile):
    def wrapper(environment, source, name=None, *args, **kwargs):
        if name == "warp/cuda/sample.py.jinja":
            {}
        return compile(environment, source, name, *args, **kwargs)
    return wrapper
jinja2.Environment.compile = planted(jinja2.Environment.compile)
"""
FAULTS = {
    "its result differs": 'source = source.replace("{{ k.result(", "value *= 2\\n        {{ k.result(")',
    "ended its process with status -11": "ctypes.string_at(0)",
    "compiling as stock": 'source += "    ("',
}


@pytest.fixture
def new_gpu(monkeypatch, tmp_path):
    """Counts the checking processes."""
    monkeypatch.setattr(verdicts, "CHECKED_DEVICES", {"cpu"})
    monkeypatch.setattr(verdicts, "cache_dir", lambda: tmp_path)
    with mock.patch.object(verdicts, "_run", wraps=verdicts._run) as processes:
        yield processes


def warp_and_resize(x, grid):
    return F.interpolate(F.grid_sample(x, grid, align_corners=False), scale_factor=2, mode="bilinear")


def arguments():
    return torch.rand(1, 2, 5, 6, requires_grad=True), torch.rand(1, 3, 4, 2)


@full
def test_the_first_use_checks_once_and_leaves_the_random_state_alone(new_gpu):
    args, state = arguments(), torch.get_rng_state()
    for _ in range(2):
        check(warp_and_resize, *args, fires="Triton sampling", target="triton")
    assert [call.args[0] for call in new_gpu.call_args_list] == [["sampling", "resizing"]]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("fault", [pytest.param(each, marks=[] if "differs" in each else full) for each in FAULTS])
def test_a_faulty_kernel_sends_its_rule_alone_to_stock(new_gpu, fault, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(PLANT.format(FAULTS[fault]))
    monkeypatch.syspath_prepend(tmp_path)
    verdicts._path("resizing", CPU).parent.mkdir(parents=True)
    verdicts._keep(verdicts._path("resizing", CPU), None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            result = check(warp_and_resize, *arguments(), fires="Triton", target="triton")
            assert {decision.rule for decision in result.decisions if decision.applied} == {"resize"}
    (message,) = (str(each.message) for each in caught if "inductor_decomps" in str(each.message))
    assert "the warp rule is off" in message and "check of sampling" in message and fault in message
    assert new_gpu.call_count == 1


def test_ranks_that_start_together_check_once(new_gpu):
    with (
        mock.patch.object(subprocess, "run") as process,
        concurrent.futures.ThreadPoolExecutor(4) as ranks,
    ):
        process.return_value = subprocess.CompletedProcess([], 0, f"{verdicts.STARTED}\n{verdicts.FINISHED}null\n", "")
        assert list(ranks.map(lambda _: verdicts.faults(["sorting"], CPU), range(4))) == [{"sorting": None}] * 4
    assert process.call_count == 1


def test_a_full_gpu_leaves_no_verdict(new_gpu):
    done = subprocess.CompletedProcess([], verdicts.OUT_OF_MEMORY, f"{verdicts.STARTED}\n", "")
    with mock.patch.object(subprocess, "run", return_value=done):
        assert "could not run" in verdicts.faults(["sorting"], CPU)["sorting"]
    assert not verdicts._path("sorting", CPU).exists()


@full
def test_the_doctor_runs_every_check(new_gpu):
    assert [result for *_, result in kernel_checks(CPU)] == ["ok"] * len(CHECKS)


# No Triton template of their own is behind these.
UNCHECKED = "Scatter ThetaGradient ReduceResampled Reordered SortPayloads StreamReduce AddRows Transposed"
UNCHECKED += " EdgeSums StoredAcrossEdges AssignSlice Pad Unfold MaxPool AdaptiveMaxPool"


def test_every_primitive_of_a_family_has_a_check():
    ours = {kind.__name__ for kind in PRIMITIVES.values() if kind.__module__.endswith(".ops")}
    checked = {kind.__name__ for each in CHECKS.values() for kind in each.primitives}
    assert ours - checked == {*UNCHECKED.split()}


@full
@pytest.mark.parametrize("name", [name for name, each in CHECKS.items() if each.primitives])
def test_a_check_uses_the_primitives_that_it_vouches_for(name):
    each, seen = CHECKS[name], set()
    with mock.patch.object(verdicts, "require_passed", lambda graph: seen.update(node.target for node in graph.nodes)):
        check(each.function, *each.arguments(), fires="", target="triton", schedules=each.schedules)
    assert not {kind for kind in each.primitives if kind.op not in seen}


def test_rocm_is_left_to_stock(monkeypatch):
    monkeypatch.setattr(devices, "DEVICES", {"cpu"})
    assert "ROCm" in devices.why_unsupported(torch.device("cuda"))
    monkeypatch.setattr(devices, "why_unsupported", lambda device: "it runs on ROCm")
    result = run(lambda x: F.interpolate(x, scale_factor=2), torch.rand(1, 1, 2, 2))
    assert not result.strategies and set(result.reasons) == {"it runs on ROCm"}
