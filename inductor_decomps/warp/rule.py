from ..graph.sizes import reuse_sizes
from ..rules import Rule
from . import decompose, lower  # noqa: F401 (lowerings register themselves)
from .passes.fuse_theta_gradients import fuse_theta_gradients
from .passes.fuse_weighted_sums import fuse_weighted_sums
from .passes.inline_grids import recompute_grids, split_grids
from .passes.join_samples import join_samples
from .passes.prefer_channels_last import prefer_channels_last
from .passes.recompute_columns import recompute_columns
from .passes.replace_constant_images import replace_constant_images
from .passes.share_dots import share_dots
from .torchvision_ops import WithTorchvision

RULE = Rule(
    decompositions=WithTorchvision(decompose.TABLE),
    composites=decompose.COMPOSITES,
    fake_kernels=decompose.FAKE_KERNELS,
    joint_passes=(
        fuse_theta_gradients,
        replace_constant_images,
        reuse_sizes,
        fuse_weighted_sums,
        share_dots,
        split_grids,
        prefer_channels_last,
        recompute_grids,
        recompute_columns,
    ),
    post_grad_passes=(join_samples,),
)
