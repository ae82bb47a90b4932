"""What each rule did with each op: logged always, and collected for `inspect`."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch.fx.traceback

log = logging.getLogger("inductor_decomps")

_collectors: list[list["Decision"]] = []
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_INSIDE_TORCH = re.compile(r"[/\\](torch|inductor_decomps)[/\\]")


@dataclass(frozen=True)
class Decision:
    """`detail` is the strategy of a rule that applied, or the reason that it declined."""

    rule: str
    op: str
    applied: bool
    detail: str
    advice: str
    file: str
    line: int

    def __str__(self) -> str:
        verb = "applied to" if self.applied else "declined"
        text = f"{self.file}:{self.line}: {self.rule} {verb} {self.op}: {self.detail}"
        return f"{text}. {self.advice}" if self.advice else text


@contextlib.contextmanager
def collected() -> Iterator[list[Decision]]:
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


def applied(rule: str, strategy: str, node: torch.fx.Node) -> None:
    _record(rule, True, strategy, "", node.meta, node.meta.get("original_aten") or node.target)


def declined(rule: str, op: Any, reason: str, advice: str, node: torch.fx.Node | None = None) -> None:
    """Without `node`, the place is that of the op being traced."""
    _record(rule, False, reason, advice, node.meta if node else torch.fx.traceback.get_current_meta(), op)


def _record(rule: str, was_applied: bool, detail: str, advice: str, meta: Mapping[str, Any], op: Any) -> None:
    frames = _FRAME.findall(meta.get("stack_trace") or "")
    file, line = ([f for f in frames if not _INSIDE_TORCH.search(f[0])] or frames or [("<unknown>", 0)])[-1]
    decision = Decision(rule, str(getattr(op, "overloadpacket", op)), was_applied, detail, advice, file, int(line))
    log.info("%s", decision)
    if _collectors:
        _collectors[-1].append(decision)
