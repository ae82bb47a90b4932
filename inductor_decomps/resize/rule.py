from ..rules import Rule
from . import decomposition, lowering, passes  # noqa: F401 (lowering registers itself)

RULE = Rule(
    decompositions=decomposition.TABLE,
    composites=decomposition.COMPOSITES,
    fake_kernels=decomposition.FAKE_KERNELS,
    joint_passes=(passes.fold_crops, passes.fold_argmax),
    post_grad_passes=(passes.trace_dynamic_tables,),
)
