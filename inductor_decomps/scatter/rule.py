from ..rules import Rule
from . import decompose, lower  # noqa: F401 (lowerings register themselves)
from .passes.check_gathers import check_gathers
from .passes.compact_indices import compact_indices
from .passes.compute_per_edge import store_narrow_rows, sum_features
from .passes.fuse_into_sorts import fuse_into_sorts
from .passes.plan_scatters import plan_scatters
from .passes.recompute_messages import recompute_messages, round_compared_values
from .passes.reuse_sizes import reuse_sizes

RULE = Rule(
    decompositions=decompose.TABLE,
    joint_passes=(
        round_compared_values,
        check_gathers,
        compact_indices,
        reuse_sizes,
        plan_scatters,
        reuse_sizes,
        recompute_messages,
    ),
    post_grad_passes=(store_narrow_rows, sum_features, fuse_into_sorts),
)
