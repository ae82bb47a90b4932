"""Times eager, stock torch.compile, the plugin, installed peers and a plain copy, and checks each against eager."""

import argparse
import importlib.util
import json
import os
import pathlib
import platform
import re
import shutil
import sys
import tempfile
import traceback

import torch

from . import (  # noqa: F401 (cases register themselves)
    changing,
    filters,
    graph_models,
    instructions,
    models,
    peers,
    planes,
    resize_models,
    resizes,
    results,
    scatters,
    sparse_products,
    splines,
    warp_models,
    warps,
    windows,
)
from .case import CASES
from .measure import keep_freed_memory, measure

# The sweeps and the models take much longer, and run when named.
DEFAULT = "^(warp|resize|filter|scatter|sparse|tiny|scaling|changing|peers)/"


def _environment(device: str) -> dict[str, object]:
    cpu = pathlib.Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpu.read_text()) if cpu.exists() else []
    processor = f"{names[0] if names else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    return {
        "device": torch.cuda.get_device_name() if device == "cuda" else processor,
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "Python": platform.python_version(),
    }


def _run(options: argparse.Namespace, names: list[str]) -> int:
    keep_freed_memory()
    torch.set_num_threads(options.threads)
    run: results.Run = {"environment": _environment(options.device), "rows": {}}
    options.out.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler that measures memory is talkative
    torch.compile(lambda x: x + 1)(torch.ones(9, device=options.device))  # takes the one-off costs of a cold cache
    failed = False
    for number, name in enumerate(names, 1):
        print(f"[{number}/{len(names)}] {name}", end=" ", file=sys.stderr, flush=True)
        torch.manual_seed(0)
        try:
            with torch.device(options.device):
                case = CASES[name]()
        except (ImportError, AttributeError) as error:
            print(f"skipped: its library does not work with this torch ({error})", file=sys.stderr)
            continue
        try:
            row = run["rows"][name] = measure(case, options.device, options.seconds, options.dynamic)
        except Exception:  # one failure must not hide the rest
            traceback.print_exc()
            failed = True
            continue
        print(f"{results.speed_up(row):.1f}x" + " DIFFERS" * (not row["plugin"]["right"]), file=sys.stderr)
        (options.out / "results.json").write_text(json.dumps(run, indent=1))
    (options.out / "results.md").write_text(results.markdown(run))
    if importlib.util.find_spec("matplotlib"):
        results.chart(run, options.out / "results.svg")
    print(results.markdown(run))
    return int(failed or not all(row["plugin"]["right"] for row in run["rows"].values()))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m perf", description=__doc__)
    parser.add_argument("regex", nargs="?", default=DEFAULT, help="the cases to run (default: %(default)s)")
    parser.add_argument("--list", action="store_true", help="only print their names")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=1.5, help="of timing for each case")
    parser.add_argument("--dynamic", action="store_true", help="compile with dynamic shapes")
    parser.add_argument("--warm", action="store_true", help="reuse compiled C++, so compile times are too low")
    parser.add_argument("--out", type=pathlib.Path, default="perf-results", help="a folder for JSON, table and chart")
    parser.add_argument("--compare", nargs=2, type=pathlib.Path, metavar="JSON", help="compare two earlier runs")
    parser.add_argument("--instructions", action="store_true", help="count the tiny cases' instructions with valgrind")
    options = parser.parse_args()
    names = [name for name in CASES if re.search(options.regex, name)]
    if options.compare:
        if missing := [path for path in options.compare if not path.is_file()]:
            parser.error(f"no such file: {missing[0]}")
        print(results.comparison(*(json.loads(path.read_text()) for path in options.compare)))
    elif options.instructions:
        if not shutil.which("valgrind"):
            parser.error("--instructions needs valgrind")
        for (name, backend), count in instructions.count().items():
            print(f"{name:14} {backend:18} {count:8} instructions a call")
    elif options.list:
        print(*names, sep="\n")
    elif not names:
        parser.error(f"no case matches {options.regex!r}; see --list")
    else:
        with tempfile.TemporaryDirectory() as cache:
            os.environ.update({} if options.warm else {"TORCHINDUCTOR_CACHE_DIR": cache})
            return _run(options, names)
    return 0


if __name__ == "__main__":
    sys.exit(main())
