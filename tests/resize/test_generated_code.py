"""What each template renders. After an intended change, run with EXPECTTEST_ACCEPT=1."""

import os
import pathlib

import pytest

from inductor_decomps.resize.cuda.schedule import Strips, schedule
from inductor_decomps.resize.resampling import Shape
from tests.conftest import needs_triton, reaches
from tests.resize.support import image, resizer
from tests.support import check, skeleton

EXPECTED = pathlib.Path(__file__).parent / "expected"


@reaches(Strips, on="triton")
@pytest.mark.parametrize("target", ["cpp", pytest.param("triton", marks=needs_triton)])
def test_each_templates_source(target):
    fn = resizer(scale_factor=2, mode="bilinear")
    (kernel,) = check(fn, image(2, 3, 8, 8), fires="linear", target=target, schedules=[Strips()], assemble=True).kernels
    path = EXPECTED / f"resize.{target}.txt"
    if os.environ.get("EXPECTTEST_ACCEPT"):
        path.write_text(skeleton(kernel.source))
    assert skeleton(kernel.source) == path.read_text()


@pytest.mark.parametrize(
    ("channels", "size", "has_strips"),
    [(64, (512, 512), True), (1, (2**20, 1), False), (1, (2**20, 64), False), (4096, (512, 1), False)],
)
def test_a_thin_result_is_not_cut_into_strips(channels, size, has_strips):
    shape = Shape(1, channels, size, size, (0.5, 1), (2, 2), True, True, False, "linear", False, False, False)
    assert isinstance(schedule(shape), Strips) == has_strips
