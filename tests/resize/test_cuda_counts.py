"""What the Triton kernels need on an H100, found by assembling them."""

import pytest
import torch
import torch.nn.functional as F

from harness.fake_cuda import lowered
from tests.conftest import needs_triton
from tests.resize.support import only_full

# An H100 has this many multiprocessors.
PROCESSORS = 132


@needs_triton
def test_the_gradient_of_a_loss_does_not_spill():
    loss = lambda x, labels: F.cross_entropy(F.interpolate(x, (513, 513), mode="bilinear"), labels)
    x = torch.empty(2, 21, 65, 65, device="meta", requires_grad=True)
    launches = lowered(loss, [x, torch.empty(2, 513, 513, dtype=torch.int64, device="meta")]).launches[90]
    assert len(launches) <= 6 and not any(each.spilled_bytes for each in launches), launches


@needs_triton
@pytest.mark.parametrize(
    ("shape", "size", "options", "most_launches"),
    [
        ((16, 19, 128, 128), (512, 512), {"mode": "bilinear"}, 3),
        only_full((1, 1, 2**20, 1), (2**21, 1), {"mode": "bilinear"}, 2),
        only_full((1, 1, 1, 2**20), (1, 2**21), {"mode": "bicubic"}, 2),
        only_full((16, 3, 720, 1280), (224, 224), {"mode": "bicubic", "antialias": True}, 4),
        only_full((16, 8, 32, 32, 32), (64, 64, 64), {"mode": "trilinear"}, 4),
    ],
)
def test_a_training_step_fills_the_device_without_spills(shape, size, options, most_launches):
    x = torch.empty(shape, device="meta", requires_grad=True)
    launches = lowered(lambda x: F.interpolate(x, size, **options), [x]).launches[90]
    assert 2 <= len(launches) <= most_launches, launches
    assert all(each.programs >= PROCESSORS for each in launches), launches
    assert not any(each.spilled_bytes or each.barriers_in_loops for each in launches), launches
