"""Inductor's vector loops, with include/torch_vectors.h in place of torch's slow calls."""

import contextlib
import functools
import re
from collections.abc import Callable, Collection
from typing import Any

import sympy
import torch
from torch._inductor.codegen import cpp
from torch._inductor.codegen.cpp_utils import CppCSEVariable, cexpr_index
from torch._inductor.utils import IndentedBuffer

from ..hooks import patches
from ..hooks.patches import Patch

STOCK_PREFIX = "#include <torch/csrc/inductor/cpp_prefix.h>\n"
PREFIX = STOCK_PREFIX + '#include "codegen/include/torch_vectors.h"\n'

_INLINE_FUNCTIONS = ("exp", "tanh", "log1p", "sigmoid")
# Inductor writes this in the middle of a long method, which a subclass cannot change a part of.
_GATHER = re.compile(
    r"__at_align__ std::array<float, (8|16)> tmpbuf;\s*#pragma GCC unroll \1\s*"
    r"for \(long (\w+) = 0; \2 < (.*); \2\+\+\)\s*{\s*tmpbuf\[\2\] = (.*);\s*}\s*"
    r"return (?:decomps::load_lanes<)?(at::vec::Vectorized<float>)(?:>|::loadu)\(tmpbuf.data\(\), \3\);"
)
_GATHER_IN_REGISTERS = r"return decomps::gather_lanes<\5>([&](long \2) DECOMPS_LAMBDA { return \4; }, \3);"
_PART_OF_A_TILE = "transpose_mxn<float,false>("


def _is_vector(value: Any) -> bool:
    return isinstance(value, CppCSEVariable) and value.is_vec


def _inline(name: str, stock: Callable[[Any], Any], value: Any) -> Any:
    return f"decomps::inline_{name}({value})" if _is_vector(value) else stock(value)


class _InlineFunctions:
    def __init__(self) -> None:
        for name in _INLINE_FUNCTIONS:  # Inductor has put its own on the instance, where they hide any method
            setattr(self, name, functools.partial(_inline, name, getattr(self, name)))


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


def without_branches(steps: Collection[str]) -> contextlib.AbstractContextManager[Any]:
    """For writing a loop that has these steps. A branch on a position is predicted, and costs less than `pick`."""
    chooses_by_data = "index_expr" not in steps or "relu" in steps or "isnan" in steps
    chooses_by_data &= not {*steps} <= {"load", "relu", "store", "output"}  # the compiler itself makes that a maximum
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

    def _reads_backwards(self, index: sympy.Expr, dtype: torch.dtype) -> bool:
        """Whether a load is of one whole vector in reverse, as after a `flip`."""
        is_whole = dtype == torch.float and self._get_num_vectors(dtype) == 1 and self.tail_size is None
        return (
            is_whole and not self._load_mask and self._try_get_const_stride(index, self.itervars[self.tiling_idx]) == -1
        )

    def _load_or_store_non_contiguous(
        self, var: Any, index: sympy.Expr, dtype: torch.dtype, buffer: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if var and buffer is None and not (args or kwargs) and self._reads_backwards(index, dtype):
            line = f"decomps::load_backwards<{self._get_vec_type(dtype)}>({var} + {cexpr_index(index)})"
            loaded = self.cse.generate(self.loads, line, dtype=dtype)
            loaded.is_vec = True
            return loaded
        code = IndentedBuffer()
        result = super()._load_or_store_non_contiguous(var, index, dtype, code, *args, **kwargs)
        (self.loads if buffer is None else buffer).splice(_GATHER.sub(_GATHER_IN_REGISTERS, code.getvalue()))
        return result

    def arange(self, index: Any, stride: Any) -> Any:
        if index.dtype != torch.float or stride not in (1, -1) or self._get_num_vectors(torch.float) != 1:
            return super().arange(index, stride)
        line = f"decomps::count_from<{self._get_vec_type(torch.float)}>({index}, {stride})"
        counted = self.cse.generate(self.compute, line)
        counted.dtype, counted.is_vec = torch.float, True
        return counted


class _TileKernel(cpp.CppTile2DKernel, _VectorKernel):
    overrides = _TileOverrides
    preloads: IndentedBuffer

    def gen_transposed_tile_load_store(self, *args: Any, **kwargs: Any) -> Any:
        earlier, self.preloads = self.preloads, IndentedBuffer()
        tile = super().gen_transposed_tile_load_store(*args, **kwargs)
        earlier.splice(self.preloads.getvalue().replace(_PART_OF_A_TILE, "decomps::transpose_part("))
        self.preloads = earlier
        return tile


class FasterLoops(cpp.CppKernelProxy):
    """Writes one loop nest."""

    vec_kernel_cls = _VectorKernel
    tile2d_kernel_cls = _TileKernel


def settings_for(steps: Collection[Any], is_costly: bool = False) -> dict[str, Any]:
    """For a loop whose addresses move by these steps, which are None if they are uneven.

    Inductor goes scalar if it counts many gathers, and a backward or strided load is one to it. But the first is one
    shuffle, and the second costs less than a scalar `exp`.
    """
    reads_backwards = -1 in steps and {*steps} <= {-1, 0, 1}
    is_strided = None not in steps and not {*steps} <= {0, 1}
    return {"cpp.enable_tiling_heuristics": False} if reads_backwards or (is_costly and is_strided) else {}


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
