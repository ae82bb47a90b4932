"""`scipy.ndimage`'s resampling and filters, on tensors and NumPy arrays. docs/ndimage.md has the details."""

from typing import NoReturn

from .filters import gaussian_filter, gaussian_filter1d, uniform_filter
from .interpolation import affine_transform, map_coordinates, rotate, shift, spline_filter, zoom

__all__ = [
    "affine_transform",
    "gaussian_filter",
    "gaussian_filter1d",
    "map_coordinates",
    "rotate",
    "shift",
    "spline_filter",
    "uniform_filter",
    "zoom",
]


def __getattr__(name: str) -> NoReturn:
    advice = f"its functions are {', '.join(__all__)}"
    if name == "geometric_transform":
        advice = "a call to Python for each point cannot be compiled, so pass the points to map_coordinates"
    raise AttributeError(f"{__name__} has no {name}; {advice}")
