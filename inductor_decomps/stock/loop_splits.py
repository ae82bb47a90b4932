"""Splits an axis of a C++ loop of ours that stands for several, as the flat windows of `F.unfold` do.

The loop would divide for each element, and could load no vector. The elements are visited in the same order.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import sympy
from torch._inductor.dependencies import index_vars_no_squeeze
from torch._inductor.loop_body import LoopBody
from torch.utils._sympy.functions import FloorDiv, ModularIndexing

from ..codegen.inductor import hint
from . import vector_axes


def _periods(bodies: Sequence[Any], axis: int) -> set[sympy.Expr]:
    """The numbers of steps along an axis after which a quotient or a remainder of its counter starts again."""
    found = set()
    for body in bodies:
        for counter in [*body.iter_vars, *body.reduce_vars][axis : axis + 1]:
            parts = sympy.Tuple(*body.indexing_exprs.values()).atoms(FloorDiv, ModularIndexing)
            for base, divisor, *modulus in (part.args for part in parts):
                found |= {divisor, divisor * sympy.prod(modulus)} if base == counter else set()
    return found


def _factors(size: sympy.Expr, periods: set[sympy.Expr]) -> list[sympy.Expr]:
    """The lengths of the loops that take an axis's place, outermost first. Their product is `size` at any size."""
    inside = sorted((period for period in periods if 1 < hint(period) < hint(size)), key=hint, reverse=True)
    factors = [sympy.factor(outer / inner) for outer, inner in itertools.pairwise([size, *inside, sympy.S.One])]
    return factors if inside and all(sympy.denom(each) == 1 for each in factors) else [size]


def bodies_of_one_nest(nodes: Sequence[Any]) -> list[Any]:
    """Those of the scheduler's nodes, or none if their axes differ or one gathers by an index."""
    bodies = [node._body for node in nodes]
    sizes = max(([*itertools.chain(*body.sizes)] for body in bodies), key=len)
    are_alike = all([*itertools.chain(*body.sizes)] == sizes[: len(body.var_ranges)] for body in bodies)
    return bodies if are_alike and not any(body.indirect_vars for body in bodies) else []


def with_counters(body: Any, kept: Sequence[Any], reduced: Sequence[Any], old_of_new: Callable[..., Any]) -> Any:
    """The same steps in loops of other sizes. `old_of_new` gives both kinds of old counters from the new ones."""
    is_changed = any(counter.name.startswith("y") for counter in body.var_ranges)  # the new names must differ
    counters, ranges = index_vars_no_squeeze(kept, reduced, prefix="z" if is_changed else "y")
    return LoopBody(body, [*old_of_new(*counters)], ranges, *counters)


def replace_bodies(nodes: Sequence[Any], bodies: Sequence[Any]) -> None:
    for node, body in zip(nodes, bodies):
        node._body, node._sizes = body, body.sizes
        node.group = node.group[0], tuple(map(tuple, body.sizes))


def _with_axes_split(body: Any, factors: list[list[sympy.Expr]]) -> Any:
    count = len(body.iter_vars)
    groups = factors[:count], factors[count : count + len(body.reduce_vars)]
    kept, reduced = ([*itertools.chain(*group)] for group in groups)
    return with_counters(body, kept, reduced, lambda *counters: map(_joined, counters, groups))


def _joined(counters: Sequence[sympy.Symbol], factors: list[list[sympy.Expr]]) -> list[sympy.Expr]:
    """The counter of each old axis."""
    remaining = iter(counters)
    steps = ([sympy.prod(lengths[n + 1 :]) for n in range(len(lengths))] for lengths in factors)
    return [sympy.Add(*(next(remaining) * step for step in each)) for each in steps]


def split_axes(nodes: Sequence[Any]) -> bool:
    """Changes the scheduler's nodes of one loop nest, if that makes it faster, and says whether it has.

    Each period must divide the next, and the axis. A loop that gathers by an index waits for memory, and is left.
    """
    if not (bodies := bodies_of_one_nest(nodes)) or not vector_axes.may_reduce_along_any(bodies):
        return False
    sizes = max(([*itertools.chain(*body.sizes)] for body in bodies), key=len)
    factors = [_factors(size, _periods(bodies, axis)) for axis, size in enumerate(sizes)]
    if all(len(lengths) == 1 for lengths in factors):
        return False
    split = [_with_axes_split(body, factors) for body in bodies]
    if vector_axes.least_cost(split) * vector_axes.MARGIN > vector_axes.least_cost(bodies):
        return False
    replace_bodies(nodes, split)
    return True
