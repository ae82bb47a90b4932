"""Resizes in C++."""
