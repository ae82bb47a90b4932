"""The steps of a program as Inductor's loaders, on either device. Each has the size of the resized image."""

from typing import Any

import sympy
import torch

from ..codegen.inductor import Index, TensorBox, cast, lower, ops, pointwise
from ..codegen.operand import Operand
from . import programs
from .ops import ReduceResampled
from .programs import Step


class Values:
    """A device's lowering adds each step's value in turn: `elementwise`, or one that it has made itself."""

    def __init__(self, record: ReduceResampled[TensorBox]) -> None:
        self.record, self.steps, self.device = record, programs.decode(record.program), record.image.get_device()
        self.size = [*record.image.get_size()[:2], *map(sympy.sympify, record.crop_size)]
        self.made: list[TensorBox] = []
        for step in self.steps:  # or the loops would compute it again for each vector
            if (
                step.op == programs.OPERAND
                and not step.by_pixel
                and Operand(record.operands[step.args[0]]).read_names()
            ):
                record.operands[step.args[0]].realize()
        self.operands = [Operand(tensor) for tensor in record.operands]

    def of(self, dtype: torch.dtype, load: Any) -> TensorBox:
        return pointwise(self.device, dtype, self.size, load)

    def broadcast(self, operand: Operand) -> TensorBox:
        """Inductor's own broadcast may decide to store what it is given."""
        if not operand.size:  # it counts for less in a promotion
            return pointwise(self.device, operand.dtype, [], operand.load)
        at = lambda index: [sympy.S.Zero if size == 1 else i for i, size in zip(index, operand.size)]
        return self.of(operand.dtype, lambda index: operand.load(at(index)))

    def input(self, step: Step, position: int = 0) -> TensorBox:
        found = self.made[step.inputs[position]]
        return found if found.get_size() else self.of(found.get_dtype(), lambda _: found.make_loader()([]))

    def elementwise(self, step: Step) -> TensorBox:
        if step.op == programs.OPERAND:
            return cast(self.broadcast(self.operands[step.args[0]]), step.dtype)
        if step.op == programs.CHANNEL:
            return self.of(step.dtype, lambda index: ops.to_dtype(ops.index_expr(index[1], torch.int32), step.dtype))
        if step.op == programs.INTEGER:
            return self.of(step.dtype, lambda _: ops.constant(step.args[0], step.dtype))
        if step.op == programs.GATHER:
            values, labels = self.input(step).make_loader(), self.input(step, 1).make_loader()

            def gathered(index: Index) -> Any:
                channel = ops.indirect_indexing(labels(index), self.size[1], check=True, wrap_neg=False)
                return values([index[0], channel, *index[2:]])

            return self.of(step.dtype, gathered)
        args, kwargs = step.bind(self.made, self.record.numbers)
        return cast(lower(step.target, *args, **kwargs), step.dtype)
