"""The rewrites of padding and pooling. What they make is stock's, and differs between its versions."""

import pytest
import torch
import torch.nn.functional as F

from harness.compare import channels_last, check
from tests.rewrites.support import changes, leaf, rand


def lines(text, sign):
    return "\n".join(line for line in text.splitlines() if line.startswith(sign))


def test_keep_as_formula():
    found = changes("keep_as_formula", lambda x: F.pad(x, (2, 2), "reflect")[..., :5] + 1, rand(2, 3, 40))
    assert "Pad(" in lines(found, "-") and "Pad(" not in lines(found, "+") and "index(" in lines(found, "+")


def test_pool_as_stock_does():
    found = changes("pool_as_stock_does", lambda x: F.max_pool1d(x, 300), rand(2, 3, 900))
    assert "AtenExtremes(" in lines(found, "-") and "max_pool2d_with_indices(" in lines(found, "+")


def test_pool_by_maxima():
    found = changes("pool_by_maxima", lambda x: F.max_pool2d(x, 2, 1, 1), channels_last(rand(2, 16, 5, 9)))
    assert "MaxPool(" in lines(found, "-") and lines(found, "+").count("maximum(") == 3


@pytest.mark.parametrize("stride", [7, 8])
def test_large_windows_of_wide_pixels_take_stocks_loop_if_they_are_apart(stride):
    image = channels_last(torch.randn(2, 16, 15, 33))
    image[1, 3, 2, 9] = torch.nan
    check(lambda x: F.max_pool2d(x.relu(), 7, stride), image, fires="maxima of each window's taps")


@pytest.mark.parametrize("taps", [3, 9])
def test_a_stored_line_is_pooled_by_maxima_at_a_stride_of_one(taps):
    found = changes("pool_by_maxima", lambda x: F.max_pool1d(x, taps, 1), rand(2, 3, 90))
    assert lines(found, "+").count("maximum(") == taps - 1


def test_a_square_of_as_many_taps_takes_the_kernel():
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("pool_by_maxima", lambda x: F.max_pool2d(x, 3, 1), rand(2, 3, 9, 90))


def test_a_flat_unfold_that_repeats_each_pixel_often_is_not_stored():
    assert "Unfold(" in lines(changes("keep_as_formula", lambda x: F.unfold(x, 3).amax(1), rand(2, 3, 8, 40)), "-")


def test_a_pooling_whose_positions_are_read_is_not_made_maxima():
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("pool_by_maxima", lambda x: F.max_pool2d(x, 2), channels_last(leaf(2, 16, 5, 9)))


def test_a_whole_padding_of_changing_width_is_stored():
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("keep_as_formula", lambda x: F.pad(x, (2, 2), "reflect").sum(-1), rand(2, 3, 40), dynamic=True)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_wide_pixels_are_padded_by_stock_even_if_they_are_stored(mode):
    found = changes("keep_as_formula", lambda x: F.pad(x, (2, 1, 0, 2), mode), channels_last(rand(2, 16, 5, 9)))
    assert "Pad(" in lines(found, "-") and "Pad(" not in lines(found, "+")


def test_a_crop_of_an_unfold_of_changing_sizes_is_a_formula():
    found = changes("keep_as_formula", lambda x: F.unfold(x, 3)[..., :8] + 1, rand(2, 4, 9, 20), dynamic=True)
    assert "Unfold(" in lines(found, "-")


def test_a_reflection_is_a_formula_if_only_every_other_column_is_read():
    pad = lambda x: F.pad(x, (3, 3), "reflect")
    assert "Pad(" in lines(changes("keep_as_formula", lambda x: pad(x)[..., ::2] * 2, rand(2, 3, 50)), "-")
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("keep_as_formula", lambda x: (y := pad(x))[..., ::2] + y[..., 1::2], rand(2, 3, 50))


def test_a_whole_circular_padding_is_stored():
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("keep_as_formula", lambda x: F.pad(x, (2, 2), "circular").sum(-1), rand(2, 3, 40))


def test_an_unfold_of_changing_sizes_is_a_formula_unless_every_other_window_is_read():
    fn = lambda x: F.unfold(x, 3).sum(1)
    assert "Unfold(" in lines(changes("keep_as_formula", fn, rand(2, 4, 9, 20), dynamic=True), "-")
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("keep_as_formula", lambda x: F.unfold(x, 3)[..., ::2].sum(1), rand(2, 4, 9, 20), dynamic=True)


def test_pool_globally_by_amax():
    found = changes("pool_globally_by_amax", lambda x: F.adaptive_max_pool2d(x.mT, 1), rand(2, 3, 40, 9))
    assert "AdaptiveMaxPool(" in lines(found, "-") and "amax(" in lines(found, "+")


def test_large_contiguous_planes_are_pooled_by_amax_too():
    found = changes("pool_globally_by_amax", lambda x: F.adaptive_max_pool2d(x, 1), rand(2, 3, 40, 70))
    assert "AdaptiveMaxPool(" in lines(found, "-") and "amax(" in lines(found, "+")


def test_save_narrow_positions():
    pool, image = lambda x: F.max_pool2d(x, 2), leaf(2, 3, 12, 40)
    assert "Unpool(" in lines(changes("save_narrow_positions", pool, image), "+")
    assert not any(
        "int64_t* " in kernel.source.rpartition('extern "C"')[2]
        for kernel in check(pool, image, fires="unpooling").kernels
    )


def test_positions_that_are_returned_keep_64_bits():
    check(lambda x: F.max_pool2d(x, 2, return_indices=True), leaf(2, 3, 12, 40), fires="unpooling")


def test_pool_sequence_by_amax():
    found = changes("pool_sequence_by_amax", lambda x: F.adaptive_max_pool1d(x.relu(), 4), rand(2, 3, 1200))
    assert "AdaptiveMaxPool(" in lines(found, "-") and "amax(" in lines(found, "+")


def test_transposed_planes_whose_positions_are_read_keep_their_kernel():
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("pool_globally_by_amax", lambda x: F.adaptive_max_pool2d(x.mT, 1), leaf(2, 3, 40, 9))


def test_pool_long_tiles():
    found = changes("pool_long_tiles", lambda x: F.max_pool1d(x, 300), leaf(2, 3, 1000))
    assert "AtenExtremes(" in lines(found, "-") and "AdaptiveMaxPool(" in lines(found, "+")


def test_pool_lines_first():
    found = changes("pool_lines_first", lambda x: F.max_pool2d(x, 5), rand(2, 3, 11, 87))
    assert "kernel=[1, 5]" in lines(found, "+") and lines(found, "+").count("maximum(") == 4


def test_pool_sequence_as_a_column():
    x = torch.randint(3, (2, 900, 20)).float()  # with many ties
    x[0, ::50] = torch.nan
    fn = lambda x: F.max_pool1d(x.mT, 3, 2, 1, return_indices=True)
    found = changes("pool_sequence_as_a_column", fn, x.requires_grad_())
    assert lines(found, "-").count("kernel=[1, 3]") == lines(found, "+").count("kernel=[3, 1]") > 0
    assert "clone(" not in lines(found, "+")


@pytest.mark.parametrize(
    "shape", [(2, 20, 1, 90), (2, 8, 1, 3000), (2, 20, 2, 900)], ids=["short", "narrow", "two lines"]
)
def test_other_images_are_pooled_along_their_lines(shape):
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("pool_sequence_as_a_column", lambda x: F.max_pool2d(x, (1, 3), (1, 2)), channels_last(leaf(*shape)))


def test_pad_in_memory_order():
    found = changes("pad_in_memory_order", lambda x: F.pad(x.mT, (1, 2, 3, 0), "reflect"), rand(2, 3, 170, 90))
    assert "before=[3, 1]" in lines(found, "-") and "before=[1, 3]" in lines(found, "+")


def test_a_small_transposed_image_is_padded_straight_into_the_result():
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("pad_in_memory_order", lambda x: F.pad(x.mT, (1, 2, 3, 0), "reflect"), rand(2, 3, 17, 9))


def test_pool_in_memory_order():
    found = changes("pool_in_memory_order", lambda x: F.max_pool2d(x.mT, (3, 4), (2, 3), (1, 0)), rand(2, 3, 17, 29))
    assert "kernel=[3, 4]" in lines(found, "-") and "kernel=[4, 3]" in lines(found, "+")
    found = changes("pool_in_memory_order", lambda x: F.adaptive_max_pool2d(x.mT, (3, 4)), rand(2, 3, 17, 29))
    assert "windows=[4, 3]" in lines(found, "+")


def test_reduce_first():
    found = changes("reduce_first", lambda x: F.pad(x, (2, 2), "circular").amax(1), rand(2, 3, 40))
    assert "amax(in0" in lines(found, "+")


def test_save_sparse_windows():
    found = changes("save_sparse_windows", lambda x: x.flip(-1).unfold(2, 3, 8).square(), leaf(2, 3, 40, 5))
    assert "Stored(" in lines(found, "+")


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.flip(-1).unfold(2, 3, 2).square(),
        lambda x: x.unfold(2, 3, 8).square(),
        lambda x: x.flip(-1).unfold(2, 3, 8) + 1,
        lambda x: ((windows := x.flip(-1).unfold(2, 3, 8)).square(), windows[0]),
    ],
    ids=["overlapping", "of a stored tensor", "not saved", "returned"],
)
def test_other_windows_stay_a_view(fn):
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("save_sparse_windows", fn, leaf(2, 3, 40, 5))


def test_store_windows_as_returned():
    found = changes("store_windows_as_returned", lambda x: x.unfold(2, 4, 1).square().mT, rand(2, 1, 9, 3))
    assert "Stored(" in lines(found, "+")


@pytest.mark.parametrize("dynamic", [False, True])
def test_patches_are_gathered_with_their_axes_apart(dynamic):
    fn = lambda x: F.unfold(x.tanh(), (3, 2), (1, 2), 1, (2, 1)).mT.contiguous()
    found = lines(changes("keep_as_formula", fn, leaf(2, 3, 9, 20), dynamic=dynamic), "+")
    assert "[0, 4, 5, 1, 2, 3]" in found and found.count("Stored(") == 2  # the costly image is the other


def test_pool_by_scanning():
    found = changes("pool_by_scanning", lambda x: F.max_pool1d(x, 3, 8), leaf(2, 3, 900))
    assert "AtenExtremes(" in lines(found, "-") and "ScannedMaxPool(" in lines(found, "+")


@pytest.mark.parametrize(("fn", "dynamic"), [(lambda x: x, False), (lambda x: x[..., ::2].flip(-1), True)])
def test_few_taps_at_a_stride_are_pooled_by_maxima(fn, dynamic):
    found = changes("pool_by_maxima", lambda x: F.max_pool2d(fn(x), 2), rand(2, 3, 9, 90), dynamic=dynamic)
    assert "MaxPool(" in lines(found, "-") and "MaxPool(" not in lines(found, "+")


@pytest.mark.parametrize("widths", [(2, 3), (0, 40)])
def test_a_ring_of_wide_pixels_is_padded_by_a_formula(widths):
    found = changes("keep_as_formula", lambda x: F.pad(x, widths, "circular"), channels_last(rand(2, 16, 40)))
    assert "Pad(" in lines(found, "-") and "slice_scatter(" in lines(found, "+")


@pytest.mark.parametrize("channels", [3, 16])
def test_an_unfold_that_only_transposes_pixels_is_stocks(channels):
    found = changes("keep_as_formula", lambda x: F.unfold(x, 2, stride=2), channels_last(rand(2, channels, 8, 40)))
    assert "Unfold(" in lines(found, "-")


@pytest.mark.parametrize("fn", [lambda x: F.pad(x, (2, 2, 1, 0), "circular"), lambda x: F.unfold(x, 2, stride=2)])
def test_only_the_images_that_a_slice_keeps_are_padded_or_unfolded(fn):
    assert "slice(in0" in lines(changes("fold_crop", lambda x: fn(x)[1:2] * 2, leaf(3, 3, 8, 40)), "+")


def test_a_pair_of_narrow_pixels_is_pooled_by_a_maximum():
    assert "maximum(" in lines(
        changes("pool_by_maxima", lambda x: F.max_pool2d(x, (1, 2)), channels_last(rand(2, 3, 4, 90))), "+"
    )


MAXIMA = {
    "narrow pixels at a stride": (lambda x: F.max_pool2d(channels_last(x), 3, 3, 1), (2, 3, 9, 90)),
    "costly, large windows of short lines": (lambda x: F.max_pool2d(x.sigmoid(), 7, 8), (2, 16, 33, 7)),
    "windows that span their lines": (lambda x: F.max_pool2d(x, (5, 7), (2, 7)), (2, 16, 33, 7)),
}


@pytest.mark.parametrize("case", MAXIMA)
def test_windows_that_a_kernel_would_first_rearrange_are_pooled_by_maxima(case):
    fn, shape = MAXIMA[case]
    x = rand(*shape)
    x[1, 2, 3, 4] = torch.nan
    found = changes("pool_by_maxima", fn, x)
    assert "MaxPool(" in lines(found, "-") and "MaxPool(" not in lines(found, "+")


def test_padded_pixels_are_not_stored_for_windows_that_lie_apart():
    fn = lambda x: F.max_pool2d(x.sigmoid(), 2, 2, 1)[..., ::2] * 2
    found = lines(changes("pool_by_maxima", fn, channels_last(rand(2, 16, 6, 50))), "+")
    assert "max_pool" in found and "constant_pad_nd(" not in found


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_a_padding_that_is_copied_transposed_is_a_formula_only_if_its_columns_are_short(mode):
    fn = lambda x: (F.pad(x, [1] * 4, mode) + 1).mT.contiguous()
    assert "Pad(" in lines(changes("keep_as_formula", fn, rand(2, 3, 7, 90)), "-")
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("keep_as_formula", fn, rand(2, 3, 40, 90))


def test_short_lines_are_padded_by_stock_unless_their_width_changes():
    fn = lambda x: F.pad(x, (1, 1, 1, 1), "reflect")
    assert "Pad(" in lines(changes("keep_as_formula", fn, rand(2, 3, 9, 7)), "-")
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("keep_as_formula", fn, rand(2, 3, 9, 7), dynamic=True)


LEFT_ALONE = {
    "a whole reflection": ("keep_as_formula", lambda x: F.pad(x, (2, 2), "reflect").sum(-1), (2, 3, 40), rand),
    "positions of a transposed image": ("pool_in_memory_order", lambda x: F.max_pool2d(x.mT, 3), (2, 3, 17, 29), leaf),
    "windows far apart in memory": (
        "pool_in_memory_order",
        lambda x: F.max_pool2d(x.mT, 3, (8, 2)),
        (2, 3, 17, 90),
        rand,
    ),
    "a sum of the padded axis": ("reduce_first", lambda x: F.pad(x, (2, 2), "circular").sum((1, 2)), (2, 3, 40), rand),
    "a padding with another reader": (
        "reduce_first",
        lambda x: (y := F.pad(x, (2, 2), "circular")) / y.sum(1, keepdim=True),
        (2, 3, 40),
        rand,
    ),
    "halves": ("reduce_first", lambda x: F.pad(x.half(), (2, 2), "circular").sum(1), (2, 3, 40), rand),
    "no windows": ("store_windows_as_returned", lambda x: (x.mT.square().mT, x.unfold(2, 2, 1) + 1), (2, 3, 9), rand),
    "the lines of a costly image": ("pool_lines_first", lambda x: F.max_pool2d(x.tanh(), 5), (2, 3, 11, 27), rand),
    "a last window that is cut": (
        "pool_long_tiles",
        lambda x: F.max_pool1d(x, 300, ceil_mode=True),
        (2, 3, 1000),
        leaf,
    ),
    "long windows that overlap": ("pool_long_tiles", lambda x: F.max_pool1d(x, 300, 200), (2, 3, 1000), leaf),
    "padded long windows": ("pool_long_tiles", lambda x: F.max_pool1d(x, 300, padding=1), (2, 3, 1000), leaf),
    "doubles": ("pool_long_tiles", lambda x: F.max_pool1d(x.double(), 300), (2, 3, 1000), leaf),
    "positions of planes": ("pool_lines_first", lambda x: F.max_pool2d(x, 5), (2, 3, 11, 27), leaf),
    "lines that many windows share": ("pool_lines_first", lambda x: F.max_pool2d(x, 5, 1), (2, 3, 11, 27), rand),
    "padded lines": ("pool_by_maxima", lambda x: F.max_pool1d(x, 3, 1, 1), (2, 3, 90), rand),
    "lines at a long stride": ("pool_by_maxima", lambda x: F.max_pool1d(x, 5), (2, 3, 90), rand),
    "short, padded lines": ("pool_by_maxima", lambda x: F.max_pool2d(x, 3, 2, 1), (2, 3, 4, 20), rand),
    "large windows that overlap": ("pool_by_maxima", lambda x: F.max_pool2d(x, 4, 2), (2, 3, 9, 20), rand),
    "parts of windows": ("pool_by_maxima", lambda x: F.max_pool2d(x, 4, ceil_mode=True), (2, 3, 9, 22), rand),
    "a window that may be all padding": ("pool_by_scanning", lambda x: F.max_pool1d(x, 2, 8, 1, 3), (2, 3, 90), leaf),
    "ATen's positions": ("save_narrow_positions", lambda x: F.adaptive_max_pool2d(x.double(), 5), (2, 3, 19, 21), leaf),
    "uneven windows": ("pool_sequence_by_amax", lambda x: F.adaptive_max_pool1d(x, 4), (2, 3, 1201), rand),
    "positions in a sequence": ("pool_sequence_by_amax", lambda x: F.adaptive_max_pool1d(x, 4), (2, 3, 1200), leaf),
    "several lines": ("pool_sequence_by_amax", lambda x: F.adaptive_max_pool2d(x, (1, 4)), (2, 3, 2, 1200), rand),
    "several windows": ("pool_globally_by_amax", lambda x: F.adaptive_max_pool2d(x, (1, 4)), (2, 3, 20, 30), rand),
    "narrow pixels in many windows": (
        "pool_by_maxima",
        lambda x: F.max_pool2d(channels_last(x), 3, 2, 1),
        (2, 3, 9, 90),
        rand,
    ),
    "costly, small windows": ("pool_by_maxima", lambda x: F.max_pool2d(x.sigmoid(), 4), (2, 16, 33, 7), rand),
    "computed lines": ("pool_by_maxima", lambda x: F.max_pool1d(x.sin(), 3, 1), (2, 3, 90), rand),
    "too long a step": ("fold_crop", lambda x: F.max_pool1d(x, 8)[..., ::5] * 2, (2, 3, 900), rand),
    "narrow lines in memory": ("pad_in_memory_order", lambda x: F.pad(x.mT, [1] * 4, "reflect"), (2, 3, 90, 7), rand),
    "a costly unfold": ("keep_as_formula", lambda x: F.unfold(x.tanh(), 3).amax(1), (2, 3, 8, 40), rand),
    "lines that are in order": ("pad_in_memory_order", lambda x: F.pad(x, [1] * 4, "reflect"), (2, 3, 7, 9), rand),
    "some adaptive windows": ("fold_crop", lambda x: F.adaptive_max_pool2d(x, 4)[..., :1] * 2, (2, 3, 19, 21), rand),
    "lines of an image with no batch": (
        "fold_crop",
        lambda x: F.adaptive_max_pool2d(x, 3)[:, :1] * 2,
        (4, 19, 5),
        rand,
    ),
    "a costly image": ("keep_as_formula", lambda x: F.pad(x.tanh(), (2, 2), "reflect").sum(-1), (2, 3, 40), rand),
}


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_what_a_rewrite_leaves_alone(case):
    name, fn, shape, make = LEFT_ALONE[case]
    with pytest.raises(AssertionError, match="changed nothing"):
        changes(name, fn, make(*shape))


def test_only_the_planes_that_a_slice_keeps_are_pooled_adaptively():
    found = changes("fold_crop", lambda x: F.adaptive_max_pool2d(x, 2)[1:2] * 2, rand(4, 3, 19, 21))
    assert "slice(in0" in lines(found, "+") and "AdaptiveMaxPool(" in lines(found, "+")


def test_a_reduced_padding_of_a_sequence_of_wide_pixels_is_a_formula():
    fn = lambda x: F.pad(x.sigmoid(), (1, 2), "reflect").amax(-1)
    assert "Pad(" in lines(changes("keep_as_formula", fn, channels_last(rand(2, 16, 40))), "-")


def test_a_padded_sequence_is_pooled_by_maxima_only_if_it_is_short():
    fn = lambda x: F.max_pool1d(x, 3, 2, 1)
    assert "maximum(" in lines(changes("pool_by_maxima", fn, rand(2, 3, 50)), "+")
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("pool_by_maxima", fn, rand(2, 3, 500))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_slice_moves_before_the_costly_steps_of_an_image(dynamic):
    fn = lambda x, scale: F.max_pool1d(x.sigmoid() * scale, 2)[1:2] * 2
    found = lines(changes("fold_crop", fn, rand(4, 3, 50), rand(3, 1), dynamic=dynamic), "+")
    assert "slice(in" in found and "sigmoid(" in found


def test_a_costly_image_that_is_read_whole_elsewhere_is_computed_once():
    fn = lambda x: (F.max_pool2d(y := x.sigmoid(), 2)[1:2] * 2, y)
    assert "sigmoid(" not in lines(changes("fold_crop", fn, rand(4, 3, 8, 50)), "+")


@pytest.mark.parametrize(("shape", "dynamic"), [((4, 3, 19, 5), False), ((4, 3, 19, 5), True), ((4, 19, 5), False)])
def test_only_the_planes_that_a_slice_keeps_are_pooled_by_aten(shape, dynamic):
    found = changes("fold_crop", lambda x: F.adaptive_max_pool2d(x, 3)[1:2] * 2, rand(shape), dynamic=dynamic)
    assert "slice(in" in lines(found, "+") and "AtenExtremes(" in lines(found, "+")


@pytest.mark.parametrize(("name", "make"), [("pool_by_scanning", leaf), ("pool_as_stock_does", rand)])
@pytest.mark.parametrize("stride", [1, 300])
def test_a_costly_image_is_stored_only_if_long_windows_overlap(name, make, stride):
    found = changes(name, lambda x: F.max_pool1d(x.tanh(), 300, stride, 1), make(2, 3, 700))
    assert ("Stored(" in lines(found, "+")) == (stride == 1)
