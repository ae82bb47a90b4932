"""A primitive computes only what its readers want, and what only moves data stays a formula."""

import pytest
import torch
import torch.nn.functional as F

from harness.compare import check
from inductor_decomps.codegen.boundaries import padded_op
from tests.conftest import full_on
from tests.scatter.support import checked_on

GRID = torch.rand(4, 32, 40, 2, generator=torch.Generator().manual_seed(0)) * 2 - 1
OPS = {
    "resize": lambda x: F.interpolate(x, (32, 40), mode="bilinear"),
    "warp": lambda x: F.grid_sample(x, GRID, align_corners=False),
    "pooling": lambda x: F.max_pool2d(x, 3, 1, 1),
    "mean": lambda x: F.avg_pool2d(F.pad(x, (1, 1, 1, 1), "reflect"), 3, 1),
}
PARTS = {
    "an image": lambda y: y[-1] * 2,
    "channels": lambda y: (y + torch.arange(6.0).view(6, 1, 1))[:, 1::3].sin(),
    "a corner": lambda y: y.flatten(0, 1).relu()[:, :5, -17:] + 1,
    "two windows": lambda y: y[..., 3:9, :] * y[..., 20:26, :],
    "of a reduction": lambda y: y.softmax(1).amax(1)[1:2] + 1,
}


def image(train=False):
    return torch.randn(4, 6, 32, 40, requires_grad=train)


def largest_primitive(fn, *args, **options):
    """The most elements that one of them gives, in the forward."""
    sizes = []

    def note(graph):
        results = (node.meta["val"] for node in graph.nodes if "inductor_decomps" in str(node.target))
        sizes.append(max((each.numel() for each in torch.utils._pytree.tree_leaves([*results])), default=0))

    with torch._inductor.config.patch(post_grad_custom_pre_pass=note):
        result = checked_on("references", fn, *args, fires=None, **options)
    return sizes[0], result


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("op", OPS)
def test_only_a_part_is_computed(op, part):
    assert 0 < largest_primitive(lambda x: PARTS[part](OPS[op](x)), image())[0] <= image().numel() / 2


@pytest.mark.parametrize("op", ["resize", "warp", "mean"])
def test_a_part_of_a_changing_size_has_a_gradient(op):
    assert largest_primitive(lambda x: OPS[op](x)[..., -9:, :] * 2, image(True), dynamic=True)[0] < image().numel() / 2


WHOLE = {
    "more than a slice is read": (lambda y: (y[0] * 2, y.sum()), False),
    "a view of it is returned": (lambda y: y[1, :2], True),
}


@pytest.mark.parametrize("reason", WHOLE)
def test_a_result_that_is_needed_whole_is_computed_once(reason):
    reader, is_reported = WHOLE[reason]
    size, result = largest_primitive(lambda x: reader(OPS["warp"](x)), image())
    assert size == image().numel() and any(reason in each for each in result.reasons) == is_reported


def test_a_pooling_whose_positions_are_read_stays_whole():
    fn = lambda x: [each[..., 5:9, :] + 1 for each in F.max_pool2d(x, 3, 1, 1, return_indices=True)]
    assert largest_primitive(fn, image())[0] == image().numel()


LABELS = {
    "the first image": lambda logits: logits[0].argmax(0),
    "each image in turn": lambda logits: [each.argmax(0) for each in logits],
    "no background": lambda logits: logits[:, 1:].argmax(1),
    "one probability": lambda logits: logits.softmax(1)[:, 1] * 2,
    "one probability, kept as an axis": lambda logits: logits.softmax(1)[:, -1:].log(),
}


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", LABELS)
def test_a_slice_hides_no_fusion(name, batch):
    fn = lambda x: LABELS[name](OPS["resize"](x))
    result = checked_on("generated", fn, torch.randn(batch, 6, 8, 10), fires="all channels of a few pixels")
    assert result.intermediate_bytes < 32 * 40 * 6 * 4 / 2


@full_on("triton")
def test_one_channel_of_a_softmax_and_its_gradient(target):
    fn = lambda x: OPS["resize"](x).softmax(1)[:, 2].square()
    check(fn, torch.randn(2, 6, 8, 10, requires_grad=True), fires="gather", target=target)


def test_a_fusion_that_is_refused_is_reported():
    shrunk = lambda x: F.interpolate(x, (4, 4), mode="bilinear").sum(1)
    stepped = lambda x: ((y := OPS["resize"](x))[..., ::2] + y[..., 1::2]).argmax(1)
    for fn in (stepped, shrunk):
        result = checked_on("references", fn, torch.randn(2, 6, 8, 10), fires=None)
        assert any("stored before it is reduced" in reason for reason in result.reasons)


FORMULAS = {
    **{
        f"a crop of a {mode} padding": lambda x, mode=mode: F.pad(x, (3, 2, 4, 1), mode)[..., 1:9, -6:] / 2
        for mode in ("reflect", "replicate", "circular")
    },
    "local correlation": lambda x: (F.unfold(x, 3, padding=1).view(4, 6, 9, 32, 40) * x[:, :, None]).sum(1),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_what_only_moves_data_is_not_stored_for_a_reader_that_can_compute_it(name):
    result = checked_on("generated", FORMULAS[name], image(), fires=None)
    assert not result.strategies and any("never stored" in reason for reason in result.reasons)
    trained = checked_on("generated", FORMULAS[name], image(True), fires="a line at a time")
    assert len(trained.strategies) == 1  # the gradient's


def test_what_is_stored_anyway_keeps_its_kernel():
    fn = lambda x: (F.pad(x, (1, 1, 1, 1), "reflect").sin().flatten(2), F.unfold(x, 2).mT @ torch.ones(24, 3))
    assert len(checked_on("generated", fn, image(), fires="a line at a time").strategies) == 2


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "replicate", "circular"])
def test_a_crop_of_a_padding_that_is_wider_than_the_image(mode):
    result = check(lambda x: padded_op(x, [7], [9], mode)[..., ::5] + 1, torch.rand(2, 1, 3), fires=None)
    assert any("never stored" in each.detail for each in result.decisions)
