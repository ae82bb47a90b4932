"""Runs checks in a process of their own, where a crash cannot end the user's CUDA context."""

import hashlib
import json
import os
import pathlib
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import torch

from .. import rules
from ..codegen.checks import Check
from . import running
from .running import Outcome, OverlayOf

SECONDS_FOR_A_CHECK = 300
# A process gets these for what it has done itself. Other signals come from a scheduler, a user or a full machine.
_OWN_FAULTS = (signal.SIGSEGV, signal.SIGILL, signal.SIGFPE)
# The checking process reads a job, and reports one event on each line: one of these two, or an outcome.
_JOB, _REPORT = "job.pickle", "report.jsonl"
_NO_CONTEXT, _LAUNCHING = "no context", "launching"


class NoContext(Exception):
    """The GPU takes no second process, as in exclusive-process mode."""


def fingerprint(device: torch.device) -> str:
    """Of all that a verdict depends on. What passes under TRITON_INTERPRET has not run on the GPU."""
    import triton  # only now, because a CPU build of torch has none

    gpu = None
    if device.type == "cuda":
        gpu = torch.cuda.get_device_name(device), torch.cuda.get_device_capability(device)
    versions = torch.__version__, triton.__version__, rules.source_hash()
    return hashlib.sha256(repr((gpu, versions, os.getenv("TRITON_INTERPRET"))).encode()).hexdigest()[:24]


def _environment() -> dict[str, str]:
    """Python imports only from the entries of `sys.path` that are strings. They may no longer lead to this package."""
    folders = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    folders.append(str(pathlib.Path(__file__).parents[2]))
    return {**os.environ, "PYTHONPATH": os.pathsep.join(folders), "TORCHINDUCTOR_COMPILE_THREADS": "1"}


def _wait_for_process(folder: str, seconds: float) -> tuple[int | None, str]:
    """Its status, and how it ended in words. It works in `folder`, which has no module that could shadow another."""
    command = [sys.executable, "-m", str(__package__)]
    try:
        done = subprocess.run(
            command, cwd=folder, env=_environment(), stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return None, running.described(error)
    last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return done.returncode, f"its process ended with status {done.returncode}. {last_words}".strip()


def run(checks: Sequence[Check], device: torch.device, overlay_of: OverlayOf) -> list[Outcome]:
    """The outcomes up to the first that is no pass, since a crash would spoil every later check."""
    with tempfile.TemporaryDirectory() as folder:
        job, report = pathlib.Path(folder, _JOB), pathlib.Path(folder, _REPORT)
        job.write_bytes(pickle.dumps((fingerprint(device), list(checks), device, overlay_of)))
        report.touch()
        status, ending = _wait_for_process(folder, SECONDS_FOR_A_CHECK * len(checks))
        *lines, _unfinished = report.read_text().split("\n")
    events = [json.loads(line) for line in lines]
    if _NO_CONTEXT in events:
        raise NoContext
    outcomes = [Outcome(*event) for event in events if event != _LAUNCHING]
    if len(outcomes) == len(checks) or any(outcome.fault for outcome in outcomes):
        return outcomes
    if events[-1:] == [_LAUNCHING] and status is not None and -status in _OWN_FAULTS:
        return [*outcomes, Outcome(f"it crashed: {ending}")]
    return [*outcomes, running.could_not_run(ending)]


def _report(event: Any) -> None:
    with open(_REPORT, "a") as file:
        file.write(json.dumps(event) + "\n")


def serve() -> None:
    """What the checking process does."""
    wanted, checks, device, overlay_of = pickle.loads(pathlib.Path(_JOB).read_bytes())
    try:
        if device.index is not None:
            torch.cuda.set_device(device)
        torch.ones(1, device=device).cpu()
    except RuntimeError:
        _report(_NO_CONTEXT)
        return
    if fingerprint(device) != wanted:
        sys.exit("It found another GPU, or other versions, than the process that started it.")
    for check in checks:
        outcome = running.run(check, device, overlay_of, lambda: _report(_LAUNCHING))
        _report(outcome)
        if outcome.fault:
            return
