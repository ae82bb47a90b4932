"""The process-wide set of rules that are on."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator

from . import rules as _rules

# Dynamo guards on these two, so compiled functions follow the switch. Each is a space-separated list of rules.
for_default_backend = ""
for_named_backend = " ".join(_rules.NAMES)

_lock = threading.RLock()
_on: set[str] = set()
_open_disabled_blocks: Counter[str] = Counter()


def _set(names: tuple[str, ...], on: set[str]) -> None:
    """Of `names`, leave exactly those in `on` switched on."""
    global for_default_backend, for_named_backend
    with _lock:
        if on:
            from .hooks import toggle

            toggle.install()
        _on.difference_update(names)
        _on.update(on)
        for_default_backend = " ".join(name for name in _rules.NAMES if name in _on)
        for_named_backend = " ".join(name for name in _rules.NAMES if not _open_disabled_blocks[name])


def enable(*rules: str) -> None:
    """Make plain `torch.compile` use the named rules (all by default) until `disable`."""
    names = _rules.select(rules)
    _set(names, set(names))


def disable(*rules: str) -> None:
    """Make plain `torch.compile` stop using the named rules (all by default)."""
    _set(_rules.select(rules), set())


@contextlib.contextmanager
def _block(names: tuple[str, ...], on: bool) -> Iterator[None]:
    blocked = () if on else names
    with _lock:
        before = _on.intersection(names)
        _open_disabled_blocks.update(blocked)
        _set(names, set(names) if on else set())
    try:
        yield
    finally:
        with _lock:
            _open_disabled_blocks.subtract(blocked)
            _set(names, before)


def enabled(*rules: str) -> "contextlib._GeneratorContextManager[None]":
    """A block, or a decorator, inside which the named rules (all by default) are on."""
    return _block(_rules.select(rules), on=True)


def disabled(*rules: str) -> "contextlib._GeneratorContextManager[None]":
    """A block, or a decorator, inside which the named rules (all by default) are off, for the named backend too."""
    return _block(_rules.select(rules), on=False)
