"""What the window family's loops must get right on a new GPU."""

import torch.nn.functional as F

from ..codegen.checks import Case, Checks, Inputs
from .ops import Fold

CHECKS = Checks("window")


@CHECKS.add("folding", Fold)
def _folding(make: Inputs) -> Case:
    return Case(lambda columns: F.fold(columns, (8, 9), 3, padding=1), [make.leaf(1, 18, 72)])
