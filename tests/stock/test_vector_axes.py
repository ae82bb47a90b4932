"""How the loops that Inductor writes for our formulas are split, and take their vectors."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.cpu_vec_isa import pick_vec_isa

import inductor_decomps
from harness.compare import channels_last, check, run
from tests.conftest import on_each_vector_unit
from tests.programs.compare import compiling
from tests.scatter.support import checked_on
from tests.stock.test_loops import HAS_VECTORS


def loops_of(result):
    return "".join(kernel.source.rpartition('extern "C"')[2] for kernel in result.kernels)


def divides(result):
    return bool(re.search(r"x\d\w*\) % ", loops_of(result)))


@on_each_vector_unit
def test_short_steps_are_picked_from_whole_vectors():
    """Each line has a whole vector with no padding, one with some, and a partial one."""

    def fn(x):
        return [F.unfold(y, (1, 3), 1, (0, pad), step).sum(1) for y, step, pad in cases(x)]

    def cases(x):
        return [(x, 2, 0), (x, 3, 1), (x, 4, 1), (x.flip(-1), 1, 1), (x.flip(-1), 2, 1), (x.flip(-1), 3, 0)]

    result = check(fn, torch.randn(2, 3, 1, 187), fires=None)
    assert {*re.findall(r"load_stepped<.*?, (-?\d)>", loops_of(result))} == (
        {"2", "3", "4", "-1", "-2", "-3"} if HAS_VECTORS else set()
    )


@on_each_vector_unit
def test_a_changing_step_is_right_at_any_value():
    def fn(x):
        return F.pad(x.flip(-1), [1] * 4, "replicate"), F.max_pool2d(x, 3, 1, 1)

    first, *others = ([torch.randn(5, 3, 9, 43 * step)[..., ::step]] for step in (2, 4, 7))
    result = check(fn, *first, also=others, fires="padding", dynamic=True)
    assert len(result.graphs) == 1
    assert {*re.findall(r"load_stepped<.*?, (-?\d)>", loops_of(result))} == ({"2", "-2"} if HAS_VECTORS else set())


def test_a_few_elements_of_a_changing_line_are_gathered_by_scalar_code():
    short, long = (torch.randn(2, 3, width, 40).mT for width in (5, 19))
    result = check(lambda x: F.pad(x, [1] * 4, "circular"), short, also=[[long]], fires="padding", dynamic=True)
    assert len(result.graphs) == 1 and "gather_lanes" not in loops_of(result)


def test_a_few_stepped_elements_of_a_changing_line_are_loaded_by_scalar_code():
    short, long = (torch.randn(2, 3, 40, 2 * width)[..., ::2] for width in (5, 19))
    result = check(lambda x: F.pad(x, [1] * 4, "circular"), short, also=[[long]], fires="padding", dynamic=True)
    assert len(result.graphs) == 1 and "load_stepped" not in loops_of(result)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_tail_of_a_changing_line_is_not_marked_unlikely(dynamic):
    """There is a loop inside a kernel of ours, and one of Inductor's that computes a formula."""
    fn = lambda x: (F.pad(x, [1] * 4, "circular") + 1, F.max_pool2d(x, 2, 1))
    result = checked_on("generated", fn, torch.randn(2, 3, 40, 37), fires="padding", dynamic=dynamic)
    assert ("C10_UNLIKELY" in loops_of(result)) == (HAS_VECTORS and not dynamic)


def test_a_relu_alone_takes_no_branch():
    result = check(lambda x: F.unfold(x.relu(), 2, stride=2), torch.randn(3, 5, 33, 7), fires=None, dynamic=True)
    assert "decomps::relu(" in loops_of(result)


def test_no_vector_is_taken_along_a_few_gathered_windows():
    fn = lambda x: F.unfold(x, 3, stride=8, padding=1).amax(-1)
    result = check(fn, torch.randn(64, 5, 1, 64), also=[[torch.randn(300, 5, 1, 300)]], fires=None, dynamic=True)
    assert not result.aten_calls and "vec_reduce_all" not in loops_of(result)


def test_masked_taps_are_not_scattered_from_vectors():
    fn = lambda x: F.unfold(x * 2, 3, padding=1).mT.contiguous()
    assert "tmpbuf" not in loops_of(check(fn, torch.randn(2, 1, 14, 300), fires=None))


@pytest.mark.parametrize("width", [29, 129])
def test_gathered_elements_take_no_tiles_and_a_short_line_no_vectors(width):
    fn = lambda x: (y := F.interpolate(x, [33, width]))[..., :-1:2] * y[..., 1::2]
    result = check(fn, torch.randn(2, 4, 20, 14), fires="gather")
    assert ("gather_lanes" in loops_of(result)) == (HAS_VECTORS and width > 32)
    assert "x1_inner" not in loops_of(result)


@on_each_vector_unit
def test_a_gather_under_a_mask_reads_no_padding():
    x = torch.randn(2, 3, 9, 700)
    x[..., 1:4, -1] = torch.nan  # which lies just before a line, and in no window
    result = check(lambda x: F.unfold(x, 3, 1, 1, 16).exp(), x, fires=None)
    assert bool(re.search(r"gather_lanes<.*cast<float,1>\(\)\);", loops_of(result))) == HAS_VECTORS


@on_each_vector_unit
def test_flipped_positions_are_gathered_in_registers():
    x = torch.randn(4, 16, 9, 30, requires_grad=True)
    result = check(lambda x: F.adaptive_max_pool2d(x.flip(-1), 1).relu(), x, fires="one window")
    assert "std::array<int32_t" not in "".join(kernel.source for kernel in result.graphs[1].kernels)


def test_a_gather_is_inlined_into_its_loop():
    result = check(lambda x: F.pad(x, [3] * 6, "replicate").amax(-1), torch.randn(1, 2, 5, 90, 40), fires=None)
    gathers = re.findall(r"(.*)\n\s*{\s*return decomps::gather_lanes", loops_of(result))
    assert {each.strip() for each in gathers} == ({"[&]() __attribute__((always_inline))"} if HAS_VECTORS else set())


READERS = {
    "sum": lambda y: y.sum(1),
    "maximum": lambda y: y.amax(-1),
    "total": lambda y: y.square().mean(),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("reader", READERS)
def test_flat_windows_are_split_into_their_axes(reader, dynamic):
    fn = lambda x: READERS[reader](F.unfold(x, (3, 2), (1, 2), 1, (2, 1)))
    others = [(torch.randn(3, 5, 4, 7),), (torch.randn(4, 2, 30, 19),)] * dynamic
    result = check(fn, torch.randn(2, 3, 11, 37), also=others, fires=None, dynamic=dynamic)
    assert not divides(result) and not any("decomps_unfold" in kernel.name for kernel in result.kernels)


@pytest.mark.parametrize(
    "reader",
    [lambda y: y.argmax(-1), lambda y: y.max(1).indices, lambda y: y[..., 1:].sum(1), lambda y: y[..., ::2] * 2],
    ids=["position among windows", "position among taps", "a line is cut", "every other window"],
)
def test_windows_that_cannot_be_split_keep_their_values(reader):
    assert divides(check(lambda x: reader(F.unfold(x, 3)), torch.randn(2, 3, 11, 37), fires=None))


def test_no_loop_is_split_if_its_rule_is_off():
    with inductor_decomps.disabled("window"), compiling("generated"):
        assert divides(run(lambda x: F.unfold(x, 3).sum(1), torch.randn(2, 3, 11, 37)))


@pytest.mark.skipif(not HAS_VECTORS, reason="Inductor writes no vector code here")
def test_vectors_go_along_the_windows_and_not_along_a_few_taps():
    result = check(lambda x: F.unfold(x, 3, padding=1).sum(1), torch.randn(2, 1, 7, 60), fires=None)
    steps = dict(
        re.findall(r"x\d<static_cast<int64_t>\((\d+)L\); x\d\+=static_cast<int64_t>\((\d+)L", loops_of(result))
    )
    assert steps["3"] == "1" and steps["60"] != "1"


@pytest.mark.skipif(not HAS_VECTORS, reason="Inductor writes no vector code here")
def test_tiles_of_narrow_pixels_are_kept():
    result = check(lambda x: F.unfold(x, 3, stride=3), channels_last(torch.randn(2, 4, 9, 288)), fires=None)
    assert "transpose_tile" in loops_of(result) and "gather_lanes" not in loops_of(result)


def test_a_short_vector_of_positions_is_stored_whole():
    result = check(lambda x: F.interpolate(x.sigmoid(), (9, 5)), torch.randn(2, 3, 20, 7), fires="C++ gather")
    assert (".store(tmpbuf.data());" in loops_of(result)) == HAS_VECTORS


def test_a_negative_size_is_divided_as_python_does():
    fn = lambda x: F.pad(x, (2, 2), "reflect")[..., :9].relu() + (50 - x.shape[-1]) // 7
    others = [(torch.randn(2, 3, width),) for width in (50, 51, 57, 58, 43)]
    result = check(fn, torch.randn(2, 3, 41), also=others, fires=None, dynamic=True)
    assert "div_floor_integer(" in loops_of(result) and ("decomps::" in loops_of(result) or not HAS_VECTORS)


def test_a_remainder_by_whole_vectors_keeps_them():
    """As where the heads of deformable attention are joined."""
    fn = lambda x: F.interpolate(x, (5, 32), mode="bilinear").transpose(1, 2).flatten(2).relu()
    result = check(fn, torch.randn(2, 4, 9, 40), fires="linear")
    assert ("clamp_min(" in loops_of(result)) == HAS_VECTORS


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_ring_is_addressed_without_a_vector_of_remainders(dynamic):
    fn = lambda x: F.pad(x, (3, 1, 1, 2), "circular")[..., :8].sigmoid()
    result = check(
        fn, torch.randn(2, 3, 9, 70), also=[(torch.randn(3, 4, 6, 90),)] * dynamic, fires=None, dynamic=dynamic
    )
    assert "remainder_integral" not in loops_of(result) and not result.strategies


@on_each_vector_unit
@pytest.mark.parametrize(
    ("width", "step", "takes_two"), [(32, torch.abs, True), (40, torch.abs, False), (32, torch.exp, False)]
)
def test_a_reduction_across_rows_reads_whole_cache_lines(width, step, takes_two):
    fn = lambda a, b: step(F.unfold(a, 3, padding=1).view(2, 12, 9, 5, width) * b[:, :, None]).sum(1)
    result = check(fn, torch.randn(2, 12, 5, width), torch.randn(2, 12, 5, width), fires=None)
    assert ("VectorizedN<float,2>" in loops_of(result)) == (takes_two and pick_vec_isa().bit_width() == 256)


@pytest.mark.parametrize(("read", "merges"), [(torch.relu, True), (lambda y: y + torch.arange(y.shape[-1]), False)])
def test_axes_are_merged_although_a_size_in_their_strides_is_not_known_to_be_positive(read, merges):
    def blur(x, taps):
        return read(F.conv2d(x, taps[None].expand(16, 1, -1, -1), groups=16))

    first, other = ([torch.randn(1, 16, 40, width), torch.rand(taps)] for width, taps in [(7, 3), (9, 4)])
    result = check(blur, *first, also=[other], fires="planes taken together", dynamic=True)
    last = result.kernels[-1].source
    assert len(result.graphs) == 1 and ("x2=" not in last) == merges


def test_three_axes_are_merged():
    image = channels_last(torch.randn(6, 3, 9, 64)).requires_grad_()
    check(lambda x: F.avg_pool2d(x, 2).sum(1), image, fires="separable filter", dynamic=True)


@pytest.mark.parametrize(("width", "is_scalar"), [(7, True), (200, False)])
def test_the_ties_of_a_short_line_are_counted_by_scalar_code(width, is_scalar):
    x = torch.randint(3, (2, 3, 20, width)).float().requires_grad_()
    result = check(lambda x: F.pad(x, [1] * 4, "circular").amax(-1), x, fires="padding")
    assert ("vec_reduce_all<int64_t" in loops_of(result)) == (HAS_VECTORS and not is_scalar)


def test_a_relus_gradient_takes_no_branch_in_a_loop_that_also_tests_positions():
    x = channels_last(torch.randn(2, 3, 20, 300)).requires_grad_()
    result = check(lambda x: F.avg_pool2d(x.relu(), 3, 8), x, fires=None)
    assert "decomps::pick(" in result.kernels[-1].source.rpartition('extern "C"')[2]
