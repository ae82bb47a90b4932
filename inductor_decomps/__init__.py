"""Fused kernels for warps, resizes and scatters under torch.compile."""

from . import sparse
from .inspection.report import inspect
from .rules import decompositions
from .segments import SegmentPlan, segment_reduce
from .switch import disable, disabled, enable, enabled

__all__ = [
    "SegmentPlan",
    "decompositions",
    "disable",
    "disabled",
    "enable",
    "enabled",
    "inspect",
    "segment_reduce",
    "sparse",
]
