from ..graph.concatenation import writing_into_cat
from ..graph.sizes import reuse_size
from ..rules import Rule
from . import decompose, lower, ops, splines  # noqa: F401 (lowerings register themselves)
from .checks import CHECKS
from .rewrites import formulas, gradients, grids, layouts, masks, parts, weighted_sums
from .torchvision_ops import WithTorchvision

RULE = Rule(
    checks=CHECKS,
    decompositions=WithTorchvision(decompose.TABLE),
    composites=decompose.COMPOSITES | splines.COMPOSITES,
    fake_kernels=decompose.FAKE_KERNELS,
    joint={
        "A mask needs no image": (masks.sample_constant_image, masks.read_piece_of_samples, masks.compute_one_channel),
        "Sums of samples move into the kernels": (
            gradients.fuse_theta_gradient,
            reuse_size,
            weighted_sums.spell_out_products,
            weighted_sums.fuse_weighted_sums,
            gradients.share_weighted_sum_gradients,
        ),
        "Grids and samples are stored as little as they can be": (
            grids.split_grids,
            parts.of_samples,
            reuse_size,
            layouts.prefer_channels_last,
            grids.recompute_grids,
            grids.recompute_columns,
            formulas.sample_by_formula,
        ),
    },
    post_grad={"Samples go straight into a cat": (layouts.join_before_reshaping, writing_into_cat(ops.Sample))},
)
