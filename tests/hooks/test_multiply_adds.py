"""A GPU may fuse a multiply and an add, and Triton's interpreter never does. No coordinate may depend on that."""

import copy
import re
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import roi_align

from harness.compare import channels_last, copy_of, outputs_and_gradients, run
from inductor_decomps.codegen import schedules
from inductor_decomps.codegen.checks import Case
from inductor_decomps.hooks.inspecting.emulation import triton_without_gpu
from inductor_decomps.inspection.cli import all_checks
from inductor_decomps.selfcheck.running import deterministic
from tests import ptx
from tests.conftest import full, needs_triton

pytestmark = needs_triton
# In Triton's own IR. The PTX also has the roundings inside library functions such as `pow`, which are no coordinates.
ROUNDS = re.compile(r"math\.(floor|ceil)|arith\.fpto[su]i|__nv_(floor|ceil|trunc|round|rint|nearbyint)")


def kernels_of(case, **options):
    compiled = torch.compile(case.function, backend="inductor_decomps", fullgraph=True, dynamic=case.dynamic, **options)
    with (
        triton_without_gpu() as kernels,
        schedules.using(*case.schedules),
        deterministic(case.deterministic),
    ):
        outputs_and_gradients(compiled, [*map(copy_of, case.args)])
    return kernels


def may_fuse(kernel):
    return kernel.settings["triton_meta"].get("enable_fp_fusion", True)


def unfused_ptx(kernel):
    unfused = copy.copy(kernel)
    unfused.settings = kernel.settings | {"triton_meta": kernel.settings["triton_meta"] | {"enable_fp_fusion": False}}
    return unfused.assemble().asm["ptx"]


def assert_same_either_way(kernels):
    """Returns how many roundings there are."""
    for kernel in kernels:
        built = kernel.assemble().asm
        if not may_fuse(kernel):
            assert not ptx.unrounded(built["ptx"]), kernel.function.src
        elif ROUNDS.search(built["ttir"]):
            assert not ptx.fusable_coordinates(unfused_ptx(kernel)), kernel.function.src
    return sum(len(ptx.roundings(unfused_ptx(kernel))) for kernel in kernels)


def sampling(mode, align_corners):
    return lambda x, grid: F.grid_sample(x, grid, mode, align_corners=align_corners)


def resizing(mode, **options):
    return lambda x: F.interpolate(x, (50, 61), mode=mode, **options)


def turned_with_its_mask(x, theta):
    grid = F.affine_grid(theta, [1, 1, 9, 11], align_corners=False)
    return sampling("nearest", False)(torch.cat([x, torch.ones_like(x)], 1), grid).unbind(1)


IMAGE, GRID, BOXES = torch.rand(1, 1, 9, 11), torch.rand(1, 4, 5, 2), torch.tensor([[0, 1.0, 2, 9, 12]])
WIDE_PIXELS = channels_last(torch.rand(1, 8, 9, 11))  # CPU eager picks these as CUDA does
CASES = {
    "samples between corners": Case(sampling("bilinear", True), [IMAGE, GRID]),
    "an affine grid and its mask": Case(turned_with_its_mask, [IMAGE, torch.rand(1, 2, 3)]),
    "boxes": Case(lambda x, boxes: roi_align(x, boxes, 3, 0.3, aligned=True), [IMAGE, BOXES]),
    "tables": Case(resizing("bicubic", align_corners=True), [IMAGE], dynamic=True),
    "gathers between corners": Case(resizing("bilinear", align_corners=True), [IMAGE]),
    "gathers between edges": Case(resizing("bilinear"), [IMAGE]),
    "nearest gathers": Case(resizing("nearest-exact"), [WIDE_PIXELS]),
}


@pytest.mark.parametrize("name", CASES)
def test_no_coordinate_depends_on_fusing(name):
    assert assert_same_either_way(kernels_of(CASES[name])) > 0


@full
@pytest.mark.parametrize("check", [each for each in all_checks() if each.primitives], ids=lambda check: check.name)
def test_nor_does_one_in_any_kernel_that_the_checks_reach(check):
    kernels = kernels_of(check.case())
    assert kernels
    assert_same_either_way(kernels)


def test_a_coordinate_that_does_is_found():
    def fraction(x):
        return x * 0.3 - (x * 0.3).floor()

    (kernel,) = kernels_of(Case(fraction, [IMAGE]))
    assert ptx.fusable_coordinates(unfused_ptx(kernel))
    kernel.settings["triton_meta"]["enable_fp_fusion"] = True
    assert ptx.unrounded(kernel.assemble().asm["ptx"])


@pytest.mark.parametrize("mode", [None, "max-autotune-no-cudagraphs"])
def test_inductor_tells_triton_not_to_fuse(mode):
    """Here the kernel goes to Inductor's own autotuner, as on a GPU."""
    (kernel,) = kernels_of(CASES["samples between corners"], mode=mode)
    tuner = kernel.heuristic(**kernel.settings)(kernel.function)
    with (
        triton_without_gpu(),
        mock.patch("triton.compile", side_effect=InterruptedError) as compile,
        pytest.raises(InterruptedError),
    ):
        tuner._precompile_config(tuner.configs[0])
    assert compile.call_args.kwargs["options"]["enable_fp_fusion"] is False


def test_no_approximate_quotient_places_a_boxs_samples():
    (kernel,) = kernels_of(Case(lambda x, boxes: roi_align(x, boxes, 3, sampling_ratio=3), [IMAGE, BOXES]))
    quotients = {each.op for each in ptx.coordinates(kernel.assemble().asm["ptx"]) if each.op.startswith("div.")}
    assert {op for op in quotients if op.endswith("f32")} == {"div.rn.f32"}


@pytest.mark.parametrize("rank", [2, 3])
def test_a_mask_and_its_samples_take_the_same_side_of_an_edge(rank):
    def both(ones, grid):
        return sampling("nearest", False)(ones, grid), sampling("nearest", False)(torch.ones_like(ones), grid)

    sizes, steps = range(3, 12), torch.arange(-8, 9) * 2.0**-24
    grid = torch.zeros(1, *[1] * (rank - 1), 2 * len(steps), rank)
    grid[..., 0] = torch.cat([steps - 1, steps + 1])
    first, *others = ((torch.ones(1, 1, *[2] * (rank - 1), size), grid) for size in sizes)
    results = run(both, *first, also=others, target="triton", dynamic=True).results
    for samples, mask in zip(results[::2], results[1::2], strict=True):
        assert samples.equal(mask) and mask.any() and not mask.all()
