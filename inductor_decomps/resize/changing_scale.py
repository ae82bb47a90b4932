"""`F.interpolate` with a `scale_factor` that changes between calls. ATen's ops take one only as a constant."""

import ctypes
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..hooks.internals import is_transformed
from . import signatures
from .filters import FILTERS
from .placements import EXCESS_UNITS

_FILTER_NAMES = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
# Added to an excess on its way into a graph, because Dynamo would compile again for a 0 or a 1.
_OFFSET = EXCESS_UNITS // 2


class Interpolation(NamedTuple):
    """A call's arguments, as values or as nodes."""

    image: Any
    scales: Sequence[Any]
    options: dict[str, Any]
    needs_scales: bool  # otherwise the result follows from its size alone

    @classmethod
    def read(cls, rank: int, args: Any, kwargs: Any) -> "Interpolation":
        call = inspect.signature(F.interpolate).bind(*args, **kwargs)
        call.apply_defaults()
        given, scales = call.arguments, call.arguments["scale_factor"]
        options = {name: given[name] for name in ("mode", "align_corners", "antialias")}
        needs_scales = not (given["recompute_scale_factor"] or given["align_corners"] or given["mode"] == "area")
        return cls(
            given["input"], scales if isinstance(scales, list | tuple) else [scales] * rank, options, needs_scales
        )


def scaled_length(source: Any, scale: Any) -> Any:
    return torch.sym_int(source * scale)


def excess(source: int, scale: float, dtype: torch.dtype) -> int:
    """See `Axis.excess`. It makes `Axis.step` give eager's step, which is a float32 for most dtypes."""
    step = 1 / scale if dtype in (torch.float64, torch.uint8) else ctypes.c_float(1 / scale).value
    return round((source / step - scaled_length(source, scale)) * EXCESS_UNITS) + _OFFSET


def _call(image: Tensor, size: Sequence[Any], mode: str, antialias: bool) -> signatures.Call | None:
    name = f"{'antialiased ' * antialias}{_FILTER_NAMES.get(mode, mode)}"
    ops = [op for op in (FILTERS[name].ops if name in FILTERS else ()) if op.removesuffix("_aa")[-2] == str(len(size))]
    return signatures.read(name, getattr(torch.ops.aten, ops[0]).default, (image, size), {}) if ops else None


@torch.compiler.allow_in_graph
def resize(image: Tensor, size: Any, excesses: Any, mode: str, antialias: bool, **_: Any) -> Tensor:
    call: Any = _call(image, size, mode, antialias)
    return call.resize.replace(excess=[each - _OFFSET for each in excesses]).run_with_gradient()


def stand_in(image: Tensor, call: Interpolation) -> Tensor | None:
    """The fake result, with no guard on the scales' values. None where ATen is to have the call."""
    if is_transformed(image) or len(call.scales) != image.dim() - 2:
        return None
    size = [*map(scaled_length, image.shape[2:], call.scales)]
    if not all(length > 1 for length in size):
        return None
    if call.needs_scales:
        # Eager's kernels disagree on a scale that only rounds to the same size, or for nearest to double.
        factors = (1, 2) if call.options["mode"] == "nearest" else (1,)
        is_plain = all(target != factor * source for source, target in zip(image.shape[2:], size) for factor in factors)
        checked = _call(image, size, call.options["mode"], call.options["antialias"]) if is_plain else None
        if not checked or checked.fault:
            return None
    return F.interpolate(image, size, **call.options)
