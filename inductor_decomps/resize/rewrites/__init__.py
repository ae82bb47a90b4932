"""The rewrites of the resize rule, a file for each idea. rule.py has their order."""
