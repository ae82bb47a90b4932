"""Fills the vectors of a loop nest whose rows are narrow, such as an edge's heads or a pixel's colours.

Whatever is gathered or broadcast is first copied to local arrays. The arithmetic then runs across rows, as one loop.
"""

import textwrap
from collections.abc import Callable
from typing import Any

import sympy
from torch._inductor import ir
from torch._inductor.virtualized import V, ops

from .inductor import static
from .loops import COUNTERS, SHORTEST_VECTOR_LOOP, Index, follows, local_array, loop_nest
from .trace import OP_COSTS, Step, Trace

FREE = {"load", "store", "constant", "to_dtype", "indirect_indexing"}
# What staging a load costs. A gather's cache misses no longer hide behind the arithmetic.
COST_OF_A_STAGE, COST_OF_A_GATHERED_STAGE = 2, 4
# `Trace.replay` cannot run these, or would drop them.
_NOT_REPLAYABLE = {"masked", "check_bounds", "frexp"}


def nest(kernel: Any, local: ir.Buffer, target: str, offset: sympy.Expr, body: Callable[[Index], Any]) -> str:
    """`loop_nest`, staged if that pays."""
    size, counters = local.get_size(), COUNTERS[:2]
    is_narrow = len(size) == 2 and size[0] != 1 and 1 < (static(size[1]) or 0) < SHORTEST_VECTOR_LOOP
    if not is_narrow or not local.layout.is_contiguous():
        return loop_nest(kernel, [local], target, offset, body)
    trace = Trace(body, counters)
    roots = [*(step for step in trace.steps if step.op == "store"), trace.result]
    loads = _loads_to_stage(trace, roots, offset, size[1])
    if not loads:
        return loop_nest(kernel, [local], target, offset, body)

    stages = {
        load: local_array(f"stage{number}_buf", V.graph.get_dtype(load.args[0]), size)
        for number, load in enumerate(loads)
    }
    last, dense = stages[loads[-1]], local.layout.make_indexer()
    lines = [kernel.array(stage.name, stage.get_dtype(), size) for stage in stages.values()]

    def copies(at: Index) -> Any:
        """In one loop, so that their cache misses overlap."""
        values = [trace.replay([load], dict(zip(counters, at)), {}) for load in loads]
        for load, value in zip(loads[:-1], values):
            ops.store(stages[load].name, dense(at), value)
        return values[-1]

    def arithmetic(at: Index) -> Any:
        return trace.replay(roots, dict(zip(counters, at)), {load: s.make_loader()(at) for load, s in stages.items()})

    lines.append(loop_nest(kernel, [*stages.values()], last.name, dense(counters), copies))
    lines.append(loop_nest(kernel, [local, *stages.values()], target, offset, arithmetic))
    return "{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}"


def _loads_to_stage(trace: Trace, roots: list[Step], offset: sympy.Expr, width: sympy.Expr) -> list[Step]:
    def is_flat(expr: Any) -> bool:
        if not isinstance(expr, sympy.Expr):
            return True
        return not expr.has(*trace.indirect) and follows(expr, COUNTERS[0], COUNTERS[1], width)

    has_checks = any(step.args[2] for step in trace.indirect.values())
    if has_checks or not is_flat(offset) or any(step.op in _NOT_REPLAYABLE for step in trace.steps):
        return []
    values = set(roots)  # as opposed to steps that only make addresses
    for step in reversed(trace.steps):
        if step in values:
            values.update(arg for arg in step.args if isinstance(arg, Step))
    uneven = [step for step in trace.steps if step in values and not all(map(is_flat, step.args))]
    cost = sum(OP_COSTS.get(step.op, 1) for step in values if step.op not in FREE)
    if any(step.op != "load" for step in uneven):
        return []
    price = sum(COST_OF_A_GATHERED_STAGE if load.args[1].has(*trace.indirect) else COST_OF_A_STAGE for load in uneven)
    return uneven if cost >= price else []
