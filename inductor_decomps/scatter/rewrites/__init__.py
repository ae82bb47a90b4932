"""The rewrites of the scatter rule, a file for each idea. rule.py has their order."""
