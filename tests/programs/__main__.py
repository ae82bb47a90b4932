"""Compares seeded random programs with eager: python -m tests.programs --seeds 0 2000."""

import argparse
import collections
import concurrent.futures
import multiprocessing
import random
import re
import sys

from .compare import MODES, Verdict, judge_seed
from .program import generate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 100), metavar=("FIRST", "END"))
    parser.add_argument("--only", type=int, nargs="+", metavar="SEED")
    parser.add_argument("--mode", choices=MODES, default="cpp")
    parser.add_argument("--containing", default="", help="skip programs whose text does not match this expression")
    parser.add_argument("--trace", action="store_true", help="stop at an exception, and log why a graph went to stock")
    options = parser.parse_args()
    # Programs run in a process of their own, so that one which ends it is reported like any other.
    start = lambda: concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    counts, worker = collections.Counter(), start()
    for seed in options.only or range(*options.seeds):
        if not re.search(options.containing, text := str(generate(random.Random(seed))), re.DOTALL):
            continue
        try:
            verdict = worker.submit(judge_seed, seed, options.mode, options.trace).result()
        except concurrent.futures.BrokenExecutor:
            verdict, worker = Verdict("ours", "it ended the process"), start()
        counts[verdict.kind] += 1
        if verdict.kind == "stock too" and re.search("double backward|donated buffers", verdict.detail):
            print(f"seed {seed}, stock too: a second derivative across a graph break", flush=True)
        elif verdict.kind in ("ours", "stock too"):
            print(f"\n=== seed {seed}, {verdict.kind}: {verdict.detail}\n{text}", flush=True)
        if counts.total() % 50 == 0:
            print(f"to seed {seed}: {dict(counts)}", flush=True)
    worker.shutdown()
    print(dict(counts))
    return bool(counts["ours"])


if __name__ == "__main__":
    sys.exit(main())
