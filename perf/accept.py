"""Accepts a GPU: checks every kernel against eager, then times eager, stock and the plugin. It needs no network."""

import argparse
import concurrent.futures
import json
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import time
from typing import Any

import torch

from inductor_decomps.codegen import schedules
from inductor_decomps.selfcheck import verdicts

from . import results
from .gpu_checks import CHECKS, Skipped

# One case of each kind. Few sort, because each radix sort takes seconds to compile. `python -m perf` has the rest.
TIMED = {
    "warp": "affine/bilinear/aligned affine/bicubic affine/train flow/channels_last flow/train volume/train attention",
    "resize": "halve/bicubic/antialias double/bicubic double/bicubic/train uint8/shrink preprocess labels",
    "scatter": "sum amax layer/train held_plan by_element",
    "tiny": "warp resize scatter",
}
CUT_SHORT = "cut short"


def timed_cases() -> list[str]:
    return [f"{family}/{name}" for family, names in TIMED.items() for name in names.split()]


def _check_here(name: str, target: str) -> dict[str, Any]:
    torch.manual_seed(0)
    verdicts.CHECKED_DEVICES.clear()  # or one failed self-check would hide every other outcome of its rule
    with schedules.using() as used:
        try:
            CHECKS[name](target)
            outcome = "passed"
        except Skipped as reason:
            outcome = f"skipped: {reason}"
    return {"outcome": outcome, "schedules": sorted({str(schedules.kind_of(each)) for each in used})}


def _python(arguments: list[str], deadline: float) -> tuple[str, str | None]:
    """The output of a new process, and why it failed if it did. A device assert would end every later check."""
    try:
        settings = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1", "PYTHONWARNINGS": "error:inductor_decomps is"}
        left = max(deadline - time.monotonic(), 0)
        done = subprocess.run(
            [sys.executable, "-m", *arguments], capture_output=True, text=True, timeout=left, env=settings
        )
    except subprocess.TimeoutExpired:
        return "", CUT_SHORT
    return done.stdout, f"failed: {done.stderr[-3000:]}" if done.returncode else None


def _check(name: str, target: str, deadline: float) -> dict[str, Any]:
    output, failure = _python([__spec__.name, "--here", name, *["--rehearse"] * (target != "cuda")], deadline)
    return {"outcome": failure, "schedules": []} if failure else json.loads(output.splitlines()[-1])


def _table(record: dict[str, Any]) -> str:
    error = lambda outcome: (re.findall(r"^[\w.]+Error\b.*", outcome, re.MULTILINE) or ["see accept.json"])[-1][:100]
    rows = [
        [name, "failed: " + error(c["outcome"]) if c["outcome"].startswith("failed") else c["outcome"]]
        for name, c in record["checks"].items()
    ]
    timings = results.markdown(record["timings"]) if "timings" in record else "Nothing was timed.\n"
    return f"{results.table(['check', 'outcome'], rows)}\n{timings}"


def _accept(options: argparse.Namespace) -> int:
    deadline, target = time.monotonic() + 60 * options.minutes, "triton" if options.rehearse else "cuda"
    names = [name for name in CHECKS if re.search(options.regex, name)]
    record: dict[str, Any] = {"target": target, "checks": {name: {"outcome": "not reached"} for name in names}}
    options.out.mkdir(parents=True, exist_ok=True)

    def save() -> None:
        (options.out / "accept.json").write_text(json.dumps(record, indent=1))
        (options.out / "accept.md").write_text(_table(record))

    timed = ["tiny/resize"] if options.rehearse else timed_cases()
    timer = ["perf", "--device", "cpu" if options.rehearse else "cuda", "--warm"]
    with concurrent.futures.ThreadPoolExecutor(options.workers) as pool, tempfile.TemporaryDirectory() as scratch:
        running = {pool.submit(_check, name, target, deadline): name for name in names}
        # Compiling is most of a timing's cost, and can be done side by side.
        warming = [[*timer, "--seconds=0", f"--out={scratch}/{n}", f"^{name}$"] for n, name in enumerate(timed[1:])]
        compiled = [pool.submit(_python, arguments, deadline) for arguments in warming]
        for future in concurrent.futures.as_completed(running):
            record["checks"][running[future]] = future.result()
            print(f"{running[future]}: {future.result()['outcome'].partition(':')[0]}", file=sys.stderr)
            save()
        concurrent.futures.wait(compiled)
    (partial := options.out / "results.json").unlink(missing_ok=True)
    _, failure = _python([*timer, "--seconds=0.3", f"--out={options.out}", f"^({'|'.join(timed)})$"], deadline)
    record |= {"timing": failure or "passed"} | (
        {"timings": json.loads(partial.read_text())} if partial.exists() else {}
    )
    save()
    print(_table(record))
    has_failed = any(not check["outcome"].startswith(("passed", "skipped")) for check in record["checks"].values())
    return int(has_failed or failure not in (None, CUT_SHORT))  # fewer timings are no fault of the GPU


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m perf.accept", description=__doc__)
    parser.add_argument("regex", nargs="?", default="", help="the checks to run")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, in Triton's interpreter")
    parser.add_argument("--minutes", type=float, default=8.5, help="stop then, and keep what is done")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument(
        "--out", type=pathlib.Path, default="perf-results", help="a folder for accept.json and accept.md"
    )
    # Not `--only`, whose value Inductor pastes into the code that it generates.
    parser.add_argument("--here", choices=CHECKS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not (options.rehearse or torch.cuda.is_available()):
        parser.error("torch sees no GPU; --rehearse needs none")
    if options.here:
        print(json.dumps(_check_here(options.here, "triton" if options.rehearse else "cuda")))
        return 0
    return _accept(options)


if __name__ == "__main__":
    sys.exit(main())
