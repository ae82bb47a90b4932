"""Patches torch's Python kernels. Only the Python dispatcher reads these, so eager code is unaffected."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch._C import DispatchKey
from torch._decomp import decomposition_table

from .patches import Wrapper

_ABOVE_AUTOGRAD = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)

Kernel = Callable[..., Any] | None


def _assign(op: Any, kernels: Mapping[DispatchKey, Kernel]) -> None:
    for key, kernel in kernels.items():
        op.py_kernels.pop(key, None)
        if kernel is not None:
            op.py_kernels[key] = kernel
    op._dispatch_cache.clear()


@contextlib.contextmanager
def _swapped(kernels: Mapping[Any, Mapping[DispatchKey, Kernel]]) -> Iterator[None]:
    saved = {op: {key: op.py_kernels.get(key) for key in keys} for op, keys in kernels.items()}
    try:
        for op, new in kernels.items():
            _assign(op, new)
        yield
    finally:
        for op, before in saved.items():
            _assign(op, before)


def composites(kernels: Mapping[Any, Kernel]) -> contextlib.AbstractContextManager[None]:
    """`Patch.COMPOSITES`. None deletes an op's kernel."""
    return _swapped({op: dict(zip(_ABOVE_AUTOGRAD, [kernel, kernel])) for op, kernel in kernels.items()})


@contextlib.contextmanager
def fake_kernels(wrappers: Mapping[Any, Wrapper], is_active: Callable[[], bool]) -> Iterator[None]:
    """`Patch.FAKE_KERNELS`: wraps whichever Python kernels run an op on fake tensors."""

    def around(op: Any, stock: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        def kernel(*args: Any, **kwargs: Any) -> Any:
            return wrappers[op](stock, *args, **kwargs) if is_active() else stock(*args, **kwargs)

        return kernel

    keys = (*_ABOVE_AUTOGRAD, DispatchKey.Meta)
    kernels = {op: {key: around(op, op.py_kernels[key]) for key in keys if key in op.py_kernels} for op in wrappers}
    entries = {op: around(op, decomposition_table[op]) for op in wrappers if op in decomposition_table}
    saved = {op: decomposition_table[op] for op in entries}
    try:
        decomposition_table.update(entries)
        with _swapped(kernels):
            yield
    finally:
        decomposition_table.update(saved)
