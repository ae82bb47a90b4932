"""A guard of our own: a Python predicate on values that a frame can reach."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.guards import _get_closure_vars, install_guard
from torch._dynamo.source import GlobalStateSource


def _add_guard(
    predicate: Callable[..., bool], names: Sequence[str], expected: bool, meaning: str, builder: Any, guard: Any
) -> None:
    # It runs before torch's guards on sizes, which would raise on a number that it rules out. If it raises, it fails.
    builder.add_python_lambda_leaf_guard_to_root(
        [f"___predicate({', '.join(names)}) == {expected}"],
        [meaning],
        closure_vars={**_get_closure_vars(), "___predicate": predicate},
        is_epilogue=False,
    )


def guard_on_predicate(predicate: Callable[..., bool], sources: Sequence[Any], expected: bool, meaning: str) -> None:
    """The frame compiles again unless `predicate` of the sources' values is `expected`. Logs show `meaning`."""
    names = tuple(source.name for source in sources)
    install_guard(GlobalStateSource().make_guard(functools.partial(_add_guard, predicate, names, expected, meaning)))
