"""What each main use compiles to: the rewritten graph, the wrapper's allocations and calls, and the kernels.

The files in expected/ are for torch 2.14 with AVX2 vectors. After an intended change, run with EXPECTTEST_ACCEPT=1.
"""

import contextlib
import os
import pathlib
import platform
import re
import textwrap
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from expecttest import assert_eq
from torch._inductor.graph import GraphLowering
from torchvision.ops import roi_align

import inductor_decomps
from harness.compare import channels_last, check, run
from inductor_decomps import ndimage, torch_scatter
from inductor_decomps.codegen.kernel import templates
from inductor_decomps.hooks.compatibility import torch_version
from inductor_decomps.resize.cuda.schedule import Strips
from inductor_decomps.scatter.strategy import Strategy
from inductor_decomps.sparse import Matrix
from tests import graphs
from tests.conftest import needs_triton
from tests.programs.compare import compiling

EXPECTED = pathlib.Path(__file__).parent / "expected"
IS_AS_RECORDED = torch_version() == (2, 14) and platform.machine() == "x86_64"


def leaf(*shape):
    return torch.rand(shape, requires_grad=True)


def warp(x, grid):
    return F.grid_sample(x, grid, align_corners=False)


def affine_warp(x, theta):
    return warp(x, F.affine_grid(theta, x.shape, align_corners=False)).relu()


def graph_layer(x, source, target, weight):
    messages = x[source] * weight[:, None]
    return torch.zeros_like(x).scatter_add(0, target[:, None].expand_as(messages), messages).relu()


def graph(nodes, edges, features):
    return torch.rand(nodes, features), *torch.randint(nodes, (2, edges)), torch.rand(edges)


def attention_scores(x, a, source, target):
    scores = (a[source] + a[target]).exp()
    return torch.zeros_like(a).index_add(0, target, scores), scores.sum(), (x[source] * x[target]).sum(-1)


MATRIX = Matrix(torch.ones(24, 24).triu().to_sparse())
# Each is a function, what makes its arguments, and options for `check`.
CASES = {
    "affine_warp": (affine_warp, lambda: (torch.rand(2, 3, 32, 64), torch.rand(2, 2, 3)), {}),
    "affine_warp_backward": (affine_warp, lambda: (leaf(2, 3, 32, 64).double(), leaf(2, 2, 3).double()), {}),
    "deformable_attention": (
        lambda x, grid, weight: (warp(x, 2 * grid - 1) * weight).sum(-1),
        lambda: (channels_last(torch.rand(2, 16, 8, 8)), torch.rand(2, 8, 4, 2), torch.rand(2, 1, 8, 4)),
        {},
    ),
    "roi_align": (
        lambda x, boxes: roi_align(x, boxes, 2, sampling_ratio=2),
        lambda: (torch.rand(1, 8, 16, 16), torch.tensor([[0, 1.0, 2, 9, 12]])),
        {},
    ),
    "resize_and_sum": (
        lambda top, side: (F.interpolate(top, side.shape[2:], mode="bilinear") + side).relu(),
        lambda: (torch.rand(1, 2, 16, 16), torch.rand(1, 2, 32, 32)),
        {"schedules": [Strips()]},
    ),
    "resize_dynamic": (
        lambda x: F.interpolate(x, (16, 32), mode="bilinear", antialias=True) / 255,
        lambda: (torch.rand(1, 3, 50, 70),),
        {"dynamic": True},
    ),
    "resize_into_loss": (
        lambda x, labels: F.cross_entropy(F.interpolate(x, scale_factor=4, mode="bilinear"), labels),
        lambda: (torch.rand(1, 5, 8, 8), torch.randint(5, (1, 32, 32))),
        {},
    ),
    "resize_by_elements": (lambda x: F.interpolate(x, (9, 20)) + 1, lambda: (torch.rand(1, 2, 16, 30),), {}),
    "resize_whole_pixels": (
        lambda x: F.interpolate(x, scale_factor=2),
        lambda: (channels_last(torch.rand(1, 16, 4, 4)),),
        {},
    ),
    "scatter_sorted": (graph_layer, lambda: graph(24, 400, 16), {"schedules": [Strategy.SORTED]}),
    "scatter_streamed": (
        lambda x, index: x.new_zeros(4, 16).index_add(0, index, x * 2).relu(),
        lambda: (torch.rand(400, 16), torch.randint(4, (400,))),
        {},
    ),
    "scatter_attention_scores": (
        attention_scores,
        lambda: (torch.rand(24, 16), torch.rand(24, 4), *torch.randint(24, (2, 400))),
        {},
    ),
    "scatter_few_rows": (
        lambda x, index, rows: x.index_add(0, index, rows * 2),
        lambda: (torch.rand(4000, 16), torch.randint(4000, (8,)), torch.rand(8, 16)),
        {},
    ),
    "scatter_planes": (
        lambda x, near: (x[:, near] * 2).relu(),
        lambda: (torch.rand(16, 64), torch.randint(64, (256,))),
        {},
    ),
    "gather_by_lines": (
        lambda x, rows, columns: x.gather(2, (rows * 8 + columns).view(2, 1, -1).expand(-1, 3, -1)),
        lambda: (torch.rand(2, 3, 64), torch.randint(8, (2, 12, 1)), torch.randint(8, (2, 1, 16))),
        {},
    ),
    "sparse_matrix_product": (lambda x: (MATRIX @ x).relu(), lambda: (leaf(24, 16),), {}),
    "torch_scatter_max": (
        lambda x, index: torch_scatter.scatter_max(2 * x, index, 0, dim_size=24),
        lambda: (torch.rand(400, 16), torch.randint(24, (400,))),
        {"schedules": [Strategy.SORTED]},
    ),
    "spline_zoom": (
        lambda scan: ndimage.zoom(scan.float(), 1.5, mode="nearest", grid_mode=True).clamp(0, 99),
        lambda: (torch.randint(99, (12, 28), dtype=torch.int16),),
        {},
    ),
    "spline_warp": (
        lambda x, at: ndimage.map_coordinates(x, at, mode="mirror", prefilter=False),
        lambda: (torch.rand(12, 12), torch.rand(2, 8, 32) * 12),
        {},
    ),
    "validity_mask": (
        lambda grid: F.grid_sample(torch.ones(1, 1, 8, 8), grid, align_corners=True) > 0.999,
        lambda: (torch.rand(1, 8, 32, 2) * 3 - 1.5,),
        {},
    ),
    "gaussian_blur": (
        lambda x, taps: F.conv2d(F.pad(x.float(), (2, 2, 2, 2), "reflect"), torch.outer(taps, taps)[None, None]) / 255,
        lambda: (torch.randint(256, (2, 1, 8, 32), dtype=torch.uint8), torch.rand(5)),
        {},
    ),
    "max_pool_backward": (lambda x: F.max_pool2d(x * 2, 2), lambda: (leaf(1, 2, 8, 32),), {}),
    "max_pool_by_windows": (
        lambda x: F.max_pool2d(x * 2, 2, 8, return_indices=True),
        lambda: (torch.rand(1, 2, 10, 32),),
        {},
    ),
    "fold_by_lines": (lambda x: F.fold(x * 2, (4, 18), 3), lambda: (torch.rand(1, 18, 32),), {}),
    "fold_by_planes": (lambda x: F.fold(x * 2, (4, 4), 3, padding=1), lambda: (torch.rand(1, 18, 16),), {}),
    "adaptive_max_pool": (lambda x: F.adaptive_max_pool2d(x.abs(), 3) + 1, lambda: (torch.rand(1, 2, 8, 32),), {}),
    "segments_by_lengths": (
        lambda x, lengths: torch.segment_reduce(x, "sum", lengths=lengths),
        lambda: (torch.rand(12, 16), torch.tensor([5, 0, 7])),
        {},
    ),
}
# Triton has no kernel of ours for these.
ONLY_IN_CPP = (
    "gather_by_lines",
    "resize_by_elements",
    "resize_whole_pixels",
    "scatter_streamed",
    "scatter_attention_scores",
    "scatter_few_rows",
)
ONLY_IN_CPP += ("scatter_planes", "adaptive_max_pool", "max_pool_by_windows", "fold_by_lines", "fold_by_planes")


def _kernel(kernel):
    """Without the pasted headers, and Triton's decorator, which describes the machine."""
    source = re.sub(r"(?s)#ifndef (INDUCTOR_DECOMPS\w+).*?#endif  // \1\n", "", kernel.source)
    source = re.sub(r"(?ms)^@triton_heuristics.*?^\)\n", "", source)
    source = source[source.index("@triton.jit" if kernel.language == "Triton" else 'extern "C"') :]
    return "\n".join(line.rstrip() for line in source.splitlines() if line.strip())


def _wrapper(graph):
    call = re.search(r"(?ms)^    def call\(self, args\):\n.*?(?=^\S)|^def call\(args\):\n.*?(?=^\S)", graph.source)[0]
    return textwrap.dedent(re.sub(r"(?m)^ *(#.*)?\n", "", call)).rstrip()


@contextlib.contextmanager
def _lowered_graphs():
    found, stock = [], GraphLowering.run

    def noting(lowered, *args):
        found.append(graphs.text(lowered.module.graph))
        return stock(lowered, *args)

    with mock.patch.object(GraphLowering, "run", noting):
        yield found


def generated(name, target):
    """The text of a case, and the templates that it renders."""
    fn, make, options = CASES[name]
    args = [each.detach().requires_grad_(each.requires_grad) for each in make()]
    with (
        compiling("generated"),
        torch._inductor.config.patch({"cpp.simdlen": 256, "cpp.threads": 2}),
        _lowered_graphs() as rewritten,
        mock.patch.object(templates(), "_load_template", wraps=templates()._load_template) as load,
    ):
        result = check(fn, *args, fires="", target=target, **options)
    parts = []
    for text, graph in zip(rewritten, result.graphs, strict=True):
        parts += [f"==== {graph.phase}: the graph after the rewrites\n{text}", f"---- wrapper\n{_wrapper(graph)}"]
        parts += [f"---- {kernel.language} kernel\n{_kernel(kernel)}" for kernel in graph.kernels]
    return "\n\n".join(parts) + "\n", {call.args[0] for call in load.call_args_list}


@pytest.mark.parametrize(
    ("name", "target"),
    [(name, "cpp") for name in CASES]
    + [pytest.param(name, "triton", marks=needs_triton) for name in CASES if name not in ONLY_IN_CPP],
)
def test_generated_code(name, target):
    text, used = generated(name, target)
    text, path = f"templates: {', '.join(sorted(used))}\n\n{text}", EXPECTED / f"{name}.{target}.txt"
    if not IS_AS_RECORDED:
        pytest.skip("the values are eager's; Inductor's own text differs on this torch or processor")
    if os.environ.get("EXPECTTEST_ACCEPT"):
        path.write_text(text)
    assert_eq(path.read_text(), text, msg="EXPECTTEST_ACCEPT=1 accepts an intended change")


def test_every_template_is_in_an_expected_file():
    package = pathlib.Path(inductor_decomps.__file__).parent
    shown = {name for path in EXPECTED.iterdir() for name in re.findall(r"[\w/.]+\.jinja", path.read_text())}
    assert {path.relative_to(package).as_posix() for path in package.glob("*/*/*.jinja")} == shown


@pytest.mark.parametrize("name", ["affine_warp", "resize_and_sum", "scatter_sorted"])
def test_off_is_stock(name):
    fn, make, _ = CASES[name]
    args = make()
    kernels = lambda backend: [kernel.source for kernel in run(fn, *args, backend=backend).kernels]
    with compiling("generated"):
        stock, on = kernels("inductor"), kernels("inductor_decomps")
        with inductor_decomps.disabled():
            assert kernels("inductor_decomps") == stock != on
