"""Rewrites torchvision's `roi_align` and `deform_conv2d` as the family's primitives. Never imports torchvision."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import free_symbols, guard_or_false, statically_known_true

from .. import decisions
from ..codegen.devices import DEVICES, FLOATS, compute_dtype, uses_triton
from ..graph.cost import estimate
from . import ops
from .decompose import LONGEST_AXIS, image_gradient

# Larger columns are taken a kernel row at a time, and if a row is larger than the second, a tap at a time.
# Each block has kernels of its own, which take time to compile.
WHOLE_COLUMN_BYTES, ROW_COLUMN_BYTES = 2**25, 2**28


def _declines(name: str, size: Any, tensors: list[Tensor], fault: str | None) -> bool:
    """torchvision's own kernel then runs, and raises its own error if it has one."""
    first = tensors[0]
    if first.device.type not in DEVICES or any(t.device != first.device for t in tensors):
        fault = "its tensors are not all on one CPU or CUDA device"
    elif first.dtype not in FLOATS or any(t.dtype != first.dtype for t in tensors):
        fault = "its tensors do not have one floating dtype"
    elif any(guard_or_false(length == 0) or guard_or_false(length > LONGEST_AXIS) for length in size):
        fault = f"the input is empty, or has an axis longer than {LONGEST_AXIS}"
    if fault:
        decisions.declined("warp", f"torchvision.{name}", fault, "torchvision's kernel runs.")
    return fault is not None


def _box_fault(size: Any, boxes: Tensor, bins: Any) -> str | None:
    fits = len(size) == 4 and boxes.dim() == 2 and not guard_or_false(boxes.shape[1] != 5)
    if not fits or any(guard_or_false(n <= 0) for n in bins):
        return "the input, the boxes or the output size has the wrong shape"
    return "there are no boxes" if guard_or_false(boxes.shape[0] == 0) else None


def _roi_align(image: Tensor, boxes: Tensor, scale: float, high: int, wide: int, samples: int, aligned: bool) -> Any:
    if _declines("roi_align", image.shape, [image, boxes], _box_fault(image.shape, boxes, (high, wide))):
        return NotImplemented
    return ops.RoiAlign(boxes, scale, [high, wide], samples, aligned, image).run().to(image.dtype)


def _roi_align_backward(grad: Tensor, boxes: Tensor, scale: float, high: int, wide: int, *rest: Any) -> Any:
    *size, samples, aligned = rest
    fault = _box_fault(size, boxes, (high, wide))
    if uses_triton(grad.device) and torch.are_deterministic_algorithms_enabled():
        fault = "atomic sums are not deterministic"
    if _declines("_roi_align_backward", size, [grad, boxes], fault):
        return NotImplemented
    return ops.RoiAlignTransposed(boxes, scale, [high, wide], samples, aligned, grad, size).run().to(grad.dtype)


@dataclass(frozen=True)
class Deformable:
    """A deformable convolution is a matrix product of its weights with columns of samples, one for each tap."""

    image: Tensor
    weight: Tensor
    offset: Tensor
    mask: Tensor | None
    bias: Tensor
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]
    groups: int
    offset_groups: int

    @classmethod
    def read(
        cls, image: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *rest: Any
    ) -> "Deformable":
        pairs = rest[0:2], rest[2:4], rest[4:6]
        return cls(image, weight, offset, mask if rest[8] else None, bias, *pairs, int(rest[6]), int(rest[7]))

    @property
    def kernel(self) -> tuple[int, int]:
        return int(self.weight.shape[2]), int(self.weight.shape[3])

    def is_declined(self, name: str) -> bool:
        tensors = [self.image, self.weight, self.offset, *([] if self.mask is None else [self.mask])]
        fits = all(tensor.dim() == 4 for tensor in tensors) and self._shapes_fit()
        return _declines(name, self.image.shape, [*tensors, self.bias], None if fits else "its shapes do not fit")

    def _shapes_fit(self) -> bool:
        positive = (*self.kernel, *self.stride, *self.dilation, self.groups, self.offset_groups, self.weight.shape[0])
        if any(guard_or_false(n <= 0) for n in positive) or any(guard_or_false(n < 0) for n in self.padding):
            return False
        batch, channels, *size = self.image.shape
        axes = zip(size, self.kernel, self.stride, self.padding, self.dilation)
        out = [(n + 2 * pad - gap * (taps - 1) - 1) // step + 1 for n, taps, step, pad, gap in axes]
        taps = self.offset_groups * self.kernel[0] * self.kernel[1]
        pairs = [*zip(self.offset.shape, (batch, 2 * taps, *out)), (self.weight.shape[1] * self.groups, channels)]
        pairs += [] if self.mask is None else zip(self.mask.shape, (batch, taps, *out))
        pairs += [(self.weight.shape[0] % self.groups, 0), (channels % self.offset_groups, 0)]
        pairs += [(self.bias.dim(), 1), (self.bias.numel(), self.weight.shape[0])]
        return all(guard_or_false(a == b) for a, b in pairs) and all(guard_or_false(n > 0) for n in out)

    def blocks(self) -> list[slice]:
        """Runs of the kernel's taps."""
        rows, columns = self.kernel
        tap = estimate(self.offset[:, 0].numel() * self.image.shape[1]) * self.image.element_size()
        step = columns if tap * columns <= ROW_COLUMN_BYTES else 1
        step = rows * columns if tap * rows * columns <= WHOLE_COLUMN_BYTES else step
        return [slice(first, first + step) for first in range(0, rows * columns, step)]

    def planes(self) -> Tensor:
        """The image, with each offset group as an item of the batch."""
        return self.image.reshape(self.image.shape[0] * self.offset_groups, -1, *self.image.shape[2:])

    def by_tap(self, tensor: Tensor, *inner: int) -> Tensor:
        """Offsets or masks as (items, taps, *inner, lines, columns)."""
        taps = self.kernel[0] * self.kernel[1]
        return tensor.unflatten(1, (self.offset_groups, taps, *inner)).flatten(0, 1)

    def where(self, taps: slice) -> ops.Where:
        """The points are each tap's lines, one tap after another."""
        offsets, grid = self.by_tap(self.offset, 2)[:, taps].to(compute_dtype(self.offset.dtype)), []
        count = lambda *bounds: torch.arange(*bounds, device=offsets.device, dtype=torch.int32)
        tap, (height, width) = count(taps.start, taps.stop)[:, None, None], offsets.shape[3:]
        places = (count(height)[:, None], tap // self.kernel[1]), (count(width), tap % self.kernel[1])
        for axis, (point, shift) in enumerate(places):
            start = (point * self.stride[axis]).to(offsets.dtype)
            start = start + (shift * self.dilation[axis] - self.padding[axis]).to(offsets.dtype)
            # An infinite offset samples nothing in torchvision, where `grid_sample` gives NaN.
            grid.append((start + offsets[:, :, axis]).clamp(-2, 2 * LONGEST_AXIS).flatten(1, 2)[..., None])
        return grid[::-1], grid[0].shape[1:3], ops.BILINEAR, ops.ZEROS, ops.PIXELS

    def masked(self, samples: Tensor, taps: slice) -> Tensor:
        return samples if self.mask is None else samples * self.by_tap(self.mask)[:, taps].flatten(1, 2)[:, None]

    def columns(self, taps: slice) -> Tensor:
        samples = self.masked(ops.Sample(*self.where(taps), self.planes()).run(), taps)
        rows = self.weight.shape[1] * (taps.stop - taps.start)
        return _regrouped(samples, (self.image.shape[0] * self.groups, rows, math.prod(self.offset.shape[2:])))

    def weights(self, taps: slice) -> Tensor:
        grouped = self.weight.flatten(2)[:, :, taps].reshape(self.groups, self.weight.shape[0] // self.groups, -1)
        return grouped.expand(self.image.shape[0], *grouped.shape).flatten(0, 1)


def _regrouped(tensor: Tensor, shape: Sequence[Any]) -> Tensor:
    """A reshape, of a tensor that is stored first. Inductor would divide dynamic sizes for each element."""
    if not free_symbols(tensor.shape):
        return tensor.reshape(shape).contiguous()
    return tensor.contiguous().as_strided(shape, [math.prod(shape[dim + 1 :]) for dim in range(len(shape))])


def _deform_conv(*args: Any) -> Any:
    conv = Deformable.read(*args)
    if conv.is_declined("deform_conv2d"):
        return NotImplemented
    total = conv.bias.to(compute_dtype(conv.bias.dtype))[:, None, None]
    for taps in conv.blocks():
        product = torch.bmm(conv.weights(taps), conv.columns(taps))
        total = total + product.view(conv.image.shape[0], conv.weight.shape[0], *conv.offset.shape[2:])
    return total.to(conv.image.dtype).contiguous()


def _deform_conv_backward(grad: Tensor, *args: Any) -> Any:
    conv = Deformable.read(*args)
    if conv.is_declined("_deform_conv2d_backward"):
        return NotImplemented
    planes, batch, mask = conv.planes(), grad.shape[0], args[3]
    rows = grad.reshape(batch * conv.groups, -1, grad.shape[2] * grad.shape[3])
    to_image: Any = None
    to_weight, to_offset, to_mask = [], [], []
    for taps in conv.blocks():
        where = conv.where(taps)
        products = torch.bmm(rows, conv.columns(taps).mT)
        to_weight.append(products.view(batch, *conv.weight.shape[:2], taps.stop - taps.start).sum(0))
        to_samples = torch.bmm(conv.weights(taps).mT, rows).view(*planes.shape[:2], *where[1])
        last, wide = statically_known_true(planes.stride(1) == 1), compute_dtype(grad.dtype)
        part = image_gradient(ops.SampleTransposed(*where, conv.masked(to_samples, taps), [*planes.shape], last, wide))
        to_image = part if to_image is None else to_image + part
        gradients = ops.SampleGridGradientAndDot(*where, planes, to_samples).run()
        per_tap = lambda tensor: tensor.unflatten(2, (-1, grad.shape[2]))
        to_offset.append(per_tap(conv.masked(gradients[:, :2].flip(1), taps)).transpose(1, 2))
        to_mask.append(per_tap(gradients[:, 2:])[:, 0])
    like = lambda tensor, given: _regrouped(tensor.to(given.dtype), given.shape)
    return (
        like(to_image, conv.image),
        like(torch.cat(to_weight, 2), conv.weight),
        like(torch.cat(to_offset, 1), conv.offset),
        mask.new_zeros(mask.shape) if conv.mask is None else like(torch.cat(to_mask, 1), mask),
        grad.sum((0, 2, 3)),
    )


_BY_NAME: dict[str, Callable[..., Any]] = {
    "roi_align": _roi_align,
    "_roi_align_backward": _roi_align_backward,
    "deform_conv2d": _deform_conv,
    "_deform_conv2d_backward": _deform_conv_backward,
}


class WithTorchvision(Mapping[Any, Callable[..., Any]]):
    """A table of decompositions, and torchvision's once the user has imported it."""

    def __init__(self, table: Mapping[Any, Callable[..., Any]]) -> None:
        self.table = table

    def _now(self) -> dict[Any, Callable[..., Any]]:
        found = {getattr(torch.ops.torchvision, name, None): function for name, function in _BY_NAME.items()}
        return {**self.table, **{packet.default: function for packet, function in found.items() if packet}}

    def __getitem__(self, op: Any) -> Callable[..., Any]:
        return self._now()[op]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._now())

    def __len__(self) -> int:
        return len(self._now())
