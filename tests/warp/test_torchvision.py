import subprocess
import sys

import pytest
import torch

from harness.compare import LAYOUTS, assert_matches, check, eager, outputs_and_gradients, run
from inductor_decomps import inspect
from inductor_decomps.warp import ops, torchvision_ops
from inductor_decomps.warp.cpu.schedule import PooledVectors
from tests.conftest import full, full_on, reaches

vision = pytest.importorskip("torchvision.ops")

# Empty, reversed, outside, across each border, tiny, and far larger than the image.
ODD_BOXES = [[4, 4, 4, 4], [15, 13, 3, 2], [50, 60, 70, 90], [-7, -5, 6, 4], [19, 15, 31, 27], [3, 3, 3.1, 3.2]]
ODD_BOXES += [[-300, -200, 400, 500]]


def boxes(count=6, items=2, dtype=torch.float32):
    corner = torch.rand(count, 2) * 16
    corners = torch.cat([torch.cat([corner, corner + torch.rand(count, 2) * 20], 1), torch.tensor(ODD_BOXES)])
    return torch.cat([torch.randint(items, (len(corners), 1)), corners], 1).to(dtype)


def pooler(samples, aligned):
    return lambda x, rois: vision.roi_align(x, rois, (3, 4), 0.5, samples, aligned)


@reaches(PooledVectors, on="cpp")
@pytest.mark.parametrize(
    ("samples", "aligned", "layout", "channels", "dtype"),
    [
        pytest.param(2, True, "contiguous", 37, torch.float32),
        pytest.param(-1, False, "channels_last", 9, torch.float64, marks=full_on("triton")),
        pytest.param(-1, True, "contiguous", 1, torch.float32, marks=full),
        pytest.param(3, False, "gapped", 5, torch.bfloat16, marks=full),
    ],
)
def test_roi_align(target, samples, aligned, layout, channels, dtype):
    x = LAYOUTS[layout](torch.randn(2, channels, 10, 12).to(dtype)).requires_grad_()
    result = check(pooler(samples, aligned), x, boxes(dtype=dtype), fires="RoI pooling's gradient", target=target)
    assert result.aten_calls == []


@full
def test_roi_align_compiles_once_and_reads_few_boxes_in_place(target):
    args = lambda count, *size: (torch.randn(size, requires_grad=True), boxes()[:count] * torch.tensor([1, *[5] * 4]))
    also = [args(3, 3, 7, 150, 170)]
    result = check(pooler(2, True), *args(13, 2, 6, 9, 11), also=also, fires="RoI", target=target, dynamic=True)
    assert len(result.graphs) == 2


@pytest.mark.parametrize(("samples", "aligned"), [(2, False), (-1, True)])
def test_the_references_of_roi_align(samples, aligned):
    x, rois = torch.randn(2, 3, 10, 12, dtype=torch.float64, requires_grad=True), boxes(dtype=torch.float64)
    out, where = pooler(samples, aligned)(x, rois), (rois, 0.5, [3, 4], samples, aligned)
    with torch.no_grad():
        got = [ops.RoiAlign(*where, x).run(), ops.RoiAlignTransposed(*where, out, x.shape).run()]
    assert_matches(got, [out, *torch.autograd.grad(out, x, out)])
    rois[3, 0] = -1
    with pytest.raises(RuntimeError, match="out of bounds"):
        ops.RoiAlign(*where, x.detach()).run()


@pytest.mark.parametrize("samples", [2, pytest.param(-1, marks=full)])
def test_a_bad_box_never_becomes_an_address(samples):
    x, rois = torch.randn(2, 4, 10, 12), boxes()
    compiled, want = torch.compile(pooler(samples, True), backend="inductor_decomps"), pooler(samples, True)(x, rois)
    rois[0, 1], rois[1, 4], rois[2, 1:] = torch.nan, torch.inf, torch.tensor([1e30, 0, 2e30, 5])
    got = compiled(x, rois)
    assert_matches([got[3:]], [want[3:]])
    assert not got[:3].nan_to_num(0).any()
    assert got[0].isnan().any() == (samples > 0)
    for item in (2, -1, torch.nan, 1e20):
        rois[4, 0] = item
        with pytest.raises(IndexError, match="batch index of box 4"):
            compiled(x, rois)


def test_roi_aligns_gradient_is_the_same_on_any_number_of_threads():
    x, rois = torch.randn(1, 8, 30, 30, requires_grad=True), boxes(200, items=1)
    out, gradients = torch.compile(pooler(2, True), backend="inductor_decomps")(x, rois), []
    for threads in (1, 2, 16):
        torch.set_num_threads(threads)
        gradients += torch.autograd.grad(out, x, out.detach(), retain_graph=True)
    assert all(torch.equal(gradient, gradients[0]) for gradient in gradients)


def convolution(stride=(1, 1), padding=(1, 1), dilation=(1, 1), groups=1, offset_groups=1, masked=True, size=(6, 7)):
    def fn(x, offset, weight, bias, mask=None):
        return vision.deform_conv2d(x, offset, weight, bias, stride, padding, dilation, mask)

    out = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, p, d, k, s in zip(size, padding, dilation, (3, 2), stride)]
    shapes = [(2, 12, *size), (2, 12 * offset_groups, *out), (4, 12 // groups, 3, 2), (4,)]
    args = [torch.randn(shape, dtype=torch.float64) for shape in shapes + [(2, 6 * offset_groups, *out)] * masked]
    args[1][0].round_()  # as when training starts, on pixels' centres and on the border, where the slope jumps
    return fn, *(arg.requires_grad_() for arg in args)


EVERY_OPTION = {"stride": (2, 1), "padding": (0, 2), "dilation": (1, 2), "groups": 2, "offset_groups": 3}


@pytest.mark.parametrize(
    "options", [pytest.param(EVERY_OPTION, marks=full_on("triton")), pytest.param({"masked": False}, marks=full)]
)
def test_deform_conv(target, options):
    fn, *args = convolution(**options)
    result = check(fn, *args, fires="gradients of points and weights", target=target)
    assert not any("deform" in call for call in result.aten_calls)
    assert sum("sampling" in strategy for strategy in result.strategies) == 2  # the columns are not saved


@full
def test_deform_conv_compiles_once():
    (fn, *args), (_, *larger) = convolution(size=(7, 9)), convolution(size=(11, 13))  # no two sizes equal by chance
    assert len(check(fn, *args, also=[larger], fires="sampling", dynamic=True).graphs) == 2


@pytest.mark.parametrize(("itemsize", "blocks"), [(1, 1), (2**15, 3), (2**20, 6)])
def test_large_columns_are_taken_in_blocks(itemsize, blocks):
    class Heavy(torch.Tensor):
        element_size = lambda self: itemsize

    fn, *args = convolution(**EVERY_OPTION)
    x, offset, weight, bias, mask = (arg.detach() for arg in args)
    given = x.as_subclass(Heavy), weight, offset, mask, bias, 2, 1, 0, 2, 1, 2, 2, 3, True
    assert len(torchvision_ops.Deformable.read(*given).blocks()) == blocks
    table, vision_ops = torchvision_ops.WithTorchvision({}), torch.ops.torchvision
    out = table[vision_ops.deform_conv2d.default](*given)
    seed = outputs_and_gradients(torch.clone, [out.as_subclass(torch.Tensor).requires_grad_()])[1]
    to_x, to_weight, to_offset, to_mask, to_bias = table[vision_ops._deform_conv2d_backward.default](seed, *given)
    got = [tensor.as_subclass(torch.Tensor) for tensor in (out, to_x, to_offset, to_weight, to_bias, to_mask)]
    assert_matches(got, eager(fn, args))


@full
def test_an_infinite_offset_samples_nothing():
    fn, *args = convolution()
    args = [arg.detach() for arg in args]
    args[1][0, 0, 1, 1], args[1][1, 3, 2, 2] = torch.inf, -torch.inf
    check(fn, *args, fires="sampling")


def test_shapes_that_do_not_fit_raise_torchvisions_error():
    fn, x, offset, *rest = convolution(masked=False)
    with pytest.raises(RuntimeError, match="offset output dims"):
        run(fn, x.detach(), offset.detach()[:, :, 1:].contiguous(), *(arg.detach() for arg in rest))


@full
def test_torchvision_is_not_imported_first_and_may_be_imported_later():
    script = """
import sys, torch
from inductor_decomps import rules
table = rules.load("warp").decompositions
before = len(table)
assert "torchvision" not in sys.modules
import torchvision
assert len(table) == before + 4
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@full
def test_a_report_does_not_take_our_own_primitives_for_missed_ops():
    pool, levels = (
        vision.MultiScaleRoIAlign(["0", "1"], 3, 2),
        [torch.randn(1, 8, n, n).requires_grad_() for n in (16, 8)],
    )
    boxes = torch.tensor([[0.0, 0, 9, 9], [3, 4, 250, 250], [1, 1, 20, 30]])
    report = inspect(pool, dict(zip("01", levels)), [boxes], [(256, 256)])
    assert report.applied and [decision.op for decision in report.missed if "decomps" in decision.op] == []
