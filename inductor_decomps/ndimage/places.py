"""Where in the coefficients a coordinate of any size is read, and whether it has a value at all."""

from typing import Any

import torch
from torch import Tensor

from .coefficients import Method
from .splines import SPLINES

# A computed coordinate that is at most this far outside counts as inside. Rounding must not cost an image its last row.
SLACK = 2.0**-26


def margin_of(method: Method) -> int:
    """What the coefficients need to be read anywhere."""
    if method.order == 0:
        return int(method.padding == "constant")
    if method.order == 1:
        return int(method.padding in ("constant", "circular"))
    if not method.has_border:
        return method.reach
    return SPLINES[method.order].settled if method.prefilter else 2 * method.reach - 1


def _is_inside(at: Tensor, size: int, slack: float) -> Tensor:
    return (at >= -slack) & ((at - slack if slack else at) <= size - 1)


def _folded(at: Tensor, size: int, method: Method, slack: float) -> Tensor:
    """The coordinate, at most half a pixel outside the axis, at which a periodic mode has the same value."""
    period: Any
    if method.mode == "wrap":  # the first and the last pixel share a place, and the nearer one is taken
        period = max(size - 1, 1)
        phase = at - (at * (1 / period)).round() * period
        is_from_the_end = torch.where(at < 0, phase <= 0, phase < 0)
        return at.where(_is_inside(at, size, slack), torch.where(is_from_the_end, phase + period, phase))
    if method.padding == "circular":
        return at - ((at - (size - 1) / 2) * (1 / size)).round() * size
    low, period = (0.5, 2 * size) if method.padding == "symmetric" else (0, max(2 * size - 2, 1))
    phase = at + low - ((at + low) * (1 / period)).round() * period
    if method.order == 0 and method.mode == "mirror":  # half a pixel past the end, SciPy rounds and then mirrors
        phase = torch.where((at > 0) & (phase == 1.5 - size) & (size > 1), size - 2, phase)
    return phase.abs() - low


def place_of(at: Tensor, size: int, method: Method, slack: float) -> Tensor:
    """In coefficients that have the margin of `margin_of`."""
    margin = margin_of(method)
    # How far outside a coordinate still has all its taps.
    overhang = margin - method.order // 2 if method.has_border or method.order < 2 else 0.5
    if not method.has_border and method.mode != "constant":
        at = _folded(at, size, method, slack)
    if method.order == 0:
        at = (at + 0.5).floor()
        if method.padding == "circular":
            at = torch.where(at >= size, at - size, at)
    # Unlike `clamp`, this passes no gradient at a bound, where the kernels would see the edge as a cliff.
    at = torch.where(at <= -overhang, -overhang, torch.where(at >= size - 1 + overhang, size - 1 + overhang, at))
    return at + margin


def has_value(at: Tensor, size: int, method: Method, slack: float) -> Tensor:
    """Any other point gives `cval`."""
    if method.mode == "constant":
        return _is_inside(at, size, slack)
    return at == at if method.has_border else at.abs() < torch.inf
