"""Resizes in Triton."""
