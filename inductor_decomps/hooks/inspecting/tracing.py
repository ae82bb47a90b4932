"""Compiles a function without leaving a trace in Dynamo, and finds out why Dynamo left some code to eager."""

import collections
import contextlib
import inspect
import re
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch._C._dynamo.eval_frame import _debug_get_cache_entry_list, reset_code
from torch._dynamo import pgo, utils
from torch._inductor import compile_fx, config

from .. import patches
from ..patches import Patch


def stock_backend(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
    return compile_fx.compile_fx(graph, inputs)


def with_eagers_draws() -> Any:
    return config.patch(fallback_random=True)


class Recompiles(NamedTuple):
    function: str
    graphs: int
    cause: str  # the guard that failed last, which names the argument


def _failures(code: types.CodeType) -> list[str]:
    return utils.guard_failures.get(code, [])


def recompile_cause(code: types.CodeType) -> str:
    """Dynamo gives a cause for each earlier graph, as "1/0: the guard". This takes the newest graph's."""
    causes = {cause.split(": ", 1)[0]: cause for cause in _failures(code)}
    newest = max(causes, key=lambda name: [*map(int, re.findall(r"\d+", name))], default=None)
    return causes[newest].split(": ", 1)[-1].splitlines()[0].split("  #")[0].strip() if newest else "unknown"


@contextlib.contextmanager
def recompiles() -> Iterator[list[Recompiles]]:
    """Collects the functions that compile more than twice. The second time only makes their sizes dynamic."""
    found: list[Recompiles] = []
    counts: collections.Counter[types.CodeType] = collections.Counter()

    def note_frame(stock: Callable[..., Any], code: types.CodeType, *args: Any, **kwargs: Any) -> Any:
        result = stock(code, *args, **kwargs)
        counts[code] += bool(_failures(code))
        return result

    try:
        with patches.wrapped({Patch.FRAME: note_frame}):
            yield found
    finally:
        for code in (code for code, count in counts.most_common() if count > 1):
            name = f"{code.co_name}, {code.co_filename}:{code.co_firstlineno}"
            found.append(Recompiles(name, counts[code] + 1, recompile_cause(code)))


def uncompiled(function: Any) -> Any:
    """The function or module beneath any number of `torch.compile`s."""
    inner = getattr(function, "_orig_mod", None) or getattr(function, "_torchdynamo_orig_callable", None)
    return function if inner is None else uncompiled(inner)


@contextlib.contextmanager
def compiled_apart(function: Callable[..., Any], backend: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """`function`, compiled afresh. The user's own compiled code, and what Dynamo has learnt of shapes, stay as is.

    `backend` must be a new object, because Dynamo keeps each backend's code apart.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    untouched: dict[int, types.CodeType | None] = {}

    def note_frame(stock: Callable[..., Any], code: types.CodeType, *args: Any, **kwargs: Any) -> Any:
        untouched.setdefault(id(code), None if _debug_get_cache_entry_list(code) else code)
        return stock(code, *args, **kwargs)

    fresh = types.FunctionType(call.__code__.replace(), call.__globals__, None, None, call.__closure__)
    isolate: Any = {name: True for name in inspect.signature(torch.compile).parameters if name == "isolate_recompiles"}
    settings = torch._dynamo.config  # without `isolate`, the user's own compiles count towards the limit
    try:
        with (
            patches.replaced(Patch.SHAPE_HISTORY, collections.defaultdict(pgo.CodeState)),
            patches.wrapped({Patch.FRAME: note_frame}),
            settings.patch({} if isolate else {"recompile_limit": settings.accumulated_recompile_limit}),
        ):
            yield torch.compile(fresh, backend=backend, **isolate)
    finally:
        for code in filter(None, untouched.values()):
            reset_code(code)


@dataclass
class Refusals:
    """What Dynamo has given up on."""

    causes: dict[tuple[str, str], str] = field(default_factory=dict)  # why, by file and function
    breaks: list[Any] = field(default_factory=list)

    def graph_break(self, stack: list[types.FrameType]) -> tuple[str, int, str] | None:
        """The file, line and cause of the last graph break in any of the functions on a stack."""
        functions = {(frame.f_code.co_filename, frame.f_code.co_name) for frame in stack}
        for each in reversed(self.breaks):
            if any((place.filename, place.name) in functions for place in each.user_stack):
                return each.user_stack[-1].filename, each.user_stack[-1].lineno, each.reason.strip().splitlines()[0]
        return None


@contextlib.contextmanager
def refusals() -> Iterator[Refusals]:
    found = Refusals()

    def note_frame(stock: Callable[..., Any], code: types.CodeType, *args: Any, **kwargs: Any) -> Any:
        profile, earlier = sys.getprofile(), len(utils.graph_break_reasons)
        sys.setprofile(None)  # what tracing calls has not run
        try:
            return stock(code, *args, **kwargs)
        except Exception as error:
            cause = f"{error}\n".partition("\n")[0] or type(error).__name__
            found.causes[code.co_filename, code.co_name] = cause
            if stack := getattr(error, "real_stack", None):
                found.breaks.append(types.SimpleNamespace(reason=cause, user_stack=stack))
            raise
        finally:
            found.breaks += utils.graph_break_reasons[earlier:]
            sys.setprofile(profile)

    with patches.wrapped({Patch.FRAME: note_frame}):
        yield found


def dynamo_mode(stack: list[types.FrameType]) -> str | None:
    """Whether a stack, innermost frame first, is in a function that is "compiled" or "disabled"."""
    for frame in stack:
        if frame.f_globals.get("__name__") == "torch._dynamo.eval_frame":
            owner = frame.f_locals.get("self")
            if isinstance(owner, torch._dynamo.eval_frame._TorchDynamoContext):
                return "disabled" if isinstance(owner, torch._dynamo.eval_frame.DisableContext) else "compiled"
    return None


def called_op(frame: types.FrameType) -> str | None:
    """The name of the op, such as "aten.add", if `frame` is a call through `torch.ops`."""
    if frame.f_code.co_name == "__call__" and frame.f_globals.get("__name__") == "torch._ops":
        op = frame.f_locals["self"]
        return str(getattr(op, "overloadpacket", op))
    return None


def is_compiling(frame: types.FrameType) -> bool:
    """A backward is compiled while it runs, and that calls ops on fake tensors."""
    return frame.f_globals.get("__name__", "") == "torch._inductor.compile_fx"


def is_generated(frame: types.FrameType) -> bool:
    return frame.f_globals.get("__name__", "").startswith("torch._inductor.runtime.compile_tasks")
