import functools

from ..graph.inlining import keep_inlined
from ..rules import Rule
from . import decomposition, lowering, passes, primitives, scores  # noqa: F401 (lowering registers itself)

RULE = Rule(
    decompositions=decomposition.TABLE,
    joint_passes=(passes.round_compared_values, passes.plan_scatters, passes.recompute_messages),
    post_grad_passes=(
        scores.stage_narrow_scores,
        scores.sum_features,
        functools.partial(keep_inlined, operands=primitives.INLINED, also_cheap=[primitives.take]),
    ),
)
