"""How an index lines up with its values, and a result with `out`."""

from torch import Tensor


def aligned(index: Tensor, src: Tensor, dim: int) -> Tensor:
    """`index` with the rank of `src`. A vector lies along `dim`, and any other index along the leading dimensions."""
    if dim < -src.dim() or dim >= src.dim():
        raise IndexError(f"dimension {dim} is out of range for a {src.dim()}-D tensor")
    before = dim % src.dim() if index.dim() == 1 else 0
    for _ in range(before):
        index = index.unsqueeze(0)
    for _ in range(src.dim() - index.dim()):
        index = index.unsqueeze(-1)
    return index


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """The index `src`, expanded to the shape of the values `other`."""
    return aligned(src, other, dim).expand(other.shape)


def resized(tensor: Tensor, dim: int, length: int) -> list[int]:
    """Its shape, with another length along `dim`."""
    shape = list(tensor.shape)
    shape[dim] = length
    return shape


def written(result: Tensor, out: Tensor | None) -> Tensor:
    return result if out is None else out.copy_(result)
