"""One function with all three families, under each way of compiling."""

import os
import pathlib
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from harness.compare import assert_matches, check, eager, outputs_and_gradients, run
from inductor_decomps import decisions, rules
from inductor_decomps.hooks.inspecting.recording import recorded
from tests.conftest import full_on, needs_gpu


def model(x, theta, index):
    y = F.grid_sample(x, F.affine_grid(theta, x.shape, align_corners=False), align_corners=False)
    y = F.interpolate(y, scale_factor=2, mode="bilinear").flatten(1, 2)
    return torch.zeros_like(y).index_add(1, index, y[:, index.flip(0)]).tanh()


def arguments(height=5, width=8, dtype=torch.float64, train=True):
    x, theta = torch.randn(2, 3, height, width, dtype=dtype), torch.randn(2, 2, 3, dtype=dtype) / 2
    return x.requires_grad_(train), theta.requires_grad_(train), torch.randint(9, (20,))


def assert_all_fired(made):
    assert {decision.rule for decision in made if decision.applied} == {"warp", "resize", "scatter"}


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "reduce-overhead"},
        {"mode": "max-autotune"},
        {"options": {"cpp_wrapper": True}},
    ],
    ids=str,
)
@pytest.mark.parametrize("target", ["cpp", pytest.param("cuda", marks=needs_gpu)])
def test_compile_options(target, options):
    assert_all_fired(check(model, *arguments(), fires="", target=target, **options).decisions)


@needs_gpu
def test_cuda_graphs_replay():
    compiled = torch.compile(model, backend="inductor_decomps", mode="reduce-overhead")
    for _ in range(4):
        args = arguments(train=False)
        assert_matches([compiled(*(a.cuda() for a in args))], eager(model, args))


@full_on("triton")
def test_automatic_dynamic_shapes(target):
    others = [arguments(6, 9), arguments(7, 11)]
    assert len(check(model, *arguments(), also=others, fires="", target=target, dynamic=None).graphs) == 4


def test_freezing():
    class Fixed(torch.nn.Module):
        def __init__(self, theta, index):
            super().__init__()
            self.theta, self.index = torch.nn.Parameter(theta), torch.nn.Buffer(index)

        def forward(self, x):
            return model(x, self.theta, self.index)

    x, *constants = arguments(train=False)
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        assert_all_fired(check(Fixed(*constants).eval(), x, fires="").decisions)


def test_a_small_model_trains_as_in_eager():
    """A spatial transformer, an upsampling and a pooling over superpixels learn to follow a shifted image."""

    def predict(x, regions, theta, mix):
        warped = F.grid_sample(x, F.affine_grid(theta.expand(len(x), 2, 3), x.shape, False), align_corners=False)
        features = F.interpolate(warped, scale_factor=2, mode="bilinear").flatten(2).permute(2, 0, 1) @ mix
        return features.new_zeros(12, *features.shape[1:]).index_add(0, regions, features.tanh()) / 80

    def losses(version):
        # The identity would put each point on a pixel, where rounding picks one of two gradients.
        learned = [start.double().requires_grad_() for start in (torch.eye(2, 3) + 0.0137, torch.full((3, 4), 0.1))]
        optimiser, found = torch.optim.Adam(learned, 0.03), []
        for _ in range(50):
            optimiser.zero_grad()
            found.append(F.mse_loss(version(x, regions, *learned), wanted))
            found[-1].backward()
            optimiser.step()
        return torch.stack(found).detach(), *learned

    x, regions = F.interpolate(torch.randn(4, 3, 4, 4).double(), (15, 16), mode="bicubic"), torch.arange(960) // 80
    wanted = predict(
        x, regions, torch.tensor([[0.9, 0.1, 0.2], [0, 1.1, -0.1]]).double(), torch.randn(3, 4).double() / 2
    )
    with recorded(), decisions.collected() as made:
        ours = losses(torch.compile(predict, backend="inductor_decomps", fullgraph=True))
    assert_all_fired(made)
    assert_close(ours, losses(predict))
    assert ours[0][-1] < ours[0][0] / 10


def test_inference_mode():
    args = arguments(train=False)
    with torch.inference_mode():
        result = run(model, *args)
    assert_matches(result.results, eager(model, args))
    assert_all_fired(result.decisions)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_autocast_keeps_the_dtypes_that_dynamo_traced(device):
    def fn(x, grid, weight):
        with torch.autocast(device, torch.bfloat16):
            y = F.conv2d(x, weight)
            return F.interpolate(y, scale_factor=2, mode="bilinear"), F.grid_sample(y, grid, align_corners=True)

    args = (torch.randn(1, 3, 6, 6), torch.rand(1, 4, 4, 2), torch.randn(4, 3, 1, 1))
    ours, stock = (run(fn, *args, target=device, backend=name) for name in ("inductor_decomps", "inductor"))
    assert len(ours.strategies) == 2
    assert_matches(ours.results, stock.results)
    assert [r.dtype for r in ours.results] == [r.dtype for r in stock.results]


@pytest.mark.parametrize(
    "fn",
    [
        lambda *args: checkpoint(model, *args, use_reentrant=False),
        lambda *args: torch.func.grad(lambda *a: model(*a).square().sum(), (0, 1))(*(a.detach() for a in args)),
        lambda x, theta, index: torch.vmap(model, (0, None, None))(torch.stack([x, x * 2]), theta, index),
        lambda x, theta, index: torch.cond(
            index[0] < 99, model, lambda *a: model(*a) * 2, (x.detach(), theta.detach(), index)
        ),
    ],
    ids=["checkpoint", "grad", "vmap", "cond"],
)
def test_transforms(fn):
    assert_all_fired(check(fn, *arguments(), fires="").decisions)


def test_the_thread_count_can_change_after_compiling():
    compiled, args = torch.compile(model, backend="inductor_decomps"), arguments(60, 80)
    torch.set_num_threads(1)
    want = outputs_and_gradients(model, args)
    with torch.compiler.set_stance("default"), recorded(), decisions.collected() as made:
        for threads in (1, 3, 2):
            torch.set_num_threads(threads)
            assert_close(outputs_and_gradients(compiled, args), want)
    assert_all_fired(made)


def test_each_family_has_a_case_for_other_vector_units(ci_tier):
    marked = (item for item in ci_tier if item.get_closest_marker("on_each_vector_unit"))
    assert {item.path.parent.name for item in marked} >= set(rules.NAMES)


@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_other_vector_units(capability):
    """pytest fails a run that selects nothing."""
    if torch.backends.cpu.get_cpu_capability() not in {"default": ("AVX2", "AVX512"), "avx2": ("AVX512",)}[capability]:
        pytest.skip("the other tests already run on it, or this CPU lacks it")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command += ["-m", "on_each_vector_unit", "-k", "not triton and not cuda"]
    settings, root = os.environ | {"ATEN_CPU_CAPABILITY": capability}, pathlib.Path(__file__).parents[2]
    done = subprocess.run(command, env=settings, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout[-4000:]
