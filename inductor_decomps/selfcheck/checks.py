"""Small programs that between them use every Triton kernel, forward and backward."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import ndimage
from ..resize.cuda.schedule import Strips
from ..resize.ops import Prefilter, Resample
from ..scatter import ops as scatter
from ..scatter.strategy import Strategy
from ..warp import ops as warp
from ..window.ops import Fold


class Check(NamedTuple):
    rule: str
    primitives: Sequence[Any]  # a graph that has any of these needs this check
    function: Callable[..., Any]
    arguments: Callable[[], Sequence[Tensor]]  # on the CPU
    schedules: Sequence[Any] = ()  # those that only large inputs would get
    needs: str = "torch"  # a package


def _leaf(*shape: int) -> Tensor:
    return torch.randn(shape).requires_grad_()


def _grid(*shape: int) -> Tensor:
    return (torch.rand(shape) * 2.4 - 1.2).requires_grad_()


def _wide_pixels() -> Tensor:
    return torch.randn(2, 9, 11, 20).permute(0, 3, 1, 2).requires_grad_()


def _sample(x: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(x, grid, align_corners=True)  # on a GPU, this is cuDNN's op


def _warps(planes: Tensor, theta: Tensor, pixels: Tensor, grid: Tensor) -> Any:
    turned = F.grid_sample(planes, F.affine_grid(theta, [*planes.shape], False), align_corners=False)
    return turned, _sample(pixels, grid) * _sample(torch.ones_like(pixels[:, :1]), grid.detach())


def _weighted_sums(x: Tensor, grid: Tensor, weight: Tensor, other: Tensor) -> Any:
    return (_sample(x, grid) * weight).sum(-1), (_sample(x.detach(), grid.detach() / 2) * other).sum(1)


def _roi_align(x: Tensor, boxes: Tensor) -> Tensor:
    from torchvision.ops import roi_align

    return roi_align(x, boxes, 3)


def _resizes(x: Tensor, photo: Tensor) -> Any:
    shrink = lambda image: F.interpolate(image, (7, 9), mode="bilinear", antialias=True)
    return F.interpolate(x, (40, 51), mode="bicubic"), shrink(x), shrink(photo)


def _graph() -> list[Tensor]:
    """Half of the edges lead to one node."""
    return [_leaf(40, 20), torch.randint(40, (2, 3000)) * (torch.rand(2, 3000) < 0.5), torch.rand(3000, 1)]


def _layer(x: Tensor, edges: Tensor, weight: Tensor) -> Tensor:
    return x.index_add(0, edges[1], x[edges[0]] * weight)


def _cells(x: Tensor, cells: Tensor) -> Tensor:
    return x.index_put((cells[0], cells[1]), x[cells[1], cells[0]], accumulate=True)


def _selected(indices: Tensor, values: Tensor, index: Tensor) -> Any:
    select = importlib.import_module("inductor_decomps.sparse").index_select_parts
    parts = (select(indices, values, (30, 40), dim, index, is_coalesced=True) for dim in (0, 1))
    return [values.new_zeros(50, 50).index_put(tuple(at), picked, accumulate=True) for at, picked in parts]


def _sparse_parts() -> list[Tensor]:
    indices = (torch.rand(30, 40) < 0.3).nonzero().T.contiguous()
    return [indices, _leaf(indices.shape[1]), torch.randint(30, (50,))]


CHECKS = {
    "sampling": Check(
        "warp",
        (warp.Sample, warp.Coverage, warp.SampleTransposed, warp.SampleGridGradient, warp.SampleThetaGradient),
        _warps,
        lambda: (_leaf(2, 3, 17, 19), _leaf(2, 2, 3), _wide_pixels(), _grid(2, 8, 32, 2)),
    ),
    "weighted sums of samples": Check(
        "warp",
        (warp.SampleSum, warp.SampleDot, warp.SampleGridGradientAndDot),
        _weighted_sums,
        lambda: (_wide_pixels(), _grid(2, 13, 4, 2), _leaf(2, 1, 13, 4), torch.randn(2, 20, 13, 4)),
    ),
    "roi_align": Check(
        "warp",
        (warp.RoiAlign, warp.RoiAlignTransposed),
        _roi_align,
        lambda: (_leaf(1, 4, 12, 14), torch.tensor([[0, 1.3, 2.1, 9.7, 8.2], [0, -2, 4, 6.4, 15]])),
        needs="torchvision",
    ),
    "resizing": Check(
        "resize",
        (Resample,),
        _resizes,
        lambda: (_leaf(2, 3, 13, 22), torch.randint(256, (2, 3, 31, 43), dtype=torch.uint8)),
        [Strips()],
    ),
    "splines": Check(
        "resize",
        (Prefilter,),
        lambda x, at: ndimage.map_coordinates(x, at, mode="mirror"),
        lambda: (torch.randn(9, 70), (torch.rand(2, 40) * 9).requires_grad_()),
    ),
    "folding": Check(
        "window", (Fold,), lambda columns: F.fold(columns, (8, 9), 3, padding=1), lambda: (_leaf(1, 18, 72),)
    ),
    "gathers and atomics": Check(
        "scatter",
        (scatter.CheckedIndex, scatter.JoinedIndex, scatter.Gather),
        _cells,
        lambda: (_leaf(6, 6, 16), torch.randint(6, (2, 90))),
        [Strategy.ATOMICS],
    ),
    "sorting": Check("scatter", (scatter.SortEdges,), _layer, _graph, [Strategy.SORTED]),
    "segments": Check(
        "scatter",
        (scatter.SplitEdges, scatter.SegmentReduce),
        lambda x, lengths: torch.segment_reduce(x, "max", lengths=lengths, initial=0),
        lambda: (_leaf(1500, 20), torch.tensor([5, 0, 1400, 95])),
    ),
    "selection": Check("sparse", (), torch.compiler.disable(_selected), _sparse_parts),
}
