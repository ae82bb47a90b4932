"""What the templates render. After an intended change, run with EXPECTTEST_ACCEPT=1."""

import os
import pathlib

import pytest
import torch

from tests.conftest import needs_triton
from tests.support import channels_last, check, skeleton
from tests.warp.test_fusion import warp

EXPECTED = pathlib.Path(__file__).parent / "expected"
CASES = {
    "warp": lambda: (warp, torch.rand(2, 1, 8, 8, requires_grad=True), torch.rand(2, 4, 16, 2, requires_grad=True)),
    "attention": lambda: (
        lambda x, grid, weight: (warp(x, grid) * weight).sum(-1),
        channels_last(torch.rand(2, 8, 8, 8)),
        torch.rand(2, 5, 4, 2),
        torch.rand(2, 1, 5, 4),
    ),
}


@pytest.mark.parametrize("target", ["cpp", pytest.param("triton", marks=needs_triton)])
@pytest.mark.parametrize("name", CASES)
def test_each_templates_source(name, target):
    kernels = check(*CASES[name](), fires="sampl", target=target).kernels
    ours = sorted(skeleton(k.source) for k in kernels if "decomps::warp" in k.source or "INDEX_DTYPE" in k.source)
    path, text = EXPECTED / f"{name}.{target}.txt", "\n".join(ours)
    if os.environ.get("EXPECTTEST_ACCEPT"):
        path.write_text(text)
    assert ours
    assert text == path.read_text()
