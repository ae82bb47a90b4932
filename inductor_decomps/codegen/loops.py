"""Small loop nests inside a C++ kernel. Inductor writes and vectorises the innermost loop; the others are plain."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._inductor import config, ir
from torch._inductor.codegen.cpp_utils import LocalBufferContext
from torch._inductor.ops_handler import WrapperHandler
from torch._inductor.utils import sympy_index_symbol
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import FloorDiv, ModularIndexing

from ..hooks import patches
from ..hooks.patches import Patch
from .inductor import hint, static
from .trace import COSTLY_FUNCTIONS, Trace
from .vectors import FasterLoops, settings_for, without_branches

# In the indices that a template passes, these stand for the loops of the nest, outermost first.
COUNTERS = [sympy_index_symbol(f"loop{depth}") for depth in range(12)]
# A loop shorter than this would be one masked vector, which is slower than scalar code.
SHORTEST_VECTOR_LOOP = 8
# Unless it has one of these, which scalar code turns into branches or calls.
SLOW_AS_SCALARS = {"where", "maximum", "minimum", "relu", *COSTLY_FUNCTIONS}
# Or unless it gathers rows of at least this many elements: with fewer loads for each, more misses overlap.
SHORTEST_GATHERED_VECTOR = 4
# A gather for each lane is slower than scalar code too, if there is no more to do than these.
PLAIN_OPS = {"load", "constant", "to_dtype", "to_dtype_bitcast", "indirect_indexing", "add", "sub", "mul", "neg"}
# Unrolling an outer loop up to this long lets the compiler keep a local array in registers.
LONGEST_UNROLLED_LOOP = 8

Index = Sequence[Any]


def local_array(name: str, dtype: torch.dtype, size: Index, strides: Index = ()) -> ir.Buffer:
    """It is dense unless it has `strides`."""
    assert "buf" in name, "Inductor recognises local arrays by name"
    size, strides = [*map(sympy.sympify, size)], [*map(sympy.sympify, strides)]
    return ir.Buffer(name=name, layout=ir.FixedLayout(torch.device("cpu"), dtype, size, strides or None))


def substitute(index: Index, counters: Index) -> list[sympy.Expr]:
    return [sympy.sympify(i).xreplace(dict(zip(COUNTERS, counters))) for i in index]


def step_of(expr: sympy.Expr, counter: sympy.Symbol) -> sympy.Expr | None:
    """How much `expr` grows with `counter`, or None if not linearly."""
    expr = sympy.expand(expr)
    step = expr.coeff(counter)
    return None if sympy.expand(expr - step * counter).has(counter) or step.has(*COUNTERS) else step


def _is_faster_as_scalars(trace: Trace, counter: sympy.Symbol, length: int | None) -> bool:
    used = {step.op for step in trace.steps}
    if used <= PLAIN_OPS and not trace.varying_with(counter).isdisjoint(trace.indirect.values()):
        return True
    if not length or length >= SHORTEST_VECTOR_LOOP or used & SLOW_AS_SCALARS:
        return False
    return not (trace.indirect and length >= SHORTEST_GATHERED_VECTOR)


def _gathers_a_few(trace: Trace, steps: Sequence[Any], length: sympy.Expr) -> bool:
    """Of a loop whose length may change. A long one would take its elements one by one too, to fill its vectors."""
    is_gathered = any(step not in (0, 1) for step in steps)
    return is_gathered and hint(length) < SHORTEST_VECTOR_LOOP and {step.op for step in trace.steps} <= PLAIN_OPS


def _divisions(expr: sympy.Expr) -> list[sympy.Expr]:
    """The parts of `expr` that divide by a dynamic size, outermost first."""
    if isinstance(expr, FloorDiv | ModularIndexing) and not all(arg.is_number for arg in expr.args[1:]):
        return [expr]
    return [part for arg in expr.args for part in _divisions(arg)]


class Substituting(WrapperHandler):
    """Replaces parts of the addresses that a body loads from and stores to."""

    def __init__(self, parts: Mapping[Any, Any]) -> None:
        super().__init__(V.get_ops_handler())
        self.parts = parts

    def load(self, name: str, index: sympy.Expr) -> Any:
        return self._inner.load(name, sympy.sympify(index).xreplace(self.parts))

    def store(self, name: str, index: sympy.Expr, value: Any, mode: Any = None) -> None:
        self._inner.store(name, sympy.sympify(index).xreplace(self.parts), value, mode)


def loop_nest(kernel: Any, arrays: list[ir.Buffer], target: str, offset: sympy.Expr, body: Callable[..., Any]) -> str:
    """C++ that sets `target[offset] = body(COUNTERS)` over the size of the local `arrays`, which either may use."""
    local = arrays[0]
    ranges = dict(zip(COUNTERS, local.get_size()))
    fixed = {counter: sympy.S.Zero for counter, size in ranges.items() if size == 1}
    with LocalBufferContext(kernel.args) as scope:
        for array in {array.name: array for array in (*kernel.shared_arrays, *arrays)}.values():
            scope.add_local_buffer(array)
        trace = Trace(body, list(ranges))
        indices = (a for step in trace.steps if step.op != "indirect_indexing" for a in step.args)
        exprs = [offset, *(index for index in indices if isinstance(index, sympy.Expr))]
        exprs = [expr.xreplace(fixed) for expr in exprs]
        loops = [counter for counter in ranges if counter not in fixed] or [COUNTERS[-1]]
        ranges.setdefault(COUNTERS[-1], sympy.S.One)

        # Two loops that walk memory as one become one.
        parts = [loops.pop()]
        length = ranges[parts[0]]
        while loops and all(follows(expr, loops[-1], parts[0], length) for expr in exprs):
            parts.append(loops.pop())
            length *= ranges[parts[-1]]
        # If the rest is read across its rows, Inductor gets both loops and transposes blocks.
        scatters = target == local.name and not local.layout.is_contiguous()  # two steps may add to one element
        across = loops and len(parts) == 1 and not scatters
        across = across and any(step_of(e, loops[-1]) == 1 and step_of(e, parts[0]) != 0 for e in exprs)
        outer = [loops.pop()] if across and (static(length) or SHORTEST_VECTOR_LOOP) >= SHORTEST_VECTOR_LOOP else []

        def values(inner: Index) -> dict[sympy.Symbol, Any]:
            *rest, flat = inner
            return fixed | dict.fromkeys(parts, sympy.S.Zero) | dict(zip(outer, rest)) | {parts[0]: flat}

        # The compiler would divide again for each vector.
        varying = [*parts, *outer, *trace.indirect]
        found = (part for expr in exprs for part in _divisions(expr.xreplace(fixed)) if not part.has(*varying))
        hoisted = {part: sympy_index_symbol(f"quotient{n}") for n, part in enumerate(dict.fromkeys(found))}

        def inner_body(inner: Index) -> Any:
            with V.set_ops_handler(Substituting(hoisted)):
                return body([counter.xreplace(values(inner)) for counter in COUNTERS[: len(local.get_size())]])

        size = [*(ranges[counter] for counter in outer), length]
        strides = [step_of(exprs[0], counter) for counter in (*outer, parts[0])]
        dtype, start = V.graph.get_dtype(target), exprs[0].xreplace(values([sympy.S.Zero] * len(size)))
        destination = ir.Buffer(name=target, layout=ir.FixedLayout(local.get_device(), dtype, size, strides, start))
        pointwise = ir.Pointwise(device=local.get_device(), dtype=dtype, inner_fn=inner_body, ranges=size)
        scalar = _is_faster_as_scalars(trace, parts[0], static(length))
        scalar |= scatters and (strides[-1] != 1 or hint(length) < SHORTEST_VECTOR_LOOP)
        is_costly = not trace.indirect and trace.is_costly()
        steps = [step_of(expr, parts[0]) for expr in exprs]
        scalar |= not outer and _gathers_a_few(trace, steps, length)
        settings = {"cpp.simdlen": 1} if scalar else settings_for(steps[0], steps[1:], is_costly)
        of_loads = {step.op for step in trace.steps if step.args and getattr(step.args[0], "op", None) == "load"}
        picks = without_branches({step.op for step in trace.steps}, of_loads)
        with config.patch(settings), patches.replaced(Patch.TEMPLATE_LOOPS, FasterLoops), picks:
            code = textwrap.dedent(kernel.store_pointwise_nodes(destination, [pointwise])).strip()
    for counter in reversed(loops):
        code = _with_quotients(kernel, code, {part: hoisted.pop(part) for part in [*hoisted] if part.has(counter)})
        code = f"for (int64_t {counter} = 0; {counter} < {kernel.expr(ranges[counter])}; {counter}++)\n{code}"
        if counter is loops[-1] and (count := static(ranges[counter])) and count <= LONGEST_UNROLLED_LOOP:
            code = f'_Pragma("GCC unroll {count}") {code}'
    return _with_quotients(kernel, code, hoisted)


def _with_quotients(kernel: Any, code: str, names: Mapping[sympy.Expr, sympy.Symbol]) -> str:
    quotients = "".join(f"    const int64_t {name} = {kernel.expr(part)};\n" for part, name in names.items())
    return f"{{\n{quotients}{textwrap.indent(code, '    ')}\n}}" if names else code


def follows(expr: sympy.Expr, outer: sympy.Symbol, inner: sympy.Symbol, length: sympy.Expr) -> bool:
    outer_step, inner_step = step_of(expr, outer), step_of(expr, inner)
    return None not in (outer_step, inner_step) and sympy.expand(outer_step - inner_step * length) == 0
