"""Changing Python numbers compile once, with Python's values and errors."""

import functools
import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torchvision.transforms import v2

import inductor_decomps
from harness.compare import assert_matches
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


class Potential(torch.nn.Module):
    """Takes its own gradient, as published ones do."""

    def __init__(self):
        super().__init__()
        self.radial = torch.nn.Linear(1, 16)

    def forward(self, positions, edges):
        positions.requires_grad_()
        lengths = (positions[edges[0]] - positions[edges[1]]).square().sum(1, True)
        energy = positions.new_zeros(len(positions), 16).index_add(0, edges[1], self.radial(lengths).sin()).tanh().sum()
        return energy, -torch.autograd.grad([energy], [positions], create_graph=True)[0]


def test_training_on_forces_needs_only_the_backend():
    model, positions, edges = Potential(), torch.randn(9, 3), torch.randint(9, (2, 40))

    def step(version):
        energy, forces = version(positions.clone(), edges)
        return [forces, *torch.autograd.grad(energy + forces.square().sum(), [*model.parameters()])]

    with compiling("references"):
        assert_matches(step(torch.compile(model, backend="inductor_decomps")), step(model))


def test_backward_stays_a_graph_break():
    with pytest.raises(torch._dynamo.exc.Unsupported, match="backward"):
        torch.compile(lambda x: x.sum().backward(), backend="inductor_decomps", fullgraph=True)(
            X.clone().requires_grad_()
        )


class Exp(torch.autograd.Function):
    """Its backward reads its own result, through which a second derivative must pass."""

    @staticmethod
    def forward(context, x):
        context.save_for_backward(result := x.exp())
        return result

    @staticmethod
    def backward(context, grad):
        return grad * context.saved_tensors[0]


@torch.compiler.allow_in_graph
class AllowedExp(Exp):
    pass


def test_a_second_derivative_through_a_custom_function_is_right_or_raises():
    def forces(function, weight, x):
        return torch.autograd.grad(function.apply(x * weight).sum(), x, create_graph=True)[0]

    weight, x = torch.tensor(0.7, requires_grad=True), X.clone().requires_grad_()
    gradient = lambda version, function: torch.autograd.grad(version(function, weight, x).square().sum(), weight)
    compiled = functools.partial(torch.compile, forces, backend="inductor_decomps")
    with compiling("references"):
        with pytest.raises(torch._dynamo.exc.Unsupported, match="allow_in_graph"):
            gradient(compiled(fullgraph=True), Exp)
        assert_close(gradient(compiled(fullgraph=True), AllowedExp), gradient(forces, Exp))
        with pytest.raises(RuntimeError, match=r"double backward|donated buffers"):  # as under stock
            gradient(compiled(), Exp)


def test_nested_tuples_of_types_are_no_graph_break():
    fn = lambda x, a: x + isinstance(a, (str, (list, (int, float)))) + isinstance(a, (str, (list,))) * 2
    assert graphs_for(fn, [(X, 1)])[0] == 1


def test_each_class_that_inherits_a_method_has_its_own_recompile_limit():
    class Transform:
        def apply(self, x):
            return x + self.step

    compiled = torch.compile(Transform.apply, backend="inductor_decomps", fullgraph=True)
    with compiling("references"), torch._dynamo.config.patch(recompile_limit=1):
        for step in range(3):
            assert_close(compiled(type("Own", (Transform,), {"step": step})(), X), X + step)
