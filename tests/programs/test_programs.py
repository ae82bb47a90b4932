"""A share of the generated programs. `python -m tests.programs` runs any number of them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conftest import THOROUGH, needs_triton

from .compare import judge
from .program import generate


@pytest.mark.parametrize(
    ("mode", "count"),
    [("references", 30), ("generated", 10), ("cpp", 3), pytest.param("triton", 3, marks=needs_triton)],
)
def test_whole_programs_match_eager(mode, count):
    @settings(max_examples=count * (20 if THOROUGH else 1))
    @given(st.randoms(use_true_random=True))
    def compare(random):
        verdict = judge(program := generate(random), mode)
        assert verdict.kind != "ours", f"{verdict.detail}\n{program}"

    compare()
