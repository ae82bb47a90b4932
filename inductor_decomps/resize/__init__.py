"""Resizes: every mode of `F.interpolate`, with its gradient."""
