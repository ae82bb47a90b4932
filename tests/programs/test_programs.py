"""A seeded handful of the generated programs. `python -m tests.programs` runs any number of them."""

import random

import pytest

from tests.conftest import needs_triton

from .compare import judge
from .program import generate

SEEDS = {"references": range(10), "generated": range(10, 11), "cpp": range(12, 14), "triton": range(16, 18)}


@pytest.mark.parametrize(
    ("mode", "seed"),
    [pytest.param(mode, seed, marks=[needs_triton] * (mode == "triton")) for mode in SEEDS for seed in SEEDS[mode]],
)
def test_a_whole_program_matches_eager(mode, seed):
    verdict = judge(program := generate(random.Random(seed)), mode)
    assert verdict.kind != "ours", f"{verdict.detail}\n{program}"
