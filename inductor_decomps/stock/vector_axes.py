"""Chooses the axis along which a C++ loop of ours takes its vectors, or scalar code.

Stock takes the axis that has dense loads, however short it is, and goes scalar if it counts many others. A window's
dense axis is often two or three taps long, and our loads with gaps are faster than the ones that it counts on.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.codegen.cpp import _get_loop_body
from torch._inductor.virtualized import V

from ..codegen.devices import float_lanes
from ..codegen.inductor import static
from ..codegen.loops import SHORTEST_GATHERED_VECTOR, SLOW_AS_SCALARS, step_of
from ..codegen.prefetch import LINE_BYTES
from ..codegen.trace import COSTLY_FUNCTIONS
from .loop_costs import Nest

# With more gathers than a 3 x 3 x 3 window has, a vector loop takes long to compile.
MOST_GATHERS = 27
# The costs are rough, so stock's choice stands unless another seems this many times as fast.
# It takes more to leave its tiles, which read a cache line once where a gather comes back for each channel.
MARGIN, MARGIN_OF_TILES = 1.25, 2
# In a shorter line, the positions of its last, partial vector take longer to load than all of it in scalar code.
SHORTEST_LINE_OF_GATHERS = 16
# Scalar code counts a shorter line in less time than folding a vector of counts takes.
SHORTEST_COUNTED_LINE = 96
FLOATS_OF_A_CACHE_LINE = LINE_BYTES // torch.float.itemsize


def choose(stock: Callable[..., Any], selector: Any, functions: Any, sizes: Any) -> Any:
    """In place of `TilingSelect.select_tiling`, which gives the lanes and the axes. Newer torch gives more."""
    factors, axes, *rest = stock(selector, functions, sizes)
    bodies = _get_loop_body(functions)
    if any(body.indirect_vars for body in bodies):
        axes = _for_gathered_rows(bodies, Nest(bodies, factors[0]), axes) if axes else []
    else:
        with config.patch({"cpp.enable_tiling_heuristics": False}):
            factors, dense, *_ = stock(selector, functions, sizes)
        if not dense:
            return [], [], *rest
        nest = Nest(bodies, factors[0])
        axes = _cheapest(bodies, nest, axes, dense)
        if len(axes) == 1 and _reduces_half_lines(bodies, nest, axes[0]):
            factors = [FLOATS_OF_A_CACHE_LINE]
    if axes and _counts_short_lines(bodies, Nest(bodies, factors[0]), axes[-1]):
        axes = []
    return factors[:1] * len(axes), axes, *rest


def _choices(bodies: Sequence[Any], nest: Nest, dense: Sequence[int] = ()) -> list[list[int]]:
    """Scalar code, and the axes along which Inductor's vector loops are known to be right.

    `dense` is what stock would choose if it never went scalar.
    """
    last, is_free = len(nest.sizes) - 1, may_reduce_along_any(bodies)
    axes = {nest.kept - 1, *range(nest.kept if is_free else last, last + 1)} - {-1}
    if nest.kept > last:  # with no reduction, any will do
        axes |= {axis for move in nest.moves for axis, step in enumerate(move.steps) if step == 1}
    vectors = [[axis] for axis in sorted(axes)] + ([[*dense]] if dense and is_free else [])
    return [[], *(each for each in vectors if nest.gathers(each[-1]) <= MOST_GATHERS)]


def _cheapest(bodies: Sequence[Any], nest: Nest, stocks: list[int], dense: list[int]) -> list[int]:
    choices, margin = [stocks, *_choices(bodies, nest, dense)], MARGIN_OF_TILES if len(stocks) > 1 else MARGIN
    return min(choices, key=lambda axes: nest.cost(axes) * (1 if axes == stocks else margin))


def _reduces_half_lines(bodies: Sequence[Any], nest: Nest, axis: int) -> bool:
    """Whether each step of a reduction loads half of a new cache line, which may be gone before the rest is read.

    Two vectors at a time then gain, if they are plain floats and leave no tail.
    """
    length = static(nest.sizes[axis]) or 1
    fits = 2 * nest.lanes == FLOATS_OF_A_CACHE_LINE and length % FLOATS_OF_A_CACHE_LINE == 0
    if not fits or not axis < nest.kept < len(nest.sizes) or nest.gathers(axis):
        return False
    buffers = {entry.buffer_name for body in bodies for entries in body.memory_usage.values() for entry in entries}
    are_floats = all(V.graph.get_dtype(name) == torch.float for name in buffers if name)
    is_cheap = all(body.op_counts.keys().isdisjoint(COSTLY_FUNCTIONS) for body in bodies)
    return are_floats and is_cheap and may_reduce_along_any(bodies)


def _counts_short_lines(bodies: Sequence[Any], nest: Nest, axis: int) -> bool:
    """As the gradient of a maximum counts its ties. torch folds 64-bit lanes through memory, one at a time."""
    is_short = axis >= nest.kept and math.prod(nest.lengths[nest.kept :]) < SHORTEST_COUNTED_LINE
    is_cheap = all(body.op_counts.keys().isdisjoint(COSTLY_FUNCTIONS) for body in bodies)
    return (
        is_short
        and is_cheap
        and any(node.args[1] == torch.int64 and node.args[3] == "sum" for node in _reductions(bodies))
    )


def _reductions(bodies: Sequence[Any]) -> list[Any]:
    return [node for body in bodies for node in body.root_block.graph.nodes if node.target == "reduction"]


def least_cost(bodies: Sequence[Any]) -> float:
    nest = Nest(bodies, float_lanes())
    return min(map(nest.cost, _choices(bodies, nest)))


def may_reduce_along_any(bodies: Sequence[Any]) -> bool:
    """Inductor's vectors find the position of an extreme wrongly along any reduced axis but the last."""
    return all(node.args[3] in ("sum", "max", "min") for node in _reductions(bodies))


def _for_gathered_rows(bodies: Sequence[Any], nest: Nest, axes: list[int]) -> list[int]:
    """Such a loop waits for memory, so its cycles say little."""
    steps = {step for body in bodies for step in body.op_counts}
    goes_by_lanes = ("masked" in steps or "isnan" in steps) and steps.isdisjoint(COSTLY_FUNCTIONS)
    is_narrow = 1 < (static(nest.sizes[axes[-1]]) or 0) < SHORTEST_GATHERED_VECTOR
    if is_narrow and (goes_by_lanes or steps.isdisjoint(SLOW_AS_SCALARS)):
        return []
    # Stock counts loads, so it may take its vectors along a table of positions and not the rows that those name.
    along_rows = max(set.intersection(*(_dense_axes(body) for body in bodies if body.indirect_vars)), default=None)
    if along_rows is None:
        return _for_gathered_elements(nest, axes, steps)
    return axes if along_rows in axes or nest.lengths[along_rows] < nest.lanes else [along_rows]


def _for_gathered_elements(nest: Nest, axes: list[int], steps: set[str]) -> list[int]:
    """Stock takes tiles even if all that lies across them is a table of positions, which no tile transposes."""
    inner = axes[-1]
    is_short = 0 < (static(nest.sizes[inner]) or 0) < SHORTEST_LINE_OF_GATHERS and inner < nest.kept
    if is_short and steps.isdisjoint(SLOW_AS_SCALARS):
        return []
    turned = (move for move in nest.moves if len(axes) > 1 and move.is_transposed(*axes))
    return axes if any(move.steps[inner] != 0 for move in turned) else [inner]


def _dense_axes(body: Any) -> set[int]:
    """Those along which it gathers neighbouring elements, and stores them so or not at all."""
    gathers = [index for index in body.get_read_exprs() if index.has(*body.indirect_vars)]
    counters = enumerate([*body.iter_vars, *body.reduce_vars])
    return {
        axis
        for axis, counter in counters
        if {step_of(index, counter) for index in gathers} == {1}
        and all(step_of(index, counter) in (0, 1) for index in body.get_write_exprs())
    }
