"""A computed image is stored before it is sampled."""

import pytest
import torch
import torch.nn.functional as F

from harness.compare import check


@pytest.mark.parametrize("size", [(9, 20), (4, 9, 20)], ids=str)
def test_a_transposed_one_is_stored_as_it_lies(size):
    fn = lambda x, grid: F.grid_sample(x.mT.sigmoid(), grid, align_corners=False)
    x, grid = torch.randn(2, 3, *size, requires_grad=True), torch.rand(2, *size, len(size)) * 2.2 - 1.1
    result = check(fn, x, grid.requires_grad_(), fires="C++ sampling")
    assert "transpose_mxn" not in result.graphs[0].source
