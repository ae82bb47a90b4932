from ..graph.broadcasts import storing_broadcast_operands
from ..graph.sizes import reuse_size
from ..rules import Rule
from . import decompose, lower, reference  # noqa: F401 (lowerings and references register themselves)
from .checks import CHECKS
from .ops import Fold
from .rewrites import formulas, layouts, parts, poolings

RULE = Rule(
    checks=CHECKS,
    decompositions=decompose.TABLE,
    composites=decompose.COMPOSITES,
    joint={
        "Only what is read is computed": (
            parts.of_pools,
            parts.of_adaptive_pools,
            parts.of_declined_pools,
            parts.of_paddings,
            parts.of_unfolds,
            reuse_size,
            parts.reduce_before_padding,
            formulas.keep_as_formula,
            layouts.save_sparse_windows,
        ),
        "Lines are read in memory order": (layouts.pad_in_memory_order, layouts.pool_in_memory_order),
        "Each pooling takes the loop that suits it": (
            poolings.pool_as_stock_does,
            poolings.pool_long_tiles,
            poolings.pool_by_scanning,
            poolings.pool_by_maxima,
            poolings.pool_lines_first,
            poolings.pool_sequence_as_a_column,
            poolings.pool_globally_by_amax,
            poolings.pool_sequence_by_amax,
        ),
        "Less is saved": (poolings.save_narrow_positions,),
    },
    post_grad={
        "What every tap reads is stored": (storing_broadcast_operands([Fold]),),
        "Windows are stored once": (layouts.store_windows_as_returned,),
    },
)
