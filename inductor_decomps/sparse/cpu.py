"""Selection on the CPU: one C++ kernel for every size and dtype, called to count and then to fill."""

import functools
from collections.abc import Callable

from torch import Tensor

from ..codegen import headers
from ..hooks.eager import cpp_function
from .results import allocate, refuse

# The workspace begins with these results, then has room for two numbers for each part of the work.
TOTAL, IN_RANGE, COALESCED, HEADER = 0, 1, 2, 256
# A table with an entry for every possible key is used if it has at most this many for each selected or stored one.
DIRECT_ENTRIES = 1


@functools.cache
def _kernel() -> Callable[..., None]:
    source = headers.expand_includes(headers.read("sparse/kernels/select.cpp"))
    pointers = ["const int64_t*", "const int64_t*", "const uint8_t*", "int64_t*", "int64_t*", "uint8_t*"]
    return cpp_function([*pointers, *["int64_t"] * 9], source)


def select(
    indices: Tensor, values: Tensor | None, dim: int, size: int, index: Tensor, is_coalesced: bool
) -> tuple[Tensor, Tensor, bool]:
    (sparse_dims, stored), selected = indices.shape, index.shape[0]
    direct = size <= DIRECT_ENTRIES * (stored + selected)
    slots = size if direct else selected
    room = 3 * selected + 1 if is_coalesced and dim == 0 else selected + slots + 2 * stored + 8
    work = indices.new_empty(HEADER + room)
    sizes = (sparse_dims, stored, dim, size, selected, is_coalesced, direct)
    _kernel()(indices, index, work, work, work, work, *sizes, 0, False)
    total, in_range, _ = (status := work.numpy())[: COALESCED + 1].tolist()
    if not in_range:
        refuse(index, size)
    new_indices, picked = allocate(indices, values, total)
    row_bytes = -1 if values is None else picked.nbytes // max(total, 1)
    source = work if values is None else values.resolve_conj().contiguous()
    _kernel()(indices, index, source, work, new_indices, picked, *sizes, row_bytes, True)
    return new_indices, picked, bool(status[COALESCED])
