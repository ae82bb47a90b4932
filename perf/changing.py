"""Jobs whose shapes differ on every call. They compile with automatic dynamic shapes, as plain `torch.compile` does."""

import random
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Case, pixels, register

CALLS = 10


def _case(
    function: Callable[..., Any], make: Callable[..., tuple[Any, ...]], *ranges: tuple[int, int], **rest: Any
) -> Case:
    draw = random.Random(0).randint
    first, *others = (make(*(draw(*bounds) for bounds in ranges)) for _ in range(CALLS))
    return Case(function, first, later_args=others, **rest)


def _photo(height: int, width: int) -> tuple[Tensor]:
    return (pixels(1, 3, height, width, dtype=torch.uint8, channels_last=True)[0],)


def torchvision_transform(name: str) -> Case:
    from torchvision.transforms import v2

    transform = {
        "resize": v2.Resize((224, 224)),
        "centre_crop": v2.Compose([v2.Resize(256), v2.CenterCrop(224)]),
        "random_resized_crop": v2.RandomResizedCrop(224),
        "random_affine": v2.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), interpolation=v2.InterpolationMode.BILINEAR),
    }[name]
    options: Any = {"is_random": "random" in name, "tolerance": 5e-3}  # one level of uint8
    return _case(lambda photo: transform(photo), _photo, (400, 1200), (400, 1200), **options)


def linspace_flow() -> Case:
    def step(image: Tensor, flow: Tensor) -> Tensor:
        axes = [torch.linspace(-1, 1, length, device=image.device) for length in image.shape[2:]]
        return F.grid_sample(
            image, torch.stack(torch.meshgrid(axes, indexing="ij")[::-1], -1) + flow, align_corners=True
        )

    make = lambda *size: (pixels(2, 16, *size).requires_grad_(), (pixels(2, 2, *size) / 20).movedim(1, -1))
    return _case(step, make, (90, 200), (90, 200))


def own_forces() -> Case:
    """A potential that takes its own gradient."""
    radial = torch.nn.Linear(1, 64)

    def forces(positions: Tensor, edges: Tensor) -> Tensor:
        positions = positions.detach().requires_grad_()
        squares = (positions[edges[0]] - positions[edges[1]]).square().sum(1, keepdim=True)
        energy = positions.new_zeros(len(positions), 64).index_add(0, edges[1], radial(squares).sin()).tanh().sum()
        return -torch.autograd.grad(energy, positions, create_graph=True)[0]

    make = lambda atoms: (torch.rand(atoms, 3), torch.randint(atoms, (2, 30 * atoms)))
    compiled = torch.compile(forces, backend="inductor_decomps")  # stock cannot train on it
    return _case(forces, make, (500, 1500), plugin=compiled, parameters=tuple(radial.parameters()))


def decoder() -> Case:
    def step(coarse: Tensor, skip: Tensor) -> Tensor:
        return F.interpolate(coarse, skip.shape[2:], mode="bilinear") * skip.sigmoid()

    def make(height: int, width: int) -> tuple[Tensor, ...]:
        return tuple(torch.randn(2, 32, height // n, width // n, requires_grad=True) for n in (3, 1))

    return _case(step, make, (80, 200), (80, 200))


def registration() -> Case:
    def step(scan: Tensor, theta: Tensor) -> Tensor:
        return F.grid_sample(scan, F.affine_grid(theta, scan.shape, align_corners=False), align_corners=False)

    theta = torch.eye(3, 4)[None] + 0.1 * torch.randn(1, 3, 4)
    return _case(step, lambda *size: (pixels(1, 1, *size), theta), *[(50, 110)] * 3)


def graph_batches() -> Case:
    def step(x: Tensor, edges: Tensor, weight: Tensor) -> Tensor:
        for _ in range(2):
            x = x.index_add(0, edges[1], x[edges[0]] * weight[:, None]).tanh()
        return x

    def make(nodes: int, degree: int) -> tuple[Tensor, ...]:
        edges = torch.randint(nodes, (2, degree * nodes))
        return torch.randn(nodes, 64, requires_grad=True), edges, torch.rand(degree * nodes) / degree

    return _case(step, make, (2000, 6000), (4, 16))


for _name in ("resize", "centre_crop", "random_resized_crop", "random_affine"):
    register(f"changing/torchvision/{_name}", torchvision_transform, _name, needs="torchvision")
register("changing/decoder/train", decoder)
register("changing/linspace_flow/train", linspace_flow)
register("changing/own_forces/train", own_forces)
register("changing/registration", registration)
register("changing/graph_batches/train", graph_batches)
