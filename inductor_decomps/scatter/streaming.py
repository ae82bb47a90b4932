"""Schedules of the C++ kernels that visit the edges in their own order, in parts that each have their own result."""

import functools
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._inductor import ir, lowering
from torch._inductor.runtime.runtime_utils import last_power_of_2

from ..codegen.cpp import cpp_kernel
from ..codegen.kernel import dense_layout, hint
from ..codegen.operand import Operand
from ..codegen.prefetch import LONGEST_PREFETCH
from ..graph.editing import UNKNOWN_SIZE
from .cpu import BLOCK_ELEMENTS, COMBINE
from .reference import accumulator
from .strategy import CPU_SORTED_FEATURES, EDGES_PER_ROW_AND_PART

# In blocks, a part has at least this many elements, and there are up to this many parts on any number of threads.
ELEMENTS_PER_PART, MOST_PARTS = 2**15, 16
# A larger result is not in the core's own cache. An edge then costs so much that one for each row repays a part.
CACHED_ELEMENTS = 2**18
# The most features in a block. Other tasks take the rest, which shares out an index that varies by element.
BLOCK_FEATURES = 32

# The reduction, and if it was asked for each element's number of values.
Result = tuple[ir.TensorBox, ir.TensorBox | None]


@dataclass
class Stream:
    values: Operand  # (outer, edges, features)
    index: Operand  # of the same shape
    rows: sympy.Expr
    reduce: str
    wraps: bool
    count_dtype: torch.dtype | None

    @property
    def shape(self) -> list[sympy.Expr]:
        return [self.values.size[0], self.rows, self.values.size[2]]

    def tallies(self, size: list[Any]) -> ir.TensorBox | None:
        dtype = self.count_dtype
        return dtype and lowering.empty_strided(size, None, dtype=dtype, device=self.values.device)

    def kernel(self, name: str, size: list[Any], tallies: ir.TensorBox | None, **arguments: Any) -> ir.TensorBox:
        dtype = accumulator(self.values.dtype)
        return cpp_kernel(
            f"scatter/kernels/{name}.cpp.jinja",
            dense_layout(self.values.device, dtype, size),
            writes=[tallies] if tallies else [],
            raises_index_error=True,
            dtype=dtype,
            tallies=tallies,
            **vars(self),
            **arguments,
        )


def reduce(stream: Stream) -> Result:
    is_vector = not (stream.index.varies_along(0) or stream.index.varies_along(2))
    is_wide = hint(stream.values.size[2]) >= CPU_SORTED_FEATURES
    may_follow_threads = not torch.are_deterministic_algorithms_enabled()  # whole rows have a part for each
    result, counts = (_in_whole_rows if is_vector and is_wide and may_follow_threads else _in_blocks)(stream)
    return result, counts and lowering.expand(counts, stream.shape)


def _in_whole_rows(stream: Stream) -> Result:
    outer, rows, features = stream.shape
    tallies, row_bytes = stream.tallies([outer, rows, 1]), hint(features) * accumulator(stream.values.dtype).itemsize
    result = stream.kernel(
        "stream_rows",
        stream.shape,
        tallies,
        fuses_epilogue=not tallies,  # its consumers would read them
        combine=COMBINE[stream.reduce],
        row_bytes=min(row_bytes, LONGEST_PREFETCH),
        edges_per_row_and_part=EDGES_PER_ROW_AND_PART,
    )
    return result, tallies


def _in_blocks(stream: Stream) -> Result:
    (outer, rows, features), edges = map(hint, stream.shape), hint(stream.values.size[1], UNKNOWN_SIZE)
    width, by_rows = min(features, BLOCK_FEATURES), not stream.index.varies_along(2)
    wanted = MOST_PARTS // (outer * -(-features // width))
    edges_per_row = EDGES_PER_ROW_AND_PART if rows * width <= CACHED_ELEMENTS else 1
    parts = last_power_of_2(max(1, min(wanted, edges // (edges_per_row * rows), edges * width // ELEMENTS_PER_PART)))
    tallies = stream.tallies([parts, *stream.shape[:2], 1 if by_rows else stream.shape[2]])
    partial = stream.kernel(
        "stream",
        [parts, *stream.shape],
        tallies,
        fuses_epilogue=False,
        parts=parts,
        by_rows=by_rows,
        is_narrow=features < CPU_SORTED_FEATURES,
        block=(BLOCK_ELEMENTS // width, width),
    )
    return _merged(partial, stream.reduce), tallies and _merged(tallies, "sum")


def _merged(parts: ir.TensorBox, reduce: str) -> ir.TensorBox:
    each = (lowering.select(parts, 0, part) for part in range(parts.get_size()[0]))
    return functools.reduce(lowering.lowerings[getattr(torch.ops.aten, COMBINE[reduce])], each)
