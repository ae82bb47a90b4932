"""The Triton kernels of sparse selection. Sizes are not specialised on, so each compiles once."""

import triton
import triton.language as tl


@triton.jit
def _lanes(count: tl.tensor, BLOCK: tl.constexpr) -> tuple:
    lane = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return lane, lane < count


@triton.jit
def _count_below(ascending: tl.tensor, length: tl.tensor, limit: tl.tensor) -> tl.tensor:
    """How many of the first `length` numbers at `ascending` are below each `limit`."""
    found, span = tl.zeros_like(limit), length
    while span > 0:
        step = (span + 1) // 2
        probe = tl.load(ascending + found + step - 1)
        found = tl.where(probe < limit, found + step, found)
        span -= step
    return found


@triton.jit(do_not_specialize=["flags", "size", "count"])
def wrap(
    index: tl.tensor,
    wanted: tl.tensor,
    tally: tl.tensor,
    flags: tl.int64,
    size: tl.int64,
    count: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Makes negative indices count from the end. Flags one that is out of range, and one that is out of order."""
    lane, real = _lanes(count, BLOCK)
    key = tl.load(index + lane, real, other=0)
    key = tl.where(key < 0, key + size, key)
    tl.store(wanted + lane, key, real)
    before = tl.load(index + lane - 1, real & (lane > 0), other=0)
    before = tl.where(before < 0, before + size, before)
    tl.store(tally + flags + lane * 0, 1, real & ((key < 0) | (key >= size)))
    tl.store(tally + flags + 1 + lane * 0, 1, real & (lane > 0) & (before >= key))


@triton.jit(do_not_specialize=["offset", "length", "count"])
def search(
    ascending: tl.tensor,
    needles: tl.tensor,
    firsts: tl.tensor,
    tally: tl.tensor,
    offset: tl.int64,
    length: tl.int64,
    count: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Where each needle's matches begin, and, one place on in `tally`, how many there are."""
    lane, real = _lanes(count, BLOCK)
    needle = tl.load(needles + offset + lane, real, other=0)
    first = _count_below(ascending, length, needle)
    tl.store(firsts + lane, first, real)
    tl.store(tally + lane + 1, _count_below(ascending, length, needle + 1) - first, real)


@triton.jit(do_not_specialize=["runs", "dims", "stored", "dim", "count"])
def fill(
    indices: tl.tensor,
    firsts: tl.tensor,
    starts: tl.tensor,
    order: tl.tensor,
    new_indices: tl.tensor,
    positions: tl.tensor,
    runs: tl.int64,
    dims: tl.int64,
    stored: tl.int64,
    dim: tl.int64,
    count: tl.int64,
    BLOCK: tl.constexpr,
    KEYS_SORTED: tl.constexpr,
) -> None:
    """Each output finds the run of matches that it belongs to, so long runs are shared out evenly."""
    lane, real = _lanes(count, BLOCK)
    run = _count_below(starts, runs, lane + 1) - 1
    match = tl.load(firsts + run) + lane - tl.load(starts + run)
    if KEYS_SORTED:
        position, selection = match, run
    else:
        position, selection = run, tl.load(order + match, real, other=0)
    tl.store(positions + lane, position, real)
    d = dims.to(tl.int64) * 0
    while d < dims:
        coordinate = tl.load(indices + d * stored + position, real, other=0)
        tl.store(new_indices + d * count + lane, tl.where(d == dim, selection, coordinate), real)
        d += 1
