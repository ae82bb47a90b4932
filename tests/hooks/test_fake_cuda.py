"""Inductor schedules CUDA tensors a little differently from the CPU tensors that stand in for them elsewhere.

Here it gets fake CUDA tensors. Nothing can run, but every kernel is generated and assembled.
"""

import contextlib
import types
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.codecache import PyCodeCache
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime.hints import DeviceProperties
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from inductor_decomps import decisions, rules
from inductor_decomps.compiler import overlay_of
from inductor_decomps.hooks.compiler import compile_with
from inductor_decomps.hooks.emulation import triton_without_gpu
from inductor_decomps.hooks.recording import recorded
from tests.conftest import needs_triton
from tests.support import Run

pytestmark = [needs_triton, pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of torch")]
aten = torch.ops.aten


def on_fake_cuda(fn, *shapes):
    """Each shape is that of a float tensor, or a (shape, dtype, memory format)."""
    h100 = DeviceProperties("cuda", 0, 132, 90, 9, 65536, 2048, warp_size=32)
    mode, real_to = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True), torch.Tensor.to

    def generate_only(lowered):
        lowered.codegen()
        return types.SimpleNamespace(call=lambda *_: None, key="", __file__="")

    def to(tensor, *args, **kwargs):  # a constant table, on its way to the GPU
        moved = type(tensor) is torch.Tensor and args and getattr(args[0], "type", None) == "cuda"
        return tensor if moved else real_to(tensor, *args, **kwargs)

    patches = [
        torch._inductor.config.patch(cpu_backend="cpp", joint_graph_constant_folding=False, pattern_matcher=False),
        mock.patch("torch._inductor.scheduler.has_triton", lambda: True),
        mock.patch.object(DeviceProperties, "create", lambda device: h100),
        mock.patch.multiple(torch.cuda, get_device_capability=lambda *_: (9, 0), current_device=lambda: 0),
        mock.patch.object(GraphLowering, "compile_to_module", generate_only),
        mock.patch.object(torch.Tensor, "to", to),
    ]
    with triton_without_gpu() as loaded, contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        specs = [spec if isinstance(spec[0], tuple) else (spec, torch.float32, None) for spec in shapes]
        with mode:
            args = [torch.empty(s, dtype=dtype, memory_format=layout, device="cuda:0") for s, dtype, layout in specs]
        graph = torch.fx.Graph()
        inputs = tuple(graph.placeholder(f"input{i}") for i in range(len(args)))
        graph.output((graph.call_function(fn, inputs),))
        with recorded() as graphs, decisions.collected() as made:
            compile_with(overlay_of(rules.NAMES), torch.fx.GraphModule({}, graph), args, {})
        sources = {kernel.source for kernel in graphs[0].kernels}
        for source in sources:
            PyCodeCache.load(source)
        assert [bool(kernel.assemble().asm["cubin"]) for kernel in loaded] == [True] * len(sources)
    return Run([], graphs, made)


def warp(x, theta):
    return aten.grid_sampler_2d(x, aten.affine_grid_generator(theta, x.shape, False), 0, 0, False).relu()


def warp_backward(x, grid):
    return aten.grid_sampler_2d_backward(x, x, grid, 0, 1, True, [True, False])[0]


def pyramid(top, side):
    return (F.interpolate(top, size=side.shape[2:], mode="bilinear") + side).relu()


def labels(x):
    return F.interpolate(x, size=(512, 512), mode="bilinear").argmax(1)


def shrink(x):
    return F.interpolate(x, size=(224, 224), mode="bicubic", antialias=True)


def layer(x, source, target):
    return aten.index_add(torch.zeros_like(x), 0, target, aten.index_select(x, 0, source)).relu()


LAST, EDGES = torch.channels_last, ((10**6,), torch.int64, None)


@pytest.mark.parametrize(
    ("fn", "shapes", "strategy", "kernels", "aten_calls"),
    [
        (warp, [(8, 3, 345, 457), (8, 2, 3)], "Triton sampling", 1, []),
        (warp_backward, [((8, 32, 65, 65), torch.float32, LAST), (8, 65, 65, 2)], "atomic sums", 3, []),
        (pyramid, [(8, 64, 50, 67), (8, 64, 100, 135)], "strips", 1, []),
        (pyramid, [((8, 19, n, n), torch.float32, LAST) for n in (128, 512)], "strips", 1, []),
        (labels, [(4, 150, 128, 128)], "gather", 1, []),
        (shrink, [(4, 3, 720, 1281)], "2 passes", 2, []),
        (layer, [(50_000, 64), EDGES, EDGES], "sorted segment sum", 10, []),
        (layer, [(2**20 + 1, 64), EDGES, EDGES], "sorted segment sum", 4, ["aten.sort"]),
        (layer, [(50_000, 2), EDGES, EDGES], "atomics", 3, []),
    ],
)
def test_kernels_for_cuda_tensors(fn, shapes, strategy, kernels, aten_calls):
    result = on_fake_cuda(fn, *shapes)
    assert strategy in result.strategies[0]
    assert (len(result.kernels), result.aten_calls) == (kernels, aten_calls)


@pytest.mark.parametrize(
    ("fn", "shapes", "choices"),
    [(warp, [(2, 3, 45, 57), (2, 2, 3)], 3), (warp_backward, [(2, 3, 9, 9), (2, 9, 9, 2)], 0)],
)
def test_max_autotune_times_only_kernels_that_can_run_again(fn, shapes, choices):
    with torch._inductor.config.patch(max_autotune=True):
        kernels = on_fake_cuda(fn, *shapes).kernels
    assert (
        sum(kernel.source.count("'num_warps': ") for kernel in kernels if "user_autotune" in kernel.source) == choices
    )
