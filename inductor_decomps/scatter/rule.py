from ..graph.broadcasts import store_costly_broadcasts, storing_broadcast_operands
from ..graph.comparisons import pin_compared_values
from ..graph.sizes import reuse_size
from ..rules import Rule
from . import by_offsets, decompose, lower  # noqa: F401 (lowerings register themselves)
from .checks import CHECKS
from .ops import Gather
from .rewrites import (
    batches,
    gathers,
    indices,
    inline_checks,
    linear_layers,
    messages,
    neighbours,
    outer_products,
    parts,
    planes,
    rows,
    sparse_gradients,
    storage,
)
from .rewrites.planning import in_place, payloads, plan

RULE = Rule(
    checks=CHECKS,
    decompositions=decompose.TABLE | by_offsets.TABLE,
    composites=by_offsets.COMPOSITES,
    joint={
        "Every way of indexing becomes one": (
            indices.compact_index,
            indices.sort_constant_indices,
            gathers.cut_source_to_index,
            gathers.check_and_flatten_gather,
            parts.skip_zero_edges,
            parts.of_gathers,
            indices.mask_hashes,
            batches.flatten_batched_scatter,
            batches.compute_values_flat,
            reuse_size,
            indices.merge_equal_indices,
        ),
        "Work moves from the edges to the rows": (
            linear_layers.multiply_before_gathering,
            linear_layers.sum_before_weight_gradient,
            linear_layers.multiply_after_scattering,
            linear_layers.multiply_only_used_columns,
            rows.combine_before_gathering,
            rows.compute_before_gathering,
            rows.scatter_once_for_all_channels,
        ),
        "Planes become rows": (
            planes.gather_rows_of_planes,
            neighbours.compare_with_positions,
            neighbours.split_extreme_from_position,
            rows.chain_scatters,
            planes.scatter_rows_of_planes,
            planes.reduce_with_channels_innermost,
            planes.transpose_gathered_planes,
            indices.merge_equal_indices,
        ),
        "Messages take a shape that fills vectors": (
            messages.join_slices,
            messages.reduce_piece_by_piece,
            messages.multiply_out_small_product,
            pin_compared_values,  # again, for the steps and comparisons that the rewrites above have made
            neighbours.reduce_neighbours,
            outer_products.unflatten_outer_product,
            outer_products.transpose_gathered_matrices,
        ),
        "Each scatter gets its strategy": (reuse_size, plan.plan_scatters, reuse_size, storage.recompute_messages),
        "Sparse gradients stay sparse": (sparse_gradients.add_sparse_gradients,),
    },
    post_grad={
        "Per-edge work gets a kernel, or is stored": (
            storage.store_narrow_rows,
            storing_broadcast_operands([Gather]),
            store_costly_broadcasts,
            storage.store_lines_of_positions,
            storage.sum_features,
            neighbours.sum_all_edges,
            reuse_size,  # or the summed tensor would be stored for its size alone
            storage.store_costly_producers,
            planes.store_rows_as_planes,
            planes.transpose_reduced_planes,
            inline_checks.check_while_gathering,
        ),
        "Kernels take on their neighbours' copies": (
            payloads.carry_payloads,
            in_place.merge_updates,
            in_place.assign_in_place,
            in_place.reuse_base,
        ),
    },
)
