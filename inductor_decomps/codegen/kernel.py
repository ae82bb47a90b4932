"""What C++ and Triton kernels have in common: their node in Inductor's IR, and their template files."""

import dataclasses
import functools
import pathlib
from collections.abc import Iterable, Sequence
from typing import Any

import jinja2
import sympy
import torch
from torch._inductor import dependencies, ir
from torch._inductor.utils import sympy_index_symbol
from torch._inductor.virtualized import V
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._ordered_set import OrderedSet

from .devices import uses_triton
from .operand import Operand, Strided, fill_order
from .vectors import into_padding

# In the name of every kernel of ours, before that of its primitive.
KERNEL_MARK = "decomps_"


class Variables:
    """`v.row` in a template is the sympy symbol of the kernel's variable `row`.

    Inductor takes names that begin with i, s, u, x, y or z for its own kinds of symbol.
    """

    def __getattr__(self, name: str) -> sympy.Symbol:
        if name[0] in "_isuxyz":
            raise AttributeError(name)
        return sympy_index_symbol(name)

    def __getitem__(self, name: str) -> sympy.Symbol:
        return getattr(self, name)


@functools.cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(pathlib.Path(__file__).parents[1]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(v=Variables(), zip=zip, torch=torch)
    environment.filters.update(product=sympy.prod, variable=Variables().__getitem__, into_padding=into_padding)
    return environment


def dense_layout(
    device: torch.device, dtype: torch.dtype, size: Sequence[Any], channels_last: bool = False
) -> ir.FixedLayout:
    size = [sympy.sympify(s) for s in size]
    strides = ir.FlexibleLayout.fill_ordered(size, fill_order(len(size), channels_last))
    return ir.FixedLayout(device, dtype, size, strides)


def constant(tensor: torch.Tensor) -> ir.TensorBox:
    """`tensor`, kept with the compiled graph."""
    graph, box = V.graph, V.graph.add_tensor_constant(tensor)
    name = box.get_name()
    while parent := getattr(graph, "parent", None):  # torch 2.11 loses the constants of a `cond`'s branches
        for table in ("constants", "constant_reprs", "allocated_constant_name"):
            getattr(parent, table)[name] = getattr(graph, table)[name]
        graph = parent
    return box


def _flatten(values: Iterable[Any]) -> Iterable[Any]:
    for value in values:
        yield from _flatten(value) if isinstance(value, list | tuple) else [value]


def in_memory_order(layout: ir.Layout) -> tuple[ir.Layout, list[int]]:
    """A `dense_layout` as a contiguous one, and its dimensions' order. Inductor fuses consumers only into those."""
    order = fill_order(len(layout.size), not layout.is_contiguous())[::-1]
    return dense_layout(layout.device, layout.dtype, [layout.size[d] for d in order]), order


class Addresses:
    """Mixed into Inductor's template kernels. Pointer arithmetic reads the same in both languages."""

    args: Any
    expr: Any

    def address(self, source: Strided, batch: Any = 0) -> str:
        return f"{self.args.input(source.name)} + {self.expr(source.start(sympy.sympify(batch)))}"

    def pointer(self, tensor: Operand) -> str:
        """The start of an `Operand.stored`, such as a table or a plan."""
        (name,) = tensor.read_names()
        return self.args.input(name)


def _multiplied_out(write: Any) -> Any:
    """Inductor fuses a consumer only if its size is written alike, and multiplies out that of a C++ loop."""
    return dataclasses.replace(write, size=tuple(map(sympy.expand, write.size)))


class KernelNode:
    """Mixed into Inductor's template buffers. Its dependencies are whatever the template's arguments mention."""

    layout: ir.Layout

    def attach(
        self, order: list[int], arguments: dict[str, Any], writes: Sequence[ir.TensorBox], fuses_epilogue: bool
    ) -> ir.TensorBox:
        """Returns the kernel's result. `writes` are stored tensors that it fills besides."""
        self.order = order
        self.primitive = V.graph.current_node.target.__name__.partition(".")[0]
        self.arguments = list(_flatten(arguments.values()))
        self.written = [tensor.get_name() for tensor in writes]
        self.effects = [ir.MutationOutput(ir.NoneLayout(device=self.layout.device), t, self) for t in writes]
        if not fuses_epilogue:
            V.graph.no_fuse_buffer_names.add(self.name)  # type: ignore[attr-defined]
        result = ir.TensorBox.create(self)
        inverse = sorted(range(len(order)), key=order.__getitem__)
        return result if order == sorted(order) else ir.TensorBox(ir.PermuteView.create(result.data, inverse))

    def keep_result(self) -> None:
        """A kernel that runs only for its `writes` still needs somewhere to put its result."""
        V.graph.removed_buffers.discard(self.name)  # type: ignore[attr-defined]

    def operands(self) -> list[Operand | Strided]:
        return [value for value in self.arguments if isinstance(value, Operand | Strided)]

    def read_names(self) -> list[str]:
        return list(dict.fromkeys([*(n for operand in self.operands() for n in operand.read_names()), *self.written]))

    def get_outputs(self) -> list[Any]:
        return [self, *self.effects]

    def extract_read_writes(self, normalize: bool = False) -> dependencies.ReadWrites:
        # Whole-buffer dependencies, so that Inductor never reuses an input in place while other threads read it.
        found = super().extract_read_writes(normalize)  # type: ignore[misc]
        found.reads |= OrderedSet(map(dependencies.StarDep, self.read_names()))
        if not uses_triton(self.layout.device):
            found.writes = OrderedSet(map(_multiplied_out, found.writes))
        return found

    def get_free_symbol_uses(self, unbacked_only: bool = False) -> OrderedSet[sympy.Symbol]:
        exprs = [*self.layout.size, *(value for value in self.arguments if isinstance(value, sympy.Expr))]
        symbols = set().union(*(e.free_symbols for e in exprs), *(o.free_symbols() for o in self.operands()))
        return OrderedSet(s for s in sorted(symbols, key=str) if not unbacked_only or free_unbacked_symbols(s))
