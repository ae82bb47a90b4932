from ..graph.sizes import reuse_sizes
from ..rules import Rule
from . import by_offsets, decompose, lower  # noqa: F401 (lowerings register themselves)
from .passes import compute_on_rows, compute_per_edge, recompute_messages, reduce_neighbours, split_messages
from .passes.check_gathers import check_gathers
from .passes.check_while_reducing import check_while_reducing
from .passes.compact_indices import compact_indices
from .passes.flatten_batches import flatten_batches
from .passes.fuse_into_sorts import fuse_into_sorts
from .passes.hold_constant_plans import hold_constant_plans
from .passes.join_slices import join_slices
from .passes.move_linear_layers import move_linear_layers
from .passes.plan_scatters import plan_scatters
from .passes.reuse_bases import reuse_bases
from .passes.share_indices import share_indices
from .passes.store_broadcast_gathers import store_broadcast_gathers
from .passes.store_costly_producers import store_costly_producers
from .passes.turn_planes import turn_planes

RULE = Rule(
    decompositions=decompose.TABLE | by_offsets.TABLE,
    composites=by_offsets.COMPOSITES,
    joint_passes=(
        recompute_messages.round_compared_values,
        # Every way of indexing becomes one.
        compact_indices,
        hold_constant_plans,
        check_gathers,
        flatten_batches,
        reuse_sizes,
        share_indices,
        # Work leaves the edges, and what stays is shaped for the kernels.
        move_linear_layers,
        compute_on_rows.combine_before_gathering,
        compute_on_rows.scatter_once_for_all_channels,
        reduce_neighbours.split_extremes_from_positions,
        reduce_neighbours.reduce_neighbours,
        join_slices,
        split_messages.reduce_piece_by_piece,
        split_messages.multiply_out_small_products,
        split_messages.unflatten_messages,
        split_messages.transpose_gathered_rows,
        turn_planes,
        reuse_sizes,
        plan_scatters,
        reuse_sizes,
        recompute_messages.recompute_messages,
    ),
    post_grad_passes=(
        compute_per_edge.store_narrow_rows,
        compute_per_edge.sum_features,
        reduce_neighbours.sum_all_edges,
        store_costly_producers,
        store_broadcast_gathers,
        fuse_into_sorts,
        reuse_bases,
        check_while_reducing,
    ),
)
