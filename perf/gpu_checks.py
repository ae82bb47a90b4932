"""What must hold on a GPU, most important first. Each check takes "cuda", or "triton" for a rehearsal."""

import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.cpp_extension import CUDA_HOME

from harness.compare import assert_matches, channels_last, check, copy_of, eager, outputs_and_gradients, run
from inductor_decomps import enabled, sparse
from inductor_decomps.codegen import checks, launches
from inductor_decomps.inspection.cli import all_checks, kernel_checks
from inductor_decomps.scatter.cuda.schedule import TorchSort
from inductor_decomps.scatter.strategy import Strategy
from inductor_decomps.selfcheck.running import deterministic

Check = Callable[[str], Any]


class Skipped(Exception):
    pass


def _leaf(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape).to(dtype).requires_grad_()


def _grid(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return (torch.rand(shape) * 2.4 - 1.2).to(dtype).requires_grad_()


def _sample(mode: str = "bilinear", padding: str = "zeros", align: bool = False) -> Callable[..., Tensor]:
    return lambda x, grid: F.grid_sample(x, grid, mode, padding, align)


def _affine(x: Tensor, theta: Tensor) -> Tensor:
    return _sample()(x, F.affine_grid(theta, x.shape, align_corners=False))


def _resize(**options: Any) -> Callable[..., Tensor]:
    return lambda x: F.interpolate(x, **options)


def _layer(x: Tensor, edges: Tensor, reduce: str = "sum") -> Tensor:
    messages = x[edges[0]].tanh()
    return x.scatter_reduce(0, edges[1, :, None].expand_as(messages), messages, reduce)


def _graph(dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
    """Half of the edges lead to one node."""
    return _leaf(40, 20, dtype=dtype), torch.randint(40, (2, 3000)) * (torch.rand(2, 3000) < 0.5)


def _all_three(x: Tensor, theta: Tensor, edges: Tensor) -> Tensor:
    return _layer(F.interpolate(_affine(x, theta), scale_factor=2, mode="bilinear").flatten(0, 2), edges)


def _all_three_args() -> tuple[Tensor, ...]:
    wide = torch.float64
    return _leaf(2, 3, 7, 9, dtype=wide), _leaf(2, 2, 3, dtype=wide), torch.randint(80, (2, 900))


def _values(function: Callable[..., Any], make: Callable[[], Any], **options: Any) -> Check:
    return lambda target: check(function, *make(), fires="", target=target, **options)


def self_checks(target: str) -> None:
    """What a first use on this GPU would run."""
    results = kernel_checks(torch.device("cuda" if target == "cuda" else "cpu"))
    assert not (failed := [result for result in results if result[-1] != "ok"]), failed


def _as_a_user(own: checks.Check, target: str) -> None:
    """A family's case, through `torch.compile` and with the tests' tighter tolerance."""
    case = own.case()
    options = {"schedules": case.schedules, "dynamic": case.dynamic, "reference": case.reference}
    with deterministic(case.deterministic), launches.watched() as launched:
        result = check(case.function, *case.args, fires=None, target=target, **options)
    assert own.rule in {decision.rule for decision in result.decisions}, result.summary()
    assert set(own.kernels) <= set(launched), launched


def _deform_conv(target: str) -> None:
    if not importlib.util.find_spec("torchvision"):
        raise Skipped("torchvision is not installed")
    from torchvision.ops import deform_conv2d

    args = (_leaf(*shape, dtype=torch.float64) for shape in ((1, 4, 12, 14), (1, 18, 10, 12), (3, 4, 3, 3)))
    check(lambda *args: deform_conv2d(*args), *args, fires="", target=target)


def _needs_gpu(target: str) -> None:
    if target != "cuda":
        raise Skipped("it needs a GPU")


def cuda_graphs(target: str) -> None:
    """The first calls warm up and record, and the later ones replay."""
    _needs_gpu(target)
    compiled = torch.compile(_all_three, backend="inductor_decomps", mode="reduce-overhead")
    for _ in range(4):
        args = _all_three_args()
        torch.compiler.cudagraph_mark_step_begin()
        assert_matches(
            outputs_and_gradients(compiled, [copy_of(a, device="cuda") for a in args]), eager(_all_three, args)
        )
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"], "Inductor did not capture the graph"


def _compile_with_the_caches_on(hits: int) -> None:
    args, compiled = _all_three_args(), torch.compile(_all_three, backend="inductor_decomps")
    assert_matches(outputs_and_gradients(compiled, [copy_of(a, device="cuda") for a in args]), eager(_all_three, args))
    assert torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"] == hits


def compile_workers_and_a_warm_cache(target: str) -> None:
    """The first process builds its kernels in a pool of workers, and the second finds both graphs in the cache."""
    _needs_gpu(target)
    settings = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "4", "TORCH_COMPILE_CACHE_KEY_TAG": uuid.uuid4().hex}
    for hits in (0, 2):
        code = f"import {__name__} as checks; checks._compile_with_the_caches_on({hits})"
        subprocess.run([sys.executable, "-c", code], env=settings, check=True)


class _Packaged(torch.nn.Module):
    def forward(self, x: Tensor, theta: Tensor, edges: Tensor, lengths: Tensor) -> Tensor:
        return torch.segment_reduce(_all_three(x, theta, edges), "sum", lengths=lengths)


def a_package(target: str) -> None:
    """AOTInductor times each kernel on made-up inputs, whose lengths add up to nothing."""
    _needs_gpu(target)
    if not CUDA_HOME:
        raise Skipped("AOTInductor needs a CUDA toolkit")
    args = tuple(each.detach().cuda() for each in (*_all_three_args(), torch.tensor([50, 0, 34])))
    with enabled(), tempfile.TemporaryDirectory() as folder:
        program = torch.export.export(_Packaged(), args)
        path = torch._inductor.aoti_compile_and_package(program, package_path=f"{folder}/model.pt2")
        assert_matches([torch._inductor.aoti_load_package(path)(*args)], [_Packaged()(*args)])


def repeatable_gradients(target: str) -> None:
    torch.use_deterministic_algorithms(True)
    args = _all_three_args()
    results = run(_all_three, *args, also=[args], target=target).results
    assert all(map(torch.equal, results[:3], results[3:])), "two calls differ"
    assert_matches(results[:3], eager(_all_three, args))


def bad_index(target: str) -> None:
    x, edges = _graph()
    edges[1, 77] = len(x)
    try:
        run(_layer, x, edges, target=target, schedules=[Strategy.SORTED]).results[0].cpu()
    except Exception as error:
        assert "assert" in str(error).lower() or "out of bounds" in str(error), error
    else:
        raise AssertionError("an index out of range went unnoticed")


def a_batch_past_65535(target: str) -> None:
    _needs_gpu(target)
    both = lambda x, grid: F.interpolate(_sample()(x, grid), scale_factor=2, mode="bicubic")
    check(both, _leaf(70_000, 1, 2, 2), _grid(70_000, 2, 2, 2).detach(), fires="", target=target)


def offsets_past_32_bits(target: str) -> None:
    """Only the fused consumer reads the large tensor."""
    _needs_gpu(target)
    large = torch.zeros(4, 2**30, dtype=torch.uint8, device="cuda")
    large[:, :16] = torch.arange(64, device="cuda").view(4, 16)
    function = lambda x, grid, large: _sample()(x, grid) + large[:, :16].view(4, 1, 4, 4)
    args = torch.rand(4, 1, 5, 5, device="cuda"), torch.rand(4, 4, 4, 2, device="cuda"), large
    assert_matches([torch.compile(function, backend="inductor_decomps")(*args)], [function(*args)])


def autocast(target: str) -> None:
    def function(x: Tensor, grid: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(x.device.type, torch.bfloat16):
            y = F.conv2d(x, weight)
            return F.interpolate(y, scale_factor=2, mode="bilinear"), _sample(align=True)(y, grid)

    args = torch.randn(1, 3, 6, 6), torch.rand(1, 4, 4, 2), torch.randn(4, 3, 1, 1)
    ours, stock = (run(function, *args, target=target, backend=name) for name in ("inductor_decomps", "inductor"))
    assert ours.strategies and [r.dtype for r in ours.results] == [r.dtype for r in stock.results]
    assert_matches(ours.results, stock.results)


def sparse_selection(target: str) -> None:
    _needs_gpu(target)
    dense, index = torch.rand(300, 400, device="cuda").round(), torch.randint(300, (500,), device="cuda")
    for tensor in (dense.to_sparse(), dense.to_sparse_csr()):
        for dim in (0, 1):
            assert torch.equal(sparse.index_select(tensor, dim, index).to_dense(), dense.index_select(dim, index))


def _wide_pixels() -> Tensor:
    return channels_last(torch.randn(2, 20, 9, 11)).requires_grad_()


_HALF = torch.bfloat16

CHECKS: dict[str, Check] = {"self checks": self_checks}
CHECKS |= {f"{own.rule}: {own.name}": functools.partial(_as_a_user, own) for own in all_checks() if own.primitives}
# Spellings and mixtures that no family's check has.
CHECKS |= {
    "warp by cuDNN's options": _values(
        _sample(align=True), lambda: (_leaf(2, 3, 7, 9), _grid(2, 5, 11, 2)), dynamic=True
    ),
    "warp of wide pixels": _values(_sample("bicubic", "reflection"), lambda: (_wide_pixels(), _grid(2, 5, 11, 2))),
    "nearest warp in half precision": _values(
        _sample("nearest"), lambda: (_leaf(2, 3, 7, 9, dtype=_HALF), _grid(2, 5, 11, 2, dtype=_HALF))
    ),
    "deform_conv2d": _deform_conv,
    "resize of a half volume": _values(
        _resize(scale_factor=2, mode="trilinear"), lambda: (_leaf(1, 2, 4, 5, 6, dtype=_HALF),)
    ),
    "gradient of a scatter by radix sort": _values(_layer, _graph, schedules=[Strategy.SORTED]),
    "gradient of a scatter by torch.sort": _values(
        functools.partial(_layer, reduce="amax"), _graph, schedules=[Strategy.SORTED, TorchSort()]
    ),
    "scatter in half precision": _values(lambda x, edges: x.index_add(0, edges[1], x[edges[0]]), lambda: _graph(_HALF)),
    "dynamic shapes": _values(_all_three, _all_three_args, dynamic=True),
}
_OTHERS = (
    cuda_graphs,
    compile_workers_and_a_warm_cache,
    a_package,
    repeatable_gradients,
    bad_index,
    a_batch_past_65535,
    offsets_past_32_bits,
    autocast,
    sparse_selection,
)
CHECKS |= {each.__name__.replace("_", " "): each for each in _OTHERS}
