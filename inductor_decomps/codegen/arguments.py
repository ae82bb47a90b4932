"""Keeps sizes out of a C++ kernel's text, so that one build serves other sizes, static or dynamic."""

from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._inductor.virtualized import V


@dataclass(frozen=True)
class _Argument:
    """Inductor passes each key of a kernel's size table, as text. Equal sizes must stay separate arguments."""

    name: str
    text: str

    def __str__(self) -> str:
        return self.text


def argument(kernel: Any, name: str, size: Any) -> str:
    """C++ for a size that the kernel gains nothing from knowing when it is built."""
    size = V.graph.sizevars.simplify(sympy.sympify(size))
    if not size.is_Atom:
        return kernel.expr(size)
    return kernel.args.sizevars.setdefault(_Argument(name, str(size)), f"{name}_arg")


def workspace(kernel: Any, dtype: torch.dtype) -> str:
    """The memory that `kernel.result` ends in, if it can hold values of `dtype` until then; or a null pointer."""
    last = [kernel.node, *kernel.epilogues][-1]
    is_free = last.get_dtype() == dtype and not (kernel.epilogues and last.get_mutation_names())
    return kernel.args.output(last.get_name()) if is_free else "nullptr"
