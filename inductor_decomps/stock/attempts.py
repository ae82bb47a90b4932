"""One attempt at tracing a frame: which of our changes to Dynamo it may make, and which it has made."""

import contextlib
import contextvars
import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn


class Change(enum.Enum):
    GRADIENTS = "tracing `torch.autograd.grad`"
    NUMBERS = "keeping changing numbers dynamic"
    TYPE_TUPLES = "tracing `isinstance` with nested tuples"
    FAKE_KERNELS = "the rules' kernels for fake tensors"
    RULES = "compiling the graph with the rules, which add guards of their own"


class Refused(Exception):
    """Ends an attempt that has made a change which turns out not to be provably right."""


@dataclass
class Attempt:
    allowed: set[Change]
    made: set[Change] = field(default_factory=set)
    refused: Change | None = None
    # Each traced step of arithmetic on floats, as (function, arguments, result). Dynamo drops those that nothing reads.
    arithmetic: list[tuple[Any, Any, Any]] = field(default_factory=list)

    def refuse(self, change: Change, reason: str) -> NoReturn:
        """Has the frame traced again without `change`."""
        self.refused = change
        raise Refused(reason)


_current: contextvars.ContextVar[Attempt | None] = contextvars.ContextVar("attempt", default=None)


@contextlib.contextmanager
def running(attempt: Attempt) -> Iterator[None]:
    token = _current.set(attempt)
    try:
        yield
    finally:
        _current.reset(token)


def allowing(change: Change) -> Attempt | None:
    """The running attempt, if it may make `change`. None outside a frame, as under `aot_compile`."""
    attempt = _current.get()
    return attempt if attempt and change in attempt.allowed else None


def may_use_fake_kernels() -> bool:
    """Notes that they are used. They also serve `torch.export`, which traces no frame of ours."""
    if attempt := allowing(Change.FAKE_KERNELS):
        attempt.made.add(Change.FAKE_KERNELS)
    return attempt is not None or _current.get() is None


def may_use_rules() -> bool:
    attempt = _current.get()
    return attempt is None or Change.RULES in attempt.allowed


def note_rules_used() -> None:
    if attempt := allowing(Change.RULES):
        attempt.made.add(Change.RULES)
