"""Keeps programs running, as stock, on a torch that the plugin does not fit."""

import logging
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch

from .probe import missing_names

OLDEST, NEWEST = (2, 11), (2, 16)
OPT_IN = "INDUCTOR_DECOMPS_ALLOW_NEWER_TORCH"

_warned: set[str] = set()


def torch_version() -> tuple[int, ...]:
    return tuple(int(part) for part in torch.__version__.split(".")[:2])


def unsupported() -> str | None:
    """Why the plugin cannot run here, if it cannot."""
    tested = "it supports torch {}.{} to {}.{}, and this is {}".format(*OLDEST, *NEWEST, torch.__version__)
    if torch_version() < OLDEST:
        return tested
    if torch_version() > NEWEST and os.environ.get(OPT_IN) != "1":
        return f"{tested}; set {OPT_IN}=1 to try it"
    if sys.platform == "win32":
        return "its C++ kernels need GCC or Clang, and this is Windows"
    if missing := missing_names():
        return f"torch {torch.__version__} has no {', '.join(missing)}"
    return None


def require_for_reports() -> None:
    if missing := missing_names(for_reports=True):
        raise RuntimeError(f"inspection cannot run, since torch {torch.__version__} has no {', '.join(missing)}")


def warn_once(cause: str) -> None:
    if cause not in _warned:
        warnings.warn(f"inductor_decomps is compiling as stock: {cause}", RuntimeWarning, stacklevel=2)
        # Only now: a filter may have made it an error, which torch swallows if it compiles a backward early.
        _warned.add(cause)


def is_usable() -> bool:
    """Warns once if it is not."""
    if cause := unsupported():
        warn_once(cause)
    return cause is None


def or_stock(with_plugin: Callable[[], Any], stock: Callable[[], Any], note: Callable[[str], None]) -> Any:
    """The plugin's compiled graph, or stock's if the plugin returns none or fails where stock does not."""
    from torch._dynamo.exc import RestartAnalysis, SkipFrame

    from .modes import restored_on_failure

    try:
        with restored_on_failure():
            compiled = with_plugin()
    except (RestartAnalysis, SkipFrame):
        raise
    except Exception as error:
        if "is out of bounds for dimension" in str(error):  # a bad index in a constant, on which stock would abort
            raise
        logging.getLogger("inductor_decomps").debug("the plugin failed to compile a graph", exc_info=True)
        compiled = stock()  # if the program itself is at fault, this raises torch's own error
        inner = getattr(error, "inner_exception", error)
        cause = f"it failed on torch {torch.__version__} with {type(inner).__name__}: {str(inner)[:2000]}"
        note(cause)
        warn_once(cause)
    return stock() if compiled is None else compiled
