import pytest
import torch
import torch.nn.functional as F

from harness.compare import LAYOUTS
from inductor_decomps.resize.cpu.schedule import Tiles
from inductor_decomps.resize.cuda.schedule import Strips
from tests.conftest import full

# What large images get, so that small ones test it. A kernel that cannot be strips is a gather.
AS_IF_LARGE = (Tiles(prefetched_from=0), Strips())


def resizer(**options):
    return lambda x: F.interpolate(x, **options)


def image(*shape, dtype=torch.float32, layout="contiguous", train=False):
    x = torch.randint(256, shape, dtype=dtype) if dtype == torch.uint8 else torch.randn(shape).to(dtype)
    return LAYOUTS[layout](x).requires_grad_(train)


def name(value):
    return (
        "-".join(map(str, value.values() if isinstance(value, dict) else value))
        if isinstance(value, dict | tuple)
        else None
    )


def only_full(*values, marks=()):
    return pytest.param(*values, marks=[full, *marks])
