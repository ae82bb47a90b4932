import torch

from harness.compare import check
from inductor_decomps.scatter.strategy import Strategy
from tests.programs.compare import compiling

NODES, EDGES = 9, 400
SORTED = [Strategy.SORTED]


def sorting(target):
    """Options under which a small graph takes the strategies of a large one."""
    return {"target": target, "schedules": [] if target == "cpp" else SORTED}


def spread(index, like):
    return index.view(-1, *[1] * (like.dim() - 1)).expand_as(like)


def graph(*features):
    return torch.randn(NODES, *features, requires_grad=True), torch.randint(NODES, (2, EDGES))


def plans_made(result):
    return sum("own plan" in strategy for strategy in result.strategies)


def checked_on(mode, fn, *args, **options):
    """`check`, on a target, or in one of the two modes in which every pass runs but no kernel is built."""
    if mode not in ("references", "generated"):
        return check(fn, *args, target=mode, **options)
    with compiling(mode):
        return check(fn, *args, **options)
