"""Reads the arguments of ATen's many upsample ops into one form, and checks them as eager does."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..codegen.devices import FLOATS
from .filters import FILTERS
from .tables import Resize

aten = torch.ops.aten


def packets() -> Iterator[tuple[str, Any, Any]]:
    """For each upsample op that this torch has: its filter's name, the op, and its backward if it has one."""
    for name, entry in FILTERS.items():
        for op in entry.ops:
            if hasattr(aten, op):
                yield name, getattr(aten, op), getattr(aten, f"{op}_backward", None)


def forwarder(packet: Any, to: Callable[..., Any]) -> Callable[..., Tensor]:
    """An implementation of the `.vec` overload, which takes a size or scales, by that of `.default`."""
    names = [argument.name for argument in packet.vec._schema.arguments]

    def vec(*args: Any, **kwargs: Any) -> Tensor:
        image, size, *align, scales = (*args, *(kwargs[name] for name in names[len(args) :]))
        size = upsample_compute_output_size(image.shape, size, scales)
        return to(image, size, *align, *(scales or [None] * len(size)))

    return vec


class Call(NamedTuple):
    tensor: Tensor
    size: Sequence[int]  # the result's spatial sizes
    resize: Resize
    fault: str | None  # why the kernels cannot take it, in which case eager's kernel has the last word

    @property
    def memory_format(self) -> torch.memory_format:
        return suggest_memory_format(self.tensor)

    def empty_result(self) -> Tensor:
        where = {"dtype": self.tensor.dtype, "device": self.tensor.device}
        fits = self.tensor.dim() == len(self.size) + 2
        shape = (
            *self.tensor.shape[:2],
            *(torch.sym_max(size, 0) if isinstance(size, int) else size for size in self.size),
        )
        return torch.empty(shape, memory_format=self.memory_format if fits else None, **where)


def read(name: str, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
    names = [argument.name for argument in op._schema.arguments]
    given = dict(zip(names, args)) | kwargs
    tensor, transposed = args[0], "input_size" in given
    scales = tuple(float(s) if (s := given.get(n)) is not None and s > 0 else None for n in names if "scales" in n)
    size = given["input_size"][2:] if transposed else given["output_size"]
    resize = Resize(name, scales, bool(given.get("align_corners")), transposed)
    fault = _fault(tensor, size, resize)
    if transposed and not fault:
        expected = (*given["input_size"][:2], *given["output_size"])
        if len(expected) != tensor.dim() or any(guard_or_false(a != b) for a, b in zip(tensor.shape, expected)):
            fault = "the gradient does not have the output's shape"
    if resize.picks and not fault and tensor.is_cpu:
        format_ = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim())
        deep = format_ and tensor.is_contiguous(memory_format=format_) and guard_or_false(tensor.shape[1] > 3)
        resize = resize._replace(general_kernel=not deep)
    return Call(tensor, size, resize, fault)


def _fault(tensor: Tensor, size: Sequence[int], resize: Resize) -> str | None:
    rank = len(resize.scales)
    if tensor.dim() != rank + 2 or len(size) != rank:
        return f"expected a {rank + 2}-D tensor and {rank} output sizes"
    if any(guard_or_false(length <= 0) for length in (*tensor.shape[1:], *size)):
        return "input and output sizes should be greater than 0"
    takes_uint8 = rank in FILTERS[resize.filter].uint8_ranks and not resize.transposed
    if tensor.dtype not in FLOATS and not (tensor.dtype == torch.uint8 and takes_uint8):
        return f"this mode is not implemented for {tensor.dtype}"
    if resize.filter == "lanczos" and resize.align_corners:
        return "lanczos does not take align_corners"
    sizes = list(zip(size, tensor.shape[2:]) if resize.transposed else zip(tensor.shape[2:], size))
    if resize.filter == "inter-area" and any(guard_or_false(target > source) for source, target in sizes):
        return "inter-area is a different filter when an axis grows"
    for (source, target), scale in zip(sizes, resize.scales):
        for factor in (1, 2) if resize.filter == "nearest" else (1,):
            if scale and scale != factor and not resize.align_corners and guard_or_false(target == factor * source):
                return f"the scale {scale} only rounds to {factor} times the size, where eager's kernels disagree"
    return None
