"""How an index lines up with its values."""

from torch import Tensor


def aligned(index: Tensor, src: Tensor, dim: int) -> Tensor:
    """`index` with the rank of `src`. A vector lies along `dim`, and any other index along the leading dimensions."""
    if not -src.dim() <= dim < src.dim():
        raise IndexError(f"dimension {dim} is out of range for a {src.dim()}-D tensor")
    before = dim % src.dim() if index.dim() == 1 else 0
    return index[(None,) * before + (...,) + (None,) * (src.dim() - index.dim() - before)]


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """The index `src`, expanded to the shape of the values `other`."""
    return aligned(src, other, dim).expand(other.shape)
