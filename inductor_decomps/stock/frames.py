"""Traces a frame with our changes to Dynamo, and again without them if that goes wrong."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.exc import Unsupported
from torch._dynamo.variables import TupleVariable

from .. import decisions
from ..hooks import dynamo, patches
from ..hooks.modes import restored_on_failure
from ..hooks.patches import Patch
from . import attempts, gradients, numbers
from .attempts import Attempt, Change

_classes_of_self: weakref.WeakKeyDictionary[Any, set[int]] = weakref.WeakKeyDictionary()


def _flat_types(types: Any) -> list[Any]:
    return [flat for each in types.items for flat in _flat_types(each)] if type(types) is TupleVariable else [types]


def _call_builtin(stock: Callable[..., Any], builtin: Any, translator: Any, args: Any, kwargs: Any) -> Any:
    """Python itself flattens the tuples that `isinstance` is given."""
    has_tuple = builtin.fn is isinstance and len(args) == 2 and type(args[1]) is TupleVariable
    is_nested = has_tuple and any(type(each) is TupleVariable for each in args[1].items)
    if is_nested and (attempt := attempts.allowing(Change.TYPE_TUPLES)):
        attempt.made.add(Change.TYPE_TUPLES)
        args = [args[0], TupleVariable(_flat_types(args[1]))]
    return stock(builtin, translator, args, kwargs)


def _recompile_limit(code: Any, variables: Mapping[str, Any]) -> int:
    """A method that many classes inherit, as all of a pipeline's transforms do, gets the limit for each of them."""
    classes = _classes_of_self.setdefault(code, set())
    classes.add(id(type(variables.get("self"))))
    return torch._dynamo.config.recompile_limit * len(classes)


@contextlib.contextmanager
def _patched(attempt: Attempt, rules: Sequence[str]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(attempts.running(attempt))
        if Change.TYPE_TUPLES in attempt.allowed:
            stack.enter_context(patches.wrapped({Patch.ISINSTANCE: _call_builtin}))
        if Change.GRADIENTS in attempt.allowed:
            stack.enter_context(patches.wrapped({Patch.GRADIENTS: gradients.call_function}))
        if Change.NUMBERS in attempt.allowed:
            stack.enter_context(numbers.kept_symbolic(rules))
        yield


def _first_changes(backend: Any, package: Any) -> set[Change]:
    allowed = set(Change)
    # A precompiled package cannot store a prologue, and DDP splits a graph before we can take its numbers out.
    if package is not None or dynamo.ddp_optimizer_of(backend):
        allowed.remove(Change.NUMBERS)
    if torch._dynamo.config.trace_autograd_ops:  # the user has asked for torch's own way
        allowed.remove(Change.GRADIENTS)
    return allowed


def _trace(compile_frame: Callable[[], Any], rules: Sequence[str], allowed: set[Change]) -> Any:
    attempt, earlier = Attempt(allowed), decisions.count()
    try:
        with restored_on_failure(), _patched(attempt, rules):
            return compile_frame()
    except Exception as error:
        cause = getattr(error, "inner_exception", error)
        if not attempt.made or isinstance(cause, Warning):  # the user's filter has made that warning an error
            raise
        first_error = error
    # The rules go last: they are at fault only if Dynamo fails after their graph is compiled, as on one of its guards.
    changes = allowed - {Change.RULES} if attempt.made != {Change.RULES} else allowed
    dropped = {attempt.refused} if attempt.refused else changes
    decisions.withdraw(earlier)
    decisions.log.debug("a frame is traced again, without %s", [each.value for each in dropped], exc_info=first_error)
    try:
        return _trace(compile_frame, rules, allowed - dropped)
    except Exception as error:
        # Then the program is at fault. The first attempt says more about why, or has the frame run in eager.
        if isinstance(first_error, (type(error), Unsupported)) and not attempt.refused:
            raise first_error from None
        raise


def trace_frame(rules: Sequence[str], stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`Patch.FRAME`, for a backend that has these rules on."""
    if not rules:  # it may be compiled from inside a frame of ours, whose patches it must not see
        with attempts.running(Attempt({Change.RULES})):
            return stock(*args, **kwargs)
    code, global_variables, variables, builtins, closure, backend, *rest = args
    allowed = _first_changes(backend, kwargs.get("package"))
    if optimizer := dynamo.ddp_optimizer_of(backend):
        backend = gradients.kept_whole(optimizer)
    compile_frame = functools.partial(
        stock, code, global_variables, variables, builtins, closure, backend, *rest, **kwargs
    )
    with torch._dynamo.config.patch(recompile_limit=_recompile_limit(code, variables)):
        return _trace(compile_frame, rules, allowed)
