"""A `Scatter` under each strategy, as tensor code that a pass traces into the graph."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import reference
from ..ops import Scatter, SegmentReduce, SortEdges, Stored, StreamReduce, accumulator

aten = torch.ops.aten


class Plan(NamedTuple):
    offsets: Any
    order: Any  # None if the edges are in order

    def counts(self) -> Tensor:
        return self.offsets[1:] - self.offsets[:-1]


def make_plan(index: Tensor, rows: int, is_sorted: bool) -> tuple[Tensor, Tensor | None]:
    offsets, order = SortEdges(index, rows, is_sorted).run()
    return offsets, None if is_sorted else order


def by_plan(job: Scatter[Tensor], plan: Plan, gathers_by_index: bool = False) -> Tensor:
    values = job.values.reshape(math.prod(job.values.shape[: job.dim]), *job.values.shape[job.dim :])
    reduced = SegmentReduce(values, plan.offsets, plan.order, job.folding, job.index if gathers_by_index else None)
    return reference.combined(job, reduced.run().view(job.base.shape), plan.counts)


def by_counting(job: Scatter[Tensor], plan: Plan, fill: float) -> Tensor:
    """For a sum in which every edge has the value `fill`."""
    counts = reference.along(plan.counts(), job.dim, job.base.dim()).to(accumulator(job.base.dtype))
    return reference.combined(job, counts * job.values.new_full((), fill), plan.counts)


def three_dimensional(tensor: Tensor, dim: int) -> Tensor:
    return tensor.reshape(math.prod(tensor.shape[:dim]), tensor.shape[dim], math.prod(tensor.shape[dim + 1 :]))


def _spread_index(job: Scatter[Tensor]) -> Tensor:
    return reference.along(job.index, job.dim, job.values.dim()).expand(job.values.shape)


def by_plan_of_elements(job: Scatter[Tensor]) -> Tensor:
    """For an index that varies along several dimensions: each element of the result is a row."""
    places = three_dimensional(torch.arange(job.base.numel(), device=job.base.device).view(job.base.shape), job.dim)
    index = (places[:, :1] + three_dimensional(_spread_index(job), job.dim).long() * places.shape[2]).flatten()
    flat = job.replace(base=job.base.flatten(), dim=0, index=index, values=job.values.flatten())
    return by_plan(flat, Plan(*make_plan(index, job.base.numel(), False))).view(job.base.shape)


def by_streaming(job: Scatter[Tensor], is_checked: bool, base_is_zero: bool, counts_apart: bool) -> Tensor:
    def streamed(job: Scatter[Tensor], dim: int, counts: bool) -> tuple[Tensor, Tensor]:
        values, index = three_dimensional(job.values, dim), three_dimensional(_spread_index(job), dim)
        return StreamReduce(values, index, rows, job.folding, is_checked, job.wraps, counts).run()

    def count_apart() -> Tensor:
        dim = job.dim if job.index.dim() > 1 else 0
        ones = torch.ones_like(job.index, dtype=torch.int32)
        counts, _ = streamed(job.replace(dim=dim, values=ones, reduce="sum"), dim, False)
        return counts.view(*ones.shape[:dim], rows, *ones.shape[dim + 1 :])

    shape, rows = job.base.shape, job.base.shape[job.dim]
    is_final = base_is_zero and job.reduce == "sum"  # adding the base could take a pass of its own
    apart = count_apart() if counts_apart and job.needs_counts and not is_final else None
    reduced, counts = streamed(job, job.dim, job.needs_counts and not (is_final or counts_apart))
    if is_final:
        return reduced.view(shape).to(job.base.dtype)
    return reference.combined(job, reduced.view(shape), lambda: counts.view(shape) if apart is None else apart)


def in_place(job: Scatter[Tensor], may_reuse_base: bool, reads_base: bool) -> Tensor:
    """Inductor lets `index_put` write into any input that the graph overwrites, even with something else."""
    job = job.replace(values=Stored(job.values, False).run()) if reads_base else job
    if job.reduce == "sum" and job.include_self and job.index.dim() == 1 and may_reuse_base:
        return aten.index_put(job.base, [*[None] * job.dim, job.index], job.values, True)
    index = _spread_index(job).long()
    return aten.scatter_reduce(job.base, job.dim, index, job.values, job.reduce, include_self=job.include_self)
