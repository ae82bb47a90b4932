"""Fused kernels for warps, resizes and scatters under torch.compile."""

from .rules import decompositions
from .switch import disable, disabled, enable, enabled

__all__ = ["decompositions", "disable", "disabled", "enable", "enabled"]
