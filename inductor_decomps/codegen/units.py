"""Builds several C++ kernels of a graph as one translation unit.

Each unit costs the compiler about a second for torch's headers, which is more than most kernels take themselves.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# More would gain little, and would leave more to build again when one kernel changes.
MOST_KERNELS = 12

# A kernel that defines nothing but its entry point, apart from guarded headers, can share a unit.
_HEADERS = r"(?:\s|#include <[^>]*>|#ifndef (INDUCTOR_DECOMPS\w+)\n.*?#endif  // \1\n)*"
_ENTRY = re.compile(_HEADERS + r'(?P<entry>extern "C"\s+void\s+kernel)\(', re.DOTALL)

# Inductor binds one function for each unit. This one is given a kernel's number and its tuple of arguments, which it
# reads with the binding's own `parse_arg`. It is a template because that is defined later.
_DISPATCH = """
struct _object;
template <typename T> static inline T parse_arg(_object* args, size_t n);
template <class Tuple = _object*> static void kernel(int64_t number, int64_t address) {{
  const Tuple args = reinterpret_cast<Tuple>(address);
  switch (number) {{
{cases}
  }}
}}
"""


class _Kernel(NamedTuple):
    types: Sequence[str]
    before_name: str
    after_name: str


def _source(kernels: Sequence[_Kernel]) -> str:
    definitions, cases = [], []
    for number, (types, before, after) in enumerate(kernels):
        arguments = ", ".join(f"parse_arg<{kind.replace('const ', '')}>(args, {n})" for n, kind in enumerate(types))
        definitions.append(f"{before}static __attribute__((noinline)) void kernel{number}{after}")
        cases.append(f"    case {number}: return kernel{number}({arguments});")
    return "\n".join([*definitions, _DISPATCH.format(cases="\n".join(cases))])


def _bound(unit: Callable[[int, int], None], number: int) -> Callable[..., None]:
    return lambda *args: unit(number, id(args))


class Units:
    """Stands in for a generated module's `async_compile`. It makes at least a unit for each of its `workers`."""

    def __init__(self, builder: Any, workers: int) -> None:
        self.builder: Any = builder.builder if isinstance(builder, Units) else builder
        self.workers = workers

    def __getattr__(self, name: str) -> Any:
        return getattr(self.builder, name)

    def cpp_pybinding(self, types: Sequence[str], source: str) -> Any:
        if not (found := _ENTRY.match(source)):
            return self.builder.cpp_pybinding(types, source)
        return _Kernel(types, source[: found.start("entry")], source[found.end("entry") :])

    def wait(self, scope: dict[str, Any]) -> None:
        names = [name for name, value in scope.items() if isinstance(value, _Kernel)]
        count = min(len(names), max(self.workers, -(-len(names) // MOST_KERNELS)))
        units = {f"unit{n}": names[n::count] for n in range(count)}
        for unit, members in units.items():
            scope[unit] = self.builder.cpp_pybinding(["int64_t"] * 2, _source([scope[name] for name in members]))
        self.builder.wait(scope)
        for unit, members in units.items():
            scope.update({name: _bound(scope[unit], number) for number, name in enumerate(members)})
