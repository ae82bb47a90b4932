import json
import sys

import torch

from perf import __main__ as command
from perf.case import Case
from perf.measure import agrees


def test_a_value_may_differ_only_at_a_tie_and_never_be_nan():
    x = torch.cat([torch.tensor([2.5]), torch.arange(9999.0) % 7])
    case, want = Case(torch.round, (x,)), x.round()
    changed = lambda at, value: [want.index_fill(0, torch.tensor(at), value)]
    assert agrees(changed(0, 3), [want], 1e-3, case)
    assert not agrees(changed(1, 3), [want], 1e-3, case)
    assert not agrees(changed(0, torch.nan), [want], 1e-3, case)


def test_a_run_writes_its_results_and_can_be_compared(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "_keep_freed_memory", lambda: None)
    monkeypatch.setattr(sys, "argv", ["perf", "tiny/resize", "--warm", "--seconds=0", f"--out={tmp_path}"])
    assert command.main() == 0
    row = json.loads((tmp_path / "results.json").read_text())["rows"]["tiny/resize"]
    assert (row["plugin"]["right"], row["plugin"]["kernels"], row["plugin"]["peak_bytes"]) == (True, 1, 3 * 16 * 16 * 4)
    assert "| tiny/resize |" in (tmp_path / "results.md").read_text()
    monkeypatch.setattr(sys, "argv", ["perf", "--compare", *[str(tmp_path / "results.json")] * 2])
    assert command.main() == 0
    assert capsys.readouterr().out.rstrip().endswith("| +0% |")
