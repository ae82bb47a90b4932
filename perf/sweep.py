"""Times drawn programs beside eager and stock, and lists those that lose in time or in peak memory."""

import argparse
import bisect
import collections
import math
import multiprocessing
import statistics
import sys
import warnings
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import Any

import torch

from .drawn import draw
from .measure import keep_freed_memory, measure

# What entering a compiled function may cost, in microseconds.
ENTRY = 100
# A program loses below this share of the faster one's speed, or if it holds this much more than the smaller one does.
LEAST_SPEED_UP, MOST_MEMORY, SMALL_BYTES = 0.8, 1.5, 2**20
BOUNDS = [LEAST_SPEED_UP, 0.95, 1.1, 1.5, 2, 4]


def speed_up(row: dict[str, Any]) -> float:
    return min(row["eager"]["us"] + ENTRY, row.get("stock", {}).get("us", math.inf)) / row["plugin"]["us"]


def losses(row: dict[str, Any]) -> list[str]:
    allowed = MOST_MEMORY * min(row[name]["peak_bytes"] for name in ("eager", "stock") if name in row) + SMALL_BYTES
    found = {"time": speed_up(row) < LEAST_SPEED_UP, "memory": row["plugin"]["peak_bytes"] > allowed}
    found |= {"values": not row["plugin"]["right"], "falling back to stock": row["plugin"].get("fell_back")}
    return [name for name, loses in found.items() if loses]


def _measured(seed: int, threads: int, seconds: float, with_stock: bool) -> dict[str, Any]:
    program = draw(seed)
    torch.set_num_threads(threads)
    torch.manual_seed(seed)
    with warnings.catch_warnings(record=True) as caught:
        row = measure(program.case(), "cpu", seconds, program.is_dynamic, with_stock)
    # A broken rule would otherwise pass as a tie with stock.
    row["plugin"]["fell_back"] = any("is compiling as stock" in str(each.message) for each in caught)
    return row


class Worker:
    """Measures in a process of its own, because some of stock's kernels crash theirs."""

    def __init__(self) -> None:
        self.pool = self._started()

    @staticmethod
    def _started() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), keep_freed_memory)

    def measure(self, seed: int, threads: int, seconds: float) -> dict[str, Any]:
        try:
            return self.pool.submit(_measured, seed, threads, seconds, True).result()
        except BrokenProcessPool:  # a second crash is not stock's, and ends the sweep
            self.pool = self._started()
            return self.pool.submit(_measured, seed, threads, seconds, False).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 200], metavar=("FIRST", "END"))
    parser.add_argument("--only", type=int, nargs="+", help="these seeds instead")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=0.3, help="of timing, for each program and number of threads")
    options = parser.parse_args()
    worker = Worker()
    speed_ups, losers = collections.defaultdict(list), set()
    for seed in options.only or range(*options.seeds):
        program = draw(seed)
        for threads in options.threads:
            row = worker.measure(seed, threads, options.seconds)
            speed_ups[threads].append(speed_up(row))
            times = ", ".join(f"{name} {row[name]['us']:.0f}" for name in ("eager", "stock", "plugin") if name in row)
            verdict = f"LOSES in {' and '.join(lost)}" if (lost := losses(row)) else "ok"
            print(f"{seed} on {threads}: {speed_up(row):.2f}x {verdict} ({times} us) {program}", flush=True)
            losers |= {seed} if lost else set()
    worker.pool.shutdown()
    for threads, found in speed_ups.items():
        counts = collections.Counter(bisect.bisect(BOUNDS, each) for each in found)
        shares = ", ".join(f"from {low}x: {counts[at]}" for at, low in enumerate([0, *BOUNDS]))
        print(f"on {threads} threads: geometric mean {statistics.geometric_mean(found):.2f}x; {shares}")
    print(f"programs that lose: {sorted(losers)}")
    return int(bool(losers))


if __name__ == "__main__":
    sys.exit(main())
