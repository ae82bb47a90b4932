"""Each group's standard deviation."""

from torch import Tensor

from inductor_decomps.torch_scatter.scatter import group_sizes, scatter_sum
from inductor_decomps.torch_scatter.utils import broadcast


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """What `out` holds joins the sum of squares. A group with no spread has a gradient of 0."""
    if out is not None:
        dim_size = out.shape[dim]
    total = scatter_sum(src, index, dim, None, dim_size)
    counts = group_sizes(src, index, dim, total.shape[dim]).clamp(min=1)
    deviations = src - (total / counts).gather(dim, broadcast(index, src, dim))
    squares = scatter_sum(deviations * deviations, index, dim, out, total.shape[dim])
    freedom = (counts - 1).clamp(min=1) if unbiased else counts
    variance = squares / (freedom.to(src.dtype) + 1e-6)
    return variance.masked_fill(variance == 0, 1).sqrt().masked_fill(variance == 0, 0)
