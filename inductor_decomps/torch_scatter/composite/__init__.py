"""Reductions that take several scatters. No group gives a NaN unless it holds one."""

from inductor_decomps.torch_scatter.composite.logsumexp import scatter_logsumexp
from inductor_decomps.torch_scatter.composite.softmax import scatter_log_softmax, scatter_softmax
from inductor_decomps.torch_scatter.composite.std import scatter_std

__all__ = ["scatter_log_softmax", "scatter_logsumexp", "scatter_softmax", "scatter_std"]
