"""The command line: `demo`, `inspect` and `doctor`."""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import multiprocessing
import operator
import os
import platform
import runpy
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch
from rich.console import Console

from .. import decisions, rules, sparse, switch
from ..compiler import overlay_of
from ..hooks import compatibility
from ..hooks.eager import cpp_compiler
from ..hooks.inspecting.recording import recorded
from .examples import example
from .report import Report, inspect
from .tables import Table, drawn, printable

if TYPE_CHECKING:
    from ..codegen.checks import Check

# A warp's coordinates are computed in another order than eager's, which at 500 pixels moves a sample by about this.
TOLERANCE = 1e-3


class Failure(Exception):
    """Ends the command with its message, on one line."""


def _compiler() -> str:
    if not (compiler := cpp_compiler()):
        raise Failure("no C++ compiler was found; install g++ or clang++, or name one in CXX")
    return subprocess.run([compiler, "--version"], capture_output=True, text=True).stdout.partition("\n")[0]


def _require_tools(triton: bool) -> None:
    if cause := compatibility.unsupported():
        raise Failure(f"the plugin cannot run: {cause}")
    try:
        compatibility.require_for_reports()
    except RuntimeError as error:
        raise Failure(str(error)) from None
    _compiler()
    if triton and importlib.util.find_spec("triton") is None:
        raise Failure("Triton is not installed; run: pip install triton")


def _demo(options: argparse.Namespace, out: Console, progress: Console) -> int:
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if device == "cuda" and not torch.cuda.is_available():
        raise Failure("torch sees no GPU")
    _require_tools(triton=device == "cuda")
    rows, wrong = [], []
    for rule in rules.NAMES:
        function, args = example(rule, device)
        progress.print(f"compiling and timing {function.__name__} ({rule}) ...")
        with progress.status(""):
            report = inspect(function, *args).measure()
            sides = [report.stock, report]
        times, gap = report.microseconds or {}, (report.difference_from_eager or {})["plugin"]
        counts = [f"{len(side.kernels)} + {len(side.aten_calls)}" for side in sides if side]
        speed_up = min(times["eager"], times["stock"]) / times["plugin"]
        cells = [f"{times[name] / 1000:.1f} ms ({n})" for name, n in zip(times, [_aten_calls(function, args), *counts])]
        rows.append([function.__name__, *cells, f"{speed_up:.1f}x", f"{gap:.0e}"])
        wrong += [rule] * (gap > TOLERANCE or not report.applied)
    where = torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} CPU threads"
    out.print(
        drawn(Table(f"torch {torch.__version__}, {where}", ["", "eager", "stock", "plugin", "speed-up", "error"], rows))
    )
    out.print("In brackets: generated kernels + calls to ATen. The error is the largest difference from eager.")
    if wrong:
        raise Failure(f"these rules did not fire, or differ from eager: {', '.join(wrong)}")
    return 0


def _aten_calls(function: Callable[..., object], args: Sequence[torch.Tensor]) -> str:
    from torch.fx.experimental.proxy_tensor import make_fx

    nodes = make_fx(function, tracing_mode="fake")(*args).graph.nodes
    calls = [node.target for node in nodes if node.op == "call_function" and node.target is not operator.getitem]
    return f"0 + {sum(not call.is_view for call in calls)}"


def _next_process_number() -> int:
    return int(multiprocessing.Process().name.rpartition("-")[2].rpartition(":")[2])


def _inspect(options: argparse.Namespace, out: Console, progress: Console) -> int:
    from ..hooks.inspecting.emulation import triton_without_gpu
    from ..hooks.inspecting.tracing import recompiles
    from .missed import watched

    if not os.path.isfile(options.script):
        raise Failure(f"no such file: {options.script}")
    _require_tools(options.triton)
    progress.print(printable(f"running {options.script} with the plugin on and the compile caches off ..."))
    sys.argv = [options.script, *options.arguments]
    sys.path.insert(0, os.path.dirname(os.path.abspath(options.script)))
    emulation, status = triton_without_gpu() if options.triton else contextlib.nullcontext(), 0
    first_worker = _next_process_number() + 1
    with (
        emulation,
        switch.enabled(),
        recorded() as graphs,
        decisions.collected() as made,
        watched() as missed,
        recompiles() as repeated,
    ):
        try:
            runpy.run_path(options.script, run_name="__main__")
        except SystemExit as stop:
            if isinstance(stop.code, str):
                progress.print(printable(stop.code))
            status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    workers = _next_process_number() - first_worker
    if not (graphs or workers):
        progress.print("The script compiled nothing: the plugin acts only inside torch.compile.")
    report = Report(options.script, graphs, decisions.merged(made), decisions.merged(missed), repeated, workers)
    out.print(report)
    for path in options.save:
        progress.print(printable(f"saved {report.save(path)}"))
    return status


def _self_test(name: str, device: str) -> str:
    from .running import largest_difference

    if name == "sparse":
        dense, index = torch.eye(5, device=device), torch.tensor([3, 0, 3], device=device)
        return (
            "ok" if sparse.index_select(dense.to_sparse(), 0, index).to_dense().equal(dense[index]) else "wrong result"
        )
    function, args = example(name, device)
    with recorded(), decisions.collected() as made:
        result = torch.compile(function, backend="inductor_decomps", dynamic=False)(*args)
    if not any(decision.applied for decision in made):
        return "did not fire"
    return "ok" if largest_difference([result], [function(*args)]) <= TOLERANCE else "wrong result"


def all_checks() -> list["Check"]:
    """Every family's, unless a package that it needs is not installed."""
    from ..sparse.checks import CHECKS as SPARSE_CHECKS

    checks = [*(check for name in rules.NAMES for check in rules.load(name).checks), *SPARSE_CHECKS]
    return [check for check in checks if importlib.util.find_spec(check.needs)]


def kernel_checks(device: torch.device) -> list[list[str]]:
    """Runs every check afresh, and so replaces the stored verdicts."""
    from ..selfcheck import verdicts

    found = verdicts.afresh(all_checks(), device, overlay_of)
    return [[f"{check.rule}: {check.name}", device.type, fault or "ok"] for check, fault in found.items()]


def _doctor(options: argparse.Namespace, out: Console, progress: Console) -> int:
    def version(package: str) -> str:
        return importlib.metadata.version(package) if importlib.util.find_spec(package) else "not installed"

    gpu = torch.cuda.is_available()
    _require_tools(triton=gpu)
    from ..codegen.devices import why_unsupported

    rows = [
        *([name, version(name)] for name in ("inductor_decomps", "torch", "triton")),
        ["Python", platform.python_version()],
        ["C++ compiler", _compiler()],
        ["vector unit", torch.backends.cpu.get_cpu_capability()],
        ["threads", str(torch.get_num_threads())],
        ["GPU", torch.cuda.get_device_name() if gpu else "none"],
    ]
    out.print(drawn(Table("Environment", ["", ""], rows)))
    results, devices = [], ["cpu"]
    if gpu and (reason := why_unsupported(torch.device("cuda"))):
        progress.print(f"The GPU is left to stock, because {reason}.")
    elif gpu:
        progress.print("checking every kernel on the GPU ...")
        results, devices = kernel_checks(torch.device("cuda")), ["cpu", "cuda"]
    for device in devices:
        for name in (*rules.NAMES, "sparse"):
            progress.print(f"testing {name} on {device} ...")
            try:
                results.append([name, device, _self_test(name, device)])
            except Exception as error:
                results.append([name, device, f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"])
    out.print(drawn(Table("Self-tests", ["rule", "device", "result"], results)))
    return int(any(result != "ok" for *_, result in results))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="inductor-decomps", description="Faster warps, resizes and scatters.")
    commands = parser.add_subparsers(required=True, metavar="command")
    demo = commands.add_parser("demo", help="time eager, stock and the plugin on an example of each rule")
    demo.add_argument("--device", choices=["cpu", "cuda"], help="by default the GPU, if there is one")
    demo.set_defaults(run=_demo)
    script = commands.add_parser("inspect", help="run a script with the plugin on, and report what it compiled")
    script.add_argument(
        "--save", action="append", default=[], metavar="PATH", help="a .json file, an .html page or a folder"
    )
    script.add_argument("--triton", action="store_true", help="compile CPU tensors as a GPU would, and interpret them")
    script.add_argument("script")
    script.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    script.set_defaults(run=_inspect)
    commands.add_parser("doctor", help="print the environment, and test each rule").set_defaults(run=_doctor)
    options = parser.parse_args(arguments)
    try:
        return options.run(
            options, Console(width=None if sys.stdout.isatty() else 120), Console(stderr=True, soft_wrap=True)
        )
    except Failure as failure:
        print(f"inductor-decomps: {printable(str(failure))}", file=sys.stderr)
        return 1
