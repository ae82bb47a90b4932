from ..graph.broadcasts import storing_broadcast_operands
from ..graph.sizes import reuse_size
from ..rules import Rule
from . import decompose, lower, reference  # noqa: F401 (lowerings and references register themselves)
from .checks import CHECKS
from .ops import Fold
from .rewrites import formulas, parts

RULE = Rule(
    checks=CHECKS,
    decompositions=decompose.TABLE,
    composites=decompose.COMPOSITES,
    joint={
        "Only what is read is computed": (
            parts.of_pools,
            reuse_size,
            formulas.keep_as_formula,
            formulas.pool_as_stock_does,
            formulas.pool_by_maxima,
            formulas.pool_transposed_planes,
        )
    },
    post_grad={"What every tap reads is stored": (storing_broadcast_operands([Fold]),)},
)
