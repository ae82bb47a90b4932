"""Inductor schedules CUDA tensors a little differently from the CPU tensors that stand in for them elsewhere.

Here it gets fake CUDA tensors. Nothing can run, but every kernel is generated and assembled.
"""

import importlib.util
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.utils.cpp_extension import include_paths

import inductor_decomps
from harness.compare import Run, check, run
from harness.fake_cuda import lowered
from inductor_decomps.hooks.eager import cpp_compiler
from tests.conftest import full, needs_triton

pytestmark = [needs_triton, pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of torch")]
aten = torch.ops.aten


def on_fake_cuda(fn, *shapes):
    """Each shape is that of a float tensor, or a (shape, dtype, memory format)."""
    specs = [spec if isinstance(spec[0], tuple) else (spec, torch.float32, None) for spec in shapes]
    result = lowered(
        fn, [torch.empty(s, dtype=dtype, memory_format=layout, device="meta") for s, dtype, layout in specs]
    )
    for launch in result.launches[90]:
        assert launch.spilled_bytes == 0, launch
    return Run([], result.graphs, result.decisions)


def warp(x, theta):
    return aten.grid_sampler_2d(x, aten.affine_grid_generator(theta, x.shape, False), 0, 0, False).relu()


def warp_backward(x, grid):
    return aten.grid_sampler_2d_backward(x, x, grid, 0, 1, True, [True, False])[0]


def by_cudnn(x, grid):
    y = F.grid_sample(x, grid, align_corners=True)
    return aten.cudnn_grid_sampler_backward(x, grid, y)


def pyramid(top, side):
    return (F.interpolate(top, size=side.shape[2:], mode="bilinear") + side).relu()


def labels(x):
    return F.interpolate(x, size=(512, 512), mode="bilinear").argmax(1)


def shrink(x):
    return F.interpolate(x, size=(224, 224), mode="bicubic", antialias=True)


def layer(x, source, target):
    return aten.index_add(torch.zeros_like(x), 0, target, aten.index_select(x, 0, source)).relu()


LAST, EDGES = torch.channels_last, ((4 * 10**6,), torch.int64, None)


@pytest.mark.parametrize(
    ("fn", "shapes", "strategy", "kernels", "aten_calls"),
    [
        (warp, [(8, 3, 345, 457), (8, 2, 3)], "Triton sampling", 1, []),
        (warp_backward, [((8, 32, 65, 65), torch.float32, LAST), (8, 65, 65, 2)], "atomic sums", 3, []),
        (by_cudnn, [(8, 3, 65, 65), (8, 65, 65, 2)], "Triton sampling", 5, []),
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


# Their headers need a whole CUDA toolkit.
NO_SMALL_FLOATS = [f"-D__CUDA_{name}_H__" for name in ("FP16", "BF16", "FP8")]


@full
def test_a_package_launches_our_kernels_and_its_source_compiles():
    fn = lambda x, theta, y, edges: (
        warp(x, theta).sum() + F.interpolate(x, (700, 900), mode="bicubic").amax() + layer(y, *edges)
    )
    args = [torch.empty(shape, device="meta") for shape in ((2, 3, 300, 400), (2, 2, 3), (50_000, 64))]
    edges = torch.empty(2, 4 * 10**6, dtype=torch.int64, device="meta")
    (graph,) = lowered(fn, [*args, edges], packaged=True).graphs
    for primitive in ("sample", "resample", "sort_edges", "segment_reduce"):
        assert f"launchKernel(kernels_.triton_tem_decomps_{primitive}_" in graph.source
    folders = [*include_paths(), Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/include"]
    command = [
        cpp_compiler(),
        "-std=c++20",
        "-fsyntax-only",
        "-DUSE_CUDA",
        *NO_SMALL_FLOATS,
        *(f"-I{each}" for each in folders),
        "-xc++",
        "-",
    ]
    subprocess.run(command, input=graph.source, text=True, check=True)


def test_cudnns_op_is_traced_with_dynamic_sizes_only_while_the_rule_is_on():
    """CPU tensors reach it only by name. Fake ones need no cuDNN."""
    args = torch.rand(2, 3, 7, 9, requires_grad=True), torch.rand(2, 5, 6, 2, requires_grad=True)
    by_name, want = (
        lambda *args: torch.cudnn_grid_sampler(*args),
        lambda *args: F.grid_sample(*args, align_corners=True),
    )
    check(by_name, *args, reference=want, fires="sampling", target="triton", dynamic=True)
    with pytest.raises(Exception, match="cudnn_grid_sampler"):
        run(by_name, *args, backend="eager", dynamic=True)
    with inductor_decomps.disabled(), pytest.raises(NotImplementedError):
        by_name(*(arg.to("meta") for arg in args))
