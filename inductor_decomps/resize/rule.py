from ..graph.concatenation import write_into_cat
from ..rules import Rule
from . import decompose, lower, reference  # noqa: F401 (lowerings and references register themselves)
from .ops import Resample
from .passes.fold_crops import fold_crops
from .passes.follow_memory_order import follow_memory_order
from .passes.fuse_reductions import fuse_reductions

RULE = Rule(
    decompositions=decompose.TABLE,
    composites=decompose.COMPOSITES,
    fake_kernels=decompose.FAKE_KERNELS,
    joint_passes=(fold_crops, fuse_reductions, follow_memory_order),
    post_grad_passes=(lambda graph: write_into_cat(graph, "resize", Resample),),
)
