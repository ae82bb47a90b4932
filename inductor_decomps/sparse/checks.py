"""What the Triton kernels of sparse selection must get right on a new GPU. They run in eager."""

from torch import Tensor

from ..codegen.checks import Case, Checks, Inputs
from . import cuda

CHECKS = Checks("sparse")


def _by_kernels(dense: Tensor, indices: Tensor, index: Tensor) -> list[Tensor]:
    """The keys are sorted along the first dimension, and not along the second."""
    results = []
    for dim in (0, 1):
        at, values, _ = cuda.select(indices, dense[tuple(indices)], dim, dense.shape[dim], index, is_coalesced=True)
        shape = [len(index) if each == dim else size for each, size in enumerate(dense.shape)]
        results.append(dense.new_zeros(shape).index_put(tuple(at), values, accumulate=True))
    return results


def _by_indexing(dense: Tensor, indices: Tensor, index: Tensor) -> list[Tensor]:
    return [dense[index], dense[:, index]]


@CHECKS.add("sparse selection", kernels=["wrap", "search", "fill"])
def _selection(make: Inputs) -> Case:
    dense = make.floats(30, 40) * (make.integers(3, 30, 40) == 0)
    args = [dense, dense.nonzero().T.contiguous(), make.integers(60, 50) - 30]
    return Case(_by_kernels, args, reference=_by_indexing)
