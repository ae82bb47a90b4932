"""Takes what is computed from changing Python numbers out of Dynamo's graph, so that it compiles once.

    def graph(x, angle):                           def prologue(x, angle):
        return warp(x, tensor([cos(angle)]))   ->      return tensor([cos(angle)])
                                                   def graph(x, angle, theta):
                                                       return warp(x, theta)

Stock compiles again for each value that reaches `torch.tensor`, and for each length of a `linspace`. The prologue is
plain Python and eager torch, so its values are exactly theirs. It is all or nothing: if a changing float has any use
that is not listed here, the frame is left to stock.
"""

import contextlib
import copy
import functools
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy
import torch
import torch._refs
import torch.nn.functional as F
from torch import Tensor
from torch._dynamo import pgo
from torch._dynamo.exc import BackendCompilerFailed
from torch._dynamo.symbolic_convert import TensorifyState
from torch._subclasses import FakeTensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.sym_node import DynamicInt
from torch.fx.node import map_arg

from ..hooks import compatibility, dynamo
from ..hooks.internals import fake_tensors, tree_leaves
from ..resize import changing_scale
from . import attempts, float_uses
from .attempts import Attempt, Change, Refused
from .numbers import STAND_IN_SHAPE, has_changed
from .prologue import Domain, Prologue, example

Backend = Callable[[GraphModule, Sequence[Any]], Callable[..., Any]]

# What Dynamo makes of `torch.tensor`, of `torch.as_tensor`, and of a float that it returns.
_FACTORIES = (torch.tensor, torch._refs.tensor, torch.as_tensor, torch.scalar_tensor)
# The position of the value.
_FILLS = {torch.full: 1, torch.full_like: 1, "new_full": 2}
# A longer `torch.tensor` is copied to its GPU, and not passed to a kernel a number at a time.
MOST_PASSED_NUMBERS = 64
_graph_numbers = itertools.count()


def _is_on_the_host(device: torch.device) -> bool:
    return device.type == "cpu"


def _assembled(shape: Sequence[int], device: torch.device, *numbers: Tensor) -> Tensor:
    """A tensor on `device`, of 0-d ones on the CPU. A kernel takes those as arguments, so nothing is copied."""
    position = torch.arange(len(numbers), device=device)
    result = torch.zeros(len(numbers), dtype=numbers[0].dtype, device=device)
    for place, number in enumerate(numbers):
        result = torch.where(position == place, number, result)
    return result.view(shape)


class _Hoisting:
    """Edits a copy of Dynamo's graph. Raises `Refused` at a use of a changing number that it does not know."""

    def __init__(self, graph: Graph, domain: Domain) -> None:
        self.graph, self.prologue, self.domain = graph, Prologue(graph), domain
        self.examples: list[Any] = []  # of the new inputs
        for node in list(graph.nodes):
            if node not in self.prologue.numbers:
                with graph.inserting_before(node):
                    self._hoist(node)
        self._pass_integers()

    def _hoist(self, node: Node) -> None:
        changing = self.prologue.changing.intersection(node.all_input_nodes)
        floats = {each for each in changing if not isinstance(example(each), torch.SymInt)}
        if not floats and STAND_IN_SHAPE not in node.meta:
            return
        result = example(node)
        is_plain = all(isinstance(example(each), torch.SymFloat) for each in floats) and type(result) is FakeTensor
        if not is_plain:
            raise Refused(f"{node.target} takes a changing number, and gives no plain tensor")
        if node.target is F.interpolate and STAND_IN_SHAPE in node.meta:
            self._interpolate(node)
        elif STAND_IN_SHAPE in node.meta or node.target in _FACTORIES:
            self._factory(node, result, floats)
        elif node.target in _FILLS and {*node.args[_FILLS[node.target] :]} == floats:
            self._fill(node, _FILLS[node.target], result)
        elif use := float_uses.use_of(node, floats):
            self._operands(node, use, result)
        else:
            raise Refused(f"{node.target} takes a changing float")

    def _input(self, made: Node, like: Any) -> Node:
        """A new input of the graph, which the prologue computes."""
        self.prologue.results.append(made)
        self.examples.append(like)
        with self.graph.inserting_after(self.graph.find_nodes(op="placeholder")[-1]):
            node = self.graph.placeholder(f"hoisted_{len(self.examples)}")
        vars(node)["_dynamo_source"] = None  # AOTAutograd asks each of Dynamo's inputs where it came from
        return node

    def _tensor(self, made: Node, shape: Sequence[Any], dtype: torch.dtype, device: Any) -> Node:
        with fake_tensors(()):
            return self._input(made, torch.empty(shape, dtype=dtype, device=device))

    def _integer(self, made: Node) -> Node:
        return self._input(self.prologue.graph.call_function(DynamicInt, (made,)), 0)

    def _cpu_scalar(self, number: Any, dtype: torch.dtype) -> Node:
        if not isinstance(number, Node):
            return self.graph.call_function(torch.full, ((), number), {"dtype": dtype, "device": "cpu"})
        if number not in self.prologue.numbers or not dtype.is_floating_point:
            raise Refused("a changing float meets a number that depends on data, or becomes an integer")
        self.domain.require_fits(example(number), dtype)
        return self._tensor(
            self.prologue.call(torch.scalar_tensor, number, dtype=dtype, device="cpu"), (), dtype, "cpu"
        )

    def _scalar(self, number: Any, dtype: torch.dtype, device: torch.device) -> Node:
        scalar = self._cpu_scalar(number, dtype)
        return scalar if _is_on_the_host(device) else self.graph.call_function(_assembled, ((), device, scalar))

    def _factory(self, node: Node, result: Tensor, floats: set[Node]) -> None:
        """tensor(numbers)  ->  an input's copy, which may be written to and costs nothing once it is inlined."""
        are_numbers = self.prologue.has(node.all_input_nodes) and not node.kwargs.get("requires_grad")
        if not are_numbers or (floats and not result.is_floating_point()):
            raise Refused(f"{node.target} takes tensors, needs a gradient, or makes integers of floats")
        # An op in place, such as `unsqueeze_`, may since have changed the shape of `result`.
        if node.target is torch.linspace:
            shape, elements = node.meta[STAND_IN_SHAPE], []
        else:
            data = node.args[0] if node.args else node.kwargs["data"]
            shape, elements = list(numpy.shape(map_arg(data, lambda _: 0))), tree_leaves(data)  # type: ignore[arg-type]
        if not _is_on_the_host(result.device) and 0 < len(elements) <= MOST_PASSED_NUMBERS:
            numbers = [self._cpu_scalar(each, result.dtype) for each in elements]
            node.target, node.args, node.kwargs = _assembled, (shape, result.device, *numbers), {}
            return
        for each in floats:
            self.domain.require_fits(example(each), result.dtype)
        options = node.kwargs | {"dtype": result.dtype, "device": result.device}
        hoisted = self._tensor(
            self.prologue.call(node.target, *node.args, **options), shape, result.dtype, result.device
        )
        node.target, node.args, node.kwargs = torch.clone, (hoisted,), {}

    def _operands(self, node: Node, use: float_uses.Use, result: Tensor) -> None:
        """x * number  ->  x * tensor(number)"""
        for place in use.places:
            tensor = self._scalar(float_uses.argument_at(node, place), use.dtype, result.device)
            if isinstance(place, int):
                node.update_arg(place, tensor)
            else:
                node.update_kwarg(place, tensor)
        if use.promotes:
            self._follow_with(node, "to", result.dtype)

    def _follow_with(self, node: Node, method: str, argument: Any) -> None:
        with self.graph.inserting_after(node):
            follower = self.graph.call_method(method, (node, argument))
        node.replace_all_uses_with(follower, lambda user: user is not follower)

    def _fill(self, node: Node, position: int, result: Tensor) -> None:
        """full(size, number)  ->  full(size, 0).copy_(tensor(number))"""
        if node.kwargs.get("requires_grad"):
            raise Refused(f"{node.target} needs a gradient")
        number = self._scalar(node.args[position], result.dtype, result.device)
        node.update_arg(position, 0.0)
        self._follow_with(node, "copy_", number)

    def _interpolate(self, node: Node) -> None:
        shape = node.meta[STAND_IN_SHAPE]
        call = changing_scale.Interpolation.read(len(shape) - 2, node.args, node.kwargs)
        image, size, excesses = example(call.image), [], []
        for dim, scale in enumerate(call.scales, 2):
            source = self.graph.call_method("size", (call.image, dim))
            length = self.graph.call_function(changing_scale.scaled_length, (source, scale))
            source.meta["example_value"], length.meta["example_value"] = image.shape[dim], shape[dim]
            self.prologue.take_number(source)
            self.prologue.take_number(length)
            if not self.prologue.has([source, *length.all_input_nodes]):
                raise Refused("the size of a scaled image depends on data")
            size.append(self._integer(self.prologue.numbers[length]))
            excesses.append(self._integer(self.prologue.call(changing_scale.excess, source, scale, image.dtype)))
        if call.needs_scales:
            node.target, node.args = changing_scale.resize, (call.image, size, excesses)
        else:
            node.args = (call.image, size)
        node.kwargs = call.options

    def _pass_integers(self) -> None:
        """Passes in the integers that come from changing floats, and drops what the prologue has taken over."""
        for node in reversed([node for node in self.graph.nodes if node in self.prologue.numbers]):
            if node in self.prologue.changing and isinstance(example(node), torch.SymInt) and node.users:
                node.replace_all_uses_with(self._integer(self.prologue.numbers[node]))
            if not node.users and node.op != "placeholder":
                self.graph.erase_node(node)

    @property
    def has_integers(self) -> bool:
        return not all(isinstance(each, Tensor) for each in self.examples)


def _copy_of(graph: Graph) -> Graph:
    """Dynamo still reads the graph that it made."""
    copied = copy.deepcopy(graph)
    for old, new in zip(graph.find_nodes(op="placeholder"), copied.find_nodes(op="placeholder")):
        vars(new)["_dynamo_source"] = getattr(old, "_dynamo_source", None)
    return copied


def _hoisted(module: GraphModule, attempt: Attempt) -> _Hoisting | None:
    """None if the graph is the one that stock would have traced, and is to stay so."""
    try:
        hoisting = _Hoisting(_copy_of(module.graph), Domain(attempt.arithmetic))
        if hoisting.has_integers and any(isinstance(child, GraphModule) for child in module.children()):
            raise Refused("a size comes from a changing float, and a graph with subgraphs cannot be traced again")
        if not hoisting.domain.guard():
            raise Refused("a changing float overflows")
    except Refused as refusal:
        if Change.NUMBERS in attempt.made:
            attempt.refuse(Change.NUMBERS, str(refusal))
        return None
    attempt.made.add(Change.NUMBERS)
    return hoisting


@contextlib.contextmanager
def _staying_dynamic(floats: Sequence[Node]) -> Iterator[None]:
    """For floats that a graph no longer reads. AOTAutograd has Dynamo fix those, unless it believes that done."""
    names = {str(example(node).node.expr) for node in floats} - TensorifyState.force_specializations
    TensorifyState.force_specializations |= names
    try:
        yield
    finally:
        TensorifyState.force_specializations -= names


def _as_a_function(module: GraphModule) -> Callable[..., Any]:
    """Its `forward`. Dynamo traces only a function with a source file, and keeps what it learns under its name."""
    forward = type(GraphModule(module, copy.deepcopy(module.graph))).forward
    code = forward.__code__.replace(co_filename=__file__, co_name=f"hoisted_{next(_graph_numbers)}")
    return types.FunctionType(code, forward.__globals__)


def _traced_again(module: GraphModule, backend: Backend) -> Callable[..., Any]:
    """Only Dynamo can guard on a new integer input. It starts with the sizes dynamic that are so now."""
    forward = _as_a_function(module)
    history = pgo.get_code_state()[pgo.CodeId.make(forward.__code__)].automatic_dynamic

    def entry(size: Any) -> Any:
        return pgo.auto_dynamic if isinstance(size, torch.SymInt) and size.node.expr.free_symbols else int(size)

    names = forward.__code__.co_varnames[1:]
    for name, given in zip(names, map(example, module.graph.find_nodes(op="placeholder"))):
        if isinstance(given, torch.SymInt):
            history[f"L[{name!r}]"] = pgo.FrameStateSizeEntry(scalar=entry(given))
        elif isinstance(given, Tensor):
            history[f"L[{name!r}]"] = pgo.FrameStateSizeEntry(size=tuple(map(entry, given.shape)))
    compiled = torch.compile(forward, backend=dynamo.named(backend, dynamo.backend_being_traced_for()))

    def with_plain_integers(*args: Any) -> Any:
        nonlocal compiled
        try:
            results = compiled(module, *args)
        except BackendCompilerFailed as error:
            # The frame is already running, so it is too late to trace it again as stock would.
            compatibility.warn_once(f"a graph with changing sizes failed to compile, and runs in eager: {error}")
            compiled = forward
            results = forward(module, *args)
        return tuple(int(each) if type(each) is DynamicInt else each for each in results)

    return with_plain_integers


def compile_hoisted(backend: Backend, module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    """`backend(module, inputs)`, with changing numbers taken out if that is provably the same program."""
    attempt = attempts.allowing(Change.NUMBERS)
    has_numbers = attempt and any(STAND_IN_SHAPE in n.meta or has_changed(example(n)) for n in module.graph.nodes)
    if not (attempt and has_numbers and (hoisting := _hoisted(module, attempt))):
        return backend(module, inputs)
    module.graph = hoisting.graph
    module.recompile()
    if hoisting.has_integers:
        compiled = _traced_again(module, functools.partial(compile_hoisted, backend))
    else:
        left = set(module.graph.nodes)
        with _staying_dynamic([node for node in hoisting.prologue.floats if node not in left]):
            compiled = backend(module, [*inputs, *hoisting.examples])
    prologue = hoisting.prologue.function()

    def with_prologue(*args: Any) -> Any:
        return compiled(*args, *prologue(*args))

    return with_prologue
