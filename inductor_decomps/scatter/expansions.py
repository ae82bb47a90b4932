"""A `Scatter` under each strategy, as tensor code that a pass traces into the graph."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..codegen.devices import uses_triton
from . import primitives, reference
from .signatures import Scatter
from .strategy import MOST_RADIX_BITS

aten = torch.ops.aten


class Plan(NamedTuple):
    offsets: Any
    order: Any
    how: str

    def counts(self) -> Tensor:
        return self.offsets[1:] - self.offsets[:-1]


def make_plan(index: Tensor, rows: int, is_sorted: bool) -> tuple[Tensor, Tensor | None]:
    # This guard cannot wait for the lowering: a backward is compiled after its guards are fixed.
    row_bits = None
    if uses_triton(index.device) and not is_sorted and guard_or_false(rows <= 2**MOST_RADIX_BITS):
        row_bits = (rows - 1).bit_length() if isinstance(rows, int) else MOST_RADIX_BITS
    offsets, order = primitives.segment_plan(index, rows, is_sorted, row_bits)
    return offsets, None if is_sorted else order


def by_plan(job: Scatter, plan: Plan, fill: Any = None, gathers_by_index: bool = False) -> Tensor:
    """`fill` is the value of every edge, if they are known to be the same."""
    if fill is not None:
        counts = reference.along(plan.counts(), job.dim, job.base.dim())
        reduced = counts.to(reference.accumulator(job.base.dtype)) * job.values.new_full((), fill)
    else:
        values = job.values.reshape(math.prod(job.values.shape[: job.dim]), *job.values.shape[job.dim :])
        index = job.index if gathers_by_index and not uses_triton(values.device) else None
        reduced = primitives.segment_reduce(values, plan.offsets, plan.order, job.folding, plan.how, index)
        reduced = reduced.view(job.base.shape)
    return reference.combined(job, reduced, plan.counts)


def _three_dimensional(tensor: Tensor, dim: int) -> Tensor:
    return tensor.reshape(math.prod(tensor.shape[:dim]), tensor.shape[dim], math.prod(tensor.shape[dim + 1 :]))


def by_plan_of_elements(job: Scatter) -> Tensor:
    """For an index that varies along every dimension: each element of the result is a row."""
    places = _three_dimensional(torch.arange(job.base.numel(), device=job.base.device).view(job.base.shape), job.dim)
    index = (places[:, :1] + _three_dimensional(job.index, job.dim).long() * places.shape[2]).flatten()
    flat = job._replace(base=job.base.flatten(), dim=0, index=index, values=job.values.flatten())
    return by_plan(flat, Plan(*make_plan(index, job.base.numel(), False), "own plan")).view(job.base.shape)


def by_streaming(job: Scatter, base_is_zero: bool) -> Tensor:
    values, rows, shape = _three_dimensional(job.values, job.dim), job.base.shape[job.dim], job.base.shape
    index = job.index[None, :, None] if job.index.dim() == 1 else _three_dimensional(job.index, job.dim)
    is_final = base_is_zero and job.reduce == "sum"  # adding the base could take a pass of its own
    reduced, counts = primitives.stream_reduce(
        values, index.expand(values.shape), rows, job.folding, job.wraps, job.needs_counts and not is_final
    )
    if is_final:
        return reduced.view(shape).to(job.base.dtype)
    return reference.combined(job, reduced.view(shape), lambda: counts.view(shape))


def in_place(job: Scatter) -> Tensor:
    if job.reduce == "sum" and job.include_self and job.index.dim() == 1:
        return aten.index_put(job.base, [*[None] * job.dim, job.index], job.values, True)
    index = reference.along(job.index.long(), job.dim, job.values.dim()).expand(job.values.shape)
    return aten.scatter_reduce(job.base, job.dim, index, job.values, job.reduce, include_self=job.include_self)
