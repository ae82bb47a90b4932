from ..rules import Rule
from . import decompose, lower  # noqa: F401 (lowerings register themselves)
from .passes.fuse_theta_gradients import fuse_theta_gradients
from .passes.fuse_weighted_sums import fuse_weighted_sums
from .passes.inline_grids import recompute_grids, split_grids

RULE = Rule(
    decompositions=decompose.TABLE,
    composites=decompose.COMPOSITES,
    fake_kernels=decompose.FAKE_KERNELS,
    joint_passes=(fuse_theta_gradients, fuse_weighted_sums, split_grids, recompute_grids),
)
