from ..graph.concatenation import writing_into_cat
from ..graph.sizes import reuse_size
from ..rules import Rule
from . import decompose, lower, means, reference, scipy_filters, splines  # noqa: F401 (lowerings and references register themselves)
from .checks import CHECKS
from .ops import Resample, SeparableFilter
from .rewrites import convolutions, layouts, parts, passes, reductions, small_means, stacks, volumes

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
            parts.sum_before_resizing,
            parts.sum_before_filtering,
            reductions.fuse_reductions,
            small_means.add_few_taps,
            small_means.add_padded_tiles,
            volumes.shrink_planes_first,
        ),
        "Lines are read in memory order": (
            layouts.follow_memory_order,
            layouts.resize_along_long_axis,
            layouts.filter_in_memory_order,
        ),
    },
    post_grad={
        "A result goes straight into a cat": (writing_into_cat(Resample), writing_into_cat(SeparableFilter)),
        "Stock's loops compute each pixel once": (small_means.store_costly_image,),
    },
)
