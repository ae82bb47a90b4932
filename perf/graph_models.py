"""Whole graph networks and force fields, with random weights, on one mini-batch."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from .case import Case, register

WIDTH = 64


def molecules(graphs: int, atoms: int, degree: int) -> tuple[Tensor, Tensor]:
    """The edges of a batch of graphs of one size, and each node's graph. No edge is a loop."""
    first = torch.arange(graphs * atoms).repeat_interleave(degree)
    second = first - first % atoms + (first + torch.randint(1, atoms, first.shape)) % atoms
    return torch.stack([first, second]), torch.arange(graphs).repeat_interleave(atoms)


def graph_network(kind: str, graphs: int, atoms: int, degree: int) -> Case:
    from torch_geometric import nn as pyg

    edges, batch = molecules(graphs, atoms, degree)
    mlp = lambda inputs: nn.Sequential(nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
    degrees = edges[1].bincount().bincount()
    make = {
        "gine": lambda: (pyg.GINEConv(mlp(WIDTH)), "x, edges, e -> x"),
        "edge_conv": lambda: (pyg.EdgeConv(mlp(2 * WIDTH)), "x, edges -> x"),
        "pna": lambda: (
            pyg.PNAConv(WIDTH, WIDTH, ["mean", "min", "max", "std"], ["identity"], degrees),
            "x, edges -> x",
        ),
    }[kind]
    pool = lambda x, batch: pyg.global_mean_pool(x, batch, graphs)
    model = pyg.Sequential("x, edges, e, batch", [make(), nn.ReLU(), make(), nn.ReLU(), (pool, "x, batch -> x")])
    x, e = torch.randn(len(batch), WIDTH, requires_grad=True), torch.randn(edges.shape[1], WIDTH)
    return Case(model, (x, edges, e, batch), parameters=tuple(model.parameters()))


def _radial_basis(distances: Tensor, count: int = 16) -> Tensor:
    return (-((distances[:, None] - torch.arange(count, device=distances.device) / 4) ** 2)).exp()


class SchNet(nn.Module):
    """Continuous filters of the distance, on scalar features."""

    def __init__(self, width: int = WIDTH, layers: int = 2) -> None:
        super().__init__()
        self.embedding, self.readout = nn.Embedding(10, width), nn.Linear(width, 1)
        self.filters = nn.ModuleList(nn.Linear(16, width) for _ in range(layers))
        self.updates = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))

    def forward(self, positions: Tensor, species: Tensor, edges: Tensor) -> Tensor:
        x, (source, target) = self.embedding(species), edges
        basis = _radial_basis((positions[source] - positions[target]).square().sum(1).sqrt())
        for radial, update in zip(self.filters, self.updates):
            x = x + nn.functional.silu(update(torch.zeros_like(x).index_add(0, target, x[source] * radial(basis))))
        return self.readout(x)[:, 0]


class Mace(nn.Module):
    """Outer products of features and harmonics of the direction, then their squares on each atom."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.embedding, self.radial = nn.Embedding(10, width), nn.Linear(16, 3 * width)
        self.readout = nn.Linear(9 * width, 1)

    def forward(self, positions: Tensor, species: Tensor, edges: Tensor) -> Tensor:
        h, (source, target) = self.embedding(species), edges
        vectors = positions[source] - positions[target]
        distances = vectors.square().sum(1).sqrt()
        x, y, z = (unit := vectors / distances[:, None]).unbind(1)
        harmonics = (
            torch.ones_like(unit[:, :1]),
            unit,
            torch.stack([x * y, y * z, x * z, x * x - y * y, 3 * z * z - 1], 1),
        )
        weights = self.radial(_radial_basis(distances)).chunk(3, 1)
        parts = [torch.einsum("ec,em->ecm", h[source] * w, each).flatten(1) for w, each in zip(weights, harmonics)]
        density = h.new_zeros(len(h), 9 * h.shape[1]).index_add(0, target, torch.cat(parts, 1))
        return self.readout(density.square() / 100)[:, 0]


def atoms_and_edges(graphs: int, atoms: int, degree: int) -> tuple[Tensor, Tensor, Tensor]:
    return torch.randn(graphs * atoms, 3), torch.randint(10, (graphs * atoms,)), molecules(graphs, atoms, degree)[0]


def force_training(make: Callable[[], nn.Module]) -> Case:
    model = make()

    def forces(positions: Tensor, *others: Tensor) -> Tensor:
        return -torch.func.grad(lambda positions: model(positions, *others).sum())(positions)

    return Case(forces, atoms_and_edges(64, 30, 25), parameters=tuple(model.parameters()))


for _kind, _sizes in {"gine": (256, 25, 3), "edge_conv": (8, 1024, 16), "pna": (128, 50, 10)}.items():
    register(f"models/pyg/{_kind}/train", graph_network, _kind, *_sizes, needs="torch_geometric")
register("models/forces/schnet/train", force_training, SchNet)
register("models/forces/mace/train", force_training, Mace)
