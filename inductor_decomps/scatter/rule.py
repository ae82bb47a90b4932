import functools

from ..graph.inlining import keep_inlined
from ..rules import Rule
from . import decomposition, lowering, passes, primitives  # noqa: F401 (lowering registers itself)

RULE = Rule(
    decompositions=decomposition.TABLE,
    joint_passes=(passes.round_compared_values, passes.plan_scatters, passes.recompute_messages),
    post_grad_passes=(functools.partial(keep_inlined, operands=primitives.INLINED, also_cheap=[primitives.take]),),
)
