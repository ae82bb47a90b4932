"""The work that the fastest CPU libraries are built for. What a peer can prepare once is not timed."""

import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from inductor_decomps import SegmentPlan, segment_reduce

from . import resizes, warps
from .case import Case, pixels, register


def _fast_image_resize(x: Tensor, size: tuple[int, int]) -> Callable[[], Any]:
    import cykooz_resizer as fir

    source = fir.ImageData(x.shape[3], x.shape[2], fir.PixelType.U8x3, x.movedim(1, -1).numpy().tobytes())
    result, resizer = fir.ImageData(*size[::-1], fir.PixelType.U8x3), fir.Resizer()
    options = fir.ResizeOptions(
        resize_alg=fir.ResizeAlg.convolution(fir.FilterType.bilinear),
        thread_pool=fir.ResizerThreadPool(torch.get_num_threads()),
    )
    return lambda: resizer.resize(source, result, options)


def _openvino(build: Callable[..., Any], *tensors: Tensor) -> Callable[[], Any]:
    """`build` takes OpenVINO's ops and a parameter for each tensor."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or it reports its use
    import openvino
    from openvino import opset13

    arrays = [tensor.numpy() for tensor in tensors]
    inputs = [opset13.parameter(array.shape, array.dtype) for array in arrays]
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Model([build(opset13, *inputs)], inputs)
    request = openvino.compile_model(model, "CPU", settings | {"ENABLE_CPU_PINNING": False}).create_infer_request()
    return lambda: torch.from_numpy(request.infer(arrays, share_inputs=True, share_outputs=True)[0])


def photo(source: tuple[int, int], size: tuple[int, int]) -> Case:
    case = resizes.resize((1, 3, *source), size, "bilinear", size < source, torch.uint8, True)
    case.peers["cykooz_resizer"] = lambda: _fast_image_resize(*case.args, size)
    return case


def planes(shape: tuple[int, ...], size: tuple[int, int], mode: str) -> Case:
    case = resizes.resize(shape, size, mode)
    kind = {"bilinear": "linear_onnx", "bicubic": "cubic"}[mode]
    build = lambda ops, x: ops.interpolate(x, list(size), kind, "sizes", axes=[2, 3])
    case.peers["openvino"] = lambda: _openvino(build, *case.args)
    return case


def rotated_photo() -> Case:
    def warp(x: Tensor, theta: Tensor) -> Tensor:
        y = F.grid_sample(x.float(), F.affine_grid(theta, x.shape, align_corners=False), align_corners=False)
        return y.round().to(torch.uint8).contiguous(memory_format=torch.channels_last)

    args = (
        pixels(1, 3, 1080, 1920, dtype=torch.uint8, channels_last=True),
        torch.tensor([[[0.9, 0.1, 0], [-0.3, 0.9, 0]]]),
    )
    return Case(warp, args, {"cv2": lambda: warps.opencv(*args, "bilinear", False)}, tolerance=5e-3)  # one rounding


def sampled_features() -> Case:
    axis = torch.linspace(-1, 1, 240)
    grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1) + pixels(1, 2, 240, 240).movedim(1, -1) / 16
    args = pixels(1, 32, 240, 240), grid.contiguous()
    build = lambda ops, x, grid: ops.grid_sample(x, grid, {"align_corners": True})
    function = lambda x, grid: F.grid_sample(x, grid, align_corners=True)
    return Case(function, args, {"openvino": lambda: _openvino(build, *args)})


def neighbour_sums(nodes: int, degree: int) -> Case:
    x, columns = torch.rand(nodes, 64), torch.randint(nodes, (nodes * degree,), dtype=torch.int32)
    offsets = F.pad(torch.randint(nodes, columns.shape).bincount(minlength=nodes).cumsum(0), (1, 0)).int()
    plan = SegmentPlan.from_offsets(offsets)
    bag = lambda: lambda: F.embedding_bag(columns, x, offsets, mode="sum", include_last_offset=True)
    return Case(lambda x, columns: segment_reduce(x[columns], plan), (x, columns), {"torch.nn.functional": bag})


register("peers/shrink_photo", photo, (1080, 1920), (256, 256))
register("peers/enlarge_photo", photo, (480, 854), (1080, 1920))
register("peers/enlarge_features", planes, (1, 48, 120, 160), (240, 320), "bilinear")
register("peers/enlarge_bicubic", planes, (1, 3, 600, 800), (900, 1200), "bicubic")
register("peers/rotate_photo", rotated_photo)
register("peers/sample_features", sampled_features)
register("peers/held_plan/small", neighbour_sums, 12_000, 16)
register("peers/held_plan/large", neighbour_sums, 300_000, 8)
