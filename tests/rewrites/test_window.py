"""The rewrites of padding and pooling. What they make is stock's, and differs between its versions."""

import pytest
import torch.nn.functional as F

from harness.compare import channels_last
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


def test_a_pooling_whose_positions_are_read_is_not_made_maxima():
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("pool_by_maxima", lambda x: F.max_pool2d(x, 2), channels_last(leaf(2, 16, 5, 9)))


def test_a_whole_circular_padding_is_stored():
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("keep_as_formula", lambda x: F.pad(x, (2, 2), "circular").sum(1), rand(2, 3, 40))


def test_an_unfold_of_changing_sizes_is_a_formula_only_if_its_windows_are_not_read_flat():
    fn = lambda x: F.unfold(x, 3, padding=1).unflatten(2, x.shape[2:]).sum(1)
    assert "Unfold(" in lines(changes("keep_as_formula", fn, rand(2, 4, 9, 20), dynamic=True), "-")
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("keep_as_formula", lambda x: F.unfold(x, 3).sum(1), rand(2, 4, 9, 20), dynamic=True)


def test_pool_transposed_planes():
    found = changes("pool_transposed_planes", lambda x: F.adaptive_max_pool2d(x.mT, 1), rand(2, 3, 40, 9))
    assert "AdaptiveMaxPool(" in lines(found, "-") and "amax(" in lines(found, "+")


def test_transposed_planes_whose_positions_are_read_keep_their_kernel():
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("pool_transposed_planes", lambda x: F.adaptive_max_pool2d(x.mT, 1), leaf(2, 3, 40, 9))
