"""Swaps torch's Python kernels above autograd for the length of one compile."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch._C import DispatchKey

KEYS = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)


@contextlib.contextmanager
def composites(kernels: Mapping[Any, Callable[..., Any] | None]) -> Iterator[None]:
    """Only the Python dispatcher reads these kernels, so eager code on other threads is unaffected."""
    saved = {op: {key: op.py_kernels.get(key) for key in KEYS} for op in kernels}
    try:
        for op, kernel in kernels.items():
            assign(op, dict.fromkeys(KEYS, kernel))
        yield
    finally:
        for op, before in saved.items():
            assign(op, before)


def assign(op: Any, kernels: Mapping[DispatchKey, Callable[..., Any] | None]) -> None:
    for key, kernel in kernels.items():
        op.py_kernels.pop(key, None)
        if kernel is not None:
            op.py_kernels[key] = kernel
    op._dispatch_cache.clear()
