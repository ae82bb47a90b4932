"""Fused kernels for warps, resizes and scatters under torch.compile."""

from . import ndimage, sparse
from .codegen.errors import IndexOutOfRange
from .decisions import Decision
from .inspection.report import Report, inspect
from .rules import decompositions
from .segments import SegmentPlan, segment_reduce
from .switch import disable, disabled, enable, enabled

__version__ = "0.4.0"

__all__ = [
    "Decision",
    "IndexOutOfRange",
    "Report",
    "SegmentPlan",
    "decompositions",
    "disable",
    "disabled",
    "enable",
    "enabled",
    "inspect",
    "ndimage",
    "segment_reduce",
    "sparse",
]
