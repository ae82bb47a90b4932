"""Changing Python numbers compile once, with Python's values and errors."""

import math
import os
import random
import subprocess
import sys
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torchvision.transforms import v2

import inductor_decomps
from inductor_decomps import ndimage
from inductor_decomps.hooks import dynamo
from inductor_decomps.hooks.compatibility import torch_version
from inductor_decomps.sparse import Matrix
from inductor_decomps.stock import hoisting
from tests.conftest import full, needs_triton
from tests.programs.compare import compiling
from tests.scatter.support import checked_on

X = torch.linspace(-2, 2, 12).view(3, 4)
NUMBERS = [(0.3, 1.7), (0.9, 2.3), (1.4, 0.6), (0.01, 5.5), (2.6, 1.1)]


def graphs_for(fn, calls, mode="references", **options):
    """Checks every call against eager."""
    result = checked_on(mode, fn, *calls[0], also=calls[1:], fires=None, **{"dynamic": None, **options})
    return torch._dynamo.utils.counters["stats"].pop("unique_graphs"), result


@pytest.fixture(autouse=True)
def _count_from_zero():
    torch._dynamo.utils.counters.clear()


USES = {
    "a matrix": lambda x, a, b: x[:, :2] @ torch.tensor([[math.cos(a), -math.sin(a)], [math.sqrt(b), len(x) / b]]),
    "as_tensor": lambda x, a, b: x + torch.as_tensor(math.radians(a % 1)).add_(1),
    "arithmetic": lambda x, a, b: (a - x * math.tan(a) / max(a, b)).mul_(abs(a) ** b),
    "more of math": lambda x, a, b: x * math.exp(a) + math.log(b) * math.atan2(a, b) - math.hypot(a, len(x)),
    "a branch": lambda x, a, b: x * a if math.exp(a) > 0.5 else x,
    "bounds": lambda x, a, b: torch.where(x > a, x.detach().clamp(min=-1.0, max=b), math.sin(a)).lerp(x, 1 / b),
    "fills": lambda x, a, b: torch.full_like(x, a) + x.new_full([4], b) + x.masked_fill(x > 0, math.cos(b)),
    "linspace": lambda x, a, b: x * torch.linspace(-a, b, 4),
}


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("name", USES)
def test_the_second_graph_serves_every_value(name, dynamic):
    calls = [(X.clone().requires_grad_(), *numbers) for numbers in NUMBERS]
    assert graphs_for(USES[name], calls, dynamic=dynamic)[0] <= 2


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int64])
def test_dtypes_and_double_precision_are_kept(dtype):
    fn = lambda x, a: (x * math.sin(a), x[0, 0] + a, torch.tensor([(a + 1e-12) - a], dtype=torch.float64))
    compiled, x = torch.compile(fn, backend="inductor_decomps"), (X * 4).to(dtype)
    with compiling("references"):
        for a in (0.1, 0.2, 0.3):
            assert_close(compiled(x, a), fn(x, a))
            assert compiled(x, a)[2] == fn(x, a)[2]


@pytest.mark.parametrize(("a", "error"), [(-1.0, ValueError), (0.0, ZeroDivisionError), (1e9, OverflowError)])
def test_pythons_errors_are_raised(a, error):
    compiled = torch.compile(lambda x, a: x * (math.sqrt(a) + 1 / a + math.exp(a)), backend="inductor_decomps")
    with compiling("references"):
        compiled(X, 1.5), compiled(X, 2.5)
        with pytest.raises(error):
            compiled(X, a)


def test_a_use_that_needs_a_constant_is_left_to_stock():
    fn = lambda x, a: x.norm(p=1 + a) * math.cos(a)
    assert graphs_for(fn, [(X, a) for a, _ in NUMBERS[:3]])[0] == 3


def test_a_size_from_a_float():
    fn = lambda x, a: F.pad(x, (0, math.ceil(x.shape[1] * math.exp(a))), value=1.0).cumsum(1) * a
    assert graphs_for(fn, [(X, a) for a, _ in NUMBERS])[0] <= 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32])
def test_linspace_has_eagers_values_at_every_length(dtype):
    fn = lambda x: torch.linspace(-0.7, (len(x) - 1) / 3, steps=2 * len(x) - 1, dtype=dtype)
    compiled = torch.compile(fn, backend="inductor_decomps", fullgraph=True, dynamic=True)
    with compiling("references"):
        assert all(torch.equal(compiled(x), fn(x)) for x in map(torch.ones, (5, 40, 333, 2)))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("cpp", {"mode": "bilinear"}),
        pytest.param("triton", {"mode": "bilinear"}, marks=[needs_triton, full]),
        pytest.param("cpp", {"mode": "bicubic", "antialias": True}, marks=full),
        ("references", {"mode": "nearest"}),
        ("references", {"mode": "bilinear", "antialias": True}),
        ("references", {"mode": "bicubic", "align_corners": True}),
        ("references", {"mode": "nearest-exact", "recompute_scale_factor": True}),
    ],
    ids=str,
)
def test_a_changing_scale_factor(mode, options):
    fn, x = lambda x, scale: F.interpolate(x, scale_factor=scale, **options).sin(), torch.rand(1, 2, 37, 50)
    count, result = graphs_for(fn, [(x.requires_grad_(), scale) for scale in (1.3, 0.71, 1.7, 2.5, 0.3, 3.0)], mode)
    assert count == 3  # the third is the second with its sizes as inputs
    assert not result.reasons and (mode == "references" or len(result.strategies) == 4)


def test_a_changing_scale_factor_beside_a_tensor_subclass():
    matrix = Matrix(torch.eye(3).to_sparse_csr())
    fn = lambda x, scale: (F.interpolate(x, scale_factor=scale, mode="bilinear"), torch.sparse.mm(matrix, X))
    result = graphs_for(fn, [(torch.rand(1, 2, 9, 14), scale) for scale in (1.3, 1.7, 2.5)], "generated")[1]
    assert len(result.graphs) == 2 and not result.reasons


def test_a_scale_that_only_rounds_to_the_same_size_is_still_atens():
    fn, x = lambda x, scale: F.interpolate(x, scale_factor=scale, mode="bilinear"), torch.rand(1, 2, 9, 11)
    assert "only rounds" in graphs_for(fn, [(x, scale) for scale in (1.5, 1.7, 1.01)])[1].reasons[0]


def test_with_dynamic_shapes_a_scale_that_never_changes_stays_a_constant():
    layer = torch.nn.Upsample(scale_factor=2.0, mode="bilinear")
    assert graphs_for(lambda x: layer(x), [(torch.rand(1, 2, n, n + 1),) for n in (5, 9)], dynamic=True)[0] == 1


@pytest.mark.parametrize("backend", ["eager", "inductor_decomps"])
def test_with_the_rules_off_dynamo_is_as_in_stock(backend):
    """It compiles for each length, and for each value."""
    fn = lambda x, a: torch.linspace(0, 1, len(x)) * math.exp(a)
    compiled = torch.compile(fn, backend=backend)
    with compiling("references"), (inductor_decomps.enabled if backend == "eager" else inductor_decomps.disabled)():
        for length, a in [(3, 0.1), (4, 0.2), (5, 0.2), (5, 0.3)]:
            compiled(torch.ones(length), a)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 4


@full
def test_torchvisions_rotate_compiles_twice():
    fn = lambda x, angle: v2.functional.rotate(x, angle, v2.InterpolationMode.BILINEAR)
    calls = [(torch.rand(3, 9 + n, 14 + 2 * n), random.Random(n).uniform(-30, 30)) for n in range(4)]
    count, result = graphs_for(fn, calls, "cpp")
    assert count == 2 and not result.aten_calls and "sampling" in result.strategies[-1]


def same_as_eager(fn, numbers, x=X, **options):
    """Values and gradients. Returns how many graphs that took."""
    return graphs_for(fn, [(x, number) for number in numbers], fullgraph=False, **options)[0]


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x, rate):
        context.factor = math.exp(rate)
        return x * context.factor

    @staticmethod
    def backward(context, grad):
        return grad * context.factor, None


@torch.compiler.allow_in_graph
def mul(x, factor):
    """Named like one of torch's."""
    return x * 2 if torch.is_tensor(factor) else x * factor


def in_a_checkpoint(fn, *args):
    return checkpoint(fn, *args, use_reentrant=False)


LEFT_TO_STOCK = {
    "inside a checkpoint": lambda x, a: in_a_checkpoint(lambda x: x * math.exp(a), x),
    "passed to a checkpoint": lambda x, a: in_a_checkpoint(torch.mul, x, math.exp(a)),
    "a size before a checkpoint": lambda x, a: in_a_checkpoint(torch.sin, F.interpolate(x[None], scale_factor=4 * a)),
    "inside a custom Function": Scale.apply,
    "a bound with a gradient": lambda x, a: (x - x[0, 0].detach()).clamp(0, math.exp(a)),
    "the user's own function": lambda x, a: mul(x, math.exp(a)),
    "an integer tensor": lambda x, a: x * torch.tensor([4 * a], dtype=torch.int64),
}


@pytest.mark.parametrize("name", LEFT_TO_STOCK)
def test_any_other_use_is_as_in_stock(name):
    """Which compiles for each value."""
    assert same_as_eager(LEFT_TO_STOCK[name], [0.6, 0.7, 0.8, 1.3], X.clone().requires_grad_()) == 4


def caught(function, a):
    try:
        return function(a)
    except (ArithmeticError, ValueError):
        return 9.0


@pytest.mark.parametrize(("function", "last"), [(math.exp, 1000.0), (math.sqrt, -1.0), (lambda a: 1 / a, 0.0)])
def test_an_error_that_the_program_catches(function, last):
    fn = lambda x, a: x * torch.tensor([caught(function, a)])
    assert same_as_eager(fn, [1.5, 2.5, 3.5]) == 2
    same_as_eager(fn, [1.5, 2.5, last, 3.5])


def test_an_error_comes_after_earlier_writes_and_needs_no_reader():
    compiled = torch.compile(lambda x, a: (x.add_(a), math.log(a))[0], backend="inductor_decomps")
    x = torch.zeros(2)
    with compiling("references"):
        compiled(x, 1.0), compiled(x, 2.0)
        with pytest.raises(ValueError, match="domain"):
            compiled(x, -8.0)
    assert x.tolist() == [-5, -5]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_number_that_its_tensor_cannot_hold(dtype):
    fn = lambda x, a: (x < a, x == a)
    compiled, x = torch.compile(fn, backend="inductor_decomps"), torch.tensor([0.1, 0.3, 5], dtype=dtype)
    if torch_version() < (2, 14):  # the first graph is stock's, which in torch 2.11 compares a half with a float32
        compiled(x, 0.2)
    for a in (0.1, 0.3, 0.1, 1e100, math.inf):
        assert_close(compiled(x, a), fn(x, a))


def test_numbers_that_leave_the_graph_are_pythons():
    fn = lambda x, a: (x[: int(a * 4)] * 2, repr(int(a * 4)), int(a * 4), math.exp(a), f"{math.exp(a):.2f}")
    plain = lambda x, a: (x[: int(a * 4)] * 2, int(a * 4), math.exp(a))
    for each in (fn, plain):
        compiled = torch.compile(each, backend="inductor_decomps")
        with compiling("references"):
            assert all(repr(compiled(X, a)) == repr(each(X, a)) for a in (0.3, 0.55, 0.8))


def test_a_scale_and_a_size_that_change_together_compile_twice():
    fn = lambda x, scale: F.interpolate(x, scale_factor=scale, mode="bilinear")
    calls = [(torch.rand(1, 2, 9 + 2 * n, 14 + n), 1.3 + n / 5) for n in range(4)]
    assert len(graphs_for(fn, calls, "generated")[1].graphs) == 2


def test_a_changing_float_is_not_copied_to_a_gpu():
    def fn(x, a):
        matrix = torch.tensor([[a, 1.0], [0.0, math.cos(a)]], device=x.device)
        return matrix.sum() * x + torch.full_like(x, a), x.clone().fill_(a)

    graphs = []

    def backend(module, inputs):
        return hoisting.compile_hoisted(lambda module, _: graphs.append(module) or module.forward, module, inputs)

    with inductor_decomps.enabled(), mock.patch.object(hoisting, "_is_on_the_host", lambda device: False):
        compiled = torch.compile(fn, backend=dynamo.named(backend, "inductor"))
        for a in (0.1, 0.2, 0.3):
            assert_close(compiled(X, a), fn(X, a))
    hoisted = [node for node in graphs[1].graph.nodes if node.name.startswith("hoisted")]
    assert len(hoisted) == 4 and all(user.target is hoisting._assembled for node in hoisted for user in node.users)
    numbers = torch.tensor([[-0.0, math.nan, 3], [4, math.inf, 6]])
    assert_close(hoisting._assembled((2, 3), numbers.device, *numbers.flatten()), numbers, equal_nan=True)


def test_aot_compile_takes_a_float():
    fn = lambda x, by: torch.mul(x, by)
    with torch._dynamo.config.patch(enable_aot_compile=True):
        compiled = torch.compile(fn, backend="inductor_decomps", fullgraph=True, dynamic=True)
        assert_close(compiled.aot_compile(((X, 2.0), {}))(X, 2.0), X * 2)


def test_the_precompile_cache_takes_a_changing_float(tmp_path):
    (script := tmp_path / "serve.py").write_text("""
import torch
def scaled(x, by):
    return torch.mul(x, by)
compiled = torch.compile(scaled, backend="inductor_decomps")
assert [compiled(torch.ones(1), by).item() for by in (2.0, 3.0, 4.0)] == [2, 3, 4]
torch.compiler.save_cache_artifacts()
""")
    settings = os.environ | {"TORCH_CACHING_PRECOMPILE": "1", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    for _ in ("cold", "warm"):
        done = subprocess.run([sys.executable, script], env=settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]


def test_a_spline_of_an_image_whose_size_comes_from_a_float():
    def fn(x, at, share):
        part = x[..., : 1 + int(3 * min(abs(share), 2.0))] * 2
        return ndimage.map_coordinates(part, at, mode="mirror")

    compiled, x, at = torch.compile(fn, backend="inductor_decomps"), torch.rand(2, 5, 6), torch.rand(2, 3, 5) * 4
    with compiling("references"):
        for share in (0.5, 1.3, 0.7, 1.7):
            assert_close(compiled(x, at, share), fn(x, at, share), atol=1e-4, rtol=0)
