"""Merges axes of a C++ loop of ours that walk memory as one, but whose strides hide that.

torch writes a stride as `max(1, n)` unless it knows the changing size `n` to be positive. In a loop over `n` it is.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy

from ..codegen.inductor import Max
from ..codegen.loops import follows
from .loop_splits import bodies_of_one_nest, replace_bodies, with_counters


def _is_hidden_pair(body: Any, axis: int, known: Mapping[Any, Any]) -> bool:
    """Whether each address and position steps along `axis` as if it went on along the next."""
    outer, inner = body.iter_vars[axis : axis + 2]
    exprs = [expr.xreplace(known) for expr in body.indexing_exprs.values()]
    return all(follows(expr, outer, inner, body.var_ranges[inner]) for expr in exprs)


def _merged(body: Any, axis: int) -> Any:
    kept, reduced = body.sizes
    sizes = [*kept[:axis], kept[axis] * kept[axis + 1], *kept[axis + 2 :]]
    return with_counters(
        body, sizes, reduced, lambda kept, reduced: ([*kept[:axis], sympy.S.Zero, *kept[axis:]], reduced)
    )


def merge_axes(nodes: Sequence[Any]) -> None:
    """Changes the scheduler's nodes of one loop nest. The elements are visited in the same order."""
    bodies = bodies_of_one_nest(nodes)
    if not any(expr.has(Max) for body in bodies for expr in body.indexing_exprs.values()):
        return
    kept = min((body.sizes[0] for body in bodies), key=len)
    known = {Max(1, size): size for size in kept if not size.is_number}
    for axis in reversed(range(len(kept) - 1)):
        if all(_is_hidden_pair(body, axis, known) for body in bodies):
            bodies = [_merged(body, axis) for body in bodies]
    replace_bodies(nodes, bodies)
