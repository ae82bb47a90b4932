"""Builds several C++ kernels of a graph as one translation unit.

Each unit costs the compiler about a second for torch's headers, which is more than most kernels take themselves.
"""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

# More would gain little, and would leave more to build again when one kernel changes.
MOST_KERNELS = 12

# A kernel that defines nothing but its entry point, apart from guarded headers, can share a unit.
_HEADERS = r"(?:\s|#include <[^>]*>|#ifndef (INDUCTOR_DECOMPS\w+)\n.*?#endif  // \1\n)*"
_ENTRY = re.compile(_HEADERS + r'(?P<entry>extern "C"\s+void\s+kernel)\(', re.DOTALL)

# Inductor binds one function for each unit. This one takes a kernel's number, and room for any kernel's arguments.
_DISPATCH = """
static void kernel({parameters}) {{
  switch (number) {{
{cases}
  }}
}}
"""
_SPARE = torch.empty(0, device="cpu")


class _Kernel(NamedTuple):
    pointers: Sequence[str]  # their types
    sizes: int  # these follow
    before_name: str
    after_name: str


class _Unit:
    def __init__(self, kernels: Sequence[_Kernel]) -> None:
        self.kernels = kernels
        self.pointers, self.sizes = max(len(each.pointers) for each in kernels), max(each.sizes for each in kernels)
        self.types = ["int64_t", *["void*"] * self.pointers, *["int64_t"] * self.sizes]

    def source(self) -> str:
        names = ["number", *(f"pointer{n}" for n in range(self.pointers)), *(f"size{n}" for n in range(self.sizes))]
        definitions, cases = [], []
        for number, (pointers, sizes, before, after) in enumerate(self.kernels):
            given = [f"({kind})pointer{n}" for n, kind in enumerate(pointers)] + [f"size{n}" for n in range(sizes)]
            definitions.append(f"{before}static __attribute__((noinline)) void kernel{number}{after}")
            cases.append(f"    case {number}: return kernel{number}({', '.join(given)});")
        parameters = ", ".join(map("{} {}".format, self.types, names))
        return "\n".join([*definitions, _DISPATCH.format(parameters=parameters, cases="\n".join(cases))])

    def entry(self, built: Callable[..., None], number: int) -> Callable[..., None]:
        count, sizes = len(self.kernels[number].pointers), self.kernels[number].sizes
        spare_pointers, spare_sizes = (_SPARE,) * (self.pointers - count), (0,) * (self.sizes - sizes)
        if not spare_pointers and not spare_sizes:
            return functools.partial(built, number)
        return lambda *args: built(number, *args[:count], *spare_pointers, *args[count:], *spare_sizes)


class Units:
    """Stands in for a generated module's `async_compile`. It makes at least a unit for each of its `workers`."""

    def __init__(self, builder: Any, workers: int) -> None:
        self.builder: Any = builder.builder if isinstance(builder, Units) else builder
        self.workers = workers

    def __getattr__(self, name: str) -> Any:
        return getattr(self.builder, name)

    def cpp_pybinding(self, types: Sequence[str], source: str) -> Any:
        pointers = list(itertools.takewhile(lambda kind: kind.endswith("*"), types))
        if not (found := _ENTRY.match(source)) or not all(kind.endswith("int64_t") for kind in types[len(pointers) :]):
            return self.builder.cpp_pybinding(types, source)
        return _Kernel(
            pointers, len(types) - len(pointers), source[: found.start("entry")], source[found.end("entry") :]
        )

    def wait(self, scope: dict[str, Any]) -> None:
        names = [name for name, value in scope.items() if isinstance(value, _Kernel)]
        count = min(len(names), max(self.workers, -(-len(names) // MOST_KERNELS)))
        units = [_Unit([scope[name] for name in names[n::count]]) for n in range(count)]
        scope.update(
            {f"unit{n}": self.builder.cpp_pybinding(unit.types, unit.source()) for n, unit in enumerate(units)}
        )
        self.builder.wait(scope)
        for n, unit in enumerate(units):
            scope.update({name: unit.entry(scope[f"unit{n}"], number) for number, name in enumerate(names[n::count])})
