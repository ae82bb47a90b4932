"""Fused kernels for warps, resizes and scatters under torch.compile."""

from .rules import decompositions
from .segments import SegmentPlan, segment_reduce
from .switch import disable, disabled, enable, enabled

__all__ = ["SegmentPlan", "decompositions", "disable", "disabled", "enable", "enabled", "segment_reduce"]
