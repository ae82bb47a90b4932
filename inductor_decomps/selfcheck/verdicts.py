"""Runs each check once for a kind of GPU, in a process of its own, and keeps its verdict in Inductor's cache folder."""

import hashlib
import importlib
import json
import os
import pathlib
import subprocess
import sys
from collections.abc import Iterable, Sequence

import torch
from filelock import FileLock
from torch.fx import Graph

from .. import rules
from ..graph.nodes import calls, value
from ..hooks.eager import tree_leaves
from ..hooks.internals import cache_dir
from .checks import CHECKS

CHECKED_DEVICES = {"cuda"}
# What the checking process prints around each check, and its exit status if the GPU is full.
STARTED, FINISHED, OUT_OF_MEMORY = "check started", "check finished: ", 75
SECONDS_FOR_A_CHECK = 300

# What kept a check from running, such as a full GPU. The next process tries again.
_obstacles: dict[pathlib.Path, str] = {}


def _path(name: str, device: torch.device) -> pathlib.Path:
    gpu = (
        (torch.cuda.get_device_name(device), torch.cuda.get_device_capability(device)) if device.type == "cuda" else ()
    )
    key = repr((gpu, torch.__version__, importlib.import_module("triton").__version__, rules.source_hash()))
    return pathlib.Path(cache_dir(), "inductor_decomps", hashlib.sha256(key.encode()).hexdigest()[:24], f"{name}.json")


def _fault(name: str, device: torch.device) -> str | None:
    """None if the check has passed, or has not run."""
    path = _path(name, device)
    return json.loads(path.read_text()) if path.exists() else _obstacles.get(path)


def _keep(path: pathlib.Path, fault: str | None) -> None:
    """In one step, because readers take no lock."""
    path.with_suffix(".partial").write_text(json.dumps(fault))
    path.with_suffix(".partial").replace(path)


def _run(names: Sequence[str], device: torch.device) -> None:
    """Settles at least the first of the checks."""
    # Forced schedules are in no cache key, so the graph caches are off.
    settings = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
    settings |= {"PYTHONPATH": os.pathsep.join(sys.path), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    command, limit = [sys.executable, "-m", __package__, str(device), *names], SECONDS_FOR_A_CHECK * len(names)
    try:
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=limit)
    except (OSError, subprocess.TimeoutExpired) as error:
        _obstacles.update({_path(name, device): f"it could not run: {type(error).__name__}" for name in names})
        return
    lines, last_words = done.stdout.splitlines(), done.stderr.strip().rpartition("\n")[2]
    faults = [json.loads(line.removeprefix(FINISHED)) for line in lines if line.startswith(FINISHED)]
    if lines.count(STARTED) > len(faults) and done.returncode not in (OUT_OF_MEMORY, -9):  # -9: it was killed
        faults.append(f"it ended its process with status {done.returncode}: {last_words}")
    for name, fault in zip(names, faults):
        _keep(_path(name, device), fault)
    if not any(faults):
        _obstacles.update({_path(name, device): f"it could not run: {last_words}" for name in names[len(faults) :]})


def faults(names: Sequence[str], device: torch.device, afresh: bool = False) -> dict[str, str | None]:
    """Each check's fault, or None. Runs those that have no verdict yet."""
    paths = {name: _path(name, device) for name in names}
    pending = lambda: [name for name, path in paths.items() if not path.exists() and path not in _obstacles]
    if afresh or pending():
        (folder := paths[names[0]].parent).mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):  # of several ranks, the first runs the checks and the others wait
            for path in paths.values() if afresh else ():
                path.unlink(missing_ok=True)
            while left := pending():
                _run(left, device)
    return {name: _fault(name, device) for name in names}


def failed_rules(names: Sequence[str], devices: Iterable[torch.device]) -> dict[str, str]:
    """Those that are known to have failed a check on one of the devices, and how. Runs nothing."""
    return {
        check.rule: f"the {check.rule} rule is off on {device}, where its check of {name} failed: {fault}"
        for device in devices
        for name, check in CHECKS.items()
        if device.type in CHECKED_DEVICES and check.rule in names and (fault := _fault(name, device))
    }


def require_passed(graph: Graph) -> None:
    """Raises unless the kernels that a joint graph needs have passed their checks."""
    needed: dict[torch.device, dict[str, None]] = {}
    for name, check in CHECKS.items():
        for node in calls(graph, *check.primitives):
            if (device := tree_leaves(value(node))[0].device).type in CHECKED_DEVICES:
                needed.setdefault(device, {})[name] = None
    for device, names in needed.items():
        if failed := [f"{name}: {fault}" for name, fault in faults(list(names), device).items() if fault]:
            raise RuntimeError(f"a check failed on {device}: {failed[0]}")
