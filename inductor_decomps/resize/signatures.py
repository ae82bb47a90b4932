"""Reads the arguments of ATen's many upsample and pooling ops into one form, and checks them as eager does."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from ..codegen.devices import FLOATS
from ..hooks.internals import schema, suggest_memory_format, upsample_compute_output_size
from .filters import FILTERS
from .ops import Resample, uncropped
from .placements import Axis

aten = torch.ops.aten


def overloads() -> Iterator[tuple[str, Any]]:
    """Each op that this torch has, and its backward if it has one, with its filter's name."""
    for name, entry in FILTERS.items():
        for op in (op + suffix for op in entry.ops for suffix in ("", "_backward")):
            if hasattr(aten, op):
                yield name, getattr(aten, op).default


def forwarder(packet: Any, to: Callable[..., Any]) -> Callable[..., Tensor]:
    """An implementation of the `.vec` overload, which takes a size or scales, by that of `.default`."""
    names = [argument.name for argument in schema(packet.vec).arguments]

    def vec(*args: Any, **kwargs: Any) -> Tensor:
        image, size, *align, scales = (*args, *(kwargs[name] for name in names[len(args) :]))
        size = upsample_compute_output_size(image.shape, size, scales)
        return to(image, size, *align, *(scales or [None] * len(size)))

    return vec


class Call(NamedTuple):
    resize: Resample[Tensor]
    fault: str | None  # why the kernels cannot take it, in which case eager's kernel has the last word
    is_batched: bool = True  # if not, `resize` has gained a batch of one
    memory_format: torch.memory_format | None = None  # that later views were traced for, if it may not be the image's

    def result(self, batched: Tensor) -> Tensor:
        batched = batched.contiguous(memory_format=self.memory_format) if self.memory_format else batched
        return batched if self.is_batched else batched.squeeze(0)


def read(name: str, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
    names = [argument.name for argument in schema(op).arguments]
    given, tensor, transposed = dict(zip(names, args)) | kwargs, args[0], names[0] == "grad_output"
    scales = [max(float(given.get(each) or 0), 0.0) for each in names if "scales" in each]
    is_batched, memory_format = True, None
    if name == "area":
        scales = [0.0] * (3 if "3d" in op.name() else 2)
        is_batched = tensor.dim() != len(scales) + 1
        tensor = tensor if is_batched else tensor.unsqueeze(0)
        memory_format = (
            suggest_memory_format(given["self"]) if is_batched and len(scales) == 2 else torch.contiguous_format
        )
        if transposed:
            given |= {"input_size": [1] * (not is_batched) + [*given["self"].shape], "output_size": tensor.shape[2:]}
    size = list(given["input_size"][2:] if transposed else given["output_size"])
    align_corners = bool(given.get("align_corners"))
    resize = Resample(tensor, name, scales, align_corners, transposed, False, **uncropped(size), excess=[0] * len(size))
    fault = _fault(resize)
    if transposed and not fault:
        expected = (*given["input_size"][:2], *given["output_size"])
        if len(expected) != tensor.dim() or any(guard_or_false(a != b) for a, b in zip(tensor.shape, expected)):
            fault = "the gradient does not have the output's shape"
    if resize.picks and not fault and tensor.is_cpu:
        resize = resize.replace(general_kernel=not _has_wide_pixels(tensor))
    return Call(resize, fault, is_batched, memory_format)


def _has_wide_pixels(image: Tensor) -> bool:
    """Whether it is dense and channels-last, with over three channels. Where that depends on data, it is not."""
    stride = 1
    for dim in (1, *range(image.dim() - 1, 1, -1), 0):
        if not (guard_or_false(image.shape[dim] == 1) or guard_or_false(image.stride(dim) == stride)):
            return False
        stride *= image.shape[dim]
    return image.dim() > 3 and guard_or_false(image.shape[1] > 3)


def _fault(resize: Resample[Tensor]) -> str | None:
    tensor, size, rank = resize.image, resize.size, len(resize.scales)
    if tensor.dim() != rank + 2 or len(size) != rank:
        return f"expected a {rank + 2}-D tensor and {rank} output sizes"
    if any(guard_or_false(length <= 0) for length in (*tensor.shape[1:], *size)):
        return "input and output sizes should be greater than 0"
    takes_uint8 = rank in FILTERS[resize.filter].uint8_ranks and not resize.transposed
    if tensor.dtype not in FLOATS and not (tensor.dtype == torch.uint8 and takes_uint8):
        return f"this mode is not implemented for {tensor.dtype}"
    if resize.filter == "lanczos" and resize.align_corners:
        return "lanczos does not take align_corners"
    for axis in resize.axes(tensor.shape, tensor.dtype):
        if resize.filter == "inter-area" and not guard_or_false(axis.target <= axis.source):
            return "inter-area is a different filter when an axis grows"
        for factor in (1, 2) if resize.filter == "nearest" else (1,):
            if axis.scale not in (0, factor) and not axis.align_corners and _may_round_to(axis, factor):
                return f"the scale {axis.scale} only rounds to {factor} times the size, where eager's kernels disagree"
    return None


def _may_round_to(axis: Axis, factor: int) -> bool:
    """`F.interpolate`'s target is the floor of source * scale, so most scales need no guard."""
    if factor < axis.scale < factor + 1:
        return not guard_or_false(axis.target != factor * axis.source)
    return statically_known_true(axis.target == factor * axis.source)
