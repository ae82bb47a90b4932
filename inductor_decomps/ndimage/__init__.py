"""`scipy.ndimage`'s spline resampling, on tensors. docs/ndimage.md has the details."""

from .interpolation import affine_transform, map_coordinates, spline_filter, zoom

__all__ = ["affine_transform", "map_coordinates", "spline_filter", "zoom"]
