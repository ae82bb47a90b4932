"""Fast selection from sparse COO tensors."""

from .selection import index_select, index_select_parts

__all__ = ["index_select", "index_select_parts"]
