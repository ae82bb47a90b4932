"""A resize that feeds reductions is never stored."""

import pytest
import torch
import torch.nn.functional as F

from harness.compare import assert_matches, channels_last, check, eager, run
from inductor_decomps.graph import driver, references
from inductor_decomps.resize.cpu.schedule import Chunks
from tests.conftest import full, full_on, on_each_vector_unit, reaches
from tests.resize.support import image, only_full
from tests.scatter.support import checked_on

CLASSES = 13


def up(x, scale=3):
    return F.interpolate(x, scale_factor=scale, mode=("linear", "bilinear", "trilinear")[x.dim() - 3])


def labels_for(x):
    return torch.randint(x.shape[1], (len(x), *(3 * n for n in x.shape[2:])))


def dice(y, labels):
    p, hit = y.softmax(1).flatten(2), F.one_hot(labels, y.shape[1]).movedim(-1, 1).flatten(2)
    return 1 - 2 * (p * hit).sum(-1) / (p.sum(-1) + hit.sum(-1))


def focal(y, labels):
    loss = F.cross_entropy(y, labels, reduction="none")
    return ((1 - (-loss).exp()) ** 2 * loss).mean()


def smoothed(y, labels):
    weight = torch.arange(y.shape[1]).to(y) + 1
    return F.cross_entropy(y, labels, weight, ignore_index=2, label_smoothing=0.1, reduction="sum")


def by_rows(y, labels):
    return F.nll_loss(y.movedim(1, -1).reshape(-1, y.shape[1]).log_softmax(1), labels.flatten())


def soft_targets(y, labels):
    return F.binary_cross_entropy_with_logits(
        y, (labels[:, None] > torch.arange(y.shape[1]).to(labels).view(-1, 1, 1)).to(y)
    )


def confidence(y, labels):
    best, label = y.softmax(1).max(1)
    return best, label == labels, (y > 0).sum((0, 2, 3))


def normalised(y, labels):
    return (y - y.mean((2, 3), keepdim=True)).logsumexp(1) + y.mean(1) * y.amin(1)


def assert_small(result, x):
    """No buffer has a number for each class of each pixel."""
    assert not any(
        strategy.split(": ")[-1].startswith(("C++ lines", "Triton gather in ")) for strategy in result.strategies
    )
    assert result.graphs[0].intermediate_bytes < x.nbytes * 3 ** (x.dim() - 2) * 0.9


@reaches(Chunks, on="cpp")
@pytest.mark.parametrize(
    ("loss", "size"),
    [
        (smoothed, (3, 5)),
        pytest.param(dice, (5, 2, 4), marks=full_on("triton")),
        only_full(F.cross_entropy, (2, 3, 5)),
        only_full(focal, (3, 5)),
        only_full(by_rows, (3, 5)),
        only_full(lambda y, labels: y.log_softmax(1).gather(1, labels[:, None]), (3, 5)),
        only_full(soft_targets, (3, 5)),
        only_full(dice, (19,)),
        only_full(lambda y, _: y.logsumexp(1), (3, 5)),
    ],
)
def test_a_loss_and_its_gradient(target, loss, size):
    x = image(2, CLASSES, *size, train=True)
    fn = lambda x, labels: loss(up(x), labels)
    assert_small(check(fn, x, labels_for(x), fires="gradient", target=target, assemble=True), x)


@pytest.mark.parametrize("consumer", [confidence, only_full(normalised)])
def test_inference(target, consumer):
    x = image(2, CLASSES, 3, 5)
    assert_small(check(lambda x, labels: consumer(up(x), labels), x, labels_for(x), fires="with", target=target), x)


@full
def test_every_size_and_any_number_of_threads_with_one_compile():
    """The last has several tiles, chunks that overlap, and boxes that share outputs."""
    fn = lambda x, labels: (F.cross_entropy(up(x), labels, reduction="none"), up(x + 1).sigmoid().mean((2, 3)))
    first, *others = (
        (x := image(*shape, train=True), labels_for(x)) for shape in ((2, 5, 4, 7), (3, 2, 2, 2), (2, 4, 19, 61))
    )
    result = check(fn, *first, also=others, fires="gradient", dynamic=True, schedules=[Chunks(32, 64, 16)])
    assert len(result.graphs) == 2


@full
def test_half_precision_is_rounded_once(target):
    x = image(2, CLASSES, 3, 5, dtype=torch.bfloat16, layout="channels_last", train=True)
    check(lambda x, labels: F.cross_entropy(up(x), labels), x, labels_for(x), fires="gradient", target=target)


@pytest.mark.parametrize(
    ("shape", "options", "labels"),
    [
        ((11, 9, 7), {"mode": "bilinear", "size": (13, 18)}, lambda y: y.max(-3, keepdim=True)[1]),
        only_full((70, 9, 50), {"mode": "bicubic", "size": (37, 141)}, lambda y: y.argmax(1)),
        only_full((5, 40, 33), {"mode": "bilinear", "size": (7, 9), "antialias": True}, lambda y: y.argmax(1)),
        only_full((5, 3, 4, 5), {"mode": "trilinear", "size": (5, 9, 35)}, lambda y: y.argmax(1).byte()),
        only_full((5, 30), {"mode": "linear", "size": 41}, lambda y: y[..., 3:].argmax(1)),
    ],
)
@on_each_vector_unit
def test_argmax_stores_nothing(target, shape, options, labels):
    x = image(2, *shape, layout="channels_last")
    x[0, :, 0], x[1, 3:5, -1] = 0, torch.nan  # ties go to the first channel, and so do NaNs
    result = check(lambda x: labels(F.interpolate(x, **options)).flatten(), x, fires="with argmax", target=target)
    assert result.intermediate_bytes == 0 or (target != "cpp" and options["mode"] != "bilinear")


def over_scales(combine, size):
    """Test-time augmentation. The last image has another filter."""
    mode = ("linear", "bilinear", "trilinear")[len(size) - 1]
    return lambda *logits: combine(
        [*(F.interpolate(x, size, mode=mode) for x in logits[:-1]), F.interpolate(logits[-1], size)]
    )


@pytest.mark.parametrize(
    ("combine", "size", "dynamic"),
    [
        (lambda parts: torch.stack([each.softmax(1) for each in parts]).mean(0).max(1), (13, 18), False),
        only_full(lambda parts: (sum(parts) / 3)[0].argmax(0), (37, 141), True),
        only_full(lambda parts: torch.stack(parts, 2).sum(2).logsumexp(1), (9, 8, 35), False),
        only_full(lambda parts: (parts[0] - parts[1] * parts[2]).square().mean(), (41,), False),
    ],
)
def test_several_resizes_share_a_kernel(target, combine, size, dynamic):
    logits = [image(2, 5, *(n + axis for axis in range(len(size)))) for n in (3, 6, 4)]
    result = check(over_scales(combine, size), *logits, fires="with", target=target, dynamic=dynamic, assemble=True)
    assert len(result.strategies) == 1


@pytest.mark.parametrize(
    "combine",
    [
        lambda parts: (sum(parts).argmax(1), parts[1]),
        only_full(lambda parts: (sum(parts).argmax(1), parts[2].flip(-1).sum(1))),
    ],
)
def test_one_of_several_resizes_that_is_needed_whole_is_stored(combine):
    logits = [image(2, 5, n, n + 1) for n in (3, 6, 4)]
    result = check(over_scales(combine, (13, 18)), *logits, fires="with argmax")
    assert any("with" not in strategy for strategy in result.strategies)


def test_several_resizes_get_their_gradients():
    logits = [image(2, 5, n, n + 1, train=True) for n in (3, 6, 4)]
    check(over_scales(lambda parts: torch.stack(parts).mean(0).logsumexp(1), (13, 18)), *logits, fires="transposed")


@pytest.mark.parametrize("label", [CLASSES, only_full(-1)])
def test_a_label_out_of_range_raises(label):
    x = image(2, CLASSES, 20, 30)
    labels = labels_for(x)
    labels[1, -1, -1] = label
    for fn in (
        loss := lambda x, labels: F.cross_entropy(up(x), labels),
        torch.compile(loss, backend="inductor_decomps"),
    ):
        with pytest.raises(IndexError, match="out of bounds"):
            fn(x, labels)


def overwriting(x, weight):
    y = up(x) * weight
    weight.mul_(2)
    return (y * weight).sum(1)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, weight: ((y := up(x)).sum(1), y * weight),
        only_full(lambda x, weight: up(x).softmax(1).sum(2)),
        only_full(overwriting),
    ],
)
def test_a_result_that_is_needed_whole_or_whose_operand_changes_is_stored(fn):
    result = check(fn, image(2, 3, 4, 5), torch.rand(3, 1, 1), fires="linear")
    assert not any("with" in strategy for strategy in result.strategies)


@full
def test_the_reference_gives_the_same_loss():
    x = image(2, CLASSES, 3, 5, train=True)
    fn, args = lambda x, labels: smoothed(y := up(x), labels) + dice(y, labels).sum(), (x, labels_for(x))
    to_references = lambda graph: driver.run("all", {"": [references.use_reference]}, graph)
    result = run(fn, *args, options={"post_grad_custom_post_pass": to_references})
    assert_matches(result.results, eager(fn, args))
    assert not result.strategies


def test_a_resize_that_picks_few_pixels_is_not_reported_as_stored():
    result = check(lambda x: F.interpolate(x, (5, 20)).sum(1), torch.randn(2, 3, 9, 200), fires="C++ gather")
    assert (result.reasons, result.intermediate_bytes) == ([], 0)


@pytest.mark.parametrize(("size", "is_stored"), [((9, 20), True), ((16, 40), False)])
def test_a_nearest_resize_of_many_channels_is_stored_unless_it_enlarges_much(size, is_stored):
    fn = lambda x: F.interpolate(x, size).square().mean()
    result = checked_on("generated", fn, torch.randn(1, 128, 8, 20), fires="nearest")
    assert any("enlarges too little" in reason for reason in result.reasons) == is_stored


def test_narrow_pixels_are_split_into_planes_for_a_softmax():
    x = channels_last(torch.randn(2, 3, 13, 40))
    result = check(lambda x: F.interpolate(x, (26, 31)).softmax(1), x, fires="nearest", dynamic=True)
    assert "SPLITS = 1" in result.kernels[0].source
