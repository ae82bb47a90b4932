import copy
import importlib
import json
import os
import random
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch.testing import assert_close
from torchvision.ops import roi_pool

from inductor_decomps import decisions, inspect
from inductor_decomps.inspection import cli
from tests.conftest import full, needs_triton
from tests.programs.compare import compiling


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm2d(2)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, scale=2):
        self.calls = self.calls + 1
        y = F.interpolate(self.norm(x.mul_(2)), scale_factor=scale, mode="bilinear")
        torch._dynamo.graph_break()
        return F.interpolate(F.dropout(y), scale_factor=1.05)


def enlarge(x):
    return F.interpolate(x, scale_factor=2, mode="bilinear").relu()


@pytest.fixture(scope="module")
def report():
    return inspect(enlarge, torch.rand(1, 2, 5, 5, requires_grad=True))


def test_it_covers_every_graph_and_changes_nothing():
    model, x = Model(), torch.rand(2, 2, 4, 4)
    model.norm.weight.grad = torch.ones(2)
    pending = model.norm.weight.square().sum()
    before = copy.deepcopy((model.state_dict(), x, torch.get_rng_state()))
    for _ in range(2):
        report = inspect(model, x, scale=3)
        assert [graph.phase for graph in report.graphs] == ["forward", "forward", "backward", "backward"]
    line = Model.forward.__code__.co_firstlineno
    assert {(d.file, d.line) for d in report.applied} == {(__file__, line + 2)}
    assert [(d.line, "only rounds" in d.detail, bool(d.advice)) for d in report.declined] == [
        (line + 4, True, True)
    ] * 2
    assert "aten.upsample_nearest2d" in report.aten_calls
    assert_close((model.state_dict(), x, torch.get_rng_state()), before)
    assert (model.norm.weight.grad.tolist(), model.norm.bias.grad) == ([1, 1], None)
    pending.backward()


def test_the_users_compiled_function_is_neither_recompiled_nor_made_dynamic():
    compiled, x = torch.compile(enlarge, backend="inductor_decomps"), torch.rand(1, 2, 5, 5)
    compiled(x)
    assert inspect(compiled, torch.rand(1, 2, 6, 7)).applied
    counters.clear()
    compiled(x)
    assert counters["stats"]["unique_graphs"] == 0


def test_kernels_and_the_comparison_with_stock(report):
    forward = report.graphs[0].kernels
    assert [(k.language, "decomps::resize" in k.source) for k in forward] == [("C++", True)]
    assert {"aten.upsample_bilinear2d", "aten.relu"} <= set(forward[0].ops)
    assert not any("decomps" in kernel.source for kernel in report.stock.kernels)
    assert report.intermediate_bytes < report.stock.intermediate_bytes
    assert report.diff().startswith("--- stock\n+++ plugin\n")
    report.measure(seconds=0)
    assert list(report.microseconds) == ["eager", "stock", "plugin"]
    assert report.difference_from_eager["plugin"] < 1e-6
    assert all(word in str(report) for word in ("Rules applied", "upsample_bilinear2d", "largest difference"))


@needs_triton
def test_triton_source_without_a_gpu(report):
    assert {(kernel.language, "@triton.jit" in kernel.source) for kernel in report.triton().kernels} == {
        ("Triton", True)
    }


def test_what_a_backward_calls_while_it_compiles_has_not_run():
    table, rows = torch.rand(100_000, 16, requires_grad=True), torch.tensor([3, 9, 3])
    report = inspect(lambda table, a, b: (table[a] * table[b]).sum(), table, rows, rows + 1)
    assert report.decisions and not report.missed


def test_a_relative_of_our_ops_is_named():
    with compiling("references"):
        report = inspect(
            lambda x, boxes: roi_pool(x, boxes, 2), torch.rand(1, 2, 8, 8), torch.tensor([[0.0, 1, 1, 5, 6]])
        )
    assert [(d.op, "no kernel" in d.detail) for d in report.missed] == [("torchvision.roi_pool", True)]
    assert "1 such ops ran without it" in report.verdict[1]


def test_it_says_whether_the_kernels_were_built_or_cached():
    x, offset = torch.rand(1, 2, 5, 5), random.SystemRandom().random()  # so that no earlier run has built them
    verdicts = [inspect(lambda x: enlarge(x) + offset, x).measure(seconds=0).verdict[2] for _ in range(2)]
    assert verdicts[0].endswith("Both built their kernels.")
    assert "the plugin's and stock's came from the disk cache" in verdicts[1]


@pytest.mark.parametrize("is_the_users", [True, False])
def test_the_advice_on_a_break_depends_on_whose_it_is(is_the_users, monkeypatch):
    def fn(x):
        for _ in range(2):
            torch._dynamo.graph_break()
            x = F.interpolate(x, scale_factor=2)
        return x

    monkeypatch.setattr(decisions, "is_the_users", lambda file: is_the_users)
    with compiling("references"):
        (missed,) = inspect(fn, torch.rand(1, 2, 5, 5)).missed
    assert ("inside a library" in missed.advice) != is_the_users


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_shows_progress(is_terminal, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    with compiling("references"):
        assert inspect(enlarge, torch.rand(1, 2, 5, 5)).stock
    assert ("compiling as stock, to compare" in capsys.readouterr().err) == is_terminal


def test_saving(report, tmp_path):
    content = json.loads(report.save(tmp_path / "r.json").read_text())
    assert content["plugin"]["graphs"][0]["kernels"][0]["source"] == report.kernels[0].source
    (source,) = (report.save(tmp_path / "folder") / "plugin" / "0_forward").glob("*.cpp")
    assert source.read_text() == report.kernels[0].source
    page = report.save(tmp_path / "r.html").read_text()
    assert "<h4>Stock</h4>" in page and "<h4>Plugin</h4>" in page
    assert not any(outside in page for outside in ("<script", "<link", "src="))


def test_the_users_names_stay_text(report):
    hostile = copy.copy(report)
    hostile.name = "<script>[bold]\x1b[2J"
    assert all(
        "<script>" not in page and "&lt;script&gt;" in page for page in (hostile.to_html(), hostile._repr_html_())
    )
    assert "<script>[bold]\\x1b[2J" in str(hostile)


def test_the_command_runs_an_unmodified_script(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", sys.path[:])
    script = tmp_path / "train.py"
    script.write_text(
        "import sys, torch\n"
        "f = torch.compile(lambda x: torch.nn.functional.interpolate(x, scale_factor=2))\n"
        "print(f(torch.ones(1, 1, int(sys.argv[2]))).shape)\n"
        "sys.exit(3)\n"
    )
    assert cli.main(["inspect", "--save", str(tmp_path / "r.json"), str(script), "--size", "5"]) == 3
    assert "torch.Size([1, 1, 10])" in capsys.readouterr().out
    assert [(d["file"], d["line"]) for d in json.loads((tmp_path / "r.json").read_text())["decisions"]] == [
        (str(script), 2)
    ]


@full
def test_doctor(capsys):
    assert cli.main(["doctor"]) == 0
    assert capsys.readouterr().out.count(" ok") >= 4


def test_a_missing_file_or_triton_is_one_line(capsys, monkeypatch):
    monkeypatch.setattr(cli.importlib.util, "find_spec", lambda name: None)
    assert (cli.main(["inspect", "nowhere.py"]), cli.main(["inspect", "--triton", __file__])) == (1, 1)
    assert capsys.readouterr().err.splitlines() == [
        "inductor-decomps: no such file: nowhere.py",
        "inductor-decomps: Triton is not installed; run: pip install triton",
    ]


def test_the_readmes_demo_runs_every_rule():
    done = subprocess.run([sys.executable, "-m", "inductor_decomps", "demo"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]  # which it is not if a rule did not fire, or differs from eager
    assert all(name in done.stdout for name in ("rotate", "enlarge", "graph_layer", "pool"))


@full
def test_a_missing_compiler_is_one_line():
    command = [sys.executable, "-m", "inductor_decomps", "demo"]
    done = subprocess.run(command, env=os.environ | {"CXX": "no-such-compiler"}, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("inductor-decomps: no C++ compiler was found")


@torch.library.custom_op("other_library::scatter_sum", mutates_args=())
def scatter_sum(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


scatter_sum.register_fake(torch.empty_like)


@torch.compiler.disable
def disabled(x):
    return F.interpolate(x, scale_factor=2)


def broken_loop(x):
    for _ in range(2):
        print(end="")
        x = x.index_add(1, torch.tensor([0, 0]), x)
    return x


def test_ops_that_ran_without_the_plugin_have_a_reason_and_a_line():
    fn = lambda x: scatter_sum(broken_loop(disabled(x)))
    with compiling("generated"):
        report = inspect(fn, torch.rand(1, 2, 3))
    missed = {decision.op: decision for decision in report.missed}
    assert list(missed) == ["aten.upsample_nearest1d", "aten.index_add", "other_library.scatter_sum"]
    assert "compiler.disable" in missed["aten.upsample_nearest1d"].detail
    assert "custom op" in missed["other_library.scatter_sum"].detail
    loop, line = missed["aten.index_add"], broken_loop.__code__.co_firstlineno
    assert (loop.count, loop.user_line, f"graph break at {__file__}:{line + 2}" in loop.detail) == (2, line + 3, True)
    assert report.verdict[0].startswith("Not worth") and "without the plugin" in str(report)


def resized_by(x, name):
    print(end="")
    return F.interpolate(x, scale_factor=len(name))


def test_an_op_past_the_recompile_limit():
    from inductor_decomps.inspection.missed import watched

    compiled = torch.compile(resized_by, backend="eager")
    with torch._dynamo.config.patch(recompile_limit=1), watched() as missed:
        for name in ("a", "bb"):
            compiled(torch.rand(1, 2, 3), name)
    assert "recompile limit" in missed[-1].detail and "name == 'a'" in missed[-1].detail


def test_a_return_to_stock_names_its_ops(monkeypatch):
    monkeypatch.setattr("inductor_decomps.graph.inlining._roots", lambda kernel: 1 / 0)
    with compiling("generated"), pytest.warns(RuntimeWarning, match="as stock"):
        report = inspect(enlarge, torch.rand(1, 2, 5, 5))
    assert [(d.applied, d.op, "ZeroDivisionError" in d.detail) for d in report.decisions] == [
        (False, "interpolate", True)
    ]


def test_layers_of_a_library_are_one_row_with_the_users_line(tmp_path, monkeypatch):
    if not hasattr(torch.jit, "script"):
        pytest.skip("PyG needs torch.jit.script")
    pytest.importorskip("torch_geometric")
    script = tmp_path / "torch" / "layers.py"  # a package is known by where it is installed, not by its name
    script.parent.mkdir()
    script.write_text(
        "import torch\n"
        "from torch_geometric.utils import scatter\n"
        "class Layer(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return scatter(x, torch.arange(4) // 2, dim_size=4)\n"
    )
    monkeypatch.syspath_prepend(script.parent)
    layer = importlib.import_module(script.stem).Layer
    with compiling("generated"):
        (decision,) = inspect(torch.nn.Sequential(layer(), layer(), layer()), torch.rand(4)).applied
    assert (decision.user_file, decision.user_line, decision.count, len(decision.modules)) == (str(script), 5, 3, 3)
    assert "torch_geometric" in decision.file


def test_a_file_that_pyg_generates_is_not_the_users():
    stack = [("model.py", 3), ("/tmp/torch_geometric.nn.conv.gin_conv_GINConv_propagate_x1.py", 90)]
    found = decisions.placed(decisions.Decision("scatter", "aten.index_add", True, "", "", "", 0), stack)
    assert (found.user_file, found.user_line, found.line) == ("model.py", 3, 90)


def test_the_verdict_and_the_profile(report):
    report.measure(seconds=0)
    assert 0 < report.share_of_step["plugin"] < 1 and 0 < report.share_of_step["eager"] < 1
    assert report.peak_bytes["plugin"] >= 2 * 10 * 10 * 4
    timed = copy.copy(report)
    timed.microseconds, timed.compile_seconds = {"eager": 900, "stock": 600, "plugin": 100}, {"stock": 1, "plugin": 4}
    timed.noise = {"stock": 0.3, "plugin": 0.1}
    assert (timed.calls_to_repay, timed.verdict[0]) == (
        6000,
        "Worth turning on: 6.00x the speed of stock, the next best.",
    )
    timed.microseconds["plugin"] = 700
    assert (timed.calls_to_repay, str(timed).startswith("Not worth turning on")) == (None, True)
    assert "within the noise" in timed.verdict[0] and "upsample_bilinear2d" in timed.verdict[1]
    assert {"relu", "threshold_backward"} <= {op.name for op in report.largest_ops if not op.is_ours}


def test_every_version_gets_the_same_draws():
    fn = lambda x: F.dropout(x) * random.random() + torch.rand(1)
    with compiling("generated"):
        report = inspect(fn, torch.rand(50)).measure(seconds=0)
    assert max(report.difference_from_eager.values()) < 1e-6 and "its code is stock's" in report.verdict[0]


def test_the_command_names_recompiles_and_says_that_it_sees_no_worker(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", sys.path[:])
    (script := tmp_path / "train.py").write_text(
        "import torch\n"
        "f = torch.compile(lambda x, label: x + len(label), backend='eager')\n"
        "for label in torch.utils.data.DataLoader(['a', 'bb', 'ccc'], None, num_workers=1):\n"
        "    f(torch.ones(1), label)\n"
    )
    assert cli.main(["inspect", str(script)]) == 0
    printed = capsys.readouterr()
    assert "its 1 worker processes compile is not seen" in printed.out and "label == 'bb'" in printed.out
    assert "Not worth" not in printed.out and "compiled nothing" not in printed.err
