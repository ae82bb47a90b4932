"""A `Scatter` under each strategy, as tensor code that a pass traces into the graph."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ....codegen.copies import Stored
from ... import reference
from ...ops import Scatter, SegmentReduce, SortEdges, StreamReduce, accumulator

aten = torch.ops.aten


class Plan(NamedTuple):
    offsets: Any
    order: Any  # None if the edges are in order

    def counts(self) -> Tensor:
        return self.offsets[1:] - self.offsets[:-1]


def make_plan(index: Tensor, rows: int, is_sorted: bool) -> tuple[Tensor, Tensor | None]:
    offsets, order = SortEdges(index, rows, is_sorted).run()
    return offsets, None if is_sorted else order


def by_plan(scatter: Scatter[Tensor], plan: Plan, gathers_by_index: bool = False) -> Tensor:
    values = scatter.values.reshape(
        math.prod(scatter.values.shape[: scatter.dim]), *scatter.values.shape[scatter.dim :]
    )
    reduced = SegmentReduce(
        values, plan.offsets, plan.order, scatter.folding, scatter.index if gathers_by_index else None
    )
    return reference.combined(scatter, reduced.run().view(scatter.base.shape), plan.counts)


def by_counting(scatter: Scatter[Tensor], plan: Plan, fill: float) -> Tensor:
    """For a sum in which every edge has the value `fill`."""
    counts = reference.along(plan.counts(), scatter.dim, scatter.base.dim()).to(accumulator(scatter.base.dtype))
    return reference.combined(scatter, counts * scatter.values.new_full((), fill), plan.counts)


def three_dimensional(tensor: Tensor, dim: int) -> Tensor:
    return tensor.reshape(math.prod(tensor.shape[:dim]), tensor.shape[dim], math.prod(tensor.shape[dim + 1 :]))


def _spread_index(scatter: Scatter[Tensor]) -> Tensor:
    return reference.along(scatter.index, scatter.dim, scatter.values.dim()).expand(scatter.values.shape)


def by_plan_of_elements(scatter: Scatter[Tensor]) -> Tensor:
    """For an index that varies along several dimensions: each element of the result is a row."""
    places = three_dimensional(
        torch.arange(scatter.base.numel(), device=scatter.base.device).view(scatter.base.shape), scatter.dim
    )
    index = (places[:, :1] + three_dimensional(_spread_index(scatter), scatter.dim).long() * places.shape[2]).flatten()
    flat = scatter.replace(base=scatter.base.flatten(), dim=0, index=index, values=scatter.values.flatten())
    return by_plan(flat, Plan(*make_plan(index, scatter.base.numel(), False))).view(scatter.base.shape)


def by_streaming(scatter: Scatter[Tensor], is_checked: bool, base_is_zero: bool, counts_apart: bool) -> Tensor:
    def streamed(scatter: Scatter[Tensor], dim: int, counts: bool) -> tuple[Tensor, Tensor]:
        values, index = three_dimensional(scatter.values, dim), three_dimensional(_spread_index(scatter), dim)
        return StreamReduce(values, index, rows, scatter.folding, is_checked, scatter.wraps, counts).run()

    def count_apart() -> Tensor:
        dim = scatter.dim if scatter.index.dim() > 1 else 0
        ones = torch.ones_like(scatter.index, dtype=torch.int32)
        counts, _ = streamed(scatter.replace(dim=dim, values=ones, reduce="sum"), dim, False)
        return counts.view(*ones.shape[:dim], rows, *ones.shape[dim + 1 :])

    shape, rows = scatter.base.shape, scatter.base.shape[scatter.dim]
    is_final = base_is_zero and scatter.reduce == "sum"  # adding the base could take a pass of its own
    apart = count_apart() if counts_apart and scatter.needs_counts and not is_final else None
    reduced, counts = streamed(scatter, scatter.dim, scatter.needs_counts and not (is_final or counts_apart))
    if is_final:
        return reduced.view(shape).to(scatter.base.dtype)
    return reference.combined(scatter, reduced.view(shape), lambda: counts.view(shape) if apart is None else apart)


def in_place(scatter: Scatter[Tensor], may_reuse_base: bool, reads_base: bool) -> Tensor:
    """Inductor lets `index_put` write into any input that the graph overwrites, even with something else."""
    scatter = scatter.replace(values=Stored(scatter.values).run()) if reads_base else scatter
    if scatter.reduce == "sum" and scatter.include_self and scatter.index.dim() == 1 and may_reuse_base:
        return aten.index_put(scatter.base, [*[None] * scatter.dim, scatter.index], scatter.values, True)
    # ATen has a faster kernel for an index that is only broadcast.
    index = _spread_index(scatter.replace(index=Stored(scatter.index.long()).run()))
    return aten.scatter_reduce(
        scatter.base, scatter.dim, index, scatter.values, scatter.reduce, include_self=scatter.include_self
    )


def summed_apart(scatter: Scatter[Tensor]) -> Tensor:
    return scatter.base + in_place(scatter.replace(base=torch.zeros_like(scatter.base)), True, False)
