"""Pastes the package's C++ headers into kernels, so that a kernel's text alone decides its cache key."""

import functools
import pathlib
import re

_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)


@functools.cache
def read(path: str) -> str:
    """A C++ file, by its path inside the package."""
    return (pathlib.Path(__file__).parents[1] / path).read_text()


def expand_includes(code: str, seen: set[str] | None = None) -> str:
    seen = set() if seen is None else seen

    def paste(match: re.Match[str]) -> str:
        if match[1] in seen:
            return ""
        seen.add(match[1])
        # With cpp_wrapper, several kernels share one translation unit.
        guard = "INDUCTOR_DECOMPS_" + re.sub(r"\W", "_", match[1]).upper()
        return f"#ifndef {guard}\n#define {guard}\n{expand_includes(read(match[1]), seen)}#endif  // {guard}\n"

    return _INCLUDE.sub(paste, code)
