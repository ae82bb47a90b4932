"""Segment reductions over a plan that is built once, for graphs that do not change."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .codegen.errors import IndexOutOfRange
from .hooks import containers
from .hooks.dynamo import is_exporting

_REDUCTIONS = {name: name for name in ("sum", "mean", "amax", "amin", "prod")} | {"max": "amax", "min": "amin"}
# A plan's tensors, under the names that stored plans have.
_FIELDS = ("_index", "_offsets", "_order")


@torch.library.custom_op("inductor_decomps::held_index", mutates_args=())
def _held_index(index: Tensor, offsets: Tensor, order: Tensor | None) -> Tensor:
    """Tells the scatter rule that `index` already has a plan. Without the rule, it is a copy."""
    return index.clone()


_held_index.register_fake(lambda index, offsets, order: torch.empty_like(index))
held_index = torch.ops.inductor_decomps.held_index.default


@torch.library.custom_op("inductor_decomps::segment_owners", mutates_args=())
def _segment_owners(offsets: Tensor, count: int) -> Tensor:
    """The scatter rule takes the offsets as this index's plan."""
    return _owners(offsets, count)


_segment_owners.register_fake(lambda offsets, count: offsets.new_empty(count, dtype=torch.int64))
segment_owners = torch.ops.inductor_decomps.segment_owners.default


def _owners(offsets: Tensor, count: int) -> Tensor:
    if not is_compiling() and (offsets.diff() < 0).any():
        raise IndexOutOfRange(f"offsets must never decrease, and must lie within the {count} values")
    return torch.repeat_interleave(offsets.diff().long(), output_size=count)


def owners_of(offsets: Tensor, count: int) -> Tensor:
    """Each value's segment, for offsets from 0 to `count`. An exported program gets plain ATen."""
    return segment_owners(offsets, count) if is_compiling() and not is_exporting() else _owners(offsets, count)


def with_plan(index: Tensor, offsets: Tensor, order: Tensor | None) -> Tensor:
    """`index`, which the scatter rule will neither check nor sort."""
    return (held_index(index, offsets, order) if is_compiling() and not is_exporting() else index).long()


def _integer_vector(tensor: Tensor, name: str) -> Tensor:
    if tensor.dim() != 1 or tensor.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"{name} must be a 1-D int32 or int64 tensor, not {tensor.dim()}-D {tensor.dtype}")
    return tensor.detach().to(torch.int64, copy=True, memory_format=torch.contiguous_format)


def _narrowed(tensor: Tensor, limit: int) -> Tensor:
    return tensor.int() if limit < 2**31 else tensor


class SegmentPlan(torch.nn.Module):
    """Which values belong to which segment. It is checked when built or loaded, and keeps its own copy of the data.

    It is a module so that it moves with one that holds it. Its tensors are no buffers, whose sizes Dynamo would fix.
    """

    def __init__(self, index: Tensor, segments: int | None = None, *, is_sorted: bool = False) -> None:
        """Value i belongs to segment `index[i]`. `is_sorted` declares that the index never decreases."""
        index = _integer_vector(index, "index")
        lowest, highest = map(int, index.aminmax()) if len(index) else (0, -1)
        segments = highest + 1 if segments is None else segments
        if segments < 0:
            raise ValueError(f"the number of segments must not be negative, but is {segments}")
        if lowest < 0 or highest >= segments:
            raise IndexError(f"index {lowest if lowest < 0 else highest} is out of range for {segments} segments")
        ascending = bool((index[1:] >= index[:-1]).all())
        if is_sorted and not ascending:
            raise ValueError("the index was declared sorted, but it decreases")
        keys, order = (index, None) if ascending else index.sort(stable=True)
        offsets = torch.searchsorted(keys, torch.arange(segments + 1, device=index.device))
        self._set_tensors(
            index, _narrowed(offsets, len(index)), order if order is None else _narrowed(order, len(index))
        )

    def _set_tensors(self, index: Tensor, offsets: Tensor, order: Tensor | None) -> None:
        super().__init__()
        self._index, self._offsets, self._order = index, offsets, order

    @classmethod
    def from_offsets(cls, offsets: Tensor) -> "SegmentPlan":
        """Segment r holds the values from `offsets[r]` up to `offsets[r + 1]`, as in a CSR matrix."""
        offsets = _integer_vector(offsets, "offsets")
        if len(offsets) == 0 or offsets[0] != 0 or (offsets.diff() < 0).any():
            raise ValueError("offsets must start at 0 and never decrease")
        return cls(torch.repeat_interleave(offsets.diff()), len(offsets) - 1, is_sorted=True)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "SegmentPlan":  # type: ignore[override]
        """The same plan on `device`. As with a tensor, this one stays where it is."""
        if isinstance(device, torch.dtype):
            raise TypeError("a plan has no dtype to change; give a device")
        tensors = self.__getstate__().values()
        return _trusted(each if each is None else each.to(device, non_blocking=non_blocking) for each in tensors)

    def cpu(self) -> "SegmentPlan":
        return self.to("cpu")

    def cuda(self, device: torch.device | int | None = None) -> "SegmentPlan":
        return self.to("cuda" if device is None else device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "SegmentPlan":
        """How a module moves its children. Only the device is taken: `fn` may also cast, or drop the contents."""
        self.__dict__.update(self.to(fn(self._offsets.new_empty(0)).device).__getstate__())
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS}

    def __setstate__(self, state: Any) -> None:
        """Kernels trust a plan, so a stored one must be what its own index gives."""
        try:
            index, offsets, order = (state[name] for name in _FIELDS)
            plan = _trusted([index, offsets, order]) if index.is_meta else SegmentPlan(index, len(offsets) - 1)
            same = lambda a, b: a is b or (a is not None and b is not None and torch.equal(a, b))
            if not (same(plan._offsets, offsets) and same(plan._order, order)):
                raise ValueError("its offsets or its order do not match its index")
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"this stored SegmentPlan is damaged: {error}") from error
        self.__dict__.update(vars(plan))

    def __len__(self) -> int:
        """The number of segments."""
        return self._offsets.shape[0] - 1

    def __repr__(self) -> str:
        return f"SegmentPlan({self._index.shape[0]} values in {len(self)} segments, on {self._index.device})"


def _trusted(tensors: Iterable[Any]) -> SegmentPlan:
    plan = SegmentPlan.__new__(SegmentPlan)
    plan._set_tensors(*tensors)
    return plan


containers.register(SegmentPlan, _FIELDS, _trusted)


def segment_reduce(values: Tensor, plan: SegmentPlan, reduce: str = "sum", dim: int = 0) -> Tensor:
    """Reduces `values` along `dim` by segment: "sum", "mean", "max", "min" or "prod". An empty segment gives 0."""
    # Dynamo checks each global name that this reads on every call, so it reads few.
    if reduce not in _REDUCTIONS:
        raise ValueError(f"unknown reduction {reduce!r}; the reductions are {', '.join(_REDUCTIONS)}")
    reduce, index, shape = _REDUCTIONS[reduce], plan._index, [*values.shape]
    if values.size(dim) != index.shape[0]:
        raise ValueError(f"the plan is for {index.shape[0]} values, but dimension {dim} has {values.size(dim)}")
    if values.device != index.device:
        raise ValueError(f"the plan is on {index.device}, but the values are on {values.device}")
    index = with_plan(index, plan._offsets, plan._order)
    dim %= values.dim()
    shape[dim] = plan._offsets.shape[0] - 1
    wide = values.float() if values.is_floating_point() and values.dtype.itemsize == 2 and reduce[0] != "a" else values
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
