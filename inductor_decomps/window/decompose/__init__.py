"""Rewrites ATen's padding, `unfold`, `fold` and max pooling, and their gradients, as the family's primitives."""

from . import padding, pooling, unfolding

TABLE = padding.TABLE | unfolding.TABLE | pooling.TABLE
COMPOSITES = padding.COMPOSITES
