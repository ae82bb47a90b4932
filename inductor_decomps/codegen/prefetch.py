"""Prefetches for an operand that is read in an order the hardware cannot predict."""

from collections.abc import Sequence
from typing import Any

import sympy
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import FloorDiv, ModularIndexing

from .inductor import hint, static
from .operand import Operand
from .trace import Step

# Beyond this many bytes of a row, the hardware's own prefetcher has caught up.
LONGEST_PREFETCH = 512
# Rows of this many bytes, if they are read one after another, make up a stream that is worth running ahead of.
SHORTEST_WALKED_ROW = 64
# Most of a smaller tensor stays in the second-level cache. Prefetches of more than a row's first line then cost time.
MOST_NEARBY_BYTES = 2**22
LINE_BYTES = 64
# A larger tensor is taken to come from main memory.
MOST_CACHED_BYTES = 2**25
# A stride of more rows would fetch mostly gaps.
WIDEST_FETCHED_STRIDE = 4
# The most interleaved channels of a result that is prefetched before it is stored.
WIDEST_STORED_STRIDE = 8


def prefetches(
    kernel: Any, operand: Operand, index: Sequence[Any], near: str, far: str | None, edge: sympy.Symbol, in_order: str
) -> str:
    """Prefetches the rows that `operand` reads at `edge = near`, and the indices that it follows at `edge = far`.

    The last dimensions of `index` are left out: they make up the row. `in_order` is a C++ condition that holds while
    the edges follow each other. If they always do, `far` is None: the hardware follows a stream of short rows.
    """
    row = operand.symbols()[len(index) :]
    trace = operand.trace([*map(sympy.sympify, index), *row])
    first = dict.fromkeys(row, sympy.S.Zero)
    last = {symbol: size - 1 for symbol, size in zip(row, operand.size[len(index) :])}

    def element(load: Step, at: str, values: dict[sympy.Symbol, Any]) -> str:
        offset = load.args[1].xreplace({**first, **values, edge: sympy.Symbol(at, integer=True)})
        return f"{kernel.args.input(load.args[0])}[{kernel.expr(offset)}]"

    def index_load(step: Step) -> Step | None:
        while step.op == "to_dtype":
            step = step.args[0]
        plain = step.op == "load" and not step.masked and not step.args[1].has(*trace.indirect, *row)
        return step if plain else None

    sources = {symbol: load for symbol, step in trace.indirect.items() if (load := index_load(step.args[0]))}
    names = {symbol: sympy.Symbol(f"ahead_{symbol}", integer=True) for symbol in sources}
    lines = [f"const int64_t {names[symbol]} = {element(load, near, {})};" for symbol, load in sources.items()]
    for load in trace.loads():
        name, offset = load.args
        gathered = offset.free_symbols & trace.indirect.keys()
        if load.masked or not gathered <= sources.keys() or not (gathered or offset.has(edge)):
            continue
        if (
            in_order == "true"
            and not gathered
            and any(part.has(edge) for part in offset.atoms(FloorDiv, ModularIndexing))
        ):
            continue  # many edges share the row
        fixed = dict.fromkeys(offset.free_symbols & {*gathered, *sympy.Tuple(*index).free_symbols}, sympy.S.Zero)
        span = offset.xreplace(fixed | last) - offset.xreplace(fixed | first) + 1
        length = hint(span) * V.graph.get_dtype(name).itemsize
        if far is None and not gathered and length < SHORTEST_WALKED_ROW:
            continue
        at = far if far and load in sources.values() else near
        address = f"&{element(load, at, names)}"
        size = hint(V.graph.get_numel(name)) * V.graph.get_dtype(name).itemsize
        most = LINE_BYTES if gathered and size <= MOST_NEARBY_BYTES and length % LINE_BYTES == 0 else LONGEST_PREFETCH
        line = f"decomps::prefetch<{max(1, min(length, most))}{', true' * (size > MOST_CACHED_BYTES)}>({address});"
        if not gathered and length >= SHORTEST_WALKED_ROW and sympy.expand(offset).coeff(edge) == span:
            line = f"if ({in_order}) decomps::walk_ahead({address}, {length}); else {line}"
        lines.append(line)
    return "\n".join(dict.fromkeys(lines))


def next_run(
    kernel: Any, reads: Sequence[tuple[Operand, Any]], along: sympy.Symbol, skip: str, width: int, stores: Sequence[Any]
) -> str:
    """A C++ lambda of `i` that prefetches what each operand reads for eight rows, from `skip + i` past its index.

    It also prefetches the result, from `i` past each index in `stores`, so that a later burst of stores does not wait.
    """
    strides = {}
    for index in stores:
        name, offset = kernel.final_store(index)
        if 0 < (stride := static(sympy.expand(offset).coeff(along)) or 0) <= WIDEST_STORED_STRIDE:
            strides[f"{kernel.args.output(name)} + {kernel.expr(offset)}"] = stride, V.graph.get_dtype(name).itemsize
    for operand, index in reads:
        trace = operand.trace([*map(sympy.sympify, index)])
        for name, offset in (load.args for load in trace.loads() if not load.masked):
            stride, size = static(sympy.expand(offset).coeff(along)) or 0, V.graph.get_dtype(name).itemsize
            if 0 < stride <= WIDEST_FETCHED_STRIDE * width and not offset.has(*trace.indirect):
                start = offset - offset.as_coeff_Add()[0] % stride  # interleaved reads share their prefetches
                strides[f"{kernel.args.input(name)} + {kernel.expr(start)} + {stride} * {skip}"] = stride, size
    captures = ", ".join(f"run{n} = {start}" for n, start in enumerate(strides))
    calls = (f"prefetch<{8 * step * size}>(run{n} + {step} * i); " for n, (step, size) in enumerate(strides.values()))
    return f"[{captures}](int64_t i) DECOMPS_LAMBDA {{ {''.join(calls)}}}"
