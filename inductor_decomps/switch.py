"""The process-wide set of rules that are on, and the patches that follow it."""

import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import rules as _rules
from .compiler import compile_graph, package_graph
from .hooks import compatibility, dynamo, patches
from .hooks.patches import Patch
from .stock import attempts

# Dynamo guards on these two, so compiled functions follow the switch. Each is a space-separated list of rules.
for_default_backend = ""
for_named_backend = " ".join(_rules.NAMES)
_FLAGS = {"inductor": "for_default_backend", "inductor_decomps": "for_named_backend"}

_lock = threading.RLock()
_on: set[str] = set()
_open_disabled_blocks: Counter[str] = Counter()
_serves_named_backend = False


def guarded_rules(backend: str) -> list[str]:
    """The rules that are on for a backend. The frame that is being compiled is compiled again when they change."""
    dynamo.guard_on(__name__, _FLAGS[backend])
    return globals()[_FLAGS[backend]].split()


def serve_named_backend() -> None:
    global _serves_named_backend
    _serves_named_backend = True
    _set((), set())


def _route(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    names = guarded_rules("inductor")
    return compile_graph(names if names and compatibility.is_usable() else [], stock, *args, **kwargs)


def _default_backend_routed() -> contextlib.AbstractContextManager[None]:
    dynamo.forget_compiled_code()  # it has no guard on the switch
    return patches.wrapped({Patch.DEFAULT_BACKEND: _route})


def _packaging_routed() -> contextlib.AbstractContextManager[None]:
    route = lambda *args, **kwargs: package_graph(for_default_backend.split(), *args, **kwargs)
    return patches.wrapped({Patch.PACKAGING: route})


def _rules_for(backend: str | None) -> list[str]:
    return globals()[_FLAGS[backend]].split() if backend in _FLAGS else []


def _trace_frame(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    from .stock.frames import trace_frame

    return trace_frame(_rules_for(dynamo.backend_of_frame(args)), stock, *args, **kwargs)


def _fake_kernels_wrapped(name: str) -> contextlib.AbstractContextManager[None]:
    from .hooks import dispatch

    def is_active() -> bool:
        backend = "inductor" if torch.compiler.is_exporting() else dynamo.backend_being_traced_for()
        return name in _rules_for(backend) and attempts.may_use_fake_kernels()

    return dispatch.fake_kernels(_rules.load(name).fake_kernels, is_active)


def _set(names: tuple[str, ...], on: set[str]) -> None:
    """Of `names`, leave exactly those in `on` switched on."""
    global for_default_backend, for_named_backend
    with _lock:
        default = _on.difference(names) | on
        named = [name for name in _rules.NAMES if not _open_disabled_blocks[name]]
        if is_routed := bool(default) and compatibility.is_usable():
            patches.set_installed(Patch.DEFAULT_BACKEND, True, _default_backend_routed)
        patches.set_installed(Patch.PACKAGING, is_routed, _packaging_routed)
        anywhere = default.union(named if _serves_named_backend else ())
        anywhere = anywhere if anywhere and not compatibility.unsupported() else set()
        patches.set_installed(Patch.FRAME, bool(anywhere), lambda: patches.wrapped({Patch.FRAME: _trace_frame}))
        for name in _rules.NAMES:
            wrapped = functools.partial(_fake_kernels_wrapped, name)
            patches.set_installed((Patch.FAKE_KERNELS, name), name in anywhere, wrapped)
        _on.difference_update(names)
        _on.update(on)
        for_default_backend, for_named_backend = " ".join(n for n in _rules.NAMES if n in _on), " ".join(named)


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
    try:
        _set(names, set(names) if on else set())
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
