import functools

from ..graph.inlining import keep_inlined
from ..rules import Rule
from . import decomposition, grids, lowering, primitives, sums  # noqa: F401 (lowering registers itself)

RULE = Rule(
    decompositions=decomposition.TABLE,
    composites=decomposition.COMPOSITES,
    fake_kernels=decomposition.FAKE_KERNELS,
    joint_passes=(grids.fuse_theta_gradients, sums.fuse_weighted_sums, grids.split_grids, grids.recompute_grids),
    post_grad_passes=(functools.partial(keep_inlined, operands=primitives.INLINED),),
)
