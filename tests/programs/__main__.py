"""Compares seeded random programs with eager: python -m tests.programs --seeds 0 2000."""

import argparse
import collections
import gc
import logging
import random
import re
import sys

import torch

from .compare import MODES, judge
from .program import generate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, nargs=2, default=(0, 100), metavar=("FIRST", "END"))
parser.add_argument("--only", type=int, nargs="+", metavar="SEED")
parser.add_argument("--mode", choices=MODES, default=MODES[0])
parser.add_argument("--containing", default="", help="skip programs that do not match this regular expression")
parser.add_argument("--sizes", default="", help="skip programs whose sizes are not of this kind, such as dynamic")
parser.add_argument("--trace", action="store_true", help="stop at an exception, and log why a graph went to stock")
options = parser.parse_args()
torch.set_num_threads(2)
logging.basicConfig()
logging.getLogger("inductor_decomps").setLevel(logging.DEBUG if options.trace else logging.WARNING)

gc.set_threshold(100_000)  # tracing makes many objects, and collecting them often is slow

counts = collections.Counter()
for seed in options.only or range(*options.seeds):
    program = generate(random.Random(seed))
    if re.search(options.containing, program.source(), re.DOTALL) and program.sizes.startswith(options.sizes):
        verdict = judge(program, options.mode)
        counts[verdict.kind] += 1
        if verdict.kind in ("ours", "stock too"):
            print(f"\n=== seed {seed}, {verdict.kind}: {verdict.detail}\n{program}", flush=True)
        if counts.total() % 50 == 0:
            print(f"to seed {seed}: {dict(counts)}", flush=True)
print(dict(counts))
sys.exit(bool(counts["ours"]))
