from ..graph.broadcasts import storing_broadcast_operands
from ..rules import Rule
from . import decompose, lower, reference  # noqa: F401 (lowerings and references register themselves)
from .checks import CHECKS
from .ops import Fold

RULE = Rule(
    checks=CHECKS,
    decompositions=decompose.TABLE,
    composites=decompose.COMPOSITES,
    post_grad={"What every tap reads is stored": (storing_broadcast_operands([Fold]),)},
)
