"""Rewrites of the joint graph. rule.py has their order."""
