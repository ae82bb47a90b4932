"""Lets a graph have kernels on a GPU only once the checks that its primitives need have passed there."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import torch
from torch.fx import Graph

from .. import rules
from ..codegen.checks import Check
from ..graph.nodes import calls, value
from ..hooks.compiler import Overlay
from ..hooks.eager import tree_leaves
from . import verdicts
from .process import NoContext
from .running import record_of


def failed_rules(names: Sequence[str], devices: Iterable[torch.device]) -> dict[str, str]:
    """Those that are known to have failed a check on one of the devices, and how. Runs nothing."""
    return {
        name: f"the {name} rule is off on {device}, where {fault}"
        for device in devices
        for name in names
        if device.type in verdicts.CHECKED_DEVICES and (fault := verdicts.known_fault(rules.load(name).checks, device))
    }


def _needed_checks(names: Sequence[str], graph: Graph) -> dict[torch.device, list[Check]]:
    needed: dict[torch.device, list[Check]] = {}
    for check in (check for name in names for check in rules.load(name).checks):
        for node in calls(graph, *check.primitives):
            device = tree_leaves(value(node))[0].device
            is_new = device.type in verdicts.CHECKED_DEVICES and check not in needed.get(device, ())
            if is_new and check.is_needed_by(record_of(node)):
                needed.setdefault(device, []).append(check)
    return needed


class Gate:
    """For one attempt to compile a graph with the named rules."""

    def __init__(self, names: Sequence[str], overlay_of: Callable[[Sequence[str]], Overlay]) -> None:
        self.names, self.overlay_of = names, overlay_of
        self.postponed: dict[torch.device, list[Check]] = {}

    def overlay(self) -> Overlay:
        """With it, the attempt fails unless the checks pass. A few primitives appear only after partitioning."""
        plain = self.overlay_of(self.names)
        joint, post_grad = [*plain.joint_passes, self._require], [*plain.post_grad_passes, self._require]
        return dataclasses.replace(plain, joint_passes=joint, post_grad_passes=post_grad)

    def _require(self, graph: Graph) -> None:
        for device, checks in _needed_checks(self.names, graph).items():
            try:
                fault = verdicts.first_fault(checks, device, self.overlay_of, may_run_here=False)
            except NoContext:
                self.postponed[device] = checks
                raise
            if fault:
                raise RuntimeError(f"on {device}, {fault}")

    def run_postponed(self) -> bool:
        """Whether there were checks that only this process can run. Inductor cannot compile them inside a pass."""
        for device, checks in self.postponed.items():
            verdicts.first_fault(checks, device, self.overlay_of)
        return bool(self.postponed)
