"""A schedule is a value that one plain function chooses. Tests can see which was chosen, or pass their own."""

import contextlib
import enum
import functools
import typing
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Chooser = TypeVar("Chooser", bound=Callable[..., Any])

# Every kind of schedule: a frozen dataclass, or a member of an enum.
KINDS: set[Any] = set()

_given: list[Any] = []
_watchers: list[list[Any]] = []


def chooses(function: Chooser) -> Chooser:
    """Marks a function that chooses a schedule. Its return type lists the kinds."""
    returned = typing.get_type_hints(function)["return"]
    classes = typing.get_args(returned) or (returned,)
    KINDS.update(kind for each in classes for kind in (each if issubclass(each, enum.Enum) else [each]))

    @functools.wraps(function)
    def choose(*args: Any, **kwargs: Any) -> Any:
        given = [schedule for schedule in _given if isinstance(schedule, classes)]
        schedule = given[-1] if given else function(*args, **kwargs)
        for watcher in _watchers:
            watcher.append(schedule)
        return schedule

    return typing.cast(Chooser, choose)


def kind_of(schedule: Any) -> Any:
    return schedule if isinstance(schedule, enum.Enum) else type(schedule)


@contextlib.contextmanager
def using(*given: Any) -> Iterator[list[Any]]:
    """Inside, each of `given` replaces its function's choice. Yields the schedules used. No cache key includes them."""
    _given.extend(given)
    _watchers.append([])
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()
        del _given[len(_given) - len(given) :]
