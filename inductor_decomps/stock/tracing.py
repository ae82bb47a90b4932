"""What changes in Dynamo while it traces a frame for a backend that has a rule on."""

import contextlib
import copy
import functools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import sympy
import torch
import torch._refs
from torch._dynamo import exc, pgo
from torch._dynamo.symbolic_convert import InstructionTranslator, TensorifyState
from torch._dynamo.variables import TupleVariable
from torch.fx import Node, Proxy
from torch.fx.experimental.sym_node import DynamicInt, SymNode
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis
from torch.utils._sympy.symbol import SymT, symbol_is_type
from torch.utils._sympy.value_ranges import ValueRanges

from ..hooks import patches
from ..hooks.internals import fake_tensors
from ..hooks.patches import Patch

__all__ = ["DynamicInt"]

# What Dynamo makes of `torch.tensor`, of `torch.as_tensor`, and of a float that it returns.
TENSOR_FACTORIES = (torch.tensor, torch._refs.tensor, torch.as_tensor, torch.scalar_tensor)
# Dynamo has symbolic forms of `sqrt`, `log2` and most of trigonometry, but fixes the arguments of these.
MATH_FUNCTIONS = ["exp", "expm1", "log", "log10", "log1p", "pow", "erf", "erfc"]
MATH_FUNCTIONS += ["atan2", "hypot", "asinh", "acosh", "atanh", "fabs", "fmod", "copysign"]

# Given a node's arguments as fake values, its fake result, or None to have Dynamo run the node.
StandIn = Callable[..., Any]
# In the metadata of a node whose fake result came from a stand-in: that result's shape.
STAND_IN_SHAPE = "inductor_decomps_has_stand_in"

_classes_of_self: weakref.WeakKeyDictionary[Any, set[int]] = weakref.WeakKeyDictionary()


def has_changed(number: Any) -> bool:
    """Whether it depends on a Python float that differed between calls. With `dynamic=True`, most never do."""
    if not isinstance(number, torch.SymFloat | torch.SymInt | torch.SymBool) or number.node.hint is None:
        return False
    floats = [symbol for symbol in number.node.expr.free_symbols if symbol_is_type(symbol, SymT.FLOAT)]
    if not floats or torch._dynamo.config.assume_static_by_default:
        return bool(floats)
    history = pgo.get_code_state()[pgo.CodeId.make(InstructionTranslator.current_tx().f_code)].automatic_dynamic
    environment: Any = number.node.shape_env
    sources = [source for symbol in floats for source in environment.var_to_sources.get(symbol, ())]
    return any(source.name in history and history[source.name].scalar is pgo.auto_dynamic for source in sources)


def computed(expr: Any, known: Mapping[Any, Node]) -> Any:
    """Adds the nodes that compute a sympy expression from those of its symbols."""
    tracer = torch.fx.proxy.GraphAppendingTracer(next(iter(known.values())).graph)
    result = sympy_interp(PythonReferenceAnalysis, {key: Proxy(node, tracer) for key, node in known.items()}, expr)
    return result.node if isinstance(result, Proxy) else result


def editable(module: torch.fx.GraphModule) -> torch.fx.Graph:
    """Gives a module a graph of its own. Dynamo still reads the one that it made."""
    inputs, module.graph = module.graph.find_nodes(op="placeholder"), copy.deepcopy(module.graph)
    for old, new in zip(inputs, module.graph.find_nodes(op="placeholder")):
        vars(new)["_dynamo_source"] = getattr(old, "_dynamo_source", None)
    return module.graph


def add_input(graph: torch.fx.Graph, name: str) -> Node:
    with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
        node = graph.placeholder(name)
    vars(node)["_dynamo_source"] = None  # AOTAutograd asks each of Dynamo's inputs where it came from
    return node


def example_input(shape: Any, dtype: torch.dtype, device: Any) -> torch.Tensor:
    with fake_tensors(()):
        return torch.empty(shape, dtype=dtype, device=device)


@contextlib.contextmanager
def staying_dynamic(floats: Iterable[torch.SymFloat]) -> Iterator[None]:
    """For floats that a graph no longer reads. AOTAutograd has Dynamo fix those, unless it believes that done."""
    names = {str(number.node.expr) for number in floats} - TensorifyState.force_specializations
    TensorifyState.force_specializations |= names
    try:
        yield
    finally:
        TensorifyState.force_specializations -= names


def _add_call(function: Any, *args: Any) -> Proxy:
    tracer = next(arg.tracer for arg in args if isinstance(arg, Proxy))
    return tracer.create_proxy("call_function", function, args, {})


@functools.cache
def _symbolic(name: str) -> Any:
    """A function of `math` as one of sympy's, which a guard calls by its name."""

    def of_numbers(cls: Any, *args: Any) -> Any:
        return sympy.Float(getattr(math, name)(*map(float, args))) if all(arg.is_Number for arg in args) else None

    text = lambda call, printer: f"math.{name}({', '.join(map(printer.doprint, call.args))})"
    members = {"eval": classmethod(of_numbers), "_torch_sympystr": text, "_torch_handler_name": f"math_{name}"}
    return type(f"math_{name}", (sympy.Function,), members | {"is_real": True})


def _math_stand_in(name: str, *args: Any) -> torch.SymFloat | None:
    nodes = [arg.node for arg in args if isinstance(arg, torch.SymFloat | torch.SymInt)]
    if not any(map(has_changed, args)) or any(node.hint is None for node in nodes):
        return None
    exprs, hints = ([getattr(getattr(a, "node", None), field, a) for a in args] for field in ("expr", "hint"))
    with contextlib.suppress(ArithmeticError, ValueError):  # Dynamo then raises it in its own way
        return torch.SymFloat(SymNode(_symbolic(name)(*exprs), nodes[0].shape_env, float, getattr(math, name)(*hints)))
    return None


@contextlib.contextmanager
def _symbolic_math() -> Iterator[dict[Any, StandIn]]:
    ranges = {f"math_{name}": staticmethod(lambda *_: ValueRanges.unknown()) for name in MATH_FUNCTIONS}
    calls = {f"math_{name}": functools.partial(_add_call, getattr(math, name)) for name in MATH_FUNCTIONS}
    with patches.updated(Patch.MATH_RANGES, ranges), patches.updated(Patch.MATH_CALLS, calls):
        yield {getattr(math, name): functools.partial(_math_stand_in, name) for name in MATH_FUNCTIONS}


def _call_method(stock: Callable[..., Any], tensor: Any, translator: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    with torch._dynamo.config.patch(trace_autograd_ops=False) if name == "backward" else contextlib.nullcontext():
        return stock(tensor, translator, name, *args, **kwargs)


def _flat_types(types: Any) -> list[Any]:
    return [flat for each in types.items for flat in _flat_types(each)] if type(types) is TupleVariable else [types]


def _call_builtin(stock: Callable[..., Any], builtin: Any, translator: Any, args: Any, kwargs: Any) -> Any:
    if builtin.fn is isinstance and len(args) == 2 and type(args[1]) is TupleVariable:
        args = [args[0], TupleVariable(_flat_types(args[1]))]
    return stock(builtin, translator, args, kwargs)


def _break_at_unsafe_gradient(node: Node) -> None:
    """Dynamo traces a custom Function's backward as if no second derivative would follow, which would be wrong."""
    creates_graph = any([node.kwargs.get("create_graph"), *node.args[4:5]])
    if creates_graph and any(isinstance(each.target, torch._ops.HigherOrderOperator) for each in node.graph.nodes):
        exc.unimplemented(
            gb_type="autograd.grad(create_graph=True) after a custom autograd.Function or a checkpoint",
            context="",
            explanation="Dynamo would lose a part of its second derivative.",
            hints=["Decorate the Function with torch.compiler.allow_in_graph."],
        )


def _recompile_limit(code: Any, variables: Mapping[str, Any]) -> int:
    """A method that many classes inherit, as all of a pipeline's transforms do, gets the limit for each of them."""
    classes = _classes_of_self.setdefault(code, set())
    classes.add(id(type(variables.get("self"))))
    return torch._dynamo.config.recompile_limit * len(classes)


@contextlib.contextmanager
def tracing_with(stand_ins: Mapping[Any, StandIn], code: Any, _: Any, variables: Mapping[str, Any]) -> Iterator[None]:
    """Takes the first arguments of `Patch.FRAME`."""

    def fake_result(stock: Callable[..., Any], tracer: Any, node: Node, args: Any, kwargs: Any, module: Any) -> Any:
        if node.target is torch.autograd.grad:
            _break_at_unsafe_gradient(node)
        stand_in = table.get(node.target) if node.op == "call_function" and not tracer.export else None
        if (result := stand_in and stand_in(*args, **kwargs)) is None:
            return stock(tracer, node, args, kwargs, module)
        node.meta[STAND_IN_SHAPE] = getattr(result, "shape", ())
        return result

    # Unless the user has asked for more, only `autograd.grad` is traced, and `backward()` stays a graph break.
    backward = {} if torch._dynamo.config.trace_autograd_ops else {Patch.BACKWARD: _call_method}
    with (
        _symbolic_math() as math_stand_ins,
        patches.wrapped({Patch.FAKE_RESULTS: fake_result, Patch.ISINSTANCE: _call_builtin, **backward}),
        patches.replaced(Patch.FIXED_FLOATS, set()),
        torch._dynamo.config.patch(trace_autograd_ops=True, recompile_limit=_recompile_limit(code, variables)),
    ):
        table = {**math_stand_ins, **stand_ins}
        yield
