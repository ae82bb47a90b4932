import json
import sys

from perf import __main__ as command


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
