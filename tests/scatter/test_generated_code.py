"""What each template renders. After an intended change, run with EXPECTTEST_ACCEPT=1."""

import os
import pathlib

import pytest
import torch

from tests.conftest import needs_triton
from tests.scatter.support import sorting
from tests.support import check, skeleton

EXPECTED = pathlib.Path(__file__).parent / "expected"


def layer(x, source, target):
    return torch.zeros_like(x).index_add(0, target, x[source])


@pytest.mark.parametrize(
    ("name", "target", "features"),
    [("segments", "cpp", [16]), ("stream", "cpp", []), pytest.param("segments", "triton", [16], marks=needs_triton)],
)
def test_each_templates_source(name, target, features):
    args = torch.rand(9, *features), *torch.randint(9, (2, 30))
    kernels = check(layer, *args, fires="sum", assemble=True, **sorting(target)).kernels
    ours = {skeleton(k.source) for k in kernels if "decomps" in k.source or "heuristics.template(" in k.source}
    path, text = EXPECTED / f"{name}.{target}.txt", "\n".join(sorted(ours))
    if os.environ.get("EXPECTTEST_ACCEPT"):
        path.write_text(text)
    assert ours
    assert text == path.read_text()
