"""Inductor's vector loops, with include/torch_vectors.h in place of torch's slow calls."""

import contextlib
import functools
import re
from collections.abc import Callable, Collection
from typing import Any

import sympy
import torch
from torch._inductor.codegen import cpp
from torch._inductor.codegen.common import DeferredLine
from torch._inductor.codegen.cpp_utils import CppCSEVariable, cexpr_index
from torch._inductor.utils import IndentedBuffer
from torch._inductor.virtualized import V
from torch.utils._sympy.symbol import SymT, free_symbol_is_type, symbol_is_type

from ..hooks import patches
from ..hooks.patches import Patch
from .inductor import hint, static

STOCK_PREFIX = "#include <torch/csrc/inductor/cpp_prefix.h>\n"
PREFIX = STOCK_PREFIX + '#include "codegen/include/torch_vectors.h"\n'

LONGEST_PICKED_STEP = 4

_TESTS = {"where", "le", "lt", "ge", "gt"}
_INLINE_FUNCTIONS = ("exp", "tanh", "log1p", "sigmoid")
# Inductor writes this in the middle of a long method, which a subclass cannot change a part of.
_GATHER = re.compile(
    r"__at_align__ std::array<(?:float|int32_t), (8|16)> tmpbuf;\s*#pragma GCC unroll \1\s*"
    r"for \(long (?P<lane>\w+) = 0; \2 < (?P<count>.*); \2\+\+\)\s*{\s*"
    r"(?:if \((?P<mask>\w+)\.is_masked\(\2\)\)\s*{\s*)?tmpbuf\[\2\] = (?P<element>.*);\s*}\s*(?(mask)}\s*)"
    r"return (?:decomps::load_lanes<)?(?P<type>at::vec::Vectorized<(?:float|int32_t)>)"
    r"(?:>|::loadu)\(tmpbuf.data\(\), \3\);"
)
# The array has room for a whole vector, and its lanes would wait for a masked store to reach the cache.
_PART_OF_AN_INDEX = re.compile(
    r"(std::array<int(?:32|64)_t, \d+> tmpbuf;\s*\w+\.store\(tmpbuf.data\(\)), .*\);(?=\s*return tmpbuf;)"
)
_PART_OF_A_TILE = "transpose_mxn<float,false>("
_TILE_OF_A_FIXED_SIZE = re.compile(r"\btranspose_mxn<float,(.+),false>")


def is_short_step(step: Any) -> bool:
    """Whether floats that lie this far apart are loaded as whole vectors, and then picked from those."""
    return 0 < abs(usual_step(step)) <= LONGEST_PICKED_STEP


def usual_step(step: Any) -> int:
    """A step that changes between calls, such as an input's stride, mostly keeps its example value. 0 if uneven."""
    symbols = sympy.sympify(step or 0).free_symbols
    return hint(step or 0) if all(symbol_is_type(each, SymT.SIZE) for each in symbols) else 0


def _in_registers(gather: re.Match[str]) -> str:
    pick = f"[&](long {gather['lane']}) DECOMPS_LAMBDA {{ return {gather['element']}; }}"
    mask = f", {gather['mask']}.template cast<float,1>()" if gather["mask"] else ""
    return f"return decomps::gather_lanes<{gather['type']}>({pick}, {gather['count']}{mask});"


def _is_vector(value: Any) -> bool:
    return isinstance(value, CppCSEVariable) and value.is_vec


def _inline(name: str, stock: Callable[[Any], Any], value: Any) -> Any:
    return f"decomps::inline_{name}({value})" if _is_vector(value) else stock(value)


def _converted(stock: Callable[..., Any], value: Any, dtype: torch.dtype, *args: Any, **kwargs: Any) -> Any:
    """Our positions are 32 bits, and ATen's 64. The compiler does not see that narrowing one undoes widening it."""
    result = stock(value, dtype, *args, **kwargs)
    if _is_vector(value) and (value.dtype, dtype) == (torch.int32, torch.int64):
        V.kernel.cache_dtype_convert(value, torch.int32, result, torch.int64)
    return result


def _maximum(stock: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """A vector loop has scalar steps too, such as the maximum over a pixel's few channels in a softmax."""
    are_scalars = all(isinstance(each, CppCSEVariable) and not each.is_vec for each in (a, b))
    return _ScalarOverrides.maximum(a, b) if are_scalars and a.dtype == b.dtype == torch.float else stock(a, b)


class _InlineFunctions:
    to_dtype: Any
    maximum: Any

    def __init__(self) -> None:
        for name in _INLINE_FUNCTIONS:  # Inductor has put its own on the instance, where they hide any method
            setattr(self, name, functools.partial(_inline, name, getattr(self, name)))
        self.to_dtype = functools.partial(_converted, self.to_dtype)
        self.maximum = functools.partial(_maximum, self.maximum)


class _VectorOverrides(_InlineFunctions, cpp.CppVecOverrides):
    pass


class _TileOverrides(_InlineFunctions, cpp.CppTile2DOverrides):
    pass


class _ScalarOverrides(cpp.CppOverrides):
    @staticmethod
    def where(condition: Any, a: Any, b: Any) -> str:
        return f"decomps::pick({condition}, {a}, {b})"

    @staticmethod
    def relu(x: Any) -> str:
        return f"decomps::relu({x})"

    @staticmethod
    def maximum(a: Any, b: Any) -> str:
        return f"decomps::maximum({a}, {b})"


def without_branches(steps: Collection[str], of_loads: Collection[str]) -> contextlib.AbstractContextManager[Any]:
    """For writing a loop that has these steps, of which `of_loads` take a loaded value first.

    A branch on a position is predicted, and costs less than `pick`.
    """
    chooses_by_data = (
        "index_expr" not in steps or "relu" in steps or "isnan" in steps or not _TESTS.isdisjoint(of_loads)
    )
    # Inductor writes the tails of a subclass of its scalar kernel wrongly.
    return patches.replaced(Patch.SCALAR_OPS, _ScalarOverrides) if chooses_by_data else contextlib.nullcontext()


class _VectorKernel(cpp.CppVecKernel):
    overrides: Any = _VectorOverrides

    def _get_vec_load_line(self, var: str, index: sympy.Expr, dtype: torch.dtype, load_mask: Any = None) -> str:
        given = f"{var} + {cexpr_index(index)}" if index != 0 else var, cexpr_index(self.num_elems)
        if dtype == torch.bool and self._get_num_vectors(torch.float) == 1:
            return f"decomps::load_mask<{self._get_mask_type()}>({', '.join(given)})"
        if dtype != torch.bool and not load_mask and sympy.sympify(self.num_elems).is_number:
            return f"decomps::load_lanes<{self._get_vec_type(dtype)}>({', '.join(given)})"
        return super()._get_vec_load_line(var, index, dtype, load_mask)

    def _get_store_line(
        self, value: Any, var: str, index: sympy.Expr, dtype: torch.dtype, accu_store: bool = False
    ) -> Any:
        is_dense = self._try_get_const_stride(index, self.itervars[self.tiling_idx]) == 1
        if accu_store or not (is_dense and _is_vector(value)):
            return super()._get_store_line(value, var, index, dtype, accu_store)
        line = IndentedBuffer()
        count = "" if dtype == torch.float and self.tail_size is None else f", {cexpr_index(self.num_elems)}"
        line.writeline(f"decomps::store_lanes({value}, {var} + {cexpr_index(index)}{count});")
        return line

    def _steps(self, index: sympy.Expr) -> tuple[Any, int]:
        """From one lane's element to the next: in the kernel's own symbols, and `usual_step`."""
        counter = self.itervars[self.tiling_idx]
        if (step := self._try_get_const_stride(index, counter)) is not None:
            return step, int(step)
        if free_symbol_is_type(index, SymT.TMP):
            return None, 0
        step = cpp.stride_at_vec_range(index, counter, self.tiling_factor)
        sizes = {name: size for size, name in self.args.sizevars.items()}
        return step, usual_step(step.xreplace({each: sizes.get(each.name, each) for each in step.free_symbols}))

    def _stepped_load(self, var: str, index: sympy.Expr, dtype: torch.dtype) -> str | None:
        """Of elements that lie a few apart, or in reverse, as after a stride or a `flip`."""
        given_step, step = self._steps(index)
        if dtype != torch.float or self._get_num_vectors(dtype) != 1 or not is_short_step(step):
            return None
        load = f"decomps::load_stepped<{self._get_vec_type(dtype)}, {step}>({var} + {cexpr_index(index)}"
        load += "" if given_step.is_number else f", {cexpr_index(given_step)}"
        if self._load_mask is None and self.tail_size is None:
            return f"{load})"
        if self._load_mask is None and (static(self.tail_size) or self.tiling_factor) <= 2 * abs(step):
            return None
        given: Any = self._load_mask or "true"
        mask = self._get_mask_cast(given, dtype) if _is_vector(given) else f"{self._get_mask_type()}::from({given})"
        return f"{load}, {mask}, {cexpr_index(self.num_elems)})"

    def _load_or_store_non_contiguous(
        self, var: Any, index: sympy.Expr, dtype: torch.dtype, buffer: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if var and buffer is None and not (args or kwargs) and (line := self._stepped_load(var, index, dtype)):
            loaded = self.cse.generate(self.loads, line, dtype=dtype)
            loaded.is_vec = True
            return loaded
        code = IndentedBuffer()
        result = super()._load_or_store_non_contiguous(var, index, dtype, code, *args, **kwargs)
        text = _PART_OF_AN_INDEX.sub(r"\1);", _GATHER.sub(_in_registers, code.getvalue()))
        # GCC may leave Inductor's lambda as a call, which then works out every lane's address again at each step.
        text = text.replace("[&]\n", "[&]() __attribute__((always_inline))\n")
        (self.loads if buffer is None else buffer).splice(text)
        return result

    def arange(self, index: Any, stride: Any) -> Any:
        is_exact = stride in (1, -1) if index.dtype == torch.float else index.dtype in (torch.int32, torch.int64)
        if not is_exact or static(stride) is None or self._get_num_vectors(torch.float) != 1:
            return super().arange(index, stride)
        line = f"decomps::count_from<{self._get_vec_type(index.dtype)}>({index}, {stride})"
        counted = self.cse.generate(self.compute, line)
        counted.dtype, counted.is_vec = index.dtype, True
        return counted


class _TileKernel(cpp.CppTile2DKernel, _VectorKernel):
    overrides = _TileOverrides
    preloads: IndentedBuffer
    poststores: IndentedBuffer

    def gen_transposed_tile_load_store(self, name: str, *args: Any, **kwargs: Any) -> Any:
        earlier = self.preloads, self.poststores
        self.preloads, self.poststores = written = IndentedBuffer(), IndentedBuffer()
        tile = super().gen_transposed_tile_load_store(name, *args, **kwargs)
        self.preloads, self.poststores = earlier
        load, store = (_TILE_OF_A_FIXED_SIZE.sub(r"decomps::transpose_tile<\1>", each.getvalue()) for each in written)
        load = load.replace(_PART_OF_A_TILE, "decomps::transpose_part(")
        if load not in self.preloads.getvalue():  # Inductor transposes a tile again for each step that reads it
            self.preloads.splice(load)
        if store:
            self.poststores.writeline(DeferredLine(name, store.strip()))
        return tile

    def store(self, name: str, index: sympy.Expr, value: Any, mode: Any = None) -> None:
        """Inductor writes a row of a tile with torch's own store, which is slow for bools and for part of a vector."""
        address = self.rename_indexing(index)
        if mode or not (_is_vector(value) and self.need_vec_transpose(address)):
            return super().store(name, index, value, mode)
        tile = self.gen_transposed_tile_load_store(name, self.args.output(name), address, is_store=True)
        row, count = map(cexpr_index, (self.inner_itervar() * self.num_elems, self.num_elems))
        self.stores.writeline(DeferredLine(name, f"decomps::store_lanes({value}, {tile} + {row}, {count});"))


def _unhinted(conditions: Callable[..., bool], code: Any, hint: str | None = None, counter: Any = None) -> bool:
    return conditions(code, None, counter)


def drop_branch_hints(kernels: Collection[Any]) -> None:
    """Of the main part and the tails of a loop whose length may change.

    GCC moves no address out of a tail that is marked unlikely, though a short line is all tail.
    """
    if not all(sympy.sympify(end).is_number for each in kernels for _, end in each.active_ranges.values()):
        for each in kernels:
            each.codegen_conditions = functools.partial(_unhinted, each.codegen_conditions)


class FasterLoops(cpp.CppKernelProxy):
    """Writes one loop nest."""

    vec_kernel_cls = _VectorKernel
    tile2d_kernel_cls = _TileKernel

    def codegen_functions(self, *args: Any) -> None:
        super().codegen_functions(*args)
        drop_branch_hints(self.kernels)


def settings_for(store: Any, loads: Collection[Any], is_costly: bool) -> dict[str, Any]:
    """For a loop whose addresses move by these steps, which are None if they are uneven.

    Inductor goes scalar if it counts many gathers, and any load with gaps is one to it. But ours are put together in
    registers. A store with gaps is slow, and only costs less than a scalar `exp`.
    """
    gaps = {store, *loads} - {0, 1}
    suits_vectors = gaps and None not in gaps and (is_costly or store == 1)
    return {"cpp.enable_tiling_heuristics": False} if suits_vectors else {}


def into_padding(code: str, buffer: str, wanted: bool = True) -> str:
    """Lets a single loop over the local array `buffer` take its last vector whole, so that it can stay in a register.

    The array needs room for that. In a nest of loops, a row's last vector would overwrite the start of the next.
    """
    step = re.search(r"x0\+=(static_cast<int64_t>\(\d+L*\))\)", code)
    if not wanted or not step or len(re.findall(r"\bfor ?\(", code)) != 1:
        return code
    return re.sub(
        rf"\b({buffer} \+ static_cast<int64_t>\(x0\)), static_cast<int64_t>\(.*\)\);", rf"\1, {step[1]});", code
    )
