"""Fast selection from sparse COO, CSR and CSC tensors."""

from .selection import index_select, index_select_parts

__all__ = ["index_select", "index_select_parts"]
