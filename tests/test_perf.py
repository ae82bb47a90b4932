import json
import subprocess
import sys

import torch

from inductor_decomps.codegen import schedules
from inductor_decomps.scatter.strategy import Strategy
from inductor_decomps.selfcheck import verdicts
from perf import __main__ as command
from perf import accept
from perf.case import Case
from perf.measure import agrees, step_of
from tests.conftest import full, needs_triton


def test_a_value_may_differ_only_at_a_tie_and_never_be_nan():
    x = torch.cat([torch.tensor([2.5]), torch.arange(9999.0) % 7])
    case, want = Case(torch.round, (x,)), x.round()
    changed = lambda at, value: [want.index_fill(0, torch.tensor(at), value)]
    assert agrees(changed(0, 3), [want], 1e-3, case)
    assert not agrees(changed(1, 3), [want], 1e-3, case)
    assert not agrees(changed(0, torch.nan), [want], 1e-3, case)


def test_every_output_of_a_case_is_checked():
    case = Case(lambda x: (x + 1, x * 2), (torch.arange(4.0),))
    want = step_of(case.function, case)()
    assert agrees(step_of(case.function, case)(), want, case.tolerance, case)
    assert not agrees(step_of(lambda x: (x + 1, x * 3), case)(), want, case.tolerance, case)


@full
def test_a_run_writes_its_results_and_can_be_compared(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(sys, "argv", ["perf", "tiny/resize", "--warm", "--seconds=0", f"--out={tmp_path}"])
    assert command.main() == 0
    row = json.loads((tmp_path / "results.json").read_text())["rows"]["tiny/resize"]
    assert (row["plugin"]["right"], row["plugin"]["kernels"], row["plugin"]["peak_bytes"]) == (True, 1, 3 * 16 * 16 * 4)
    assert "| tiny/resize |" in (tmp_path / "results.md").read_text()
    monkeypatch.setattr(sys, "argv", ["perf", "--compare", *[str(tmp_path / "results.json")] * 2])
    assert command.main() == 0
    assert capsys.readouterr().out.rstrip().endswith("| +0% |")


@full
@needs_triton
def test_accepting_a_gpu_is_rehearsed_and_one_failure_hides_no_other(tmp_path, monkeypatch):
    monkeypatch.setitem(accept.CHECKS, "unknown to the worker", None)
    checks = "unknown|bad index|cuDNN"  # the last has a quote in its name
    monkeypatch.setattr(sys, "argv", ["accept", checks, "--rehearse", "--workers=1", f"--out={tmp_path}"])
    assert accept.main() == 1
    record = json.loads((tmp_path / "accept.json").read_text())
    assert [check["outcome"][:6] for check in record["checks"].values()] == ["passed", "passed", "failed"]
    assert list(record["timings"]["rows"]) == ["tiny/resize"]
    table = (tmp_path / "accept.md").read_text()
    assert "| bad index | passed |" in table and "| warp by cuDNN's options | passed |" in table


@full
@needs_triton
def test_the_gpu_checks_pass_in_the_interpreter_and_reach_every_schedule():
    try:
        found = [
            accept._check_here(name, "triton") for name in sorted(accept.CHECKS, key="repeatable gradients".__eq__)
        ]
    finally:
        torch.use_deterministic_algorithms(False)
        verdicts.CHECKED_DEVICES.add("cuda")
    only_in_cpp = {Strategy.STREAMED, Strategy.ADD_ROWS}
    kinds = {str(kind) for kind in schedules.KINDS - only_in_cpp if ".cpu." not in kind.__module__}
    assert kinds <= {kind for check in found for kind in check["schedules"]}


@full
def test_a_clone_that_is_not_installed_knows_the_backend_and_every_timed_case():
    script = """
import importlib.metadata, torch
importlib.metadata.entry_points = lambda **_: importlib.metadata.EntryPoints()
assert "inductor_decomps" not in torch.compiler.list_backends()
from perf import __main__, accept
assert set(accept.timed_cases()) <= set(__main__.CASES)
torch._dynamo.lookup_backend("inductor_decomps")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
