"""The rewrites of padding and pooling. What they make is stock's, and differs between its versions."""

import torch.nn.functional as F

from tests.rewrites.support import changes, rand


def lines(text, sign):
    return "\n".join(line for line in text.splitlines() if line.startswith(sign))


def test_keep_as_formula():
    found = changes("keep_as_formula", lambda x: F.pad(x, (2, 2), "reflect")[..., :5] + 1, rand(2, 3, 40))
    assert "Pad(" in lines(found, "-") and "Pad(" not in lines(found, "+") and "index(" in lines(found, "+")


def test_pool_as_stock_does():
    found = changes("pool_as_stock_does", lambda x: F.max_pool1d(x, 300), rand(2, 3, 900))
    assert "AtenExtremes(" in lines(found, "-") and "max_pool2d_with_indices(" in lines(found, "+")
