"""A seeded generator of whole programs. Each family's module adds the steps that use its ops."""

from . import glue, resize, scatter, surroundings, warp, window  # noqa: F401 (steps register themselves)
