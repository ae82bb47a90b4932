"""The consumers of a resize, as a short list of steps on tensors of its rank, which can be a primitive's argument."""

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

# The steps that are not pointwise ATen ops.
RESIZED = "resized"  # the image, or the operand that it names; see `ReduceResampled.resize_of`
OPERAND, CHANNEL = "operand", "channel"  # the last is each channel's number
INTEGER = "integer"  # its argument, everywhere
SUM, MEAN, AMAX, AMIN, ARGMAX, GATHER = "sum", "mean", "amax", "amin", "argmax", "gather"  # over channels
TOTAL = "total"  # the sum of each channel of each image
GRADIENT = "gradient"  # the transposed resize
REDUCTIONS = (SUM, MEAN, AMAX, AMIN, ARGMAX, GATHER, TOTAL, GRADIENT)


class Step(NamedTuple):
    op: str
    args: list[Any]  # literals; or ("step", n), ("number", n), ("float", text) or ("dtype", name)
    kwargs: dict[str, Any]
    dtype_name: str  # never a half: those are computed in float32
    by_channel: bool  # what it varies with
    by_pixel: bool

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype_name)

    @property
    def inputs(self) -> list[int]:
        return [arg[1] for arg in (*self.args, *self.kwargs.values()) if isinstance(arg, tuple) and arg[0] == "step"]

    @property
    def target(self) -> Any:
        namespace, packet, overload = self.op.split(".")
        return getattr(getattr(getattr(torch.ops, namespace), packet), overload)

    def bind(self, values: Sequence[Any], numbers: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Its arguments, given the values of the steps before it."""
        read = {"step": values.__getitem__, "number": numbers.__getitem__, "float": float, "dtype": vars(torch).get}
        bound = lambda arg: read[arg[0]](arg[1]) if isinstance(arg, tuple) else arg  # type: ignore[operator]
        return [*map(bound, self.args)], {name: bound(arg) for name, arg in self.kwargs.items()}


def encode(steps: Sequence[Step]) -> str:
    return repr([tuple(step) for step in steps])


def decode(text: str) -> list[Step]:
    return [Step(*step) for step in ast.literal_eval(text)]
