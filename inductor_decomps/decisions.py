"""What each rule did with each op: logged always, and collected for `inspect`."""

import contextlib
import dataclasses
import logging
import os
import re
import site
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch.fx.traceback

log = logging.getLogger("inductor_decomps")

_collectors: list[list["Decision"]] = []
_FRAME = re.compile(r'File "(.*)", line (\d+)')


def _folders(*paths: str) -> tuple[str, ...]:
    return tuple(os.path.join(path, "") for path in paths)


_TORCH_OR_OURS = _folders(os.path.dirname(torch.__file__), os.path.dirname(__file__))
_INSTALLED = _TORCH_OR_OURS + _folders(
    *site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")
)


@dataclass(frozen=True)
class Decision:
    """`detail` is the strategy of a rule that applied, or the reason that it declined."""

    rule: str
    op: str
    applied: bool
    detail: str
    advice: str
    file: str  # where torch was called, which may be in a library
    line: int
    user_file: str = ""  # the last place on the way there that is in no installed package
    user_line: int = 0
    modules: tuple[str, ...] = ()  # the paths of the `nn.Module`s that it was in
    count: int = 1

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


def count() -> int:
    return len(_collectors[-1]) if _collectors else 0


def withdraw(since: int) -> None:
    """Drops the decisions of a compile that has failed. `since` is the `count` before it."""
    if _collectors:
        del _collectors[-1][since:]


def merged(made: Iterable[Decision]) -> list[Decision]:
    """One decision for all that differ only in their module."""
    groups: dict[Decision, list[Decision]] = {}
    for decision in made:
        groups.setdefault(dataclasses.replace(decision, modules=()), []).append(decision)
    return [
        dataclasses.replace(key, count=len(group), modules=tuple(dict.fromkeys(m for d in group for m in d.modules)))
        for key, group in groups.items()
    ]


def applied(rule: str, strategy: str, node: torch.fx.Node) -> None:
    _record(rule, True, strategy, "", node.meta, node.meta.get("original_aten") or node.target)


def decomposed(rule: str, strategy: str, op: Any) -> None:
    """`applied`, for the op being traced."""
    _record(rule, True, strategy, "", torch.fx.traceback.get_current_meta(), op)


def declined(rule: str, op: Any, reason: str, advice: str, node: torch.fx.Node | None = None) -> None:
    """Without `node`, the place is that of the op being traced."""
    _record(rule, False, reason, advice, node.meta if node else torch.fx.traceback.get_current_meta(), op)


def is_the_users(file: str) -> bool:
    """PyG writes each layer's `propagate` to a temporary file that is named after its own module."""
    return not file.startswith((*_INSTALLED, "<")) and not os.path.basename(file).startswith("torch_geometric.")


def placed(decision: Decision, stack: Sequence[tuple[str, int]]) -> Decision:
    """With the places on a stack of files and lines, outermost first."""
    outside_torch = [place for place in stack if not place[0].startswith(_TORCH_OR_OURS)]
    file, line = (outside_torch or stack or [("<unknown>", 0)])[-1]
    own = [place for place in stack if is_the_users(place[0])] or [("", 0)]
    return dataclasses.replace(decision, file=file, line=line, user_file=own[-1][0], user_line=own[-1][1])


def _record(rule: str, was_applied: bool, detail: str, advice: str, meta: Mapping[str, Any], op: Any) -> None:
    if not (_collectors or log.isEnabledFor(logging.INFO)):
        return
    # A graph knows its frames from the compiled one on, and that may already be a library's.
    callers = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)][::-1]
    traced = [(file, int(line)) for file, line in _FRAME.findall(meta.get("stack_trace") or "")]
    paths = [path for path, _ in (meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack") or {}).values()]
    modules = tuple(re.sub(r"^[LG]\['\w+'\]\.?", "", path) for path in paths[-1:])
    decision = Decision(rule, str(getattr(op, "overloadpacket", op)), was_applied, detail, advice, "", 0)
    decision = placed(dataclasses.replace(decision, modules=tuple(filter(None, modules))), callers + traced)
    log.info("%s", decision)
    if _collectors:
        _collectors[-1].append(decision)
