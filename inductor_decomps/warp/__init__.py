"""Warps: `affine_grid` and `grid_sample`, 2-D and 3-D, with their gradients."""
