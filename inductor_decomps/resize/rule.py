from ..graph.concatenation import writing_into_cat
from ..graph.sizes import reuse_size
from ..rules import Rule
from . import decompose, lower, reference, splines  # noqa: F401 (lowerings and references register themselves)
from .checks import CHECKS
from .ops import Resample
from .rewrites import crops, layouts, reductions

RULE = Rule(
    checks=CHECKS,
    decompositions=decompose.TABLE,
    composites=decompose.COMPOSITES | splines.COMPOSITES,
    fake_kernels=decompose.FAKE_KERNELS,
    joint={
        "Only what is read is computed, and it is not stored": (
            crops.fold_crop,
            reuse_size,
            reductions.fuse_reductions,
        ),
        "Lines are read in memory order": (layouts.follow_memory_order,),
    },
    post_grad={"A resize goes straight into a cat": (writing_into_cat(Resample),)},
)
