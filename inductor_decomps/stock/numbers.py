"""Keeps changing Python numbers symbolic through calls at which Dynamo would fix them. hoisting.py does the rest."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
import torch.nn.functional as F
from torch import Tensor
from torch._dynamo import exc, pgo
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx import Node, Proxy
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils._sympy.symbol import SymT, symbol_is_type
from torch.utils._sympy.value_ranges import ValueRanges

from ..hooks import patches
from ..hooks.patches import Patch
from ..resize import changing_scale
from . import attempts
from .attempts import Change

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
NUMBERS = (int, float, *SYMBOLIC)
# Dynamo has symbolic forms of `sqrt`, `log2` and most of trigonometry, but fixes the arguments of these.
MATH_FUNCTIONS = ["exp", "expm1", "log", "log10", "log1p", "pow", "erf", "erfc"]
MATH_FUNCTIONS += ["atan2", "hypot", "asinh", "acosh", "atanh", "fabs", "fmod", "copysign"]

# Given a node's arguments as fake values, its fake result, or None to have Dynamo run the node.
StandIn = Callable[..., Any]
# In the metadata of a node whose fake result came from a stand-in: that result's shape.
STAND_IN_SHAPE = "inductor_decomps_has_stand_in"


def is_known(number: Any) -> bool:
    """Whether it is a number that follows from the frame's arguments, and not from a tensor's values."""
    return isinstance(number, int | float) or (isinstance(number, SYMBOLIC) and number.node.hint is not None)


def float_symbols(number: Any) -> list[sympy.Symbol]:
    symbols = number.node.expr.free_symbols if isinstance(number, SYMBOLIC) and is_known(number) else ()
    return [symbol for symbol in symbols if symbol_is_type(symbol, SymT.FLOAT)]


def has_changed(number: Any) -> bool:
    """Whether it depends on a Python float that differed between calls. With `dynamic=True`, most never do."""
    floats = float_symbols(number)
    if not floats or torch._dynamo.config.assume_static_by_default:
        return bool(floats)
    history = pgo.get_code_state()[pgo.CodeId.make(InstructionTranslator.current_tx().f_code)].automatic_dynamic
    sources = [source for symbol in floats for source in number.node.shape_env.var_to_sources.get(symbol, ())]
    return any(source.name in history and history[source.name].scalar is pgo.auto_dynamic for source in sources)


def _add_call(function: Any, *args: Any) -> Proxy:
    tracer = next(arg.tracer for arg in args if isinstance(arg, Proxy))
    return tracer.create_proxy("call_function", function, args, {})


@functools.cache
def _symbolic(name: str) -> Any:
    """A function of `math` as one of sympy's, which a guard calls by its name."""

    def of_numbers(cls: Any, *args: Any) -> Any:
        return sympy.Float(getattr(math, name)(*map(float, args))) if all(arg.is_Number for arg in args) else None

    def text(call: Any, printer: Any) -> str:
        return f"math.{name}({', '.join(map(printer.doprint, call.args))})"

    members = {"eval": classmethod(of_numbers), "_torch_sympystr": text, "_torch_handler_name": f"math_{name}"}
    return type(f"math_{name}", (sympy.Function,), members | {"is_real": True})


def _math(name: str, *args: Any) -> torch.SymFloat | None:
    if not (any(map(has_changed, args)) and all(map(is_known, args))):
        return None
    exprs = [arg.node.expr if isinstance(arg, SYMBOLIC) else arg for arg in args]
    try:
        hint = getattr(math, name)(*(arg.node.hint if isinstance(arg, SYMBOLIC) else arg for arg in args))
    except (ArithmeticError, ValueError):  # Dynamo then raises it in its own way
        return None
    environment = next(arg.node.shape_env for arg in args if isinstance(arg, SYMBOLIC))
    return torch.SymFloat(SymNode(_symbolic(name)(*exprs), environment, float, hint))


def _linspace(start: Any = None, end: Any = None, steps: Any = None, **options: Any) -> Tensor | None:
    given = start, end, steps
    is_changing = isinstance(steps, torch.SymInt) or any(map(has_changed, given))
    if not (is_changing and all(map(is_known, given)) and options.keys() <= {"dtype", "device"} and steps > 1):
        return None
    return torch.empty(steps, **options)


def _interpolate(*args: Any, **kwargs: Any) -> Tensor | None:
    image = args[0] if args else kwargs["input"]
    call = changing_scale.Interpolation.read(image.dim() - 2, args, kwargs)
    has_size = (args[1] if len(args) > 1 else kwargs.get("size")) is not None
    return changing_scale.stand_in(image, call) if any(map(has_changed, call.scales)) and not has_size else None


def _is_arithmetic(args: Sequence[Any]) -> bool:
    """On floats that are arguments of the frame, though torch may have just fixed them."""
    return all(map(is_known, args)) and any(isinstance(arg, torch.SymFloat) for arg in args)


def _leave_to_python(node: Node, args: Sequence[Any]) -> None:
    """A graph break, for these values only. Dynamo would wrap the error, which the program may want to catch."""
    for arg in args:
        guard_scalar(arg)
    explanation = "Arithmetic on a changing float raises an error, which Python is to raise itself."
    exc.unimplemented(gb_type="Error in arithmetic", context=str(node.target), explanation=explanation, hints=[])


def _fake_result(
    stand_ins: Mapping[Any, StandIn],
    stock: Callable[..., Any],
    output: Any,
    node: Node,
    args: Any,
    kwargs: Any,
    module: Any,
) -> Any:
    """`Patch.FAKE_RESULTS`. Nothing can be hoisted out of a subgraph, so there Dynamo runs every node."""
    attempt = attempts.allowing(Change.NUMBERS)
    if not attempt or node.op != "call_function" or output.export or not output.is_root_tracer():
        return stock(output, node, args, kwargs, module)
    result = stand_ins[node.target](*args, **kwargs) if node.target in stand_ins else None
    if result is None:
        try:
            result = stock(output, node, args, kwargs, module)
        except RuntimeError as error:
            if isinstance(error.__cause__, ArithmeticError | ValueError) and _is_arithmetic(args):
                attempt.made.add(Change.NUMBERS)
                _leave_to_python(node, args)
            raise
    else:
        attempt.made.add(Change.NUMBERS)
        node.meta[STAND_IN_SHAPE] = getattr(result, "shape", ())
    has_floats = any(isinstance(each, torch.SymFloat) for each in (result, *args))
    if has_floats and not kwargs and all(map(is_known, (result, *args))):
        attempt.arithmetic.append((node.target, args, result))
    return result


def _unknown_range(*_: Any) -> Any:
    return ValueRanges.unknown()


@contextlib.contextmanager
def kept_symbolic(rules: Sequence[str]) -> Iterator[None]:
    stand_ins: dict[Any, StandIn] = {getattr(math, name): functools.partial(_math, name) for name in MATH_FUNCTIONS}
    stand_ins[torch.linspace] = _linspace
    if "resize" in rules:
        stand_ins[F.interpolate] = _interpolate
    ranges = {f"math_{name}": staticmethod(_unknown_range) for name in MATH_FUNCTIONS}
    calls = {f"math_{name}": functools.partial(_add_call, getattr(math, name)) for name in MATH_FUNCTIONS}
    with (
        patches.updated(Patch.MATH_RANGES, ranges),
        patches.updated(Patch.MATH_CALLS, calls),
        patches.wrapped({Patch.FAKE_RESULTS: functools.partial(_fake_result, stand_ins)}),
        patches.replaced(Patch.FIXED_FLOATS, set()),
    ):
        yield
