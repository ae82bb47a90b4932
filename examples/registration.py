"""Finds the flow field that warps one image onto another."""

import sys

import torch
import torch.nn.functional as F

side = int(sys.argv[1]) if len(sys.argv) > 1 else 256
moving = F.interpolate(torch.rand(1, 3, 6, 6), size=(side, side), mode="bicubic")
fixed = moving.roll(1, -1) * 0.8 + 0.1
flow = torch.full((1, 2, side, side), 0.3, requires_grad=True)  # in pixels


def correlation(x, y):
    """Squared, in each 9x9 window. It is blind to differences in brightness and contrast."""
    a, b, aa, bb, ab = (F.avg_pool2d(each, 9, 1, 4, count_include_pad=False) for each in (x, y, x * x, y * y, x * y))
    return (ab - a * b).square() / ((aa - a * a) * (bb - b * b) + 1e-5)


def mismatch(moving, fixed, flow):
    rows, columns = torch.meshgrid(torch.arange(side), torch.arange(side), indexing="ij")
    grid = torch.stack([columns + flow[:, 0], rows + flow[:, 1]], -1) * (2 / (side - 1)) - 1  # computed in the kernel
    warped = F.grid_sample(moving, grid, align_corners=True)
    inside = F.grid_sample(torch.ones_like(moving), grid, align_corners=True) > 0.999  # no second warp
    return ((1 - correlation(warped, fixed)) * inside).mean()


step = torch.compile(mismatch, backend="inductor_decomps")
torch.testing.assert_close(step(moving, fixed, flow), mismatch(moving, fixed, flow), atol=1e-4, rtol=0)
optimiser = torch.optim.Adam([flow], lr=0.1)
for number in range(21):
    optimiser.zero_grad()
    (loss := step(moving, fixed, flow)).backward()
    optimiser.step()
    if number % 10 == 0:
        print(f"step {number}: mismatch {loss.item():.2e}")
