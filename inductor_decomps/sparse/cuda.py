"""Selection on CUDA. One side, the stored keys or the selection, is sorted, and the other is searched for in it."""

from typing import Any

import torch
from torch import Tensor

from ..codegen import launches
from .results import allocate, refuse

BLOCK = 256


def _launch(name: str, count: int, *args: Any, **constants: Any) -> None:
    from .kernels import selection  # only now, because a CPU build of torch has no Triton

    kernel, grid = getattr(selection, name), (-(-count // BLOCK),)
    if args[0].is_cpu:  # a rehearsal of the self-check
        from ..hooks.inspecting.interpreter import interpret

        interpret(kernel, grid, *args, count, BLOCK=BLOCK, **constants)
    else:
        with torch.cuda.device(args[0].device):
            kernel[grid](*args, count, BLOCK=BLOCK, **constants)
    launches.note(name)


def select(
    indices: Tensor, values: Tensor | None, dim: int, size: int, index: Tensor, is_coalesced: bool
) -> tuple[Tensor, Tensor, bool]:
    (sparse_dims, stored), selected, keys_sorted = indices.shape, index.shape[0], is_coalesced and dim == 0
    if selected == 0:
        return *allocate(indices, values, 0), True
    # The running total of matches is followed by two flags, so that one copy to the host brings all three.
    runs = selected if keys_sorted else stored
    tally, wanted = indices.new_zeros(runs + 3), torch.empty_like(index)
    _launch("wrap", selected, index, wanted, tally, runs + 1, size)
    firsts, order = indices.new_empty(runs), wanted
    if keys_sorted:
        _launch("search", runs, indices, wanted, firsts, tally, 0, stored)
    elif stored:
        wanted, order = wanted.sort(stable=True)
        _launch("search", runs, wanted, indices, firsts, tally, dim * stored, selected)
    tally[: runs + 1].cumsum_(0)
    total, out_of_range, unordered = tally[runs:].tolist()
    if out_of_range:
        refuse(index, size)
    new_indices, positions = allocate(indices, None, total)
    if total:
        tensors = (indices, firsts, tally, order, new_indices, positions)
        _launch("fill", total, *tensors, runs, sparse_dims, stored, dim, KEYS_SORTED=keys_sorted)
    coalesced = keys_sorted or (is_coalesced and not unordered) or total <= 1
    return new_indices, positions if values is None else values.index_select(0, positions), coalesced
