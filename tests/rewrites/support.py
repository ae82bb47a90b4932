"""Small inputs, and the text of what one rewrite does to a function."""

import torch
import torch.nn.functional as F

from harness.compare import check
from inductor_decomps import compiler, rules
from tests import graphs
from tests.programs.compare import compiling

REWRITES = {
    rewrite.name: rewrite
    for phase in compiler.pipeline(rules.NAMES)
    for _, stages in phase
    for stage in stages.values()
    for rewrite in stage
}

rand = torch.rand


def leaf(*shape, dtype=None):
    return torch.rand(shape, dtype=dtype, requires_grad=True)


def index(rows, *shape):
    return torch.randint(rows, shape)


def image():
    return torch.rand(1, 2, 5, 6)


def grid():
    return torch.rand(1, 3, 4, 2)


def warp(x, grid):
    return F.grid_sample(x, grid, align_corners=False)


def summed(x, index, rows):
    return rows.new_zeros(len(x), rows.shape[1]).index_add(0, index, rows)


def changes(name, fn, *args, **options):
    with compiling("references"), graphs.changes(name) as found:
        check(fn, *args, fires=None, **options)
    assert found, f"{name} changed nothing"
    return "\n\n".join(found)
