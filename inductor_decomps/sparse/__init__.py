"""Sparse matrix products that compile, and fast selection from sparse COO, CSR and CSC tensors."""

from .matrix import Matrix
from .selection import index_select, index_select_parts

__all__ = ["Matrix", "index_select", "index_select_parts"]
