"""Has each check run once for a kind of GPU, and keeps its verdict in Inductor's cache folder."""

import json
import pathlib
from collections.abc import Iterable, Sequence

import torch
from filelock import FileLock

from .. import decisions
from ..codegen.checks import Check
from ..hooks.internals import cache_dir
from . import process, running
from .running import Outcome, OverlayOf

CHECKED_DEVICES = {"cuda"}

# What kept a check from running, such as a full GPU. The next process tries again.
_obstacles: dict[pathlib.Path, Outcome] = {}
# The checks that the user has been told of, and the GPUs that have refused a second process.
_announced: set[pathlib.Path] = set()
_exclusive: set[torch.device] = set()


def _path(check: Check, device: torch.device) -> pathlib.Path:
    return pathlib.Path(cache_dir(), "inductor_decomps", process.fingerprint(device), f"{check.rule} {check.name}.json")


def known(check: Check, device: torch.device) -> Outcome | None:
    """None if the check has yet to run."""
    path = _path(check, device)
    try:
        return Outcome(json.loads(path.read_text()))
    except (OSError, ValueError):
        return _obstacles.get(path)


def _keep(check: Check, device: torch.device, outcome: Outcome) -> None:
    path = _path(check, device)
    if outcome.is_verdict:  # in one step, because readers take no lock
        path.with_suffix(".partial").write_text(json.dumps(outcome.fault))
        path.with_suffix(".partial").replace(path)
    else:
        _obstacles[path] = outcome


def _forget(checks: Iterable[Check], device: torch.device) -> None:
    for check in checks:
        _path(check, device).unlink(missing_ok=True)
        _obstacles.pop(_path(check, device), None)


def _pending(checks: Sequence[Check], device: torch.device) -> list[Check]:
    """Those that have yet to run; or none, once one of them has failed."""
    outcomes = [known(check, device) for check in checks]
    if any(outcome and outcome.fault for outcome in outcomes):
        return []
    return [check for check, outcome in zip(checks, outcomes) if outcome is None]


def _announce(checks: Sequence[Check], device: torch.device) -> None:
    if names := [check.name for check in checks if _path(check, device) not in _announced]:
        _announced.update(_path(check, device) for check in checks)
        message = "inductor_decomps is checking its kernels on %s, which happens once for each kind of GPU: %s"
        decisions.log.warning(message, device, ", ".join(names))


def _run(checks: Sequence[Check], device: torch.device, overlay_of: OverlayOf, may_run_here: bool) -> list[Outcome]:
    """The outcomes of the first few."""
    if device not in _exclusive:
        try:
            return process.run(checks, device, overlay_of)
        except process.NoContext:
            _exclusive.add(device)
    if not may_run_here:
        raise process.NoContext
    return [running.run(checks[0], device, overlay_of)]


def first_fault(
    checks: Sequence[Check], device: torch.device, overlay_of: OverlayOf, may_run_here: bool = True
) -> str | None:
    """None if all of them pass. Runs those that have no outcome yet, until one fails.

    On a GPU that takes no second process they run in this one, or else `NoContext` is raised.
    """
    if pending := _pending(checks, device):
        _announce(pending, device)
        folder = _path(pending[0], device).parent
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):  # of several ranks, the first runs the checks and the others wait
            while pending := _pending(checks, device):
                for check, outcome in zip(pending, _run(pending, device, overlay_of, may_run_here)):
                    _keep(check, device, outcome)
    return known_fault(checks, device)


def known_fault(checks: Iterable[Check], device: torch.device) -> str | None:
    """Runs nothing."""
    for check in checks:
        if (outcome := known(check, device)) and outcome.fault:
            return f"its check of {check.name} failed: {outcome.fault}"
    return None


def afresh(checks: Sequence[Check], device: torch.device, overlay_of: OverlayOf) -> dict[Check, str | None]:
    """Runs every one of them, whatever is known, and gives each one's fault."""
    _forget(checks, device)
    while left := [check for check in checks if known(check, device) is None]:
        first_fault(left, device, overlay_of)
    return {check: outcome.fault for check in checks if (outcome := known(check, device))}
