"""What the window family's loops must get right on a new GPU."""

import torch.nn.functional as F
from torch import Tensor

from ..codegen.checks import Case, Checks, Inputs
from .cuda.schedule import Taps
from .ops import Fold

CHECKS = Checks("window")


def _folded(columns: Tensor) -> Tensor:
    return F.fold(columns, (8, 9), 3, padding=1)


@CHECKS.add("folding", Fold)
def _unrolled(make: Inputs) -> Case:
    return Case(_folded, [make.leaf(1, 18, 72)])


@CHECKS.add("folding in a loop", Fold)
def _looped(make: Inputs) -> Case:
    return Case(lambda columns: F.fold(columns, (8, 9), 7, padding=3), [make.floats(1, 98, 72)], [Taps.LOOPED])
