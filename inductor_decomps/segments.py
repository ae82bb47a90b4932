"""Segment reductions over a plan that is built once, for graphs that do not change."""

import torch
from torch import Tensor

from .hooks.dynamo import is_exporting

_REDUCTIONS = ("sum", "mean", "amax", "amin", "prod")


@torch.library.custom_op("inductor_decomps::held_index", mutates_args=())
def _held_index(index: Tensor, offsets: Tensor, order: Tensor | None) -> Tensor:
    """Tells the scatter rule that `index` already has a plan. Without the rule, it is a copy."""
    return index.clone()


_held_index.register_fake(lambda index, offsets, order: torch.empty_like(index))
held_index = torch.ops.inductor_decomps.held_index.default


def _integer_vector(tensor: Tensor, name: str) -> Tensor:
    if tensor.dim() != 1 or tensor.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"{name} must be a 1-D int32 or int64 tensor, not {tensor.dim()}-D {tensor.dtype}")
    return tensor.detach().to(torch.int64, copy=True, memory_format=torch.contiguous_format)


def _narrowed(tensor: Tensor, limit: int) -> Tensor:
    return tensor.int() if limit < 2**31 else tensor


class SegmentPlan:
    """Which values belong to which segment. It is checked when built, and keeps its own copy of the data."""

    def __init__(self, index: Tensor, segments: int | None = None, *, is_sorted: bool = False) -> None:
        """Value i belongs to segment `index[i]`. `is_sorted` declares that the index never decreases."""
        index = _integer_vector(index, "index")
        lowest, highest = map(int, index.aminmax()) if len(index) else (0, -1)
        segments = highest + 1 if segments is None else segments
        if lowest < 0 or highest >= segments:
            raise IndexError(f"index {lowest if lowest < 0 else highest} is out of range for {segments} segments")
        ascending = bool((index[1:] >= index[:-1]).all())
        if is_sorted and not ascending:
            raise ValueError("the index was declared sorted, but it decreases")
        keys, order = (index, None) if ascending else index.sort(stable=True)
        offsets = torch.searchsorted(keys, torch.arange(segments + 1, device=index.device))
        self._index, self._offsets = index, _narrowed(offsets, len(index))
        self._order = order if order is None else _narrowed(order, len(index))

    @classmethod
    def from_offsets(cls, offsets: Tensor) -> "SegmentPlan":
        """Segment r holds the values from `offsets[r]` up to `offsets[r + 1]`, as in a CSR matrix."""
        offsets = _integer_vector(offsets, "offsets")
        if len(offsets) == 0 or offsets[0] != 0 or (offsets.diff() < 0).any():
            raise ValueError("offsets must start at 0 and never decrease")
        return cls(torch.repeat_interleave(offsets.diff()), len(offsets) - 1, is_sorted=True)

    def __len__(self) -> int:
        """The number of segments."""
        return self._offsets.shape[0] - 1

    def __repr__(self) -> str:
        return f"SegmentPlan({self._index.shape[0]} values in {len(self)} segments, on {self._index.device})"


def segment_reduce(values: Tensor, plan: SegmentPlan, reduce: str = "sum", dim: int = 0) -> Tensor:
    """Reduces `values` along `dim` by segment: "sum", "mean", "amax", "amin" or "prod". An empty segment gives 0."""
    if reduce not in _REDUCTIONS:
        raise ValueError(f"unknown reduction {reduce!r}; the reductions are {', '.join(_REDUCTIONS)}")
    index, shape = plan._index, list(values.shape)
    if values.size(dim) != index.shape[0]:
        raise ValueError(f"the plan is for {index.shape[0]} values, but dimension {dim} has {values.size(dim)}")
    if values.device != index.device:
        raise ValueError(f"the plan is on {index.device}, but the values are on {values.device}")
    if torch.compiler.is_compiling() and not is_exporting():
        index = held_index(index, plan._offsets, plan._order)
    dim %= values.dim()
    shape[dim] = plan._offsets.shape[0] - 1
    wide = values.float() if values.dtype in (torch.float16, torch.bfloat16) and reduce[0] != "a" else values
    index = index.view(index.shape[0], *[1] * (values.dim() - dim - 1)).expand(values.shape)
    if reduce == "sum":
        return wide.new_zeros(shape).scatter_add(dim, index, wide).to(values.dtype)
    if reduce in ("amax", "amin") and values.is_floating_point():
        # torch splits an extreme's gradient with a starting value that equals it, even one that is not included.
        start = wide.new_full(shape, torch.nan)
        result = start.scatter_reduce(dim, index, wide, reduce, include_self=False)
        filled = (plan._offsets[1:] > plan._offsets[:-1]).view(shape[dim], *[1] * (values.dim() - dim - 1))
        return torch.where(filled, result, 0)
    return wide.new_zeros(shape).scatter_reduce(dim, index, wide, reduce, include_self=False).to(values.dtype)
