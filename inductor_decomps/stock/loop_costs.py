"""Estimates the cycles that one of Inductor's C++ loop nests takes for an element. It counts no wait for memory."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch._inductor.codegen.cpp import stride_at_vec_range
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import FloorDiv, ModularIndexing

from ..codegen.inductor import hint, static
from ..codegen.loops import step_of
from ..codegen.trace import COSTLY_FUNCTIONS
from ..codegen.vectors import is_short_step, usual_step


class Cycles(NamedTuple):
    scalar: float
    vector: float


# Of one step of a loop, on a core with 16 lanes. Scalar code branches on a maximum, and calls a costly function.
FREE, PLAIN, DENSE_MOVE, COSTLY = Cycles(0, 0), Cycles(0.3, 0.5), Cycles(0.5, 1), Cycles(14, 12)
STEPS = {"constant": FREE, "masked": Cycles(0.7, 3), "reduction": Cycles(2.5, 2.5)}
STEPS |= dict.fromkeys(("maximum", "minimum", "where"), Cycles(1.2, 1)) | dict.fromkeys(COSTLY_FUNCTIONS, COSTLY)
# A lane that is moved by itself: a float that is loaded, and any other.
GATHERED, THROUGH_MEMORY = 0.6, 2
# A lane that is stored by itself, of a vector that was loaded under a mask.
SCATTERED_AFTER_A_MASK = 4
# Finding where an element or a lane lies, if the steps are uneven.
DIVISION, CLAMP = Cycles(2, 3), Cycles(0.7, 0.7)
# Counting and comparing the positions of a vector's lanes, which have 64 bits.
POSITIONS = 4
# Folding a vector to one number.
FOLD = 12
# Transposing a tile, for each lane of a vector, however little of the tile is filled.
TILE = 3
# Starting a loop of unknown length, which cannot be unrolled.
START = 8
# The compiler unrolls a scalar loop up to this long. Its positions become constants, which leaves this share.
LONGEST_UNROLLED, UNROLLED_SHARE = 16, 0.6


class _Move(NamedTuple):
    """A load, a store, or a position that is used as a number."""

    op: str
    steps: list[Any]  # from lane to lane along each axis, or None where they are uneven
    addressing: list[Cycles]  # what finding an element adds, along each axis
    is_float: bool
    is_masked: bool

    def is_transposed(self, outer: int, inner: int) -> bool:
        """In a loop by tiles. Under a mask it is gathered instead."""
        return self.op != "index_expr" and not self.is_masked and self.steps[outer] == 1 != self.steps[inner]


class Nest:
    """What a loop nest does for each element."""

    def __init__(self, bodies: Sequence[Any], lanes: int) -> None:
        self.lanes = lanes
        kept, reduced = max((body.sizes for body in bodies), key=lambda each: len(each[1]))
        self.sizes, self.kept = [*kept, *reduced], len(kept)
        self.lengths = [max(hint(size), 1) for size in self.sizes]
        self.moves: list[_Move] = []
        self.others: list[Cycles] = []
        for body in bodies:
            if len(counters := [*body.iter_vars, *body.reduce_vars]) == len(self.sizes):  # or it follows a reduction
                self._read(body, counters)

    def _read(self, body: Any, counters: list[sympy.Symbol]) -> None:
        for node in (node for block in (body.root_block, *body.subblocks.values()) for node in block.graph.nodes):
            op = "masked" if str(node.target).startswith("masked_subblock") else node.target
            if op in ("load", "store", "index_expr"):
                index = body.indexing_exprs[node.args[1 if op == "index_expr" else 2].args[0]]
                is_float = op != "index_expr" and V.graph.get_dtype(node.args[1]) == torch.float
                steps = [_lane_step(index, counter, self.lanes) for counter in counters]
                addressing = [_addressing(index, counter) for counter in counters]
                self.moves.append(_Move(op, steps, addressing, is_float, node.graph is not body.root_block.graph))
            elif op == "masked" or (node.op == "call_method" and op != "store_reduction"):
                self.others.append(STEPS.get(op, PLAIN))

    def gathers(self, axis: int) -> int:
        return sum(move.op != "index_expr" and move.steps[axis] not in (0, 1) for move in self.moves)

    def _starts(self, axis: int | None) -> float:
        """What starting the innermost loop adds to each of its steps."""
        steps = math.ceil(self.lengths[-1] / (self.lanes if axis == len(self.sizes) - 1 else 1))
        return START / steps if static(self.sizes[-1]) is None else 0

    def cost(self, axes: Sequence[int]) -> float:
        """For each element, with vectors along no axis, one, or two of which the first is transposed."""
        if not axes:
            moves = (DENSE_MOVE.scalar + move.addressing[-1].scalar for move in self.moves)
            is_unrolled = 0 < (static(self.sizes[-1]) or 0) <= LONGEST_UNROLLED
            steps = sum(moves) + sum(each.scalar for each in self.others)
            is_plain = self.kept == len(self.sizes) and COSTLY not in self.others
            return self._starts(None) + steps * (UNROLLED_SHARE if is_unrolled and is_plain else 1)
        filled = [self.lengths[axis] / math.ceil(self.lengths[axis] / self.lanes) for axis in axes]
        turned = [move for move in self.moves if len(axes) > 1 and move.is_transposed(*axes)]
        moves = (DENSE_MOVE.vector if move in turned else self._vector_move(move, axes[-1]) for move in self.moves)
        vector = 1 + self._starts(axes[-1]) + sum(moves) + sum(each.vector for each in self.others)
        folds = FOLD / math.prod(self.lengths[self.kept :]) if axes[-1] >= self.kept else 0
        if folds and self.gathers(axes[-1]) and 2 * self.lengths[axes[-1]] <= self.lanes:
            return self.cost([]) + folds  # Inductor writes so short a tail as scalar code
        return vector / filled[-1] + TILE * self.lanes * len(turned) / math.prod(filled) + folds

    def _vector_move(self, move: _Move, axis: int) -> float:
        step = move.steps[axis]
        if move.op == "index_expr" and step is not None:
            return 0 if step == 0 else POSITIONS
        if step in (0, 1):
            return DENSE_MOVE.vector
        if move.op == "load" and move.is_float and is_short_step(step):
            return 1 + abs(usual_step(step)) * (2 if move.is_masked else 1)
        lane = GATHERED if move.op == "load" and move.is_float else THROUGH_MEMORY
        if move.op == "store" and any(each.is_masked for each in self.moves):
            lane = SCATTERED_AFTER_A_MASK
        return self.lanes * (lane + move.addressing[axis].vector)


def _lane_step(index: sympy.Expr, counter: sympy.Symbol, lanes: int) -> sympy.Expr | None:
    """A quotient or a remainder by a whole number of vectors is even within each."""
    step = stride_at_vec_range(index, counter, lanes)
    return None if step.has(counter) else step


def _addressing(index: sympy.Expr, counter: sympy.Symbol) -> Cycles:
    if step_of(index, counter) is not None:
        return FREE
    return DIVISION if any(part.has(counter) for part in index.atoms(FloorDiv, ModularIndexing)) else CLAMP
