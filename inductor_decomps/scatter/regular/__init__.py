"""Scatters whose pattern follows from the sizes, so that each target can gather its own sources."""
