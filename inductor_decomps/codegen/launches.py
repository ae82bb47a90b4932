"""Notes each Triton kernel of ours that is launched, so that a check can prove which ones it has run."""

import contextlib
from collections.abc import Iterator

_watchers: list[list[str]] = []


def note(kernel: str) -> None:
    """Called as a kernel is launched, or as its launch is written into a graph's code."""
    for watcher in _watchers:
        watcher.append(kernel)


@contextlib.contextmanager
def watched() -> Iterator[list[str]]:
    """Yields the kernels' names. That of a template's kernel is its file's, without the suffixes."""
    _watchers.append([])
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()
