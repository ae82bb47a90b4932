"""C++ kernels from templates. The template shapes the loop nest; Inductor writes the producers and consumers in it."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._inductor import config, ir, lowering  # noqa: F401 (torch has an import cycle unless this is first)
from torch._inductor.codegen.cpp_template_kernel import CppTemplateKernel
from torch._inductor.codegen.cpp_utils import DTYPE_TO_CPP, cexpr_index
from torch._inductor.ops_handler import WrapperHandler
from torch._inductor.utils import Placeholder
from torch._inductor.virtualized import V, ops

from . import vectors
from .headers import expand_includes
from .inductor import hint, static
from .kernel import Addresses, KernelNode, in_memory_order, templates
from .loops import COUNTERS, Index, Substituting, local_array, substitute
from .operand import Operand
from .prefetch import next_run, prefetches
from .staging import nest

_SIGNATURE = "<SIGNATURE>"
# A longer local array goes on the heap, to spare the threads' stacks.
LONGEST_FIXED_ARRAY = 1024


class _Node(KernelNode, ir.CppTemplateBuffer):
    pass


def cpp_kernel(
    template: str,
    layout: ir.Layout,
    *,
    writes: Sequence[ir.TensorBox] = (),
    fuses_epilogue: bool = True,
    raises_index_error: bool = False,
    **arguments: Any,
) -> ir.TensorBox:
    """The result of the kernel in the file `template`, which sees `arguments` and a `CppKernel` named `k`."""

    def make_render(node: _Node, epilogue_nodes: Sequence[ir.ComputedBuffer] = (), **_: Any) -> tuple[Any, Any]:
        node.keep_result()
        kernel = CppKernel(node, list(epilogue_nodes), raises_index_error)
        return kernel, functools.partial(kernel.source, template, arguments)

    layout, order = in_memory_order(layout)
    return _Node(layout, [], make_render, None, None).attach(order, arguments, writes, fuses_epilogue)


def checked_call(name: str, raises_index_error: bool) -> str:
    """Inductor writes `name(arguments)`, and has no other place for what goes around a call."""
    V.graph.wrapper_code.add_import_once("from inductor_decomps.codegen.calling import run_kernel")
    return f"run_kernel({name}, {name!r}, {raises_index_error})"


class _Forwarded(WrapperHandler):
    """Hands a consumer the values that this loop has just computed, in place of loading them."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__(V.get_ops_handler())
        self.values = values

    def load(self, name: str, index: sympy.Expr) -> Any:
        return self.values[name].value if name in self.values else self._inner.load(name, index)


class CppKernel(Addresses, CppTemplateKernel):
    """The methods that a C++ template calls, as `k`."""

    def __init__(self, node: _Node, epilogues: list[ir.ComputedBuffer], raises_index_error: bool) -> None:
        super().__init__(str(Placeholder.KERNEL_NAME), num_threads=1)
        self.node, self.epilogues, self.raises_index_error = node, epilogues, raises_index_error
        self.shared_arrays: list[ir.Buffer] = []
        self._expected: dict[sympy.Symbol, sympy.Expr] = {}  # inside the first block of `expecting`

    def __enter__(self) -> Any:
        super().__enter__()
        self.exit_stack.enter_context(config.patch(inplace_buffers=False))
        return self

    def source(self, template: str, arguments: dict[str, Any]) -> str:
        results = [self.node, *self.epilogues]
        fused = {result.get_operation_name() for result in results}
        for result in results[:-1]:
            if V.graph.scheduler.can_buffer_be_removed_through_fusion(result.get_name(), fused):
                V.graph.removed_buffers.add(result.get_name())
        code = templates().get_template(template).render(k=self, at=COUNTERS, **arguments)
        signature = f'extern "C" void {self.kernel_name}({", ".join(self.args.cpp_argdefs()[0])})'
        return expand_includes(vectors.PREFIX + code).replace(_SIGNATURE, signature)

    def call_kernel(self, name: str, node: Any) -> None:
        super().call_kernel(name if V.graph.cpp_wrapper else checked_call(name, self.raises_index_error), node)

    def signature(self) -> str:
        return _SIGNATURE

    def threads(self) -> str:
        return str(config.cpp.threads) if config.cpp.threads > 0 else "omp_get_max_threads()"

    def type(self, dtype: torch.dtype) -> str:
        return DTYPE_TO_CPP[dtype]

    def expr(self, *exprs: Any) -> str:
        """Sizes or offsets as C++, separated by commas."""
        printed = (cexpr_index(self.rename_indexing(sympy.sympify(e))) for e in exprs)
        return ", ".join(re.sub(r"^static_cast<int64_t>\((-?\d+)L+\)$", r"\1", text) for text in printed)

    def output(self, tensor: ir.TensorBox | None = None) -> str:
        """The address of the kernel's result, or of one of its `writes`."""
        return self.args.output((tensor or self.node).get_name())

    def stores_directly(self, dtype: torch.dtype) -> bool:
        """Whether values of `dtype` can be written straight to `output()`, as to a dense tensor."""
        return self.stores_runs(dtype, len(self.node.order))

    def stores_runs(self, dtype: torch.dtype, dims: int) -> bool:
        """Whether values of `dtype` can be written straight to `result_address`, densely in the innermost `dims`."""
        size, stride = self.node.layout.size[-dims:], self.node.layout.stride[-dims:]
        dense = zip(size, stride, ir.FlexibleLayout.contiguous_strides(size))
        is_dense = all(length == 1 or static(own - wanted) == 0 for length, own, wanted in dense)
        return is_dense and not self.epilogues and self.node.get_dtype() == dtype

    def result_address(self, index: Index) -> str:
        """Of the result's element at `index`. A result that is part of a `cat` is not dense."""
        return f"{self.output()} + {self.expr(self.final_store(index)[1])}"

    def final_store(self, index: Index) -> tuple[str, sympy.Expr]:
        """The buffer and the offset that the element at `index` goes to, after the fused consumers."""
        # stock/loops.py fuses only consumers that write at the offsets they read, so one offset serves them all.
        offset = self.node.layout.make_indexer()([sympy.sympify(index[dim]) for dim in self.node.order])
        return [self.node, *self.epilogues][-1].get_name(), offset

    def array(self, buffer: str, dtype: torch.dtype, size: Index) -> str:
        """Declares a local array for `inline` and `result`. The compiler can keep a small, fixed one in registers."""
        element, count = self.type(dtype), sympy.prod(size)
        if 0 < (static(count) or 0) <= LONGEST_FIXED_ARRAY:
            return f"alignas(64) {element} {buffer}[{static(count)}];"
        owner = buffer.removesuffix("_buf") + "s"
        memory = f"decomps::Scratch<{element}> {owner}({self.expr(count)});"
        return f"{memory}\n{element}* __restrict__ {buffer} = {owner}.get();"

    def shared_array(self, buffer: str, dtype: torch.dtype, size: Index) -> str:
        """An `array` that every later loop may read by name, with `ops.load`."""
        self.shared_arrays.append(local_array(buffer, dtype, size))
        return self.array(buffer, dtype, size)

    def prefetch(
        self, operand: Operand, index: Index, near: str, far: str | None, edge: sympy.Symbol, in_order: str
    ) -> str:
        return prefetches(self, operand, index, near, far, edge, in_order)

    def next_run(
        self,
        reads: Sequence[tuple[Operand, Index]],
        along: sympy.Symbol,
        skip: str,
        width: int = 1,
        stores: Sequence[Index] = (),
    ) -> str:
        return next_run(self, reads, along, skip, width, stores)

    def expecting(self, sizes: Index, caller: Callable[[Index], str]) -> str:
        """A call block that ends a kernel, and takes `sizes`. If any is dynamic, the block comes twice.

        The first has their present values as constants. That suits a size which seldom changes and is an inner
        loop's length, such as a number of features.
        """
        sizes = [V.graph.sizevars.simplify(size) for size in sizes]
        values = {symbol: hint(symbol) for symbol in sorted(sympy.Tuple(*sizes).free_symbols, key=str)}
        if not values:
            return caller(sizes)
        condition = " && ".join(f"{self.expr(symbol)} == {value}" for symbol, value in values.items())
        self._expected = {symbol: sympy.Integer(value) for symbol, value in values.items()}
        constant = caller([size.subs(values) for size in sizes])
        self._expected = {}
        return f"  if ({condition}) {{\n{constant}  return;\n  }}\n{caller(sizes)}"

    def _nest(self, local: ir.Buffer, target: str, offset: sympy.Expr, body: Callable[[Index], Any]) -> str:
        def with_expected_sizes(loops: Index) -> Any:
            with V.set_ops_handler(Substituting(self._expected)):
                return body(loops)

        return nest(self, local, target, sympy.sympify(offset).xreplace(self._expected), with_expected_sizes)

    def inline(
        self,
        buffer: str,
        dtype: torch.dtype,
        operand: Operand,
        index: Index,
        ranges: Index,
        combine: str = "",
        strides: Index = (),
    ) -> str:
        """Loops over `ranges` that evaluate `operand` at `index` into the local array `buffer`.

        With `combine`, the name of a binary op, they fold the values into the array instead. Its `strides` may then
        overlap, except within the innermost loop.
        """
        local = local_array(buffer, dtype, ranges, strides)

        def body(loops: Index) -> Any:
            value = ops.to_dtype(operand.load(substitute(index, loops)), dtype, src_dtype=operand.dtype)
            return getattr(ops, combine)(local.make_loader()(loops), value) if combine else value

        return self._nest(local, buffer, local.layout.make_indexer()(COUNTERS[: len(ranges)]), body)

    def result(
        self,
        buffer: str,
        dtype: torch.dtype,
        index: Index,
        ranges: Index,
        finish: Callable[[Any, torch.dtype], Any] | None = None,
        strides: Index = (),
    ) -> str:
        """Loops over `ranges` that send the local array `buffer` through the fused consumers, to `index`."""
        local = local_array(buffer, dtype, ranges, strides)
        results, ordered = [self.node, *self.epilogues], [index[dim] for dim in self.node.order]

        def body(loops: Index) -> Any:
            at = substitute(ordered, loops)
            value = local.make_loader()(loops)
            value = ops.to_dtype(finish(value, dtype) if finish else value, self.node.get_dtype(), src_dtype=dtype)
            values = {self.node.get_name(): value}
            for previous, epilogue in zip(results, self.epilogues):
                if previous.get_name() not in V.graph.removed_buffers:
                    ops.store(previous.get_name(), self.node.layout.make_indexer()(at), value)
                with V.set_ops_handler(_Forwarded(values)):
                    value = epilogue.data.make_loader()(_same_address(self.node.layout, epilogue.get_layout(), at))
                values[epilogue.get_name()] = value
            return value

        return self._nest(local, *self.final_store(index), body)


def _same_address(source: ir.Layout, target: ir.Layout, index: Index) -> list[sympy.Expr]:
    """The index into `target` that has the offset which `index` has in `source`. Both are dense."""
    if (source.size, source.stride) == (target.size, target.stride):
        return list(index)

    def outermost_first(layout: ir.Layout) -> list[int]:
        dims = [d for d, size in enumerate(layout.size) if size != 1]
        return sorted(dims, key=lambda d: -hint(layout.stride[d]))

    ours, theirs = outermost_first(source), outermost_first(target)
    reshape = ir.View.dynamic_reshape_indexer([target.size[d] for d in theirs], [source.size[d] for d in ours])
    found = dict(zip(theirs, reshape([index[d] for d in ours])))
    return [found.get(d, sympy.S.Zero) for d in range(len(target.size))]
