"""`sparse.Matrix` against torch's CSR tensors, and `torch_scatter` against the package of that name."""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from inductor_decomps import torch_scatter
from inductor_decomps.sparse import Matrix

from .case import Case, register


def _adjacency(nodes: int, degree: int) -> Tensor:
    indices = torch.randint(nodes, (2, nodes * degree))
    return torch.sparse_coo_tensor(indices, torch.rand(nodes * degree), (nodes, nodes), check_invariants=True)


def product(function: Callable[..., Tensor], trains: bool) -> Case:
    tensor = _adjacency(30_000, 12).to_sparse_csr()
    matrix, compiled = Matrix(tensor), torch.compile(function, backend="inductor_decomps", fullgraph=True)
    x = torch.randn(len(tensor), 64, requires_grad=trains)
    return Case(lambda x: function(tensor, x), (x,), plugin=lambda x: compiled(matrix, x))


def building() -> Case:
    """What torch needs before it can multiply by a matrix and by its transpose."""
    convert = lambda tensor: (tensor.to_sparse_csr().t().to_sparse_csr()).values()
    return Case(convert, (_adjacency(30_000, 12),), plugin=lambda tensor: Matrix(tensor).t().values())


def scatter(name: str) -> Case:
    args = torch.randn(200_000, 64), torch.randint(20_000, (200_000,))
    call = lambda package: lambda *args: getattr(package, name)(*args, dim=0, dim_size=20_000)

    def real() -> Callable[[], Any]:
        return lambda: call(importlib.import_module("torch_scatter"))(*args)

    return Case(call(torch_scatter), args, {"torch_scatter": real})


register("sparse/matrix/product", product, lambda a, x: (a @ x).relu(), False)
register("sparse/matrix/product/train", product, lambda a, x: (a @ x).relu(), True)
register("sparse/matrix/mean/train", product, lambda a, x: torch.sparse.mm(a, x, "mean"), True)
register("sparse/matrix/building", building)
for _name in ("scatter_max", "scatter_softmax"):
    register(f"peers/torch_scatter/{_name}", scatter, _name)
