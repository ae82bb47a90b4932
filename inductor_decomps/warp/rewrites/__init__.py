"""The rewrites of the warp rule, a file for each idea. rule.py has their order."""
