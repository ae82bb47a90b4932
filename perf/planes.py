"""Gathers and scatters of tensors that keep their channels first, as convolutions do."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Case, pixels, register


def _leaf(*shape: int) -> Tensor:
    return torch.randn(shape, requires_grad=True)


def _grouped(x: Tensor, near: Tensor) -> Tensor:
    """(batch, channels, points, neighbours)"""
    return x.gather(2, near.flatten(1)[:, None].expand(-1, x.shape[1], -1)).unflatten(2, near.shape[1:])


def _transposed_first(x: Tensor, near: Tensor) -> Tensor:
    rows = x.mT.contiguous()
    items = torch.arange(len(x), device=x.device)[:, None, None]
    return (rows[items, near] * rows[:, :, None]).sigmoid().sum(2).mT.contiguous()


NEIGHBOURS = {
    "max": lambda x, near: (_grouped(x, near) - x[..., None]).max(-1).values,
    "mixed": lambda x, near: (_grouped(x, near[..., :3]) * near[:, None, :, 3:6].cos()).sum(-1),
    "stored": lambda x, near: torch.cat([_grouped(x, near[..., :8]), x[..., None].expand(-1, -1, -1, 8)], 1),
    "shared": lambda x, near: x[:, :, near[0]].relu().mean(-1),
    "transposed_first": _transposed_first,
}


def neighbours(spelling: str) -> Case:
    return Case(NEIGHBOURS[spelling], (_leaf(3, 48, 1500), torch.randint(1500, (3, 1500, 20))))


def _positions(items: int, height: int, width: int) -> Tensor:
    """(batch, 2, height, width): each pixel's column and row, moved smoothly."""
    still = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"))
    return (still + 20 * pixels(items, 2, height, width) - 10).requires_grad_()


def _corners(at: Tensor, height: int, width: int) -> list[tuple[Tensor, Tensor]]:
    """The four pixels around each position, as flat indices, with weights that are zero outside the image."""
    x, y, found = at[:, :1], at[:, 1:], []
    for row in (y.floor(), y.floor() + 1):
        for column in (x.floor(), x.floor() + 1):
            is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            index = row.clamp(0, height - 1) * width + column.clamp(0, width - 1)
            found.append((index.long().flatten(2), ((1 - (x - column).abs()) * (1 - (y - row).abs()) * is_inside)))
    return found


def four_gathers(channels: int, side: int) -> Case:
    def sample(x: Tensor, at: Tensor) -> Tensor:
        tap = lambda index: x.flatten(2).gather(2, index.expand(-1, channels, -1)).view_as(x)
        return sum(tap(index) * weight for index, weight in _corners(at, side, side))

    return Case(sample, (_leaf(3, channels, side, side), _positions(3, side, side)))


def softmax_splat(channels: int, height: int = 100, width: int = 150) -> Case:
    def splat(x: Tensor, metric: Tensor, at: Tensor) -> Tensor:
        weighted = torch.cat([x * metric.exp(), metric.exp()], 1)
        sums = torch.zeros_like(weighted).flatten(2)
        for index, weight in _corners(at, height, width):
            sums.scatter_add_(2, index.expand_as(sums), (weighted * weight).flatten(2))
        return (sums[:, :-1] / (sums[:, -1:] + 1)).view_as(x)

    return Case(splat, (_leaf(3, channels, height, width), _leaf(3, 1, height, width), _positions(3, height, width)))


def mesh_splat() -> Case:
    """Each face adds its features to its three corners."""

    def splat(features: Tensor, faces: Tensor, weights: Tensor) -> Tensor:
        sums = features.new_zeros(*features.shape[:2], 15_000)
        for corner, weight in zip(faces, weights):
            sums = sums.index_add(2, corner, features * weight)
        return F.relu(sums)

    return Case(splat, (_leaf(2, 24, 30_000), torch.randint(15_000, (3, 30_000)), torch.rand(3, 30_000)))


for _spelling in NEIGHBOURS:
    register(f"scatter/planes/neighbours/{_spelling}/train", neighbours, _spelling)
register("scatter/planes/four_gathers/train", four_gathers, 24, 100)
register("scatter/planes/four_gathers/photo/train", four_gathers, 3, 250)
register("scatter/planes/splat/train", softmax_splat, 20)
register("scatter/planes/splat/photo/train", softmax_splat, 3, 200, 300)
register("scatter/planes/splat/mesh/train", mesh_splat)
