"""Lays out a resize's consumers as loops over a chunk of a line, for reductions.cpp.jinja."""

import collections
import dataclasses
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from ...codegen.cpp import cpp_kernel
from ...codegen.inductor import CeilDiv, Index, Min, TensorBox, cast, empty, lower, ops, static
from ...codegen.kernel import Variables, dense_layout
from ...codegen.operand import Operand
from .. import programs
from ..ops import ReduceResampled
from ..programs import Step
from ..resampling import LANES, Resampling
from ..steps import Values
from . import schedule
from .launch import tables_of, transposed_columns

aten = torch.ops.aten
_FOLDS = {programs.SUM: "add", programs.MEAN: "add", programs.AMAX: "maximum", programs.AMIN: "minimum"}
_CHEAP = ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge", "where", "convert_element_type", "abs")
# A value that several steps read is stored once it has cost this many additions. Any op that is not cheap does.
COST_OF_A_STORE = 4


@dataclass(frozen=True)
class Stage:
    """One loop over a chunk. reductions.cpp.jinja has a branch for each kind."""

    kind: str
    name: str  # of the array that it fills
    dtype: torch.dtype
    by_channel: bool = False
    value: Operand | None = None
    detail: str = ""  # how a fold combines, or the array that an argmax or a total reads
    output: TensorBox | None = None  # None is the kernel's own result
    image: int = 0  # which of the kernel's images a resize takes


class _Stages:
    """A value is computed where it is read, unless that would repeat much: for each channel, or for each reader."""

    def __init__(self, values: Values, dtype: torch.dtype, pitch: int) -> None:
        self.values, self.dtype, self.pitch = values, dtype, pitch
        self.stages: list[Stage] = []
        self.arrays: dict[int, tuple[str, torch.dtype, bool]] = {}
        self.resizes = [values.record]
        readers = collections.defaultdict(list)
        for step in values.steps:
            for number in step.inputs:
                readers[number].append(step)
        costs: list[int] = []
        for number, step in enumerate(values.steps):
            own = 1 if "." not in step.op or step.op.split(".")[1] in _CHEAP else COST_OF_A_STORE
            costs.append(own + sum(costs[each] for each in step.inputs if each not in self.arrays))
            values.made.append(self._make(number, step, readers[number], costs[number]))

    def _array(self, number: int, dtype: torch.dtype, kind: str, by_channel: bool, **rest: Any) -> TensorBox:
        """Adds the stage that fills step `number`'s array, and returns what reads it."""
        name, step, column = f"step{number}_buf", self.values.steps[number], Variables().column
        self.arrays[number] = (name, dtype, step.by_channel)
        self.stages.append(Stage(kind, name, dtype, by_channel, **rest))

        def load(index: Index) -> Any:
            return ops.load(name, index[1] * self.pitch * int(step.by_channel) + index[-1] - column)

        return cast(self.values.of(dtype, load), step.dtype)

    def store(self, number: int, value: TensorBox) -> TensorBox:
        step = self.values.steps[number]
        dtype = self.dtype if step.dtype == torch.bool else step.dtype
        return self._array(number, dtype, "store", step.by_channel, value=Operand(value))

    def _make(self, number: int, step: Step, readers: list[Step], cost: int) -> Any:
        values = self.values
        if step.op == programs.RESIZED and step.args:
            self.resizes.append(values.record.resize_of(step))
            return self._array(number, self.dtype, "resize", True, image=len(self.resizes) - 1)
        if step.op == programs.RESIZED:
            is_only_compared = all(reader.op == programs.ARGMAX for reader in readers)
            return None if is_only_compared else self._array(number, self.dtype, "resize", True)
        if step.op in _FOLDS:
            folded = self._array(
                number, self.dtype, "fold", True, value=Operand(values.input(step)), detail=_FOLDS[step.op]
            )
            if step.op == programs.MEAN:
                self.store(number, lower(aten.div.Tensor, folded, values.size[1]))
            return folded
        if step.op == programs.ARGMAX:
            return self._array(number, self.dtype, "argmax", False, detail=self.name_of(step.inputs[0]))
        if step.op in (programs.TOTAL, programs.GRADIENT):
            return values.input(step)
        made = values.elementwise(step)
        if not step.by_pixel:
            return made
        if step.by_channel:
            is_stored = any(r.op == programs.ARGMAX for r in readers) or (len(readers) > 1 and cost >= COST_OF_A_STORE)
        else:
            is_stored = any(reader.by_channel for reader in readers) or (len(readers) > 1 and cost >= COST_OF_A_STORE)
        return self.store(number, made) if is_stored else made

    def name_of(self, number: int) -> str:
        """Of the array that holds a step for each channel, if there is one."""
        name, dtype, by_channel = self.arrays.get(number, ("", None, False))
        return name if by_channel and dtype == self.dtype else ""

    def last(self, number: int) -> Stage:
        """The stage that sends step `number` out of the kernel."""
        step, value = self.values.steps[number], Operand(self.values.made[number])
        if step.op == programs.TOTAL:
            return Stage("total", f"totals{number}", self.dtype, True, value, self.name_of(step.inputs[0]))
        return Stage(
            step.op if step.op == programs.GRADIENT else "output", "", step.dtype, step.op == programs.GRADIENT, value
        )


def _chunk_width(columns: Any, widest: int) -> sympy.Expr:
    """The last chunk repeats part of the one before it, so a static line is cut evenly."""
    if not (known := static(columns)):
        return Min(columns, widest)
    even = -(-known // -(-known // widest))
    return sympy.Integer(min(even + -even % (2 * LANES), known))


def reduce_resampled(record: ReduceResampled[TensorBox]) -> tuple[list[TensorBox], str]:
    r, values = Resampling(record), Values(record)
    chunks = schedule.chunks(r.shape())
    pitch = chunks.columns + -chunks.columns % schedule.NARROWEST_CHUNK
    plan, steps = _Stages(values, r.dtype, pitch), [values.steps[number] for number in record.results]
    depth, height, width = [sympy.S.One] * (3 - len(r.size)) + r.size
    boxes = depth * CeilDiv(height, chunks.strip) * CeilDiv(width, chunks.tile)
    sizes = [[*record.shape_of(step, r.image.get_size()), *[boxes] * (step.op == programs.TOTAL)] for step in steps]
    dtypes = [r.dtype if step.op == programs.TOTAL else step.dtype for step in steps]
    others = [empty(r.device, dtype, size) for dtype, size in zip(dtypes[1:], sizes[1:])]
    lasts = [dataclasses.replace(plan.last(n), output=to) for n, to in zip(record.results, [None, *others])]
    fuses_epilogue = [stage.kind for stage in lasts] == ["output"]
    if fuses_epilogue:
        (number,) = record.results
        if number not in plan.arrays:
            plan.store(number, values.made[number])
        lasts = [Stage("result", *plan.arrays[number][:2])]
    is_gradient = lasts[0].kind == programs.GRADIENT
    tables = tables_of(r) + [table for resize in plan.resizes[1:] for table in tables_of(Resampling(resize))]
    first = cpp_kernel(
        "resize/cpu/reductions.cpp.jinja",
        dense_layout(r.device, dtypes[0], sizes[0]),
        writes=others,
        fuses_epilogue=fuses_epilogue,
        raises_index_error=any(step.op == programs.GATHER for step in values.steps),
        images=[Operand(resize.image) for resize in plan.resizes],
        operands=[*values.operands, *map(sympy.sympify, record.numbers)],
        tables=[*tables, transposed_columns(r)] if is_gradient else tables,
        size=r.size,
        dtype=r.dtype,
        chunks=chunks,
        width=_chunk_width(width, chunks.columns),
        pitch=pitch,
        arrays=list(plan.arrays.values()),
        stages=plan.stages + lasts,
        is_gradient=is_gradient,
    )
    results = zip([first, *others], steps)
    summed = [
        lower(aten.sum.dim_IntList, cast(each, step.dtype), [2]) if step.op == programs.TOTAL else each
        for each, step in results
    ]
    return summed, "C++ all channels of a few pixels at a time"
