"""`scipy.ndimage`'s spline resampling, on tensors and NumPy arrays. docs/ndimage.md has the details."""

from typing import NoReturn

from .interpolation import affine_transform, map_coordinates, rotate, shift, spline_filter, zoom

__all__ = ["affine_transform", "map_coordinates", "rotate", "shift", "spline_filter", "zoom"]


def __getattr__(name: str) -> NoReturn:
    advice = f"its functions are {', '.join(__all__)}"
    if name == "geometric_transform":
        advice = "a call to Python for each point cannot be compiled, so pass the points to map_coordinates"
    raise AttributeError(f"{__name__} has no {name}; {advice}")
