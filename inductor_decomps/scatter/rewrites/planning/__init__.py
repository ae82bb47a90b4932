"""Chooses how each scatter runs, and shares checks, sorts and edge orders between scatters."""
