"""Rewrites that fold a resize's consumers into it."""
