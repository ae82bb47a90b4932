"""A kernel's inputs: computed in place through their loaders, or addressed directly where they are stored."""

import copy
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._inductor import ir
from torch._inductor.ops_handler import WrapperHandler
from torch._inductor.utils import sympy_index_symbol
from torch._inductor.virtualized import V, ops
from torch.utils._sympy.functions import FloorDiv, ModularIndexing

from ..hooks.internals import hint
from .devices import FLOATS, HALVES, thread_count
from .ranges import simplified, with_simple_addresses
from .trace import Step, Trace

# These need the state of a kernel that Inductor wrote itself.
_NOT_INLINABLE = {"bucketize", "load_seed", "inline_asm_elementwise", "device_assert_async", "frexp"}
# Two cache lines of a channels-last pixel.
PLANES_FOR_A_THREAD = 32


def fill_order(rank: int, channels_last: bool) -> list[int]:
    """A dense tensor's dimensions, innermost first."""
    return [1, *range(rank - 1, 1, -1), 0] if channels_last else list(range(rank))[::-1]


class Operand:
    """A tensor that a kernel evaluates where it needs it. Whatever computes it is inlined."""

    def __init__(self, tensor: ir.TensorBox) -> None:
        self.size = list(tensor.get_size())
        self.dtype = tensor.get_dtype()
        self.device = tensor.get_device()
        self.load = tensor.make_loader()
        if any(step.op in _NOT_INLINABLE for step in self.trace().steps):
            self.load = ir.ExternKernel.realize_input(tensor).make_loader()
        self._simplify()

    @classmethod
    def stored(cls, tensor: ir.TensorBox) -> "Operand":
        """`tensor` as a whole, contiguous buffer, for a kernel to take its address."""
        if isinstance(tensor.data, ir.StorageBox) and len(tensor.get_size()) == 1:  # it has one layout, so no copy
            tensor.realize()
            ir.as_storage_and_layout(tensor, freeze=True)
        found = tensor.data.data if isinstance(tensor.data, ir.StorageBox) else None
        if not (isinstance(found, ir.Buffer) and type(found.layout) is ir.FixedLayout and found.layout.is_contiguous()):
            tensor = ir.ExternKernel.copy_input(tensor)
            tensor.data.data.layout = ir.FixedLayout(tensor.get_device(), tensor.get_dtype(), tensor.get_size())
        operand = cls(tensor)
        operand.load = ir.Buffer.make_loader(tensor.data.data)  # a computed buffer's own loader may recompute it
        return operand

    def flattened(self) -> "Operand":
        flat = copy.copy(self)
        flat.size = [sympy.sympify(sympy.prod(self.size))]
        strides = ir.FlexibleLayout.contiguous_strides(self.size)

        def load(index: Sequence[sympy.Expr]) -> Any:
            inner = [ModularIndexing(index[0], stride, size) for stride, size in zip(strides[1:], self.size[1:])]
            return self.load([FloorDiv(index[0], strides[0]), *inner] if self.size else [])

        flat.load = load
        flat._simplify()
        return flat

    def _simplify(self) -> None:
        """Kernels evaluate an operand only within its size, but under a mask an address may leave it."""
        steps = self.trace().steps
        wraps = any(isinstance(arg, sympy.Expr) and arg.has(ModularIndexing) for step in steps for arg in step.args)
        if wraps and not any(step.op in ("masked", "check_bounds") for step in steps):
            self.load = with_simple_addresses(self.load, self.ranges())

    def knowing(self, name: str, position: sympy.Expr, value: sympy.Expr) -> "Operand":
        """The same, for a kernel in which the index tensor `name` is known to hold `value` at `position`."""

        class Known(WrapperHandler):
            def load(self, buffer: str, index: sympy.Expr) -> Any:
                if (buffer, index) == (name, position):
                    return self._inner.index_expr(value, V.graph.get_dtype(name))
                return self._inner.load(buffer, index)

        def load(index: Sequence[sympy.Expr]) -> Any:
            with V.set_ops_handler(Known(V.get_ops_handler())):
                return self.load(index)

        changed = copy.copy(self)
        changed.load = load
        return changed

    def symbols(self) -> list[sympy.Symbol]:
        return [sympy_index_symbol(f"dim{d}") for d in range(len(self.size))]

    def ranges(self) -> dict[sympy.Symbol, sympy.Expr]:
        return dict(zip(self.symbols(), map(sympy.sympify, self.size)))

    def trace(self, index: Sequence[sympy.Expr] | None = None) -> Trace:
        return Trace(self.load, self.symbols() if index is None else index)

    def read_names(self) -> list[str]:
        return list(dict.fromkeys(step.args[0] for step in self.trace().loads()))

    def free_symbols(self) -> set[sympy.Symbol]:
        """The dynamic sizes that evaluating it needs."""
        trace = self.trace()
        exprs = [*self.size, *(arg for step in trace.steps for arg in step.args if isinstance(arg, sympy.Expr))]
        return set().union(*(sympy.sympify(e).free_symbols for e in exprs)) - {*self.symbols(), *trace.indirect}

    def varies_along(self, dim: int) -> bool:
        symbol = self.symbols()[dim]
        return any(isinstance(a, sympy.Expr) and symbol in a.free_symbols for s in self.trace().steps for a in s.args)

    def periods(self) -> list[sympy.Expr]:
        """The lengths after which an address wraps around, or moves on, along its innermost axis."""
        axes = [symbol for symbol, size in self.ranges().items() if size != 1]
        wraps = (part for load in self.trace().loads() for part in load.args[1].atoms(FloorDiv, ModularIndexing))
        return [part.args[-1 if part.args[1] == 1 else 1] for part in wraps if part.has(*axes[-1:])]

    def computes_by_lane(self, functions: Collection[str]) -> bool:
        """Whether it has one of `functions`, and an address that wraps around along its innermost axis."""
        return any(step.op in functions for step in self.trace().steps) and bool(self.periods())

    def is_flat(self, outer: int, inner: int) -> bool:
        """Whether an index that runs past the end of dimension `inner` goes on into the next step of `outer`."""
        a, b = self.symbols()[outer], self.symbols()[inner]
        exprs = (arg for step in self.trace().steps for arg in step.args if isinstance(arg, sympy.Expr))
        moves = (expr.xreplace({a: a + 1}) - expr.xreplace({b: b + self.size[inner]}) for expr in exprs)
        return self.size[outer] == 1 or all(sympy.expand(move) == 0 for move in moves)

    def settle_layouts(self) -> None:
        """Until Inductor has chosen a buffer's layout, its strides read as contiguous."""
        for name in self.read_names():
            buffer = V.graph.get_buffer(name)
            if isinstance(buffer.get_output_spec(), ir.FlexibleLayout):
                buffer.decide_layout() if isinstance(buffer, ir.ComputedBuffer) else buffer.freeze_layout()

    def is_dense_along(self, dim: int) -> bool:
        """Whether it reads something at unit stride along `dim`, and nothing at a larger one. Only for preferences."""
        self.settle_layouts()
        symbols = self.symbols()
        origin, size_symbols = dict.fromkeys(symbols, sympy.S.Zero), self.free_symbols()
        offsets = [sympy.sympify(load.args[1]) for load in self.trace().loads()]
        steps = {o.xreplace(origin | {symbols[dim]: sympy.S.One}) - o.xreplace(origin) for o in offsets}
        # With dynamic sizes, a reshape's quotients and remainders do not cancel until they have values.
        sizes = {s: sympy.Integer(hint(s)) for step in steps for s in step.free_symbols if s in size_symbols}
        return {step.xreplace(sizes) for step in steps} - {0} == {1}


@dataclass
class Strided:
    """A stored tensor, perhaps widened and scaled. Kernels take its address, and scale their result instead."""

    name: str
    stored_dtype: torch.dtype
    size: list[sympy.Expr]
    strides: list[sympy.Expr]  # the first is unused: see `start`
    start: Callable[[sympy.Expr], sympy.Expr]  # the offset of a batch element, which need not be linear
    scalings: list[tuple[str, float]]

    def read_names(self) -> list[str]:
        return [self.name]

    def free_symbols(self) -> set[sympy.Symbol]:
        exprs = [*self.size, *self.strides, self.start(sympy.S.One)]
        return set().union(*(sympy.sympify(e).free_symbols for e in exprs))

    def is_computed(self) -> bool:
        """Whether the graph makes it on each call, so that copying it costs no more than that did."""
        return self.name not in V.graph.graph_inputs and self.name not in V.graph.constants

    def is_unit_stride(self, dim: int) -> bool:
        return self.strides[dim] == 1

    def load(self, index: Sequence[sympy.Expr]) -> Any:
        """The stored value, before any scaling."""
        batch, *others = index
        return ops.load(self.name, self.start(batch) + sum(i * step for i, step in zip(others, self.strides[1:])))

    def scaled(self, value: Any, dtype: torch.dtype) -> Any:
        for op, constant in self.scalings:
            value = getattr(ops, op)(value, ops.constant(constant, dtype))
        return value

    @classmethod
    def of(cls, tensor: ir.TensorBox) -> "Strided":
        """Stores `tensor` unless it can be addressed as it is."""
        return cls.find(tensor) or cls.copy_of(tensor, Operand(tensor).is_dense_along(1))

    @classmethod
    def copy_of(cls, tensor: ir.TensorBox, channels_last: bool) -> "Strided":
        source = Operand(tensor)
        # Loops keep the order of their ranges. Going plane by plane is faster, unless threads would share cache lines.
        by_pixel = channels_last and hint(math.prod(source.size[:2])) < PLANES_FOR_A_THREAD * thread_count()
        size, order = source.size, fill_order(len(source.size), by_pixel)[::-1]
        in_order = lambda items: [items[order.index(dim)] for dim in range(len(order))]
        body, ranges = lambda at: source.load(in_order(at)), [size[dim] for dim in order]
        stored = ir.Pointwise.create(device=source.device, dtype=source.dtype, inner_fn=body, ranges=ranges)
        stored.realize()
        stored.data.data.freeze_layout_with_fill_order(fill_order(len(order), channels_last and not by_pixel))
        # Not `find`: the loader of a stored constant reads nothing.
        batch, *strides = in_order(stored.get_stride())
        strides = [sympy.S.Zero if length == 1 else stride for length, stride in zip(size[1:], strides)]
        return cls(stored.get_name(), stored.get_dtype(), size, [sympy.S.Zero, *strides], lambda at: at * batch, [])

    @classmethod
    def find(cls, tensor: ir.TensorBox, may_be_flipped: bool = False) -> "Strided | None":
        """A flipped axis has a negative stride."""
        operand = Operand(tensor)
        load, scalings = _peel(operand.trace().result)
        if load is None or V.graph.is_unspec_arg(load.args[0]):
            return None
        operand.settle_layouts()
        trace, (batch, *others) = operand.trace(), operand.symbols()
        if trace.indirect:
            return None
        offset = sympy.expand(simplified(next(trace.loads()).args[1], operand.ranges()))
        strides = [offset.coeff(symbol) for symbol in others]
        rest = sympy.expand(offset - sum(stride * symbol for stride, symbol in zip(strides, others)))
        if any(part.has(*others) for part in [rest, *strides]) or any(stride.has(batch) for stride in strides):
            return None
        if not may_be_flipped and any(stride.is_negative for stride in strides):
            return None

        def start(at: sympy.Expr) -> sympy.Expr:
            return rest.xreplace({batch: at})

        return cls(
            load.args[0], V.graph.get_dtype(load.args[0]), operand.size, [sympy.S.Zero, *strides], start, scalings
        )


def _peel(step: Step) -> tuple[Step | None, list[tuple[str, float]]]:
    """The load beneath exact casts and constant factors, and those factors, innermost first."""
    scalings: list[tuple[str, float]] = []
    casts: list[torch.dtype] = []
    while step.op != "load":
        if step.op == "to_dtype":
            casts.append(step.args[1])
        elif step.op in ("mul", "truediv") and _is_moderate_constant(step.args[1]):
            if any(dtype in HALVES for dtype in casts):
                return None, []
            scalings.insert(0, (step.op, step.args[1].args[0]))
        else:
            return None, []
        step = step.args[0]
    stored = V.graph.get_dtype(step.args[0])
    exact = all(cast in FLOATS and (cast == stored or cast.itemsize > stored.itemsize) for cast in casts)
    return (step, scalings) if exact and stored in (*FLOATS, torch.uint8, torch.int16, torch.uint16) else (None, [])


def _is_moderate_constant(step: Any) -> bool:
    """A float factor that commutes with interpolation up to rounding."""
    if not isinstance(step, Step) or step.op != "constant" or step.args[1] not in FLOATS:
        return False
    return math.isfinite(step.args[0]) and 2**-20 < abs(step.args[0]) < 2**20
