"""The error that a compiled kernel raises for a bad index."""

from collections.abc import Callable
from typing import Any


class IndexOutOfRange(IndexError, RuntimeError):
    """Eager raises IndexError from some indexing ops and RuntimeError from others, so this is both."""


def checking_indices(kernel: Callable[..., None]) -> Callable[..., None]:
    """Called by generated code: Inductor's bindings turn every C++ exception into a plain RuntimeError."""

    def call(*args: Any) -> None:
        try:
            kernel(*args)
        except RuntimeError as error:
            raise IndexOutOfRange(str(error)) from None

    return call
