"""Patches the kernels that torch runs while tracing. Eager code is unaffected."""

import contextlib
import functools
import threading
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp import decomposition_table

from .patches import Wrapper

_ABOVE_AUTOGRAD = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)


class _KernelsOfThisThread(UserDict[DispatchKey, Any]):
    """An op's table of kernels, in which every other thread still sees torch's own."""

    def __init__(self, stock: dict[DispatchKey, Any], kernel: Callable[..., Any] | None) -> None:
        self.thread, self.stock = threading.get_ident(), stock
        self.ours = {key: each for key, each in stock.items() if key not in _ABOVE_AUTOGRAD}
        self.ours |= dict.fromkeys(_ABOVE_AUTOGRAD, kernel) if kernel else {}

    @property
    def data(self) -> dict[DispatchKey, Any]:  # type: ignore[override]
        return self.ours if threading.get_ident() == self.thread else self.stock


class _NoCache(dict[DispatchKey, Any]):
    """An op remembers which kernel it chose, which would hand one thread's choice to another."""

    def __setitem__(self, key: DispatchKey, kernel: Any) -> None:
        pass


def _set_kernels(op: Any, table: Any) -> None:
    """From torch 2.16, assigning a table tells the C++ side of it, but keeps only a copy."""
    op.py_kernels = table
    vars(op)["py_kernels"] = table


@contextlib.contextmanager
def composites(kernels: Mapping[Any, Callable[..., Any] | None]) -> Iterator[None]:
    """`Patch.COMPOSITES`, for the calling thread. None deletes an op's kernel."""
    saved = {op: (op.py_kernels, op._dispatch_cache) for op in kernels}
    try:
        for op, kernel in kernels.items():
            op._dispatch_cache = _NoCache()
            _set_kernels(op, _KernelsOfThisThread(op.py_kernels, kernel))
        yield
    finally:
        for op, (table, cache) in saved.items():
            op._dispatch_cache = cache
            _set_kernels(op, table)
            op._dispatch_cache.clear()


@contextlib.contextmanager
def fake_kernels(wrappers: Mapping[Any, Wrapper], is_active: Callable[[], bool]) -> Iterator[None]:
    """`Patch.FAKE_KERNELS`: wraps whichever Python kernels run an op on fake tensors, or gives it its first."""

    def around(op: Any, stock: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        def kernel(*args: Any, **kwargs: Any) -> Any:
            return wrappers[op](stock, *args, **kwargs) if is_active() else stock(*args, **kwargs)

        return kernel

    # A compile in another thread may have wrapped a table already.
    tables = {op: getattr(op.py_kernels, "stock", op.py_kernels) for op in wrappers}
    places = [(op, tables[op], key) for op in wrappers for key in (*_ABOVE_AUTOGRAD, DispatchKey.Meta)]
    places += [(op, decomposition_table, op) for op in wrappers]
    saved = [(op, table, key, table[key]) for op, table, key in places if key in table]

    def without_stock(op: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{op} has no meta kernel")  # what fake tensors take as a sign to run the real one

    def assign(make: Callable[[Any, Any], Any]) -> None:
        for op, table, key, stock in saved:
            table[key] = make(op, stock)
            op._dispatch_cache.clear()

    try:
        assign(around)
        with torch.library._scoped_library("aten", "IMPL") as library:
            for op in wrappers.keys() - {op for op, *_ in saved}:
                if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "Meta"):
                    library.impl(op, around(op, functools.partial(without_stock, op)), "Meta")
            yield
    finally:
        assign(lambda op, stock: stock)
