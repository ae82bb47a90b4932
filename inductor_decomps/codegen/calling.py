"""What generated Python calls a C++ kernel of ours through."""

import functools
from collections.abc import Callable
from typing import Any

from torch._C._profiler import _RecordFunctionFast
from torch.autograd import profiler

from .errors import IndexOutOfRange


@functools.lru_cache(4096)
def run_kernel(kernel: Callable[..., None], name: str, checks_indices: bool) -> Callable[..., None]:
    """`kernel`, shown by name in a profiler's trace."""

    def call(*args: Any) -> None:
        try:
            if not profiler._is_profiler_enabled:
                return kernel(*args)
            with _RecordFunctionFast(name):
                kernel(*args)
        except RuntimeError as error:  # Inductor's bindings turn every C++ exception into one
            raise (IndexOutOfRange(str(error)) if checks_indices else error) from None

    return call
