from ..graph.concatenation import writing_into_cat
from ..graph.sizes import reuse_size
from ..rules import Rule
from . import decompose, lower, means, reference, scipy_filters, splines  # noqa: F401 (lowerings and references register themselves)
from .checks import CHECKS
from .ops import Resample, SeparableFilter
from .rewrites import convolutions, layouts, parts, passes, reductions, stacks

RULE = Rule(
    checks=CHECKS,
    decompositions=decompose.TABLE | means.TABLE,
    composites=decompose.COMPOSITES | splines.COMPOSITES | scipy_filters.COMPOSITES,
    fake_kernels=decompose.FAKE_KERNELS,
    joint={
        "Separable convolutions become filters, each with its padding": (
            convolutions.filter_separably,
            reuse_size,
            passes.join_passes,
            passes.fold_padding,
            passes.fold_gradient_of_padding,
            passes.join_passes,
        ),
        "Only what is read is computed, and it is not stored": (
            stacks.add_stacked_resizes,
            parts.of_resizes,
            parts.of_filters,
            reuse_size,
            reductions.fuse_reductions,
        ),
        "Lines are read in memory order": (layouts.follow_memory_order, layouts.resize_along_long_axis),
    },
    post_grad={"A result goes straight into a cat": (writing_into_cat(Resample), writing_into_cat(SeparableFilter))},
)
