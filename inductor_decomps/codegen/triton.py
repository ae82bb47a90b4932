"""Triton kernels from templates. The template shapes the tiles; Inductor writes the producers and consumers in them."""

import functools
import pathlib
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._inductor import config, ir
from torch._inductor.codegen.simd_kernel_features import SIMDKernelFeatures
from torch._inductor.codegen.triton import TritonScheduling, texpr
from torch._inductor.ops_handler import WrapperHandler
from torch._inductor.select_algorithm import PartialRender, SymbolicGridFn, TritonTemplateKernel, identity
from torch._inductor.utils import Placeholder, sympy_index_symbol, sympy_product, triton_type
from torch._inductor.virtualized import OpsValue, V, ops

from . import launches
from .devices import HALVES
from .kernel import Addresses, KernelNode, in_memory_order, templates
from .operand import Operand


class _Node(KernelNode, ir.TritonTemplateBuffer):
    pass


@SymbolicGridFn
def _flat_grid(programs: Any, meta: Any) -> tuple[Any, int, int]:
    """Only the first axis of a CUDA grid goes past 65535, so templates unflatten their program id themselves."""
    return (programs, 1, 1)


def triton_kernel(
    template: str,
    layout: ir.Layout,
    *,
    programs: Any,
    warps: int,
    accumulator: torch.dtype,
    writes: Sequence[ir.TensorBox] = (),
    fuses_epilogue: bool = True,
    tunable: bool = False,
    **arguments: Any,
) -> ir.TensorBox:
    """The result of the kernel in the file `template`, which sees `arguments` and a `TritonKernel` named `k`.

    A `tunable` kernel can be run again, and gives the same bits with any number of warps.
    """

    def make_render(output: ir.Buffer, hint_override: int | None = None) -> tuple[Any, Any]:
        node.keep_result()
        kernel = TritonKernel(node, output, sympy.sympify(programs), warps, accumulator, tunable)
        return kernel, functools.partial(kernel.source, template, arguments)

    layout, order = in_memory_order(layout)
    node = _Node(layout, [], make_render)
    return node.attach(order, arguments | {"programs": programs}, writes, fuses_epilogue)


def _index_type(node: _Node) -> str:
    """Wide enough for every tensor that the kernel touches, through its fused consumers too."""
    fused = V.graph.scheduler.name_to_fused_node[node.get_operation_name()]
    consumers = [each for each in fused.get_nodes() if each.node is not node]
    if consumers and SIMDKernelFeatures(consumers, sympy_product(node.get_size())).select_index_dtype() != torch.int32:
        return "tl.int64"
    buffers = [node, *map(V.graph.get_buffer, node.read_names())]
    # An inlined operand can be larger than any buffer. The factor leaves room for a last tile's overhang.
    counts = [2 * sympy_product(size) for size in (node.get_size(), *(o.size for o in node.operands()))]
    return "tl.int32" if all(TritonScheduling.can_use_32bit_indexing(n, buffers) for n in counts) else "tl.int64"


def _bare(value: Any) -> Any:
    """The variable inside the wrapper that `ops` puts around its results."""
    return value.value if isinstance(value, OpsValue) else value


class TritonKernel(Addresses, TritonTemplateKernel):
    """The methods that a Triton template calls, as `k`."""

    def __init__(
        self, node: _Node, output: ir.Buffer, programs: sympy.Expr, warps: int, accumulator: torch.dtype, tunable: bool
    ) -> None:
        self._index_type = _index_type(node)
        self.accumulator, self.order, self.tunable = accumulator, node.order, tunable
        self.may_fuse = False
        super().__init__(
            kernel_name=str(Placeholder.KERNEL_NAME),
            input_nodes=(),
            output_node=output,
            defines=f"INDEX_DTYPE: tl.constexpr = {self._index_type}\n",
            num_stages=1,
            num_warps=warps,
            grid_fn=_flat_grid,
            meta={"ACC_TYPE": triton_type(accumulator)},
            call_sizes=[programs],
        )

    @property
    def index_dtype(self) -> str:
        return self._index_type

    def def_kernel(self, may_fuse: bool = False) -> str:
        """The kernel's first lines. Unless it `may_fuse`, each product is rounded, as in eager and in the interpreter.

        A kernel that computes a coordinate may not: a fused multiply-add can move that to another pixel. Such a kernel
        writes `tl.fma` where it wants one.
        """
        self.may_fuse = may_fuse
        return super().def_kernel()

    def jit_lines(self) -> str:
        """Under max-autotune, Inductor also times half and twice as much of the tile for each thread."""
        if not self.may_fuse:
            self.triton_meta: Any = {**(self.triton_meta or {}), "enable_fp_fusion": False}
        lines = super().jit_lines()
        overwrites_an_input = self.args.inplace_buffers or self.mutations
        if not (self.tunable and (config.max_autotune or config.max_autotune_pointwise)) or overwrites_an_input:
            return lines
        choices = [
            {"num_warps": warps, "num_stages": 1} for warps in (self.num_warps // 2, self.num_warps, self.num_warps * 2)
        ]
        meta = " ".join(re.findall(r"\b(?:triton|inductor)_meta=.*", lines))
        return f"@triton_heuristics.user_autotune(\n    configs={choices}, {meta} filename=__file__\n)\n@triton.jit\n"

    def source(self, template: str, arguments: dict[str, Any]) -> PartialRender:
        launches.note(pathlib.PurePath(template).name.partition(".")[0])
        code = templates().get_template(template).render(k=self, **arguments)
        return PartialRender(code, self.render_hooks)

    def type(self, dtype: torch.dtype) -> str:
        return triton_type(dtype)

    def expr(self, expr: Any) -> str:
        expr = self.rename_indexing(sympy.sympify(expr))
        return texpr(expr) if expr.is_Atom else f"({texpr(expr)})"

    def output(self, tensor: ir.TensorBox | None = None) -> str:
        """The address of the kernel's result, or of one of its `writes`."""
        return self.args.output((tensor or self.output_node).get_name())

    def inline(
        self, name: str, dtype: torch.dtype, operand: Operand, index: Sequence[Any], masks: Mapping[str, str]
    ) -> str:
        """Statements that assign `operand` at `index` to `name`. `masks` names the mask of each index variable.

        The result has the smallest shape that its indices give, and any value where they are masked off.
        """
        with self.create_subgraph_body(f"<INLINE_{len(self.subgraph_bodies)}>"):
            with V.set_ops_handler(_Inliner(self, masks)):
                value = operand.load([sympy.sympify(i) for i in index])
            self.codegen_body()
            self.cse.invalidate(set())
            return textwrap.dedent(self.body.getvalue()) + f"{name} = {value}.to({triton_type(dtype)})"

    def result(
        self,
        name: str,
        index: Sequence[str],
        mask: str,
        shape: Sequence[Any],
        indent: int,
        finish: Callable[[Any, torch.dtype], Any] | None = None,
    ) -> str:
        """Sends `name` through the fused consumers. The indices are distinct variables; `mask` has the full shape."""
        self.epilogue_fn = (lambda value: _bare(finish(value, self.accumulator))) if finish else identity
        ordered = tuple(index[dim] for dim in self.order)
        return self.store_output(ordered, name, mask, indent_width=indent, val_shape=tuple(map(str, shape)))


class _Inliner(WrapperHandler):
    """Evaluates a loader at a template's own variables. Unlike Inductor's `modification`, it masks and checks."""

    def __init__(self, kernel: TritonKernel, masks: Mapping[str, str]) -> None:
        super().__init__(V.get_ops_handler())
        self.kernel, self.masks = kernel, masks
        self.conditions: list[Any] = []

    def _emit(self, code: str, dtype: torch.dtype, masks: Sequence[str] = ()) -> Any:
        variable = self.kernel.cse.generate(self.kernel.compute, code, dtype=dtype, shape=())
        variable.mask_vars.update(masks)
        return variable

    def _masks(self, index: sympy.Expr) -> list[str]:
        found = [str(mask) for condition in self.conditions for mask in (condition, *condition.mask_vars)]
        for name in sorted(map(str, index.free_symbols)):
            if name in self.masks:
                found.append(self.masks[name])
            elif name.startswith("tmp"):
                found += self.kernel.cse.varname_map[name].mask_vars
        return list(dict.fromkeys(found))

    def load(self, name: str, index: sympy.Expr) -> Any:
        index, dtype, pointer = sympy.sympify(index), V.graph.get_dtype(name), self.kernel.args.input(name)
        if V.graph.is_unspec_arg(name):
            return self._emit(pointer, torch.float32 if dtype in HALVES else dtype)
        masks, offset = self._masks(index), self.kernel.expr(index)
        mask = " & ".join(masks)
        if self.conditions:  # they may have a larger shape than the offset
            offset = f"tl.where({mask}, {offset}, 0)"
        code = f"tl.load({pointer} + {offset}{f', {mask}, other=0' if mask else ''})"
        if dtype in (*HALVES, torch.bool):
            dtype = torch.bool if dtype == torch.bool else torch.float32
            code += f".to({triton_type(dtype)})"
        return self._emit(code, dtype, masks)

    def index_expr(self, expr: sympy.Expr, dtype: torch.dtype) -> Any:
        expr, dtype = sympy.sympify(expr), torch.float32 if dtype in HALVES else dtype
        code = f"({self.kernel.expr(expr)} + tl.zeros([1], INDEX_DTYPE)).to({triton_type(dtype)})"
        return self._emit(code, dtype, self._masks(expr))

    value_expr = index_expr

    def masked(self, mask: Any, body: Callable[[], Any], other: Any) -> Any:
        self.conditions.append(mask)
        value = _bare(body())
        self.conditions.pop()
        result = ops.where(mask, value, ops.constant(other, value.dtype)).value
        result.mask_vars.discard(str(mask))
        return result

    def indirect_indexing(self, value: Any, size: Any, check: bool = True, wrap_neg: bool = True) -> sympy.Symbol:
        code = f"tl.where({value} < 0, {value} + {self.kernel.expr(size)}, {value})" if wrap_neg else str(value)
        symbol = sympy_index_symbol(str(wrapped := self._emit(code, value.dtype, value.mask_vars)))
        if check:
            self.check_bounds(symbol, size, True, True)
        return sympy_index_symbol(str(self._emit(f"{wrapped}.to(INDEX_DTYPE)", torch.int64, value.mask_vars)))

    def check_bounds(self, expr: sympy.Expr, size: Any, lower: bool, upper: bool) -> None:
        mask = " & ".join(self._masks(expr))
        bounds = ("0" if lower else None, self.kernel.expr(size) if upper else None)
        if lower or upper:
            self.kernel.compute.writeline(self.kernel.indirect_assert(self.kernel.expr(expr), *bounds, mask or None))
