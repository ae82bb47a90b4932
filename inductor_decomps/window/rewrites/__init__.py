"""The window family's graph rewrites."""
