"""Lowers cases for cuda:0 with no GPU, assembles them, and prints what the plugin's and stock's kernels need."""

import argparse
import re
import sys

import torch
from torch.utils._pytree import tree_map_only

from harness.fake_cuda import Lowered, lowered

from . import resizes, results, scatters, warps  # noqa: F401 (cases register themselves)
from .case import CASES

CAPABILITIES = (80, 90)
# The columns that describe a single kernel give the worst one.
COLUMNS = ["case", "version", "sm", "launches", "ATen calls", "MB allocated", "most programs", "registers"]
COLUMNS += ["spilled bytes", "shared bytes", "barriers", "in loops"]
_PER_KERNEL = ("programs", "registers", "spilled_bytes", "shared_bytes", "barriers", "barriers_in_loops")


def _cells(found: Lowered, capability: int) -> list[str]:
    launches, graphs = found.launches[capability], found.graphs
    totals = [
        len(launches),
        sum(len(g.aten_calls) for g in graphs),
        round(sum(g.intermediate_bytes for g in graphs) / 1e6),
    ]
    worst = [max((getattr(launch, name) for launch in launches), default=0) for name in _PER_KERNEL]
    return [*map(str, (capability, *totals, *worst))]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m perf.cuda_counts", description=__doc__)
    parser.add_argument("regex", nargs="?", default="^(warp|resize|scatter)/", help="the cases (default: %(default)s)")
    parser.add_argument("--dtype", choices=["float16", "bfloat16"], help="in place of float32")
    options, failed = parser.parse_args(), False
    print(results.table(COLUMNS, []), end="")
    for name in (name for name in CASES if re.search(options.regex, name)):
        case = CASES[name]()
        narrowed = lambda a: a.to(getattr(torch, options.dtype)) if options.dtype and a.dtype == torch.float32 else a
        args = tree_map_only(torch.Tensor, narrowed, case.args)
        for version in ("stock", "plugin"):
            try:
                found = lowered(case.function, args, version == "plugin", CAPABILITIES)
                rows = [_cells(found, capability) for capability in CAPABILITIES]
            except Exception as error:  # one failure must not hide the rest
                rows, failed = [[f"{type(error).__name__}: {error}".splitlines()[0]]], failed or version == "plugin"
            print(*("| " + " | ".join([name, version, *row]) + " |" for row in rows), sep="\n", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
