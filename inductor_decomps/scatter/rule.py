import functools

from ..graph.inlining import keep_inlined
from ..rules import Rule
from . import carrying, decomposition, gathers, lowering, planning, primitives, saving, scores  # noqa: F401 (lowering registers itself)

RULE = Rule(
    decompositions=decomposition.TABLE,
    joint_passes=(
        saving.round_compared_values,
        gathers.check_gathers,
        planning.plan_scatters,
        saving.recompute_messages,
    ),
    post_grad_passes=(
        scores.stage_narrow_scores,
        scores.sum_features,
        carrying.carry_in_sorts,
        functools.partial(keep_inlined, operands=primitives.INLINED, also_cheap=[primitives.take]),
    ),
)
